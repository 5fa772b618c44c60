//! A [`CapturedOutput`] is a module's standard output and error. It keeps only the end of what is
//! printed, which is where a panic's message is.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::{io, mem};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

const MAX_KEPT_BYTES: usize = 4096;

/// A stream that collects what one instance prints. Its clones share one buffer.
#[derive(Clone, Default)]
pub(super) struct CapturedOutput(Arc<Mutex<Tail>>);

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    /// How many bytes were printed before `bytes`.
    dropped: usize,
}

impl CapturedOutput {
    /// Returns what was printed since the last call.
    pub fn take(&self) -> String {
        let Tail { bytes, dropped } = mem::take(&mut *self.lock());
        let bytes = Vec::from(bytes);
        let text = String::from_utf8_lossy(&bytes);
        match dropped {
            0 => text.trim().to_owned(),
            _ => format!("[{dropped} bytes left out] {}", text.trim()),
        }
    }

    /// Returns the end of what was printed, and keeps it.
    pub fn peek(&self) -> String {
        String::from_utf8_lossy(self.lock().bytes.make_contiguous()).into_owned()
    }

    fn append(&self, bytes: &[u8]) {
        let mut tail = self.lock();
        tail.bytes.extend(bytes);
        let excess = tail.bytes.len().saturating_sub(MAX_KEPT_BYTES);
        tail.bytes.drain(..excess);
        tail.dropped += excess;
    }

    fn lock(&self) -> MutexGuard<'_, Tail> {
        self.0.lock().expect("no holder panics")
    }
}

impl IsTerminal for CapturedOutput {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for CapturedOutput {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

impl OutputStream for CapturedOutput {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_KEPT_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for CapturedOutput {
    async fn ready(&mut self) {}
}

impl AsyncWrite for CapturedOutput {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
