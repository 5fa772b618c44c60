//! Watches the exchanges with one server, to tell one that hangs from one that is only slow.
//!
//! Each source and sink has a [`Traffic`], which counts an [`Exchange`] for as long as that waits
//! for the server. [`ResponseTimes`] remember how long such waits usually are.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::status::{Hold, HoldKind};
use crate::base::histogram::Histogram;
use crate::base::text::format_rough_seconds;
use crate::base::time::{Timestamp, after, clock};

/// A server may always be silent for this long.
const MIN_SILENCE_LIMIT: Duration = Duration::from_secs(5);
/// Beyond that, it may be silent for this many times as long as before two recent answers. One
/// slow answer is a mishap, and must not hide the next hang.
const SILENCE_FACTOR: u32 = 2;
/// An answer is recent for at least this long, and until the next such period with answers ends.
const PERIOD: Duration = Duration::from_secs(3600);

/// How long one server's answers have taken. All copies of a source share these.
#[derive(Default)]
pub struct ResponseTimes {
    /// The whole duration of each exchange, whether it has succeeded or not.
    pub histogram: Histogram,
    silences: Mutex<LongestSilences>,
}

/// The two longest silences before an answer, in this [`PERIOD`] and in the last one that had any.
#[derive(Default)]
struct LongestSilences {
    period_began: Option<Instant>,
    /// The shorter of each pair comes first.
    current: [Duration; 2],
    previous: [Duration; 2],
}

/// The exchanges of one source or sink that are under way.
#[derive(Default)]
pub struct Traffic {
    pub times: Arc<ResponseTimes>,
    state: Mutex<TrafficState>,
}

#[derive(Default)]
struct TrafficState {
    in_flight: usize,
    /// When the server was last heard from, or else when the first exchange in flight began.
    silent_since: Option<Instant>,
    /// When the quota that a request has last waited for is reset, by both clocks.
    quota_reset: Option<(Instant, Timestamp)>,
}

/// One request or write, from its start until this is dropped.
pub struct Exchange<'a> {
    traffic: &'a Traffic,
    began: Instant,
    silent_since: Instant,
    /// The longest silence that the server has ended with data.
    longest_silence: Option<Duration>,
}

impl Traffic {
    /// Returns traffic that has no exchanges yet, and adds their durations to `times`.
    pub fn new(times: Arc<ResponseTimes>) -> Self {
        Self {
            times,
            state: Mutex::default(),
        }
    }

    /// Counts an exchange that begins now.
    pub fn begin(&self) -> Exchange<'_> {
        let now = Instant::now();
        let mut state = self.lock();
        state.in_flight += 1;
        state.silent_since.get_or_insert(now);
        Exchange {
            traffic: self,
            began: now,
            silent_since: now,
            longest_silence: None,
        }
    }

    /// Notes that a request waits for a quota which is reset at this time.
    pub fn note_quota_wait(&self, reset: Instant) {
        let time = after(clock::now(), reset - Instant::now());
        self.lock().quota_reset = Some((reset, time));
    }

    /// Returns why the traffic stands still, if it does.
    pub fn hold(&self) -> Option<Hold> {
        let state = self.lock();
        if let Some(since) = state.silent_since
            && since.elapsed() >= self.times.silence_limit()
        {
            let silence = format_rough_seconds(since.elapsed().as_secs());
            return Some(Hold {
                kind: HoldKind::Silence,
                reason: format!("no answer has come for {silence}"),
                until: None,
            });
        }
        let (reset, time) = state.quota_reset?;
        (reset > Instant::now()).then(|| Hold {
            until: Some(time),
            ..Hold::of_kind(HoldKind::Quota)
        })
    }

    fn lock(&self) -> MutexGuard<'_, TrafficState> {
        self.state.lock().expect("no holder panics")
    }
}

impl ResponseTimes {
    fn silence_limit(&self) -> Duration {
        let silences = self.silences.lock().expect("no holder panics");
        let mut all = [silences.current, silences.previous].concat();
        all.sort();
        MIN_SILENCE_LIMIT.max(SILENCE_FACTOR * all[all.len() - 2])
    }

    fn note_silence(&self, silence: Duration) {
        let mut silences = self.silences.lock().expect("no holder panics");
        if silences
            .period_began
            .is_none_or(|began| began.elapsed() >= PERIOD)
        {
            silences.period_began = Some(Instant::now());
            silences.previous = silences.current;
            silences.current = Default::default();
        }
        silences.current[0] = silences.current[0].max(silence);
        silences.current.sort();
    }
}

impl Exchange<'_> {
    /// Notes that the server has sent something.
    pub fn note_data(&mut self) {
        let now = Instant::now();
        self.longest_silence = self.longest_silence.max(Some(now - self.silent_since));
        self.silent_since = now;
        self.traffic.lock().silent_since = Some(now);
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let times = &self.traffic.times;
        times.histogram.observe(self.began.elapsed());
        if let Some(silence) = self.longest_silence {
            times.note_silence(silence);
        }
        let mut state = self.traffic.lock();
        state.in_flight -= 1;
        if state.in_flight == 0 {
            state.silent_since = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// Returns whether the server counts as silent after `seconds`, when it answers or times out.
    async fn is_reported(traffic: &Traffic, seconds: u64, answers: bool) -> bool {
        let mut exchange = traffic.begin();
        sleep(Duration::from_secs(seconds)).await;
        let hold = traffic.hold();
        if answers {
            exchange.note_data();
        }
        hold.is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_is_silent_only_if_it_takes_much_longer_than_its_answers_have() {
        let traffic = Traffic::default();
        assert!(!is_reported(&traffic, 4, true).await);
        assert!(is_reported(&traffic, 60, false).await);
        assert!(traffic.hold().is_none());
        for _ in 0..2 {
            assert!(is_reported(&traffic, 30, true).await);
        }
        assert!(!is_reported(&traffic, 50, false).await);
        for _ in 0..2 {
            for _ in 0..200 {
                is_reported(&traffic, 0, true).await;
            }
            assert!(!is_reported(&traffic, 50, false).await);
            sleep(24 * PERIOD).await;
        }
        is_reported(&traffic, 0, true).await;
        assert!(is_reported(&traffic, 6, false).await);
    }
}
