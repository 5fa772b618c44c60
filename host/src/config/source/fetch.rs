//! The keys that say what a source requests, read into a [`FetchSpec`].
//!
//! [`FetchKeys`] holds them until the rest of the table is known, since the templates depend on
//! that.

use std::sync::Arc;

use anyhow::Result;
use http::StatusCode;

use super::Definitions;
use crate::config::Purpose;
use crate::config::connection::ConnectionKeys;
use crate::config::request::{RequestKeys, first_request, sample_request};
use crate::config::sender::read_statuses;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::request::{
    ITEM_VARIABLES, POLL_VARIABLES, RequestTemplate, TemplateContext, WINDOW_VARIABLE,
};
use crate::model::response::{BodyFormat, Statuses};
use crate::model::source::FetchSpec;

/// The keys that only a source's request has.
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
    /// Asks the table for the keys of the connection and the request, and for [`KEYS`].
    pub fn read(table: &mut ConfigTable<'a>, definitions: &Definitions<'a>) -> Result<Self> {
        Ok(Self {
            connection: ConnectionKeys::read_with_shared(table, &definitions.connections)?,
            request: RequestKeys::read(table, "GET")?,
            success: table.read("success", read_statuses)?.unwrap_or_default(),
            etag: table.read("etag", ConfigValue::boolean)?.unwrap_or(true),
            empty: table.read("empty", read_empty_statuses)?,
        })
    }

    /// Compiles the templates, and tries them on the first request. A source with `for_each` has no
    /// `first_context`, and its templates see the parent's item. `checked` is a sibling's request.
    pub fn build(
        self,
        table: &ConfigTable,
        first_context: Option<&TemplateContext>,
        has_windows: bool,
        format: Option<BodyFormat>,
        checked: Option<&RequestTemplate>,
    ) -> Result<FetchSpec> {
        let mut visible_names = POLL_VARIABLES.to_vec();
        if has_windows {
            visible_names.push(WINDOW_VARIABLE);
        }
        if first_context.is_none() {
            visible_names.extend(ITEM_VARIABLES);
        }
        let connection = self.connection;
        let (request, secrets) = self
            .request
            .build(&connection, &table.span, &visible_names)?;
        // Rendering is most of the work for a copy, and the query has no say in where a request goes.
        let mut unchecked = request.clone();
        if checked.is_some_and(|checked| checked.query == request.query) {
            unchecked.query = Arc::default();
        }
        let sample = match checked {
            Some(_) => first_request(&unchecked, &secrets, table, first_context)?,
            None => sample_request(&unchecked, &secrets, table, first_context)?,
        };
        let retry = connection.retry_policy();
        let subject = self.request.subject(&connection)?;
        let written_digest = self.request.written_digest(&connection);
        let http = connection.into_http_config(sample.as_ref(), secrets, format, self.success)?;
        Ok(FetchSpec {
            request,
            retry,
            subject,
            written_digest,
            http: http.into(),
            sample: match table.purpose() {
                Purpose::Probing => sample.map(Box::new),
                Purpose::Polling | Purpose::Offline => None,
            },
            etag: self.etag,
            empty: self.empty,
        })
    }
}

fn read_empty_statuses(value: &ConfigValue) -> Result<Statuses> {
    let statuses = read_statuses(value)?;
    value.check(
        !statuses.contains(StatusCode::OK),
        "200 cannot mean no items, or every item would be dropped",
    )?;
    Ok(statuses)
}
