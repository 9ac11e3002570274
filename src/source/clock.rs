//! The API server's time, set from its `Date` headers and advanced by the monotonic clock.
//! This makes object timestamps comparable with the daemon's, even if the local clock is wrong.

use crate::model::{Time, TimeDelta};
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// `Date` has a resolution of one second, and the API servers behind one address have slightly different clocks.
const SKEW_TOLERANCE: TimeDelta = TimeDelta::secs(2);
/// The server's clock can jump too, so a new offset is adopted only after it has been stable for this long.
const JUMP_CONFIRMATION_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ServerClock(Arc<Mutex<ClockState>>);

/// The time at a monotonic instant.
#[derive(Clone, Copy)]
struct Anchor(Time, Instant);

struct ClockState {
    anchor: Anchor,
    is_synchronized: bool,
    /// The server's time, if it has consistently differed from `anchor` since they last agreed.
    pending_anchor: Option<Anchor>,
}

impl Anchor {
    fn get_time_at(self, instant: Instant) -> Time {
        self.0 + instant.saturating_duration_since(self.1).into()
    }
}

impl ClockState {
    fn observe(&mut self, date: Time, round_trip: TimeDelta, wall_time: Time, now: Instant) {
        let is_within_tolerance = |time: Time| {
            date - SKEW_TOLERANCE <= time && time <= date + TimeDelta::secs(1) + round_trip + SKEW_TOLERANCE
        };
        let (server_anchor, pending_anchor) = (
            Anchor(date + TimeDelta(500), now),
            self.pending_anchor.take().filter(|pending_anchor| is_within_tolerance(pending_anchor.get_time_at(now))),
        );
        let is_first = !std::mem::replace(&mut self.is_synchronized, true);
        if is_within_tolerance(self.anchor.get_time_at(now)) {
            return;
        }
        if is_within_tolerance(wall_time) {
            // This happens after a system suspend, which the monotonic clock does not count.
            self.anchor = Anchor(wall_time, now);
        } else if is_first
            || pending_anchor.is_some_and(|pending_anchor| now - pending_anchor.1 >= JUMP_CONFIRMATION_PERIOD)
        {
            self.anchor = server_anchor;
        } else {
            self.pending_anchor = pending_anchor.or(Some(server_anchor));
        }
    }
}

impl Default for ServerClock {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(ClockState {
            anchor: Anchor(Time::now(), Instant::now()),
            is_synchronized: false,
            pending_anchor: None,
        })))
    }
}

impl ServerClock {
    fn lock_state(&self) -> MutexGuard<'_, ClockState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Time {
        self.lock_state().anchor.get_time_at(Instant::now())
    }

    /// Whether a `Date` header has been received.
    pub fn is_synchronized(&self) -> bool {
        self.lock_state().is_synchronized
    }

    /// Updates the clock from the `headers` of a response just received. `sent_at` is when its request was sent.
    pub fn observe(&self, headers: &http::HeaderMap, sent_at: Instant) {
        if let Some(date) = headers.get(http::header::DATE).and_then(parse_http_date) {
            self.lock_state().observe(date, sent_at.elapsed().into(), Time::now(), Instant::now());
        }
    }
}

fn parse_http_date(value: &http::HeaderValue) -> Option<Time> {
    Some(Time(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?.as_millisecond()))
}

/// Parses `Retry-After`, which is a number of seconds or a date. The result is capped at one hour.
pub fn parse_retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let value = headers.get(http::header::RETRY_AFTER)?;
    let parse_date_delay = || {
        Some(
            parse_http_date(value)?
                - headers.get(http::header::DATE).and_then(parse_http_date).unwrap_or_else(Time::now),
        )
    };
    Some(
        value
            .to_str()
            .ok()?
            .parse()
            .ok()
            .map(TimeDelta::secs)
            .or_else(parse_date_delay)?
            .min(TimeDelta::hours(1))
            .to_std(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each response is `(second, server clock offset, local clock offset)`, relative to the true time.
    /// Returns the error of the estimated time after each response, in seconds.
    fn simulate_clock_errors(initial_wall_offset: i64, responses: &[(u64, i64, i64)]) -> Vec<i64> {
        let (start, true_time) = (Instant::now(), |second: u64, offset: i64| {
            Time(1_800_000_000_000) + TimeDelta::secs(second as i64 + offset)
        });
        let mut state = ClockState {
            anchor: Anchor(true_time(0, initial_wall_offset), start),
            is_synchronized: false,
            pending_anchor: None,
        };
        let error = |&(second, server_offset, wall_offset): &(u64, i64, i64)| {
            let now = start + Duration::from_secs(second);
            state.observe(true_time(second, server_offset), TimeDelta(20), true_time(second, wall_offset), now);
            (state.anchor.get_time_at(now) - true_time(second, 0)).0.div_euclid(1000)
        };
        responses.iter().map(error).collect()
    }

    #[test]
    fn clock_follows_the_server_and_ignores_transient_jumps() {
        const DAY: i64 = 86_400;
        assert_eq!(simulate_clock_errors(900, &[(0, 0, 900), (25, 0, 900)]), [0, 0], "this machine is fast");
        assert_eq!(
            simulate_clock_errors(0, &[(0, 0, 0), (5, 0, DAY), (30, 0, DAY), (33, 0, 0)]),
            [0; 4],
            "this machine jumps"
        );
        assert_eq!(
            simulate_clock_errors(0, &[(0, 0, 0), (5, DAY, 0), (7, DAY, 0), (8, 0, 0), (20, DAY, 0)]),
            [0; 5],
            "the server jumps"
        );
        assert_eq!(
            simulate_clock_errors(0, &[(0, 0, 0), (5, -600, 0), (15, -600, 0)]),
            [0, 0, -600],
            "the server is set back"
        );
        assert_eq!(simulate_clock_errors(0, &[(0, 0, 0), (5, 3600, 3600)]), [0, 3600], "a suspend");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |value: &str| {
            let headers = [("date", "Tue, 05 Jan 2027 08:00:00 GMT"), ("retry-after", value)];
            parse_retry_after(
                &headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect(),
            )
            .map(|wait| wait.as_secs())
        };
        assert_eq!(
            ["7", "Tue, 05 Jan 2027 08:02:00 GMT", "999999999", "soon"].map(wait),
            [Some(7), Some(120), Some(3600), None]
        );
    }
}
