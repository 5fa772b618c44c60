//! Removes the state that a chain keeps for each parent key, once it is of no more use.

use anyhow::Result;

use super::Store;
use super::sources::{discard_unfinished, forget, read_state, save_state, state_of};
use super::sql::{Database, values};
use crate::base::json::Json;
use crate::model::event::{Event, EventContext, Parent};

const SCOPES_AT_ONCE: usize = 500;
const NEXT_SCOPES: &str =
    "SELECT scope, sealed FROM scopes WHERE scope > ?1 AND scope < ?2 ORDER BY scope LIMIT ?3";
const HAS_TASK: &str = "SELECT EXISTS (SELECT 1 FROM tasks WHERE id = ?1)";
const HAS_KEYS: &str = "SELECT EXISTS (SELECT 1 FROM key_blocks WHERE scope = ?1)";

impl Store {
    /// Forgets the state that the source `child` keeps below the keys in `lineage`, wherever the
    /// next key `is_gone`. It takes many transactions, so that it holds up no other source.
    pub async fn sweep(
        &self,
        child: &str,
        lineage: &[String],
        is_gone: impl Fn(&str) -> bool,
    ) -> Result<()> {
        // A scope is named by its keys as JSON, or by a hex digest if they are long.
        let keys = Json::of(lineage);
        let start = keys.text().trim_end_matches(']');
        let ranges = [
            (start, format!("{start}{}", char::MAX)),
            ("0", ":".into()),
            ("a", "g".into()),
        ];
        for (from, to) in ranges {
            let (mut after, end) = (format!("{child}/{from}"), format!("{child}/{to}"));
            loop {
                let scopes = self.lineages(after, end.clone()).await?;
                let Some((last, _)) = scopes.last() else {
                    break;
                };
                after = last.clone();
                let next_key =
                    |keys: &[String]| keys.strip_prefix(lineage)?.first().map(|key| is_gone(key));
                let gone = scopes
                    .into_iter()
                    .filter(|(_, keys)| next_key(keys) == Some(true));
                self.forget_idle(gone.map(|(scope, _)| scope).collect())
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns the next few scopes of a range, each with its ancestors' keys.
    async fn lineages(&self, after: String, end: String) -> Result<Vec<(String, Vec<String>)>> {
        self.transact(move |database| {
            let rows: Vec<(String, _)> =
                database.all(NEXT_SCOPES, values![after, end, SCOPES_AT_ONCE])?;
            let with_lineage = |(scope, sealed): (String, _)| {
                let in_name = scope
                    .split_once('/')
                    .and_then(|(_, keys)| serde_json::from_str(keys).ok());
                let lineage =
                    in_name.map_or_else(|| read_state(sealed).map(|state| state.lineage), Ok)?;
                Ok((scope, lineage))
            };
            rows.into_iter().map(with_lineage).collect()
        })
        .await
    }

    /// Forgets those of the scopes whose last run is over.
    async fn forget_idle(&self, scopes: Vec<String>) -> Result<()> {
        self.transact(move |database| {
            for scope in scopes {
                let task = state_of(database, &scope)?.task;
                if !database.one::<bool>(HAS_TASK, values![task])? {
                    forget(database, &scope)?;
                }
            }
            Ok(())
        })
        .await
    }
}

/// Removes what the run of `child` for this event has left, now that it will never go on.
pub(super) fn drop_run(
    database: &dyn Database,
    child: &str,
    event: &Event,
    context: &EventContext,
) -> Result<()> {
    let parent = Parent::of(event, context);
    let scope = parent.scope(child, &event.id).to_string();
    let state = state_of(database, &scope)?;
    // A later run for the same key has taken the scope over.
    if state.event.as_ref() != Some(&event.id) {
        return Ok(());
    }
    let has_keys: bool = database.one(HAS_KEYS, values![scope])?;
    let is_of_use = state.watermark.is_some() || !state.kept.is_empty() || has_keys;
    if parent.key.is_none() || !is_of_use {
        return forget(database, &scope);
    }
    discard_unfinished(database, &scope)?;
    save_state(database, &scope, &state.between_runs())
}
