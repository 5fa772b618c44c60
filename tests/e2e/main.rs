//! The binary, driven from outside against scripted servers on loopback.

mod bench;
mod server;

mod commands;
mod duplicates;
mod events;
mod languages;
mod paging;
mod real_servers;
mod requests;
mod sandbox;
mod schedules;
mod secrets;
mod sinks;
mod state;
mod trying;
mod waiting;
mod watermarks;
