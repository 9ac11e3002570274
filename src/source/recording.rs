//! Recordings: JSON Lines of watch events with their arrival times.

use super::{
    Observation, Watch, WatchStatus,
    file::describe_json_error,
    unpack::{MAX_OBJECT_BYTES, TextReader},
};
use crate::{
    kubernetes::decoding::peek_fields,
    model::{CompactString, Kind, Time, TimeDelta, json, stable_hash},
};
use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize, de};
use serde_json::Value;
use std::{
    collections::VecDeque,
    io::{BufRead, Read, Write},
};

/// The first line that `record` writes. Without it, the initial lists end at the first non-`ADDED` line or 1s pause.
#[derive(Default, Deserialize)]
struct RecordingHeader {
    namespaces: Option<Vec<CompactString>>,
    /// The kinds that were watched. `DEFAULT_KINDS` if absent.
    kinds: Option<Vec<CompactString>>,
}

const DEFAULT_KINDS: &str =
    "Rollout AnalysisRun Experiment Canary InstanceSet Deployment StatefulSet DaemonSet ReplicaSet Pod Service Event";

#[derive(Deserialize, Serialize)]
struct WatchStatusLine {
    #[serde(flatten)]
    watch: Watch,
    #[serde(flatten)]
    event: WatchStatus,
}

pub struct Recording {
    text: TextReader<'static>,
    name: String,
    line: Vec<u8>,
    line_number: usize,
    pub watches: Vec<Watch>,
    /// `Some` while the initial lists of a recording without a header are in progress. Holds the last line's time.
    implied_listing: Option<Option<Time>>,
    queue: VecDeque<(Time, Observation)>,
}

impl Recording {
    pub fn new(text: TextReader<'static>, first_line: &str, name: &str) -> Self {
        let RecordingHeader { namespaces, kinds } = serde_json::from_str(first_line).unwrap_or_default();
        let (implied_listing, mut watches) =
            (namespaces.is_none().then_some(None), Watch::for_namespaces(&namespaces.unwrap_or_default()));
        // The engine would wait forever for the list of a kind that was registered after the recording was made.
        let kinds = kinds.unwrap_or_else(|| DEFAULT_KINDS.split(' ').map(CompactString::from).collect());
        watches.retain(|watch| implied_listing.is_some() || kinds.iter().any(|name| name == watch.kind.name));
        Self {
            text,
            name: name.into(),
            line: Vec::new(),
            line_number: 0,
            watches,
            implied_listing,
            queue: VecDeque::new(),
        }
    }

    fn finish_implied_lists(&mut self) {
        if let Some(time) = self.implied_listing.take() {
            self.queue.extend(
                self.watches
                    .iter()
                    .map(|watch| (time.unwrap_or_default(), Observation::Watch(watch.clone(), WatchStatus::Listed))),
            );
        }
    }

    /// Returns false at the end.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.line_number += 1;
        if self
            .text
            .by_ref()
            .take(MAX_OBJECT_BYTES)
            .read_until(b'\n', &mut self.line)
            .map_err(|error| anyhow!("cannot be read ({error})"))?
            == 0
        {
            self.finish_implied_lists();
            return Ok(false);
        }
        if self.line.len() as u64 >= MAX_OBJECT_BYTES {
            bail!("is longer than the limit of 16 MiB");
        }
        let line = std::str::from_utf8(self.line.trim_ascii()).map_err(|_| anyhow!("is not UTF-8"))?;
        if line.is_empty() {
            return Ok(true);
        }
        let (time, is_added, observation) = parse_line(line)?;
        match self.implied_listing {
            Some(last_time) if is_added && last_time.is_none_or(|last_time| time - last_time < TimeDelta::secs(1)) => {
                self.implied_listing = Some(Some(time))
            }
            Some(last_time) => {
                self.implied_listing = Some(last_time.or(Some(time)));
                self.finish_implied_lists();
            }
            None => {}
        }
        self.queue.push_back((time, observation));
        Ok(true)
    }
}

impl Iterator for Recording {
    type Item = Result<(Time, Observation)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.queue.is_empty() {
            match self.read_line() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    return Some(Err(anyhow!(
                        "cannot read {}: line {} {error}; remove that line, or record again",
                        self.name,
                        self.line_number
                    )));
                }
            }
        }
        self.queue.pop_front().map(Ok)
    }
}

