//! Removes the state that a chain keeps for each parent key, once it is of no more use:
//! [`Store::sweep`] when the parent has forgotten the key, and [`drop_run`] when an operator drops
//! a failed run. A scope's *lineage* is the keys of its ancestors.

use anyhow::Result;

use super::scopes::{discard_unfinished, forget, parse_state, read_state, save_state};
use super::sql::{Database, Read, StoredId, StoredScope, values};
use super::{Store, revisits};
use crate::base::json::Json;
use crate::model::event::{Event, EventContext, Parent};

const MAX_SCOPES_PER_READ: usize = 500;

const SELECT_NEXT_SCOPES: Read = Read(
    "SELECT scope, sealed
     FROM scopes
     WHERE scope > ?1 AND scope < ?2
     ORDER BY scope
     LIMIT ?3",
);
const HAS_TASK: Read = Read("SELECT EXISTS (SELECT 1 FROM tasks WHERE id = ?1)");
const HAS_KEYS: Read = Read("SELECT EXISTS (SELECT 1 FROM key_blocks WHERE scope = ?1)");

/// The scopes whose stored form sorts between two bounds, neither of which is included.
#[derive(Clone)]
struct ScopeRange {
    after: String,
    before: String,
}

struct ChildScope {
    scope: StoredScope,
    lineage: Vec<String>,
}

impl Store {
    /// Forgets the state that the source `child` keeps below the keys in `lineage`, wherever the
    /// next key `is_gone`. It takes many transactions, so that it holds up no other source.
    pub async fn sweep(
        &self,
        child: &str,
        lineage: &[String],
        is_gone: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for mut range in ranges_below(child, lineage) {
            loop {
                let scopes = self.first_scopes_in(range.clone()).await?;
                let Some(last) = scopes.last() else {
                    break;
                };
                range.after = last.scope.as_str().to_owned();
                let mut gone = Vec::new();
                for found in scopes {
                    if let Some([next_key, ..]) = found.lineage.strip_prefix(lineage)
                        && is_gone(next_key)
                    {
                        gone.push(found.scope);
                    }
                }
                self.forget_idle(gone).await?;
            }
        }
        Ok(())
    }

    /// Returns the first few scopes of a range.
    async fn first_scopes_in(&self, range: ScopeRange) -> Result<Vec<ChildScope>> {
        self.transact(move |database| {
            let rows: Vec<(StoredScope, Vec<u8>)> = database.all(
                SELECT_NEXT_SCOPES,
                values![range.after, range.before, MAX_SCOPES_PER_READ],
            )?;
            let mut scopes = Vec::with_capacity(rows.len());
            for (scope, state_blob) in rows {
                let lineage = lineage_of(&scope, state_blob)?;
                scopes.push(ChildScope { scope, lineage });
            }
            Ok(scopes)
        })
        .await
    }

    /// Forgets those of the scopes whose last run is over.
    async fn forget_idle(&self, scopes: Vec<StoredScope>) -> Result<()> {
        self.transact(move |database| {
            for scope in scopes {
                let task = read_state(database, &scope)?.task;
                let is_running: bool = database.one(HAS_TASK, values![task])?;
                if !is_running {
                    forget(database, &scope)?;
                    revisits::remove(database, &scope)?;
                }
            }
            Ok(())
        })
        .await
    }
}

/// Returns the ranges in which the scopes of `child` below `lineage` can be. A scope is named by
/// its lineage as a JSON array, or by a hex digest if that is long.
fn ranges_below(child: &str, lineage: &[String]) -> [ScopeRange; 3] {
    let range = |after: &str, before: &str| ScopeRange {
        after: format!("{child}/{after}"),
        before: format!("{child}/{before}"),
    };
    let json = Json::of(lineage);
    let prefix = json.text().trim_end_matches(']');
    [
        range(prefix, &format!("{prefix}{}", char::MAX)),
        // A digest starts with `0` to `9`, or with `a` to `f`.
        range("0", ":"),
        range("a", "g"),
    ]
}

/// Returns a scope's lineage from its name, or from its state if the name is a digest.
fn lineage_of(scope: &StoredScope, state_blob: Vec<u8>) -> Result<Vec<String>> {
    if let Some((_, parent)) = scope.as_str().split_once('/')
        && let Ok(lineage) = serde_json::from_str(parent)
    {
        return Ok(lineage);
    }
    Ok(parse_state(state_blob)?.lineage)
}

/// Removes what the run of `child` for this event has left, now that it will never go on.
pub fn drop_run(
    database: &dyn Database,
    child: &str,
    event: &Event,
    context: &EventContext,
) -> Result<()> {
    let parent = Parent::of(event, context);
    let scope = StoredId::of(&parent.scope(child, &event.id));
    let state = read_state(database, &scope)?;
    if state.event.as_ref() != Some(&event.id) {
        // A later run for the same key has taken the scope over.
        return Ok(());
    }
    let has_keys: bool = database.one(HAS_KEYS, values![scope])?;
    let helps_later_runs = state.watermark.is_some() || !state.kept.is_empty() || has_keys;
    if parent.key.is_none() || !helps_later_runs {
        return forget(database, &scope);
    }
    discard_unfinished(database, &scope)?;
    save_state(database, &scope, &state.between_runs())
}
