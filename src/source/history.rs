//! Reads records from `export` or a log store. They may be unordered, duplicated and wrapped in the store's JSON.

use super::unpack::TextReader;
use crate::{
    kubernetes::redaction::redact_json,
    model::{CompactString, Record, text},
};
use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::VecDeque,
    io::{self, BufRead, Read},
};

/// The size limit for a line, or for a response that is a single JSON value.
const MAX_VALUE_BYTES: u64 = 256 << 20;
/// The keys under which log stores put the cluster name. Used if the record itself has none.
const CLUSTER_KEYS: [&str; 3] = ["cluster", "k8s.cluster.name", "k8s_cluster_name"];

#[derive(Deserialize)]
pub struct SourcedRecord {
    #[serde(flatten)]
    pub record: Record,
    pub cluster: Option<CompactString>,
    /// Distinguishes the daemons of one cluster.
    pub store: Option<CompactString>,
}

pub struct HistoryReader {
    text: TextReader<'static>,
    line: Vec<u8>,
    line_number: usize,
    queue: VecDeque<SourcedRecord>,
    has_records: bool,
    /// How many lines or records could not be decoded, and the line number of the first.
    skipped: Option<(usize, usize)>,
    is_truncated: bool,
}

impl HistoryReader {
    /// Whether a file starting with `prefix` contains records. No Kubernetes object or recording has these keys.
    pub fn matches_prefix(prefix: &[u8]) -> bool {
        let has_key = |key: &str| {
            [format!("\"{key}\""), format!("\"{key}\\\"")]
                .iter()
                .any(|key| memchr::memmem::find(prefix, key.as_bytes()).is_some())
        };
        has_key("seq") && has_key("summary") && !has_key("apiVersion")
    }

    pub fn new(text: TextReader<'static>) -> Self {
        Self {
            text,
            line: Vec::new(),
            line_number: 0,
            queue: VecDeque::new(),
            has_records: false,
            skipped: None,
            is_truncated: false,
        }
    }

    /// Describes the input that has been skipped so far.
    pub fn get_warnings(&self) -> Vec<String> {
        let skipped = self.skipped.map(|(skipped_count, line_number)| {
            format!(
                "skipped {} that cannot be decoded, the first at line {line_number}, so this is incomplete",
                text::format_count(skipped_count, "record")
            )
        });
        let truncated = self.is_truncated.then(|| format!("the input is truncated after line {}", self.line_number));
        skipped.into_iter().chain(truncated).collect()
    }

    /// Returns false at the end.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        match self.text.by_ref().take(MAX_VALUE_BYTES).read_until(b'\n', &mut self.line) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && self.has_records => {
                self.is_truncated = true;
                return Ok(false);
            }
            result => result?,
        };
        self.line_number += 1;
        if let Some(record) = str::from_utf8(&self.line).ok().and_then(decode_record) {
            self.queue.push_back(record);
        } else if !self.line.trim_ascii().is_empty() {
            // Pretty-printed JSON starts with a bracket on its own line.
            if matches!(self.line.trim_ascii(), b"{" | b"[") {
                self.text.by_ref().take(MAX_VALUE_BYTES).read_to_end(&mut self.line)?;
            }
            if self.line.len() as u64 >= MAX_VALUE_BYTES {
                bail!(
                    "line {} starts a value that is larger than the limit of 256 MiB; use one record per line",
                    self.line_number
                );
            }
            let values = serde_json::Deserializer::from_slice(&self.line).into_iter();
            let error_count: usize =
                values.map(|value| value.map_or(1, |value| collect_records(&value, None, &mut self.queue))).sum();
            let skipped_count = error_count.max(usize::from(self.queue.is_empty()));
            if skipped_count > 0 {
                self.skipped.get_or_insert((0, self.line_number)).0 += skipped_count;
            }
        }
        self.has_records |= !self.queue.is_empty();
        Ok(true)
    }
}

/// The file may be from an earlier release, so credentials are redacted.
fn decode_record(json: &str) -> Option<SourcedRecord> {
    let sourced: SourcedRecord = serde_json::from_str(&redact_json(json)).ok()?;
    // serde leaves the flattened key empty if it cannot decode it, as for a kind that this release does not know.
    (sourced.record.key.is_some() || sourced.record.payload.can_describe_cluster()).then_some(sourced)
}

/// Adds the records nested in `value`, including JSON in strings, to `queue`. Returns how many failed to decode.
fn collect_records(value: &Value, cluster: Option<&str>, queue: &mut VecDeque<SourcedRecord>) -> usize {
    let mut add_record = |json: &str| {
        let record = decode_record(json)
            .map(|record| SourcedRecord { cluster: record.cluster.or(cluster.map(CompactString::from)), ..record });
        record.map_or(1, |record| {
            queue.push_back(record);
            0
        })
    };
    match value {
        Value::Object(members) if members.contains_key("seq") && members.contains_key("summary") => {
            add_record(&value.to_string())
        }
        Value::Object(members) => {
            let mut names = [value]
                .into_iter()
                .chain(members.values())
                .flat_map(|candidate| CLUSTER_KEYS.map(|key| candidate[key].as_str()));
            let cluster = names.find_map(|name| name.filter(|name| !name.is_empty())).or(cluster);
            members.values().map(|member| collect_records(member, cluster, queue)).sum()
        }
        Value::Array(items) => items.iter().map(|item| collect_records(item, cluster, queue)).sum(),
        Value::String(text) if text.starts_with(r#"{"seq""#) => add_record(text),
        _ => 0,
    }
}

impl Iterator for HistoryReader {
    type Item = Result<SourcedRecord>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.queue.is_empty() && !self.is_truncated {
            match self.read_line() {
                Ok(true) => {}
                Ok(false) => {
                    let (_, line_number) = self.skipped.take_if(|_| !self.has_records)?;
                    return Some(Err(anyhow::anyhow!(
                        "line {line_number} is not a record as `rollout-audit export` writes them, and no other line is"
                    )));
                }
                Err(error) => return Some(Err(error)),
            }
        }
        self.queue.pop_front().map(Ok)
    }
}
