//! `initial_watermark`: a value, or a template over `now` that is worked out once.

use std::sync::Arc;

use anyhow::Result;

use super::request::kept::KeptValues;
use super::request::{Template, TemplateContext};
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp, format_time};

#[derive(Clone)]
pub enum InitialWatermark {
    Fixed(Json),
    Template(Template),
}

impl InitialWatermark {
    /// Returns the watermark. `now` counts only if no earlier time is `kept`.
    pub fn value(
        &self,
        kept: Arc<KeptValues>,
        now: Timestamp,
        times: TimeSettings,
    ) -> Result<Option<Json>> {
        match self {
            Self::Fixed(json) => Ok(Some(json.clone())),
            Self::Template(template) => {
                let context =
                    TemplateContext::new(None, None, 1, &format_time(now), times).with_kept(kept);
                template.render_json(&context)?.map(Json::parse).transpose()
            }
        }
    }
}
