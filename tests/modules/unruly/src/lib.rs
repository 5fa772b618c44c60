//! A module that runs the [`Command`] in the response's body, so that the tests can try each limit
//! of the sandbox from both sides.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use poller_sdk::{Logic, Page, Result, Value, json};
use serde::Deserialize;

#[derive(Deserialize)]
struct Unruly;

const MIB: usize = 1 << 20;

/// What the body tells the module to do, such as `{"sleep_ms": 100}`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    /// Loops this many times.
    Spin(u64),
    SleepMs(u64),
    AllocateMib(usize),
    /// Returns this many items of one MiB each.
    ReplyMib(usize),
    /// Recurses to this depth.
    Recurse(u64),
    Panic(String),
    Exit(i32),
    /// Prints the text this many times.
    Print(String, usize),
    ReadFile(String),
    WriteFile(String),
    Connect(SocketAddr),
    /// Reads this environment variable.
    ReadVariable(String),
    /// Returns the time and a random number.
    #[serde(rename = "clock_and_dice")]
    ClockAndRandom,
    /// Returns how often this instance has run this command.
    CountCalls,
}

#[poller_sdk::module]
impl Logic for Unruly {
    fn split(&self, page: &Page) -> Result<Vec<Value>> {
        let item = match page.json()? {
            Command::Spin(iterations) => json!((0..iterations).map(black_box).max()),
            Command::SleepMs(milliseconds) => {
                std::thread::sleep(Duration::from_millis(milliseconds));
                json!("awake")
            }
            Command::AllocateMib(size) => {
                let memory = black_box(vec![1_u8; size * MIB]);
                json!(memory.len() / MIB)
            }
            Command::ReplyMib(size) => return Ok(vec![json!("x".repeat(MIB)); size]),
            Command::Recurse(depth) => json!(recurse(depth)),
            Command::Panic(message) => panic!("{message}"),
            Command::Exit(code) => std::process::exit(code),
            Command::Print(text, times) => {
                std::io::stdout().write_all(text.repeat(times).as_bytes())?;
                println!();
                json!("printed")
            }
            Command::ReadFile(path) => json!(std::fs::read_to_string(path)?),
            Command::WriteFile(path) => {
                std::fs::write(path, "written")?;
                Value::Null
            }
            Command::Connect(address) => {
                TcpStream::connect(address)?;
                json!("connected")
            }
            Command::ReadVariable(name) => json!(std::env::var(name)?),
            Command::ClockAndRandom => json!({
                "seconds": SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
                "now": page.now,
                "dice": RandomState::new().hash_one(0),
            }),
            Command::CountCalls => json!(count_call()),
        };
        Ok(vec![item])
    }
}

/// Returns `depth`, after using that many stack frames. `black_box` keeps the compiler from turning
/// the recursion into a loop.
fn recurse(depth: u64) -> u64 {
    if depth == 0 {
        return 0;
    }
    black_box(recurse(black_box(depth - 1))) + 1
}

/// Counts this call, and returns the number of calls so far.
fn count_call() -> u32 {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    CALLS.fetch_add(1, Ordering::Relaxed) + 1
}
