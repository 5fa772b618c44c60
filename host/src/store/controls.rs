//! A [`Control`] is what an operator has asked of a source. It is stored, so that it outlasts a
//! restart and reaches every node.

use anyhow::Result;

use super::Store;
use super::sql::{Read, Write, impl_from_row, values};

const SELECT_CONTROLS: Read = Read("SELECT source, is_paused, wants_poll FROM controls");
const SET_PAUSED: Write = Write(
    "INSERT INTO controls (source, is_paused) VALUES (?1, ?2)
     ON CONFLICT (source) DO UPDATE SET is_paused = ?2,
         wants_poll = CASE WHEN ?2 = 1 THEN 0 ELSE controls.wants_poll END",
);
const SET_POLL_REQUEST: Write = Write(
    "INSERT INTO controls (source, wants_poll) VALUES (?1, ?2)
     ON CONFLICT (source) DO UPDATE SET wants_poll = ?2",
);
const CLEAR_POLL_REQUEST: Write =
    Write("UPDATE controls SET wants_poll = 0 WHERE source = ?1 AND wants_poll = ?2");
const DELETE_IF_UNSET: Write =
    Write("DELETE FROM controls WHERE source = ?1 AND is_paused = 0 AND wants_poll = 0");

/// What an operator has asked of one source.
#[derive(PartialEq)]
pub struct Control {
    pub source: String,
    pub is_paused: bool,
    /// The id of the latest request for a poll outside the schedule, or 0 if there is none.
    pub poll_request: i64,
}
impl_from_row!(Control: source, is_paused, poll_request);

impl Store {
    /// Returns the controls of the sources that are paused or have a poll requested.
    pub async fn controls(&self) -> Result<Vec<Control>> {
        self.transact(|database| database.all(SELECT_CONTROLS, &[]))
            .await
    }

    /// Pauses or resumes a source. A pause takes back a request for a poll.
    pub async fn set_paused(&self, source: &str, is_paused: bool) -> Result<()> {
        self.set_control(SET_PAUSED, source, is_paused.into()).await
    }

    /// Requests a poll of a source. The request stays until that poll has ended, so that it follows
    /// the source through a restart or to another node.
    pub async fn request_poll(&self, source: &str) -> Result<()> {
        let id = fastrand::i32(1..).into();
        self.set_control(SET_POLL_REQUEST, source, id).await
    }

    /// Removes the request with this `id`. One that has replaced it since stays.
    pub async fn clear_poll_request(&self, source: &str, id: i64) -> Result<()> {
        self.set_control(CLEAR_POLL_REQUEST, source, id).await
    }

    async fn set_control(&self, write: Write<'static>, source: &str, value: i64) -> Result<()> {
        let source = source.to_owned();
        self.transact(move |database| {
            database.execute(write, values![source, value])?;
            database.execute(DELETE_IF_UNSET, values![source])
        })
        .await
    }
}
