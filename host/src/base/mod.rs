//! Building blocks that know nothing of sources, polls or sinks.

pub mod blocking;
pub mod error;
pub mod file_stamp;
pub mod histogram;
pub mod json;
pub mod memory;
pub mod paging_names;
pub mod postgres;
pub mod schedule;
pub mod secrets;
pub mod temp_file;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod time;
pub mod tls;
