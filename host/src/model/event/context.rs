//! What templates and chains know about an event: its stored [`EventContext`], and the [`Parent`]
//! that joins the two for a request about the event.

use std::ops::Not;

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Change, Event, index_key};
use crate::base::json::Json;
use crate::model::ids::{Scope, definition_of};
use crate::model::request::TemplateContext;

/// What templates and chains know about an event, besides the event itself. This is a stored
/// format.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct EventContext {
    /// The headers of the response that the event came in, if a consumer has a use for them.
    pub headers: IndexMap<String, String>,
    /// The data of each ancestor's event, by the name of its source's table.
    pub outputs: IndexMap<String, Json>,
    /// The keys of the ancestors' events, oldest first.
    pub lineage: Vec<String>,
    /// Whether the item was there before polling began, which `skip_existing` goes by.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_existing: bool,
}

impl EventContext {
    /// Parses the stored JSON. An event that was stored without any has an empty context.
    pub fn parse(stored: Option<&str>) -> Result<Self> {
        match stored {
            Some(json) => Ok(serde_json::from_str(json)?),
            None => Ok(Self::default()),
        }
    }
}

/// The event that a request is about: a chain's parent event, or one that a sink delivers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    /// The event's data.
    pub item: Json,
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// The event's context, with the event itself added to `outputs` and `lineage`.
    pub context: EventContext,
}

impl Parent {
    /// Returns the event as the parent of a request.
    pub fn of(event: &Event, context: &EventContext) -> Self {
        let item = event.data();
        let mut context = context.clone();
        context
            .outputs
            .insert(definition_of(&event.source).into(), item.clone());
        if let Some(key) = &event.subject {
            context.lineage.push(key.clone());
        }
        Self {
            item,
            key: event.subject.clone(),
            change: event.change,
            context,
        }
    }

    /// Returns whether the event says that its key is gone.
    pub fn is_deletion(&self) -> bool {
        self.change == Some(Change::Deleted)
    }

    /// Returns where a run of `source` keeps its watermark and keys. Without a parent key, they
    /// last for that run only.
    pub fn scope(&self, source: &str, event_id: &str) -> Scope {
        let parent = match self.key {
            Some(_) => index_key(&Json::of(&self.context.lineage)),
            None => event_id.into(),
        };
        Scope {
            source: source.into(),
            parent: Some(parent),
        }
    }

    /// Returns the template context with the event's data, key, change, outputs and headers added.
    pub fn add_to(&self, context: TemplateContext) -> TemplateContext {
        let key = Json::of(&self.key);
        let outputs = Json::of(&self.context.outputs);
        let headers = Json::of(&self.context.headers);
        let change = Json::of(&self.change);
        context.with_item([&self.item, &key, &change, &outputs, &headers])
    }
}
