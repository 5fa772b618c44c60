//! The binary, driven from outside against scripted servers on loopback.

mod bench;
mod ledger;
mod programs;
mod server;

mod chains;
mod commands;
mod connections;
mod duplicates;
mod events;
mod faults;
mod languages;
mod logins;
mod paging;
mod real_http;
mod real_servers;
mod recipes;
mod requests;
mod sandbox;
mod schedules;
mod secrets;
mod sinks;
mod state;
mod trying;
mod waiting;
mod watermarks;
mod webhooks;
