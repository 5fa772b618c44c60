//! A [`Control`] is what an operator has asked of a source. It is stored, so that it outlasts a
//! restart and reaches every node.

use anyhow::Result;

use super::Store;
use super::sql::{Read, Write, impl_from_row, values};

const SELECT_CONTROLS: Read = Read("SELECT source, is_paused, wants_poll FROM controls");
const SET_PAUSED: Write = Write(
    "INSERT INTO controls (source, is_paused) VALUES (?1, ?2)
     ON CONFLICT (source) DO UPDATE SET is_paused = ?2,
         wants_poll = CASE WHEN ?2 > controls.is_paused THEN 0 ELSE controls.wants_poll END",
);
const SET_WANTS_POLL: Write = Write(
    "INSERT INTO controls (source, wants_poll) VALUES (?1, ?2)
     ON CONFLICT (source) DO UPDATE SET wants_poll = ?2",
);
const DELETE_IF_UNSET: Write =
    Write("DELETE FROM controls WHERE source = ?1 AND is_paused = 0 AND wants_poll = 0");

/// What an operator has asked of one source.
pub struct Control {
    pub source: String,
    pub is_paused: bool,
    /// Whether a poll has been requested outside the schedule, and has not started.
    pub wants_poll: bool,
}
impl_from_row!(Control: source, is_paused, wants_poll);

impl Store {
    /// Returns the controls of the sources that are paused or have a poll requested.
    pub async fn controls(&self) -> Result<Vec<Control>> {
        self.transact(|database| database.all(SELECT_CONTROLS, &[]))
            .await
    }

    /// Pauses or resumes a source. A pause takes back a request for a poll that has not started.
    pub async fn set_paused(&self, source: &str, is_paused: bool) -> Result<()> {
        self.set_control(SET_PAUSED, source, is_paused).await
    }

    /// Requests a poll of a source, or clears the request.
    pub async fn set_wants_poll(&self, source: &str, wants_poll: bool) -> Result<()> {
        self.set_control(SET_WANTS_POLL, source, wants_poll).await
    }

    async fn set_control(&self, upsert: Write<'static>, source: &str, value: bool) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| {
            database.execute(upsert, values![source, value])?;
            database.execute(DELETE_IF_UNSET, values![source])
        })
        .await
    }
}
