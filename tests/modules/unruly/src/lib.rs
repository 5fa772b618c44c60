//! Does whatever the response's body says, so that the tests can try each limit from both sides.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, SystemTime};

use poller_sdk::{Logic, Page, Result, Value, json};
use serde::Deserialize;

#[derive(Deserialize)]
struct Unruly;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Spin(u64),
    SleepMs(u64),
    AllocateMib(usize),
    ReplyMib(usize),
    Recurse(u64),
    Panic(String),
    Exit(i32),
    Print(String, usize),
    ReadFile(String),
    WriteFile(String),
    Connect(SocketAddr),
    ReadVariable(String),
    ClockAndDice,
    CountCalls,
}

#[poller_sdk::module]
impl Logic for Unruly {
    fn split(&self, page: &Page) -> Result<Vec<Value>> {
        Ok(vec![match page.json()? {
            Order::Spin(turns) => json!((0..turns).map(black_box).max()),
            Order::SleepMs(time) => {
                std::thread::sleep(Duration::from_millis(time));
                json!("awake")
            }
            Order::AllocateMib(size) => json!(black_box(vec![1_u8; size << 20]).len() >> 20),
            Order::ReplyMib(size) => return Ok(vec![json!("x".repeat(1 << 20)); size]),
            Order::Recurse(depth) => json!(descend(depth)),
            Order::Panic(message) => panic!("{message}"),
            Order::Exit(code) => std::process::exit(code),
            Order::Print(text, times) => {
                std::io::stdout().write_all(text.repeat(times).as_bytes())?;
                println!();
                json!("printed")
            }
            Order::ReadFile(path) => json!(std::fs::read_to_string(path)?),
            Order::WriteFile(path) => json!(std::fs::write(path, "written")?),
            Order::Connect(address) => json!(TcpStream::connect(address).map(|_| "connected")?),
            Order::ReadVariable(name) => json!(std::env::var(name)?),
            Order::ClockAndDice => json!({
                "seconds": SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
                "now": page.now,
                "dice": RandomState::new().hash_one(0),
            }),
            Order::CountCalls => json!(count_call()),
        }])
    }
}

fn descend(depth: u64) -> u64 {
    if depth == 0 { 0 } else { black_box(descend(black_box(depth - 1))) + 1 }
}

fn count_call() -> u32 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static CALLS: AtomicU32 = AtomicU32::new(0);
    CALLS.fetch_add(1, Ordering::Relaxed) + 1
}
