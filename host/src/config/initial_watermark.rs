//! `initial_watermark`: a value, or a template over `now` that is worked out once.

use std::sync::Arc;

use anyhow::Result;

use super::value::Value;
use crate::Timestamp;
use crate::json::Json;
use crate::logic::spell_time;
use crate::request::kept::{self, KeptValues};
use crate::request::{Context, Landing, Template};
use crate::times::Times;

#[derive(Clone)]
pub enum InitialWatermark {
    Fixed(Json),
    Template(Template),
}

impl InitialWatermark {
    pub(super) fn read(value: &Value, times: Times) -> Result<Self> {
        let Some(written) = value.node.as_str().filter(|text| text.contains("{{")) else {
            return value.json().map(Self::Fixed);
        };
        let source = value.expanded()?.to_jinja(Landing::Plain);
        let read = || {
            let source = kept::keep_all(source, written)?;
            let initial = Self::Template(Template::parse(source, Landing::Plain, &["now"])?);
            initial.value(Arc::default(), chrono::Utc::now(), times)?;
            anyhow::Ok(initial)
        };
        read().map_err(|error| value.place.error(error))
    }

    /// Returns the watermark. `now` counts only if no earlier time is `kept`.
    pub fn value(
        &self,
        kept: Arc<KeptValues>,
        now: Timestamp,
        times: Times,
    ) -> Result<Option<Json>> {
        match self {
            Self::Fixed(json) => Ok(Some(json.clone())),
            Self::Template(template) => {
                let context = Context::new(None, None, 1, &spell_time(now), times).with_kept(kept);
                template.render_json(&context)?.map(Json::parse).transpose()
            }
        }
    }
}
