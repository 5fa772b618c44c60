//! Turns any HTTP API into a dependable stream of events.
//!
//! This library is the inside of the `poller` binary and promises no stable API. Its modules form
//! layers, and each imports only from the rows below its own:
//!
//! ```text
//! cli                                  the commands
//! admin   simulation   fuzzing         the web page and metrics; tests that drive the whole
//! runtime                              all the wiring: tasks, schedules and delivery
//! sinks   auth                         a module for each kind of sink and of authentication
//! config  poll  hooks  http  store     the five parts, of which none imports another
//! model                                the types and traits that the parts exchange
//! base                                 JSON, time, schedules, secrets, text and TLS
//! ```
//!
//! `docs/architecture.md` follows a page through them.

mod admin;
mod auth;
mod base;
pub mod cli;
mod config;
#[cfg(test)]
mod fuzzing;
mod hooks;
mod http;
mod model;
mod poll;
mod runtime;
#[cfg(test)]
mod simulation;
mod sinks;
mod store;
