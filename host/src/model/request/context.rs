//! A [`TemplateContext`] holds the variables with which a template is rendered: the
//! [`POLL_VARIABLES`] always, and the [`ITEM_VARIABLES`] where there is an item.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::merge_maps;

use super::filters::TIME_SETTINGS_VARIABLE;
use super::kept::{KEPT_VALUES_VARIABLE, KeptValues};
use super::value;
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp, format_time};
use crate::model::window::WindowBounds;

/// The templates of every source see these variables.
pub const POLL_VARIABLES: [&str; 4] = ["watermark", "cursor", "page", "now"];
/// The templates of chains and sinks also see these variables.
pub const ITEM_VARIABLES: [&str; 5] = ["item", "key", "change", "outputs", "response_headers"];
/// The templates of a source with `window` also see this variable.
pub const WINDOW_VARIABLE: &str = "window";

/// The values of the variables that a template sees.
pub struct TemplateContext(Value);

impl TemplateContext {
    /// Returns a context with the values of [`POLL_VARIABLES`]. The filters `shift` and `date` read
    /// times by `time_settings`.
    pub fn new(
        watermark: Option<&Json>,
        cursor: Option<&Json>,
        page: u64,
        now: &str,
        time_settings: TimeSettings,
    ) -> Self {
        let watermark = watermark.map_or(Value::UNDEFINED, value::from_json);
        let cursor = cursor.map_or(Value::UNDEFINED, value::from_json);
        let values = [watermark, cursor, page.into(), now.into()];
        let visible = POLL_VARIABLES.into_iter().zip(values);
        let hidden = [(TIME_SETTINGS_VARIABLE, Value::from_object(time_settings))];
        Self(Value::from_pairs(visible.chain(hidden)))
    }

    /// Returns a context with `now`, and with no watermark, cursor or item.
    pub fn at(now: Timestamp) -> Self {
        let page = 1;
        Self::new(None, None, page, &format_time(now), TimeSettings::default())
    }

    /// Returns a context in which every variable is undefined.
    pub fn empty() -> Self {
        Self(Value::UNDEFINED)
    }

    /// Adds the values of [`ITEM_VARIABLES`], which are given in that order.
    pub fn with_item(self, values: [&Json; 5]) -> Self {
        let variables = ITEM_VARIABLES.into_iter().zip(values.map(value::from_json));
        self.merge(Value::from_pairs(variables))
    }

    /// Adds variables that only one kind of template sees.
    pub fn with_variables(self, variables: impl IntoIterator<Item = (&'static str, Json)>) -> Self {
        let values = variables
            .into_iter()
            .map(|(name, json)| (name, value::from_json(&json)));
        self.merge(Value::from_pairs(values))
    }

    /// Adds the value of [`WINDOW_VARIABLE`].
    pub fn with_window(self, bounds: &WindowBounds) -> Self {
        self.with_variables([(WINDOW_VARIABLE, Json::of(bounds))])
    }

    /// Adds the values that templates have kept from earlier polls.
    pub fn with_kept(self, values: Arc<KeptValues>) -> Self {
        let variables = [(KEPT_VALUES_VARIABLE, Value::from_dyn_object(values))];
        self.merge(Value::from_pairs(variables))
    }

    /// Returns the variables in the form that minijinja takes.
    pub(super) fn to_value(&self) -> Value {
        self.0.clone()
    }

    fn merge(self, variables: Value) -> Self {
        if self.0.is_undefined() {
            return Self(variables);
        }
        Self(merge_maps([self.0, variables]))
    }
}
