//! The `file` sink appends each event to a file exactly once, and never truncates the file.
//!
//! The checkpoint names the file and its length after the last acknowledged write. Anything past
//! that length is either someone else's, or the start of the lines that we are about to write
//! again. Event ids are unique, so comparing the two shows where to go on.
//!
//! [`FileWriter`] hands each batch to [`append`], which keeps the checkpoint and follows a
//! rotation. The comparison is in [`recover`].

mod append;
mod recover;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use crate::base::blocking;
use crate::config::{ConfigKey, Shape, SinkKind, SinkReader};
use crate::model::connection::HttpClient;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

/// The declaration of `kind = "file"`.
pub const KIND: SinkKind = SinkKind {
    name: "file",
    keys: &[&[ConfigKey(
        "path",
        Shape::Text,
        "The file that events are appended to.",
    )]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    if reader.has_shared_state() {
        return Err(reader.table.span_of("kind").error(
            "a `file` sink cannot have each event once when the state is shared, since any node \
             may deliver; use a sink of another kind, such as `s3` or `postgres`",
        ));
    }
    let path = reader.table.get("path");
    reader.table.finish()?;
    let path = reader.table.require("path", path)?;
    let path = reader.claim_file(&path)?;
    Ok(Arc::new(FileSink { path }))
}

/// The settings of one `file` sink.
struct FileSink {
    path: PathBuf,
}

impl Sink for FileSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let batching = Batching {
            is_repeatable: true,
            ..Batching::default()
        };
        Delivery::InOrder(batching, Box::new(FileWriter { sink: self }))
    }
}

/// Appends each batch on a thread that may block. All of its state is in the checkpoint.
struct FileWriter {
    sink: Arc<FileSink>,
}

#[async_trait]
impl BatchWriter for FileWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let path = self.sink.path.clone();
        let lines = batch.lines;
        let checkpoint = batch.checkpoint;
        blocking::spawn(move || append::write_batch(&path, checkpoint.as_deref(), &lines)).await?
    }
}
