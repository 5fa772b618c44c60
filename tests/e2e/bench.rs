//! One test's folder, config and poller processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const SPLIT: &str = "split = '.items[]'";
pub const SINCE: &str = "query.since = '{{ watermark }}'";
pub const QUICK_RETRY: &str = "retry = { times = 2, delay = '10ms' }";
pub const NO_RETRY: &str = "retry.times = 0";
pub const TO_FILE: &str = "sink = 'out'\n[sinks.out]\nkind = 'file'\npath = 'out.ndjson'";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub struct Bench {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Bench {
    pub fn new(config: &str) -> Self {
        let bench = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        bench.write("poller.toml", config);
        bench
    }

    /// With the single source `s`. Lines after a table's header belong to that table.
    pub fn source(url: &str, lines: &[&str]) -> Self {
        let bench = Self::new("");
        bench.edit(url, lines);
        bench
    }

    pub fn edit(&self, url: &str, lines: &[&str]) {
        self.write(
            "poller.toml",
            format!("[sources.s]\nurl = \"{url}\"\n{}\n", lines.join("\n")),
        );
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let mut content = content.as_ref().to_vec();
        if name == "poller.toml" {
            content.extend(
                self.shared_state(&String::from_utf8_lossy(&content))
                    .bytes(),
            );
        }
        // In one step, since a running poller may be reading it.
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// With `TEST_STATE_URL`, every config that can have its state in PostgreSQL does.
    fn shared_state(&self, config: &str) -> String {
        let can_share = !["[state]", "state.", "'file'", "\"file\""]
            .iter()
            .any(|word| config.contains(word));
        let url = std::env::var("TEST_STATE_URL").ok().filter(|_| can_share);
        let schema = self.folder.path().file_name().unwrap().display();
        url.map(|url| format!("\n[state]\nurl = '{url}'\nschema = '{schema}'\nlease = '4s'\n"))
            .unwrap_or_default()
    }

    /// The whole lines of a file so far.
    pub fn file(&self, name: &str) -> Outcome {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        Outcome {
            stdout: text[..text.rfind('\n').map_or(0, |end| end + 1)].into(),
            stderr: String::new(),
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_under(&[], arguments)
    }

    fn command_under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        self.program(&[wrapper, &[env!("CARGO_BIN_EXE_poller")], arguments].concat())
    }

    /// Returns any command, to run in the bench's directory and with its variables.
    pub fn program(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command.env(
            "POLLER_CACHE",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled"),
        );
        command
            .env("NO_PROXY", "127.0.0.1,localhost")
            .envs(self.variables.iter().cloned());
        command
    }

    #[track_caller]
    pub fn poller(&self, arguments: &[&str], status: i32) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let outcome = Outcome {
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        assert_eq!(
            output.status.code(),
            Some(status),
            "poller {arguments:?}\n{}",
            outcome.stderr
        );
        outcome
    }

    #[track_caller]
    pub fn once(&self) -> Outcome {
        self.poller(&["run", "--once"], 0)
    }

    #[track_caller]
    pub fn once_failing(&self) -> Outcome {
        self.poller(&["run", "--once"], 1)
    }

    /// The items of each of several runs.
    #[track_caller]
    pub fn polls(&self, times: usize) -> Value {
        (0..times).map(|_| self.once().data()).collect()
    }

    pub fn state(&self) -> Value {
        self.poller(&["state", "--json"], 0).events()[0]["s"].take()
    }

    /// Runs in the background, appending to the files `stdout` and `stderr`.
    pub fn start(&self, arguments: &[&str]) -> Running {
        self.start_under(&[], arguments)
    }

    /// Starts a poller whose directory `small` is a disk of this `size`, like `64m`.
    pub fn start_with_small_disk(&self, size: &str, arguments: &[&str]) -> Running {
        let mount =
            format!(r#"mkdir small && mount -t tmpfs -o size={size} small small && exec "$@""#);
        let wrapper = [
            "unshare",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            &mount,
            "-",
        ];
        self.start_under(&wrapper, arguments)
    }

    /// `wrapper` is a command that becomes the one after it.
    pub fn start_under(&self, wrapper: &[&str], arguments: &[&str]) -> Running {
        let log = |name| {
            File::options()
                .append(true)
                .create(true)
                .open(self.path(name))
                .unwrap()
        };
        Running(
            self.command_under(wrapper, &[&["run"], arguments].concat())
                .stdout(log("stdout"))
                .stderr(log("stderr"))
                .spawn()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(|| self.log().contains(text));
    }

    pub fn log(&self) -> String {
        self.file("stderr").stdout
    }

    /// Signals a reload, and waits until it is done or refused.
    #[track_caller]
    pub fn reload(&self, poller: &Running) {
        let before = self.log().matches("reloaded").count();
        poller.send(Signal::HUP);
        wait_for(|| self.log().matches("reloaded").count() > before);
    }
}

pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn events(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn data(&self) -> Value {
        self.events()
            .into_iter()
            .map(|mut event| event["data"].take())
            .collect()
    }

    pub fn pluck(&self, name: &str) -> Value {
        self.events()
            .into_iter()
            .map(|mut event| event["data"][name].take())
            .collect()
    }

    /// Each event as `CHANGE SUBJECT`, or in a chain as `CHANGE PARENT/SUBJECT`.
    pub fn changes(&self) -> Vec<String> {
        let describe = |event: Value| {
            let text = |name: &str| event[name].as_str().unwrap_or_default().to_owned();
            let slash = if event["parent"].is_null() { "" } else { "/" };
            format!(
                "{} {}{slash}{}",
                text("change"),
                text("parent"),
                text("subject")
            )
        };
        self.events().into_iter().map(describe).collect()
    }

    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "expected {parts:?} in:\n{}",
            self.stderr
        );
        self
    }
}

/// Killed with SIGKILL when dropped.
pub struct Running(pub Child);

impl Running {
    #[track_caller]
    pub fn stop(mut self, signal: Signal) {
        self.send(signal);
        assert_eq!(self.wait(), Some(0));
    }

    pub fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> Option<i32> {
        wait_for(|| self.has_ended());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
pub fn wait_for(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now()
        + Duration::from_secs(
            std::env::var("PATIENCE").map_or(120, |seconds| seconds.parse().unwrap()),
        );
    while !condition() {
        assert!(Instant::now() < deadline, "it has not come true in time");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            // In a long log, the cause of a failure is seldom among the last lines.
            let troubles = log.lines().filter(|line| !line.contains(" INFO "));
            let first_troubles: Vec<_> = troubles.take(20).collect();
            eprintln!("its first warnings:\n{}", first_troubles.join("\n"));
            eprintln!(
                "the end of its log:\n{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}
