//! Replays the demo incidents together, time-shifted so that each is at its most severe now.

use crate::{
    model::{Time, TimeDelta},
    pipeline::{Pipeline, replay},
    source::{InputFile, Observation, Watch, WatchStatus},
};
use anyhow::{Result, bail};

macro_rules! incidents {
    ($($name:literal until $until:literal,)*) => {
        [$((include_bytes!(concat!("../../tests/recordings/", $name, ".jsonl.zst")), $until),)*]
    };
}

const INCIDENTS: [(&[u8], &str); 6] = incidents![
    "flagger-promotion-outage" until "2027-01-02T17:35:30Z",
    "flagger-promotion-leftover" until "2027-01-02T17:39:00Z",
    "argo-stuck-abort-ignored" until "2027-01-02T17:39:50Z",
    "argo-pause-flapping" until "2027-01-02T18:27:30Z",
    "flagger-upgrade-storm" until "2027-01-02T17:47:20Z",
    "kubeblocks-old-pod-blocks" until "2027-01-02T17:47:00Z",
];

/// Adds `offset`, a whole number of seconds, to every timestamp in `text` whose date is `day`.
fn shift_timestamps(text: &str, day: &str, offset: TimeDelta) -> String {
    let mut parts = text.split(day);
    let mut shifted = String::from(parts.next().unwrap_or_default());
    for part in parts {
        match part
            .split_at_checked("12:00:00".len())
            .and_then(|(time_of_day, rest)| Some((format!("{day}{time_of_day}Z").parse::<Time>().ok()?, rest)))
        {
            Some((time, rest)) => shifted.extend([&(time + offset).format("%FT%T"), rest]),
            None => shifted.extend([day, part]),
        }
    }
    shifted
}

/// `pipeline` must watch all namespaces. After the replay, its clock stays at `now`.
pub fn replay_incidents(pipeline: &Pipeline, now: Time) -> Result<()> {
    let (now, mut merged) = (Time(now.0 / 1000 * 1000), Vec::new());
    for (bytes, until) in INCIDENTS {
        let offset = now - until.parse::<Time>().map_err(anyhow::Error::msg)?;
        let text =
            shift_timestamps(&String::from_utf8(zstd::decode_all(bytes)?)?, &until[..="2027-01-02".len()], offset);
        let InputFile::Recording(recording) = InputFile::read(std::io::Cursor::new(text), "the demo")? else {
            bail!("the demo holds no recording")
        };
        merged.extend(
            recording
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .filter(|(_, observation)| !matches!(observation, Observation::Watch(..))),
        );
    }
    merged.sort_by_key(|(time, _)| *time);
    let start = merged.first().map_or(now, |(time, _)| *time);
    let list_events =
        Watch::for_namespaces(&[]).into_iter().map(|watch| (start, Observation::Watch(watch, WatchStatus::Listed)));
    replay(pipeline, list_events.chain(merged).map(anyhow::Ok), Some(now)).map(drop)
}
