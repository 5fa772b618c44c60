//! Real Kafka, S3 and NATS servers, which the scripts in `tests/servers` start and read.

use std::time::Duration;

use serde_json::Value;

use crate::bench::*;
use crate::databases::{PASSWORD, Postgres};
use crate::ledger::Ledger;
use crate::programs::*;

/// A server that a script starts with `serve`, and whose other commands are its client.
pub struct Broker {
    pub port: u16,
    script: &'static str,
    process: Option<Running>,
    pub home: Bench,
}

impl Broker {
    pub fn start(script: &'static str, home: Bench) -> Self {
        let mut broker = Self {
            port: free_port(),
            script,
            process: None,
            home,
        };
        broker.restart();
        broker
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        let command = python_command(&self.home, self.script, self.port, &["serve"]);
        self.process = Some(serve_on(self.port, command));
    }

    /// Runs a command of the script, and returns the JSON lines that it prints.
    #[track_caller]
    pub fn ask(&self, command: &str) -> Vec<Value> {
        let words: Vec<_> = command.split(' ').collect();
        let output = python_command(&self.home, self.script, self.port, &words)
            .output()
            .unwrap();
        let outcome = Outcome {
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        assert!(output.status.success(), "{command}: {}", outcome.stderr);
        outcome.events()
    }
}

/// Polls a ledger into a sink on each store, while poller and the broker are killed. `sink` makes the
/// sink's keys from the store's name. Returns each store's name with its ledger, which has two sources.
pub fn deliver_through_kills(
    broker: &mut Broker,
    sink: impl Fn(&str) -> String,
) -> [(&'static str, Ledger); 2] {
    let postgres = Postgres::start();
    let shared = format!("url = '{}'\nlease = '2s'", postgres.url());
    let runs = [("sqlite", "url = 'poller.db'"), ("postgres", &shared)].map(|(store, state)| {
        let ledger = Ledger::new(50, 100);
        let sources = ["a", "b"].map(|name| ledger.source(name, "every = '50ms'\nsink = 'out'"));
        let config = format!(
            "{}[state]\n{state}\n[sinks.out]\n{}",
            sources.concat(),
            sink(store)
        );
        (
            store,
            ledger,
            Bench::new(&config).with_variable("PASSWORD", PASSWORD),
        )
    });
    let start_all = || {
        let lengths = runs.each_ref().map(|(_, ledger, _)| ledger.len());
        let pollers = runs.each_ref().map(|(_, _, bench)| bench.start(&[]));
        for ((_, ledger, _), length) in runs.iter().zip(lengths) {
            wait_for(|| ledger.len() > length + 300);
        }
        pollers
    };
    let wait_for_logs = |text| {
        runs.iter()
            .for_each(|(_, _, bench)| bench.wait_for_log(text))
    };

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        let _killed = start_all();
        std::thread::sleep(Duration::from_millis(rng.u64(..300)));
    }
    let pollers = start_all();
    for (_, _, bench) in &runs {
        std::fs::write(bench.path("stderr"), "").unwrap();
    }
    broker.kill();
    wait_for_logs("The events stay stored");
    broker.restart();
    wait_for_logs("delivering again");
    drop(pollers);

    runs.map(|(store, ledger, bench)| {
        ledger.close();
        // The first may only finish a poll that was cut short.
        for _ in 0..2 {
            bench.poller(&["run", "--once", "--drain", "60s"], 0);
        }
        (store, ledger)
    })
}
