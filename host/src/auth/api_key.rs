//! `kind = "api_key"`: a fixed key, sent as a [`FixedHeader`] or as a [`QueryParameter`].

use anyhow::Result;
use url::{Url, form_urlencoded};

use super::header::FixedHeader;
use crate::base::text::percent_encode;
use crate::config::{AuthKind, AuthReader, ConfigKey, Shape};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::Request;

/// Declares the `api_key` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "api_key",
    keys: &[&[
        ConfigKey("header", Shape::Text, "The header that the key goes in."),
        ConfigKey(
            "query",
            Shape::Text,
            "The query parameter that the key goes in.",
        ),
        ConfigKey("value", Shape::Text, "The key."),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let header = reader.header_name()?;
    let query = reader.text("query")?;
    let value = reader.required("value", AuthReader::secret)?;
    reader.finish()?;
    match (header, query) {
        (Some(name), None) => Ok(Box::new(FixedHeader {
            name,
            value: value.trim().into(),
        })),
        (None, Some(name)) => {
            let url_prefix = format!("{name}=");
            reader
                .secrets
                .add_credential("value", &value, Some(&url_prefix));
            Ok(Box::new(QueryParameter { name, value }))
        }
        _ => {
            let reason = "say where the key goes, with one of `header` and `query`";
            Err(reader.table.span.error(reason))
        }
    }
}

/// Adds the same parameter to the query of every request.
struct QueryParameter {
    name: String,
    value: String,
}

impl AuthScheme for QueryParameter {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        // A link from the API may have the key already.
        self.remove_from(&mut request.url);
        let pair = format!(
            "{}={}",
            percent_encode(&self.name),
            percent_encode(&self.value)
        );
        let query = match request.url.query() {
            Some(query) => format!("{query}&{pair}"),
            None => pair,
        };
        request.url.set_query(Some(&query));
        Ok(())
    }

    fn is_in_url(&self) -> bool {
        true
    }

    fn remove_from(&self, url: &mut Url) {
        let Some(query) = url.query() else { return };
        let others: Vec<_> = query
            .split('&')
            .filter(|pair| !self.matches(pair))
            .collect();
        let query = others.join("&");
        if query.is_empty() {
            url.set_query(None);
        } else {
            url.set_query(Some(&query));
        }
    }
}

impl QueryParameter {
    /// Returns whether an encoded `name=value` pair is this parameter with this key.
    fn matches(&self, pair: &str) -> bool {
        form_urlencoded::parse(pair.as_bytes())
            .any(|(name, value)| name == self.name && value == self.value)
    }
}
