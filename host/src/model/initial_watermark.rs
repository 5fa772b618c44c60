//! An [`InitialWatermark`] is the value of `initial_watermark`: a fixed value, or a template over
//! `now` that is computed once.

use std::sync::Arc;

use anyhow::Result;

use super::request::kept::KeptValues;
use super::request::{Template, TemplateContext};
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp, format_time};

const FIRST_PAGE: u64 = 1;

/// The watermark that a source has until a poll replaces it.
#[derive(Clone, PartialEq)]
pub enum InitialWatermark {
    Fixed(Json),
    Template(Template),
}

impl InitialWatermark {
    /// Returns the watermark. A template uses `now` only if no earlier time is `kept`.
    pub fn value(
        &self,
        kept: Arc<KeptValues>,
        now: Timestamp,
        times: TimeSettings,
    ) -> Result<Option<Json>> {
        let template = match self {
            Self::Fixed(json) => return Ok(Some(json.clone())),
            Self::Template(template) => template,
        };
        let context =
            TemplateContext::new(None, None, FIRST_PAGE, &format_time(now), times).with_kept(kept);
        let rendered = template.render_json(&context)?;
        rendered.map(Json::parse).transpose()
    }
}
