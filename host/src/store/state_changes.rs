//! An operator's [`StateChange`] is stored first, and applied by whoever runs its source. A running
//! poll has the state in memory, and would overwrite a change that another process made.

use anyhow::{Context, Result};

use super::sql::{Database, Read, StoredId, StoredScope, Write, values};
use super::{Store, keys, revisits, scopes};
use crate::base::json::Json;
use crate::model::commit::KeyLog;
use crate::model::ids::Scope;
use crate::model::listing::ResyncRequest;
use crate::model::state::{SourceState, StateChange, WaitStatus};
use crate::model::window::WindowState;

const INSERT: Write =
    Write("INSERT INTO state_changes (source, json) VALUES (?1, ?2) RETURNING id");
const SELECT_SOURCES: Read = Read("SELECT DISTINCT source FROM state_changes");
const SELECT_OF_SOURCE: Read =
    Read("SELECT id, json FROM state_changes WHERE source = ?1 ORDER BY id");
const SELECT_ALL: Read = Read("SELECT source, json FROM state_changes ORDER BY id");
const IS_STORED: Read = Read("SELECT EXISTS (SELECT 1 FROM state_changes WHERE id = ?1)");
const DELETE: Write = Write("DELETE FROM state_changes WHERE id = ?1");

impl Store {
    /// Stores a change for later, and returns its id.
    pub async fn add_state_change(&self, source: &str, change: &StateChange) -> Result<i64> {
        let source = source.to_owned();
        let json = Json::of(change).to_string();
        self.transact(move |database| database.one(INSERT, values![source, json]))
            .await
    }

    /// Returns whether the change with this id has yet to be applied.
    pub async fn has_state_change(&self, id: i64) -> Result<bool> {
        self.transact(move |database| database.one(IS_STORED, values![id]))
            .await
    }

    /// Returns the sources that have a change to apply.
    pub async fn sources_with_state_changes(&self) -> Result<Vec<String>> {
        self.transact(|database| database.all(SELECT_SOURCES, &[]))
            .await
    }

    /// Applies a source's changes in their order, and returns them. No poll of the source may be
    /// under way, and its state must be loaded again afterwards.
    pub async fn apply_state_changes(&self, source: &str) -> Result<Vec<StateChange>> {
        let source = source.to_owned();
        self.transact(move |database| {
            let rows: Vec<(i64, String)> = database.all(SELECT_OF_SOURCE, values![source])?;
            let mut changes = Vec::new();
            for (id, json) in rows {
                let change = parse(&json)?;
                apply(database, &source, &change)?;
                database.execute(DELETE, values![id])?;
                changes.push(change);
            }
            Ok(changes)
        })
        .await
    }
}

/// Returns each change that has yet to be applied, after the name of its source.
pub(super) fn pending(database: &dyn Database) -> Result<Vec<(String, StateChange)>> {
    // Format 1 lacks the table, and a command that only reads does not migrate.
    if !database.has_table("state_changes")? {
        return Ok(Vec::new());
    }
    let rows: Vec<(String, String)> = database.all(SELECT_ALL, &[])?;
    let parse_row = |(source, json): (_, String)| Ok((source, parse(&json)?));
    rows.into_iter().map(parse_row).collect()
}

fn parse(json: &str) -> Result<StateChange> {
    serde_json::from_str(json).context("it is damaged: an operator's command cannot be read")
}

fn apply(database: &dyn Database, source: &str, change: &StateChange) -> Result<()> {
    let own_scope = StoredId::of(&Scope::of_source(source));
    scopes::lock_wait_status(database, &own_scope)?;
    match change {
        StateChange::SetWatermark(watermark) => set_watermark(database, &own_scope, watermark),
        StateChange::Reset => scopes::reset(database, source),
        StateChange::Resync(request) => {
            // A source without state reads everything anyway.
            for scope in scopes::of_source(database, source)? {
                let mut state = scopes::read_state(database, &scope)?;
                // A child's next run may be far off, and by then lack keys that nobody has seen.
                let is_known_case = scope.as_str() == source || state.listings.held.is_some();
                state.listings.request_resync(ResyncRequest {
                    allows_deletes: request.allows_deletes && is_known_case,
                    ..*request
                });
                scopes::save_state(database, &scope, &state)?;
            }
            revisits::make_all_due(database, source)
        }
        StateChange::Backfill(request) => change_windows(database, [own_scope], |windows| {
            windows.add_backfill(*request)
        }),
        StateChange::BackfillChain(request) => {
            let all_scopes = scopes::of_source(database, source)?;
            let of_parents = all_scopes
                .into_iter()
                .filter(|scope| scope.as_str() != source);
            change_windows(database, of_parents, |windows| {
                windows.add_backfill(*request)
            })?;
            revisits::make_all_due(database, source)
        }
        StateChange::CancelBackfills => {
            let all_scopes = scopes::of_source(database, source)?;
            change_windows(database, all_scopes, |windows| windows.backfills.clear())
        }
    }
}

fn change_windows(
    database: &dyn Database,
    all_scopes: impl IntoIterator<Item = StoredScope>,
    change: impl Fn(&mut WindowState),
) -> Result<()> {
    for scope in all_scopes {
        let mut state = scopes::read_state(database, &scope)?;
        change(state.windows.get_or_insert_default());
        scopes::save_state(database, &scope, &state)?;
    }
    Ok(())
}

fn set_watermark(
    database: &dyn Database,
    scope: &StoredScope,
    watermark: &Option<Json>,
) -> Result<()> {
    let stored = scopes::read_state(database, scope)?;
    // The events of a source that is waiting belong to a finished poll.
    if stored.status != WaitStatus::Waiting {
        scopes::discard_unfinished(database, scope)?;
    }
    keys::save(database, scope, KeyLog::clearing_carried())?;
    let state = SourceState {
        watermark: watermark.clone(),
        bookmark: None,
        validator: None,
        stall: None,
        ..stored
    };
    scopes::save_state(database, scope, &state)
}
