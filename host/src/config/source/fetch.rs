//! The keys that say what a source requests, read into a [`FetchSpec`].
//!
//! [`FetchKeys`] holds them until the rest of the table is known, since the templates depend on that.

use anyhow::Result;

use crate::config::Named;
use crate::config::connection::ConnectionKeys;
use crate::config::document::ConfigTable;
use crate::config::request::{RequestKeys, sample_request};
use crate::config::sender::read_statuses;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::request::{ITEM_NAMES, POLL_NAMES, TemplateContext};
use crate::model::response::{BodyFormat, Statuses};
use crate::model::source::FetchSpec;

pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "etag",
        Shape::Boolean,
        "Sends If-None-Match where a 304 can be trusted (true).",
    ),
    ConfigKey(
        "empty",
        Shape::Any,
        "Statuses that mean no items and no next page.",
    ),
];

/// The keys of the request and the connection, before the templates are compiled.
pub struct FetchKeys<'a> {
    connection: ConnectionKeys<'a>,
    request: RequestKeys<'a>,
    success: Statuses,
    etag: bool,
    empty: Option<Statuses>,
}

impl<'a> FetchKeys<'a> {
    pub fn read(table: &mut ConfigTable<'a>, named: &Named<'a>) -> Result<Self> {
        Ok(Self {
            connection: ConnectionKeys::read_with_shared(table, &named.connections)?,
            request: RequestKeys::read(table, "GET")?,
            success: table.read("success", read_statuses)?.unwrap_or_default(),
            etag: table.read("etag", ConfigValue::boolean)?.unwrap_or(true),
            empty: table.read("empty", read_empty_statuses)?,
        })
    }

    /// Compiles the templates, and tries them on the `first` request. A source with `for_each` has no
    /// context for one, and its templates see the parent's item.
    pub fn build(
        self,
        table: &ConfigTable,
        first: Option<&TemplateContext>,
        format: Option<BodyFormat>,
    ) -> Result<FetchSpec> {
        let mut names = POLL_NAMES.to_vec();
        if first.is_none() {
            names.extend(ITEM_NAMES);
        }
        let (request, secrets) = self.request.build(&self.connection, &table.span, &names)?;
        let sample = sample_request(&request, &secrets, table, first)?;
        Ok(FetchSpec {
            request,
            retry: self.connection.retry(),
            subject: self.request.subject(&self.connection)?,
            http: self
                .connection
                .into_http_config(sample.as_ref(), secrets, format, self.success)?
                .into(),
            sample,
            etag: self.etag,
            empty: self.empty,
        })
    }
}

fn read_empty_statuses(value: &ConfigValue) -> Result<Statuses> {
    let statuses = read_statuses(value)?;
    if statuses.contains(http::StatusCode::OK) {
        return Err(value
            .span
            .error("200 cannot mean no items, or every item would be dropped"));
    }
    Ok(statuses)
}
