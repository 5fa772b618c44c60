//! Sends a request and brings back the whole response, or an error. Sources and sinks share this.
//!
//! [`Clients`] makes a [`Client`] for each source and sink. A request passes through three steps:
//!
//! 1. The [`Client`] picks an address, signs the request and follows redirects.
//! 2. Its [`Sender`](sender::Sender) applies the limits and the timeout to each hop, and
//!    decompresses the body.
//! 3. A [`Transport`](transport::Transport) does the I/O.

pub mod body;
mod client;
mod clients;
mod decompress;
mod dns;
mod endpoints;
mod limiter;
mod renewal_throttle;
mod sender;
mod session;
pub mod transport;

pub use client::Client;
pub use clients::Clients;
pub use session::finish_renewals;
