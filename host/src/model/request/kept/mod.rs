//! Values that a template works out once and then keeps.
//!
//! Until a source has a watermark, `watermark | default(now)` stands for one. If `now` moved on
//! with each empty poll, the items in between would be lost. So [`keep_defaults`] rewrites the
//! template to pass each variable in such a default through the function [`keep`]. That answers
//! from [`KeptValues`], and the source's state stores what was used as [`Kept`].

mod rewrite;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use minijinja::value::Object;
use minijinja::{State, Value};

use super::value;
use crate::base::json::Json;

pub use rewrite::{keep_all, keep_defaults};

/// The context holds the [`KeptValues`] under this name. No template can refer to it, since it has
/// a space.
pub(super) const KEPT_VALUES_VARIABLE: &str = "kept values";
/// A rewritten template calls [`keep`] by this name.
pub(super) const KEEP_FUNCTION: &str = "_kept";

/// Kept values as they are stored. Each is named by a digest of its template and its number there.
pub type Kept = BTreeMap<String, Json>;

/// The kept values of one source while its templates are rendered.
#[derive(Debug, Default)]
pub struct KeptValues {
    /// The values from earlier polls.
    stored: Kept,
    /// The values that templates have asked for since, whether stored or new.
    used: Mutex<Kept>,
}

impl Object for KeptValues {}

impl KeptValues {
    /// Returns the stored values, with none of them used yet.
    pub fn new(stored: &Kept) -> Arc<Self> {
        Arc::new(Self {
            stored: stored.clone(),
            used: Mutex::default(),
        })
    }

    /// Returns the values that templates have used, which are the ones to store next.
    pub fn used(&self) -> Kept {
        self.lock_used().clone()
    }

    fn lock_used(&self) -> MutexGuard<'_, Kept> {
        self.used.lock().expect("no holder panics")
    }
}

/// Returns the value that is stored under `name`, or else `current`, and notes it as used. A
/// `current` that is undefined, null or `omit` is not kept.
pub(super) fn keep(state: &State, name: &str, current: Value) -> Value {
    let kept = state
        .lookup(KEPT_VALUES_VARIABLE)
        .and_then(|kept| kept.downcast_object::<KeptValues>());
    let Some(kept) = kept else {
        return current;
    };
    let json = match kept.stored.get(name) {
        Some(json) => json.clone(),
        None if value::to_text(&current).is_none() => return current,
        None => to_stored_json(state, &current),
    };
    let kept_value = value::from_json(&json);
    kept.lock_used().insert(name.into(), json);
    kept_value
}

/// Returns the JSON to store for a new value. `now` is rounded down, because an API that dates in
/// whole seconds gives an item of this second an earlier time.
fn to_stored_json(state: &State, current: &Value) -> Json {
    let is_now = state.lookup("now").as_ref() == Some(current);
    if is_now {
        Json::of(&start_of_second(current.to_string()))
    } else {
        Json::stored(value::to_json(current))
    }
}

fn start_of_second(time: String) -> String {
    match time.split_once('.') {
        Some((whole_seconds, _)) => format!("{whole_seconds}.000Z"),
        None => time,
    }
}
