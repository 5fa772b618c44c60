//! The types and traits that the parts of poller exchange. Nothing here does I/O.
//!
//! A [`source::SourceSpec`] yields a [`request::Request`]. The hooks turn its
//! [`response::Response`] into a [`page::Page`], and the poll turns that into a [`commit::Commit`]
//! of events and the new [`state::SourceState`]. A [`sink::Sink`] takes each [`event::Event`].

pub mod auth;
pub mod commit;
pub mod connection;
pub mod cookies;
pub mod copy_inputs;
pub mod delivery;
pub mod digest;
pub mod event;
pub mod hook;
pub mod ids;
pub mod initial_watermark;
pub mod key_texts;
pub mod listing;
pub mod module;
pub mod object;
pub mod page;
pub mod recheck;
pub mod request;
pub mod response;
pub mod retry;
pub mod sink;
pub mod slice;
pub mod source;
pub mod span;
pub mod state;
pub mod status;
pub mod storage;
pub mod time_scale;
pub mod traffic;
pub mod window;
