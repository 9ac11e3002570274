//! Instants and durations, in whole milliseconds.

use super::CompactString;
use jiff::{Span, SpanRelativeTo, Timestamp, Unit, fmt::temporal::Pieces};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use std::{fmt, ops, str::FromStr, time::SystemTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeDelta(pub i64);

/// How long after a rollout ends it is still blamed for new failures.
pub const BLAME_WINDOW: TimeDelta = TimeDelta::mins(30);
/// Each kind has its own watch stream, so an evaluation that spans kinds waits this long.
pub const SETTLE_DELAY: TimeDelta = TimeDelta::secs(5);

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now().as_millisecond())
    }

    pub fn as_seconds(self) -> f64 {
        TimeDelta(self.0).as_seconds()
    }

    pub fn format(self, pattern: &str) -> String {
        self.to_timestamp().strftime(pattern).to_string()
    }

    pub fn to_system_time(self) -> SystemTime {
        self.to_timestamp().try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Reads an RFC 3339 time, a date and time, a time on the day of `now`, `today`, or a duration before `now`.
    /// Without an offset it is UTC.
    pub fn parse_relative(text: &str, now: Time) -> Result<Self, String> {
        let parse_time_of_day = || {
            let text = match text.trim_start_matches("today").trim_start() {
                "" if !text.is_empty() => "00:00".into(),
                clock if clock.find(':') == Some(1) => format!("0{clock}"),
                clock => clock.into(),
            };
            let format_on_day = |day: Time| format!("{}T{text}", day.format("%F"));
            let offset = Pieces::parse(&format_on_day(now)).ok()?.to_numeric_offset();
            let local = now + TimeDelta::secs(offset.map_or(0, |offset| offset.seconds().into()));
            text.contains(':').then(|| format_on_day(local).parse().ok())?
        };
        text.parse().ok().or_else(parse_time_of_day).or_else(|| Some(now - text.parse::<TimeDelta>().ok()?)).ok_or_else(|| {
            format!("{text:?} is neither a time such as 14:05, 14:05+01:00 or 2027-01-02T14:05:00Z nor a duration such as 2h")
        })
    }

    fn to_timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl TimeDelta {
    pub const fn secs(count: i64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub const fn mins(count: i64) -> Self {
        Self::secs(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self::mins(count * 60)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.max(0) as u64)
    }
}

impl From<std::time::Duration> for TimeDelta {
    fn from(duration: std::time::Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Timestamp>()
            .or_else(|_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?))
            // Users write the last day of 9999 for "never", and jiff's timestamps end a day before it.
            .or_else(|error| if Pieces::parse(text)?.date().year() == 9999 { Ok(Timestamp::MAX) } else { Err(error) })
            .map(|time| Self(time.as_millisecond()))
            .map_err(|_| "expected a time such as 2027-01-02T14:00:00Z".into())
    }
}

impl FromStr for TimeDelta {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let millis =
            text.parse::<Span>().and_then(|span| span.total((Unit::Millisecond, SpanRelativeTo::days_are_24_hours())));
        match millis {
            Ok(millis) if millis >= 0.0 => Ok(Self(millis as i64)),
            _ if text == "0" => Ok(Self(0)),
            _ if text.parse::<u32>().is_ok() => Err(format!("{text} has no unit: write {text}s or {text}m")),
            _ => Err(format!("{text:?} is not a duration: write it like 90s, 5m, 1h30m or 7d")),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}", self.to_timestamp())
    }
}

/// The two largest units, as kubectl shows ages.
impl fmt::Display for TimeDelta {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let secs = self.0.max(0) / 1000;
        let (major, major_unit, minor, minor_unit) = match secs {
            0 if self.0 > 0 => (self.0, "ms", 0, ""),
            0..120 => (secs, "s", 0, ""),
            120..3600 => (secs / 60, "m", secs % 60, "s"),
            3600..172_800 => (secs / 3600, "h", secs / 60 % 60, "m"),
            _ => (secs / 86_400, "d", secs / 3600 % 24, "h"),
        };
        write!(f, "{major}{major_unit}")?;
        if minor > 0 {
            write!(f, "{minor}{minor_unit}")?;
        }
        Ok(())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        CompactString::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// Seconds, in JSON.
impl Serialize for TimeDelta {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_seconds())
    }
}

impl<'de> Deserialize<'de> for TimeDelta {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|total_seconds| Self((total_seconds * 1000.0).round() as i64))
    }
}

/// Saturating, because the operands come from the cluster.
macro_rules! arithmetic {
    ($($trait:ident $method:ident $saturating:ident: $left:ident, $right:ident -> $result:ident;)*) => {$(
        impl ops::$trait<$right> for $left {
            type Output = $result;
            fn $method(self, other: $right) -> $result {
                $result(self.0.$saturating(other.0))
            }
        }
    )*};
}

arithmetic! {
    Add add saturating_add: Time, TimeDelta -> Time;
    Add add saturating_add: TimeDelta, TimeDelta -> TimeDelta;
    Sub sub saturating_sub: Time, TimeDelta -> Time;
    Sub sub saturating_sub: Time, Time -> TimeDelta;
    Sub sub saturating_sub: TimeDelta, TimeDelta -> TimeDelta;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_and_format_with_unit_suffixes() {
        for (text, expected) in
            [("90s", "90s"), ("200s", "3m20s"), ("1h30m", "1h30m"), ("30d", "30d"), ("20ms", "20ms")]
        {
            assert_eq!(text.parse::<TimeDelta>().unwrap().to_string(), expected);
        }
        assert_eq!("30".parse::<TimeDelta>().unwrap_err(), "30 has no unit: write 30s or 30m");
        assert!("-5m".parse::<TimeDelta>().is_err());
    }

    #[test]
    fn a_time_may_be_absolute_or_relative() {
        let now: Time = "2027-01-02T14:00:00Z".parse().unwrap();
        for text in [
            "2h",
            "2027-01-02 12:00",
            "2027-01-02T13:00:00+01:00",
            "2027-01-02 13:00+01:00",
            "12:00",
            "today 12:00:00Z",
            "7:00-05:00",
            "01:00+13:00",
        ] {
            assert_eq!(Time::parse_relative(text, now).unwrap().to_string(), "2027-01-02T12:00:00.000Z");
        }
    }
}
