//! `poller wait`: polls one URL until a condition holds, for shell scripts.
//!
//! The [`Options`] become a source with `until`. A [`Waiter`] drives that source's real polls, with
//! their retries and backoff, but drops their commits.

mod options;

use std::future;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use tokio::time::sleep;
use tracing::warn;

pub(super) use options::Options;

use super::{exit, log};
use crate::base::text;
use crate::base::time::{between, clock};
use crate::http::Client;
use crate::model::connection::HttpClient;
use crate::model::hook::HookOutcome;
use crate::model::response::Response;
use crate::model::state::WaitStatus;
use crate::poll::{LoadedState, Poll, PollReport, Step};
use crate::runtime::{PreparedSource, StopSignals};

/// The last request is sent when the time is up, and gets this long for its answer.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// How a wait has ended.
enum Ending {
    Done,
    Failed(String),
    OutOfTime,
}

/// The polls of one source, and the last that they have seen.
struct Waiter {
    source: PreparedSource,
    client: Client,
    last_response: Option<Response>,
    /// The error of the last poll, if it failed.
    last_error: Option<String>,
}

/// Waits, prints the last body, and returns the status that tells how the wait has ended.
pub(super) async fn execute(options: Options) -> Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    let mut waiter = Waiter::new(&options).await?;
    let cut_off = async {
        match options.timeout {
            Some(timeout) => sleep(timeout.saturating_add(LAST_REQUEST_TIMEOUT)).await,
            None => future::pending().await,
        }
    };
    let ending = tokio::select! {
        ending = waiter.wait() => ending,
        () = cut_off => Ending::OutOfTime,
        signal = signals.next() => return Ok(exit::for_signal(signal)),
    };
    if let Some(response) = &waiter.last_response {
        print_body(&response.body)?;
    }
    match ending {
        Ending::Done => Ok(ExitCode::SUCCESS),
        Ending::Failed(reason) => {
            log::say_error(&reason);
            Ok(ExitCode::FAILURE)
        }
        Ending::OutOfTime => {
            let timeout = text::duration(options.timeout.unwrap_or_default());
            log::say_error(&format!("not done after {timeout}"));
            Ok(exit::OUT_OF_TIME.into())
        }
    }
}

impl Waiter {
    async fn new(options: &Options) -> Result<Self> {
        let (source, mut clients) = options.to_source().await?;
        Ok(Self {
            client: clients.client(&source.rules.source.fetch.http, None)?,
            source,
            last_response: None,
            last_error: None,
        })
    }

    async fn wait(&mut self) -> Ending {
        let mut loaded = LoadedState::default();
        loop {
            let (report, is_final) = self.poll(&mut loaded).await;
            match report.failure {
                Some(error) if is_final => return Ending::Failed(error),
                _ if loaded.state.status == WaitStatus::Done => return Ending::Done,
                _ if loaded.state.status == WaitStatus::Failed => return Ending::OutOfTime,
                Some(error) if self.last_error.as_ref() != Some(&error) => {
                    warn!("{error}\nThe wait goes on.");
                    self.last_error = Some(error);
                }
                Some(_) => {}
                None => self.last_error = None,
            }
            let now = clock::now();
            let due = self.source.rules.next_due(&loaded.state, now);
            sleep(between(now, due.unwrap_or(now))).await;
        }
    }

    /// Runs one poll. Returns its report, and whether a failure of it ends the wait.
    async fn poll(&mut self, loaded: &mut LoadedState) -> (PollReport, bool) {
        let rules = &self.source.rules;
        let (mut poll, mut step) =
            Poll::start(rules, loaded, None, clock::now(), fastrand::u64(..));
        // The next poll is the retry, so that `--every` alone says how often the server is asked.
        poll.disable_retries();
        let mut is_final = false;
        loop {
            step = match step {
                Step::Fetch { after, request, .. } => {
                    sleep(after).await;
                    let result = self.client.fetch(request).await;
                    if let Ok(response) = &result {
                        // The headers never change, so a login that is refused stays so.
                        is_final = response.status == StatusCode::UNAUTHORIZED;
                        self.last_response = Some(response.clone());
                    }
                    poll.fetched(result, clock::now())
                }
                Step::Read(input) => {
                    let (outcome, _) = self.source.hooks.read(&input).await;
                    is_final |= matches!(outcome, HookOutcome::Failed(_));
                    poll.read(&input.response, outcome, clock::now())
                }
                Step::Commit(_) => poll.committed(clock::now()),
                Step::Finish(report) => return (report, is_final),
                Step::LoadSlice(_) | Step::Unspool | Step::LoadKeyTexts(_) => {
                    unreachable!("the source has no key and no `split`")
                }
            };
        }
    }
}

/// Prints the body byte for byte, unless a terminal would obey its control characters.
fn print_body(body: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    let result = if stdout.is_terminal() {
        let text = String::from_utf8_lossy(body);
        let lines = text.lines().map(log::printable);
        writeln!(stdout, "{}", lines.collect::<Vec<_>>().join("\n"))
    } else {
        stdout.write_all(body).and_then(|()| stdout.flush())
    };
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
