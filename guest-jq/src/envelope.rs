//! Reads the envelope of a JSON response, which is everything around its list of items, and
//! detects an error that is reported there.

use std::collections::BTreeMap;

use jaq_json::Val;
use poller_sdk::{Result, bail};
use serde_json::value::RawValue;

use crate::expression::Expression;
use crate::page_path::{PagePath, Root, Step};
use crate::{excerpt, json};

/// Paging details lie at most this deep, as in `.data.repository.issues.pageInfo.hasNextPage`.
pub const MAX_DEPTH: usize = 6;
/// A value of up to this many bytes is parsed in full.
const MAX_PARSED_LENGTH: usize = 4096;

/// Parses a JSON body, but puts `[null]` in the place of each long list, which can be most of it.
/// Returns `null` for a short body that is not JSON.
pub fn read(text: &str) -> Val {
    read_to_depth(text.trim(), MAX_DEPTH)
}

fn read_to_depth(text: &str, depth: usize) -> Val {
    if text.len() <= MAX_PARSED_LENGTH || text.starts_with('"') {
        return json::read(text).unwrap_or_default();
    }
    match serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        Ok(members) if depth > 0 => {
            let members = members
                .into_iter()
                .map(|(name, value)| (Val::from(name), read_to_depth(value.get(), depth - 1)));
            Val::obj(members.collect())
        }
        _ => Val::from_iter([Val::Null]),
    }
}

/// Fails if a body without rows reports an error, unless `split` looks at that report itself.
pub fn ensure_no_error(split: &Expression, body: &Val) -> Result<()> {
    for name in ["error", "errors", "ok", "success"] {
        let path = PagePath::new(Root::Body).join(Step::Name(name.into()));
        let Some(value) = path.values(body).pop() else {
            continue;
        };
        let is_error = match name {
            "ok" | "success" => matches!(value, Val::Bool(false)),
            _ => describes_error(value),
        };
        if is_error && !split.analysis().lookups.contains(&path) {
            bail!(
                "the body has no rows, and `{path}` is {}. If that means no items, say what does \
                 fail with `fail_when`, or write `fail_when = \"false\"`",
                excerpt(&value.to_string())
            );
        }
    }
    Ok(())
}

/// Returns whether the value of a member like `error` is a real error. Many APIs always send that
/// member, with a value like `[]` or `"none"` on success.
fn describes_error(value: &Val) -> bool {
    match value {
        Val::Bool(is_error) => *is_error,
        Val::Arr(errors) => !errors.is_empty(),
        Val::Obj(members) => {
            let has_message = json::member(members, "message").is_some_and(describes_error);
            let code = json::member(members, "code");
            has_message && code.is_none_or(|code| code.to_string() != "0")
        }
        Val::TStr(text) => {
            let text = String::from_utf8_lossy(text).trim().to_lowercase();
            !matches!(
                &*text,
                "" | "0" | "none" | "null" | "false" | "ok" | "success"
            )
        }
        _ => false,
    }
}
