//! Sends a request and brings back the whole response, or an error. Sources and sinks share this.
//!
//! [`Clients`] makes a [`Client`] for each source and sink. A request goes down through three steps:
//! the client picks an address, signs the request and follows redirects; its `Sender` applies the
//! limits and the timeout to each hop and decompresses the body; a [`Transport`](transport::Transport) does the I/O.

mod client;
mod clients;
mod decompress;
mod endpoints;
mod limiter;
mod sender;
mod session;
pub mod transport;
mod trust;

pub use client::Client;
pub use clients::Clients;
pub use session::finish_renewals;