fn parse_line(line: &str) -> Result<(Time, bool, Observation)> {
    let to_parse_error = |error: serde_json::Error| anyhow!(describe_json_error(&error));
    let [time, event, api_version, kind] =
        peek_fields(line, [&["time"], &["type"], &["object", "apiVersion"], &["object", "kind"]])
            .map_err(to_parse_error)?;
    let time = time.and_then(|time| time.parse().ok()).ok_or_else(|| anyhow!("has no \"time\" in RFC 3339"))?;
    let event = event.ok_or_else(|| anyhow!("has no \"type\""))?;
    let observation = match (event.as_str(), api_version.zip(kind)) {
        ("ADDED" | "MODIFIED" | "DELETED", None) => bail!("has no \"object\" with an apiVersion and a kind"),
        ("ADDED" | "MODIFIED" | "DELETED", Some((api_version, kind))) => {
            match Kind::find_decodable(&api_version, &kind) {
                Some(kind) => Observation::from_event(kind, line, event == "DELETED").map_err(to_parse_error)?,
                None => {
                    serde_json::from_str::<de::IgnoredAny>(line).map(|_| Observation::Tick).map_err(to_parse_error)?
                }
            }
        }
        ("FEED", _) => serde_json::from_str(line)
            .map(|WatchStatusLine { watch, event }| Observation::Watch(watch, event))
            .map_err(to_parse_error)?,
        ("BOOKMARK" | "ERROR" | "RECORDING", _) => Observation::Tick,
        _ => bail!("has an unknown \"type\""),
    };
    Ok((time, event == "ADDED", observation))
}

/// Writes observations as a recording. They hold only what was decoded, so nothing else can leak.
pub struct Recorder<W> {
    writer: W,
    known_ids: foldhash::HashSet<u128>,
}

/// Removes null and empty-array members, which decode the same as omitted ones.
fn prune_empty_values(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            prune_empty_values(member);
            !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty())
        }),
        Value::Array(items) => items.iter_mut().for_each(prune_empty_values),
        _ => {}
    }
}

impl<W: Write> Recorder<W> {
    pub fn new(mut writer: W, now: Time, namespaces: &[CompactString]) -> std::io::Result<Self> {
        let (namespaces, kinds) = (json::to_line(&namespaces), json::to_line(&Vec::from_iter(Kind::iter_watched())));
        writeln!(writer, r#"{{"time":"{now}","type":"RECORDING","namespaces":{namespaces},"kinds":{kinds}}}"#)?;
        Ok(Self { writer, known_ids: foldhash::HashSet::default() })
    }

    pub fn write(&mut self, now: Time, observation: &Observation) -> std::io::Result<()> {
        let (event, payload) = match observation {
            Observation::Applied(object) | Observation::Deleted(object) if object.object.is_relevant() => {
                let (kind, (namespace, name)) = (object.kind, object.get_namespace_and_name());
                let id = stable_hash(&[kind.name, namespace, name]);
                let event = match observation {
                    Observation::Applied(_) if self.known_ids.insert(id) => "ADDED",
                    Observation::Applied(_) => "MODIFIED",
                    _ => (self.known_ids.remove(&id), "DELETED").1,
                };
                let mut fields = object.object.to_json()?;
                prune_empty_values(&mut fields);

                (
                    event,
                    format!(
                        r#"{{"object":{{"apiVersion":"{}","kind":"{}",{}}}"#,
                        kind.api_version(),
                        kind.api.kind,
                        &json::to_line(&fields)[1..]
                    ),
                )
            }
            Observation::Watch(watch, event) => {
                ("FEED", json::to_line(&WatchStatusLine { watch: watch.clone(), event: event.clone() }))
            }
            Observation::Tick => ("BOOKMARK", r#"{"object":{}}"#.into()),
            _ => return Ok(()),
        };
        writeln!(self.writer, r#"{{"time":"{now}","type":"{event}",{}"#, &payload[1..])
    }

    pub fn writer_mut(&mut self) -> &mut W {
        &mut self.writer
    }
}
