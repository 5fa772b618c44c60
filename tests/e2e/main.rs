//! The binary, driven from outside against scripted servers on loopback.

mod bench;
mod client;
mod databases;
mod ledger;
mod programs;
mod server;

mod admin;
mod backups;
mod browser;
mod chains;
mod cluster;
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
mod reloads;
mod requests;
mod sandbox;
mod schedules;
mod secrets;
mod sinks;
mod state;
mod stream_sinks;
mod terminal;
mod trying;
mod waiting;
mod watermarks;
mod webhooks;
