//! Reads records from the tail and the chunks.

use super::{
    Log,
    chunk::{Block, BlockDecompressor, Chunk, describe_damaged_file},
    line::{RecordLine, format_key, parse_lines},
};
use crate::model::{Record, RecordType, Time, WorkloadKey, text};

/// In a daemon, limits a page regardless of its record limit. A response needs three times this much memory.
const MAX_PAGE_BYTES: usize = 6 << 20;

#[derive(Clone, Default)]
pub struct Selection {
    /// If empty, every key matches.
    keys: Vec<KeyPattern>,
    pub types: Option<&'static [RecordType]>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Selects only records with a greater sequence number.
    pub after: u64,
}

#[derive(Clone)]
enum KeyPattern {
    Exact(String),
    Prefix(String),
}

pub struct RecordPage {
    /// Oldest first.
    pub records: Vec<Record>,
    /// True if older matching records were omitted because of the limit.
    pub truncated: bool,
    damage_warnings: Vec<String>,
    /// The sequence number up to which the log was read.
    pub cursor: u64,
}

impl RecordPage {
    /// Returns the reasons why the page may be incomplete.
    pub fn collect_warnings(&self) -> Vec<String> {
        let truncation_warning = self.truncated.then(|| {
            format!(
                "only the newest {} records are shown; narrow the period with --since and --until",
                self.records.len()
            )
        });
        self.damage_warnings.iter().cloned().chain(truncation_warning).collect()
    }
}

impl Selection {
    /// Selects the records of the workloads in `keys`, and the cluster-level records.
    pub fn from_keys<'a>(keys: impl IntoIterator<Item = &'a WorkloadKey>) -> Self {
        Self {
            keys: keys.into_iter().map(format_key).chain([String::new()]).map(KeyPattern::Exact).collect(),
            ..Self::default()
        }
    }

    /// Selects the records of every workload named `name`, of any kind and in any namespace.
    pub fn from_name(name: &str) -> Self {
        Self { keys: vec![KeyPattern::Prefix(format!("{name}/"))], ..Self::default() }
    }

    pub fn with_types(self, types: &'static [RecordType]) -> Self {
        Self { types: Some(types), ..self }
    }

    pub fn with_range(self, since: Option<Time>, until: Option<Time>, after: u64) -> Self {
        Self { since, until, after, ..self }
    }

    pub(super) fn overlaps(&self, from: Time, to: Time) -> bool {
        self.since.is_none_or(|since| to >= since) && self.until.is_none_or(|until| from <= until)
    }

    pub(super) fn may_match_block(&self, block: &Block) -> bool {
        let may_contain = |pattern: &KeyPattern| match pattern {
            KeyPattern::Exact(key) => {
                (block.first_key..=block.last_key).contains(&key.as_str()) && block.may_contain_name(key)
            }
            KeyPattern::Prefix(prefix) => {
                block.last_key >= prefix.as_str()
                    && (block.first_key <= prefix.as_str() || block.first_key.starts_with(prefix))
                    && block.may_contain_name(prefix)
            }
        };
        (self.keys.is_empty() || self.keys.iter().any(may_contain))
            && (block.has_findings || self.types != Some(&[RecordType::Finding]))
    }

    pub(super) fn matches_key(&self, line: &RecordLine) -> bool {
        let matches_key = |pattern: &KeyPattern| match pattern {
            KeyPattern::Exact(key) => line.key == key,
            KeyPattern::Prefix(prefix) => line.key.starts_with(prefix),
        };
        self.keys.is_empty() || self.keys.iter().any(matches_key)
    }

    fn matches_line(&self, line: &RecordLine) -> bool {
        let matches_type = || match self.types {
            Some(types) => line.record_type().is_some_and(|record_type| types.contains(&record_type)),
            None => !line.record_type().is_some_and(RecordType::is_private),
        };
        line.seq > self.after && self.matches_key(line) && self.overlaps(line.time, line.time) && matches_type()
    }
}

/// A warning for records that are intact on disk, and that this release cannot decode.
pub(super) fn describe_undecodable(record_count: usize) -> Option<String> {
    (record_count > 0).then(|| {
        format!(
            "skipped {} in the store that cannot be decoded, so this is incomplete",
            text::format_count(record_count, "record")
        )
    })
}

/// Sorts lines by sequence number: a chunk stores them grouped by workload.
fn sort_lines(text: &str) -> Vec<RecordLine<'_>> {
    let mut lines: Vec<_> = parse_lines(text.as_bytes()).collect();
    lines.sort_by_key(|line| line.seq);
    lines
}

impl Log {
    fn read_chunk_records(
        &self,
        chunk: &Chunk,
        decompressor: &mut BlockDecompressor,
        block_filter: impl Fn(&Block) -> bool,
        line_filter: impl Fn(&RecordLine) -> bool,
    ) -> (Vec<Record>, bool) {
        let (text, is_intact) = self.read_chunk_lines(chunk, decompressor, block_filter, line_filter);
        (self.decode_lines(sort_lines(&text)), is_intact)
    }

    /// Counts the lines that cannot be decoded in `LogState::undecodable_count`.
    fn decode_lines(&self, lines: Vec<RecordLine>) -> Vec<Record> {
        let records: Vec<_> = lines.iter().filter_map(RecordLine::decode_record).collect();
        self.state().undecodable_count += lines.len() - records.len();
        records
    }

    fn read_chunk_lines(
        &self,
        chunk: &Chunk,
        decompressor: &mut BlockDecompressor,
        block_filter: impl Fn(&Block) -> bool,
        line_filter: impl Fn(&RecordLine) -> bool,
    ) -> (String, bool) {
        let mut text = String::new();
        let is_intact =
            chunk.read(decompressor, block_filter, |line| text.extend(line_filter(&line).then_some(line.text)));
        let mut state = self.state();
        // Damage that is detected while the store is being opened is reported by the caller.
        if !is_intact && state.damaged_chunks.insert(chunk.path.clone()) && state.has_writer {
            drop(state);
            tracing::error!("{}", describe_damaged_file(&chunk.path));
        }
        (text, is_intact)
    }

    /// Returns the newest `limit` records that match `selection` and `predicate`.
    /// Private records match only if `types` lists them. Returns only durable records, unless writes are failing.
    pub fn read(&self, selection: &Selection, limit: usize, predicate: impl Fn(&Record) -> bool) -> RecordPage {
        self.sync();
        let (tail, chunks, cursor) = {
            let state = self.state();
            let visible_seq = if state.is_failing() { state.last_seq } else { state.durable_seq };
            let selected = parse_lines(&state.tail)
                .rev()
                .take_while(|line| line.seq > selection.after)
                .filter(|line| line.seq <= visible_seq && selection.matches_line(line));
            (selected.map(|line| line.text).collect::<String>(), state.chunks.clone(), visible_seq)
        };
        let (mut newest_first, mut page_bytes, is_daemon) = (Vec::new(), 0, self.state().has_writer);
        let mut undecodable_count = 0;
        let mut collect_line = |line: RecordLine| {
            let is_full = newest_first.len() >= limit || (is_daemon && page_bytes > MAX_PAGE_BYTES);
            let record = line.decode_record();
            undecodable_count += usize::from(record.is_none());
            let Some(record) = record.filter(&predicate) else { return true };
            page_bytes += line.text.len() + size_of::<Record>();
            newest_first.extend((!is_full).then_some(record));
            !is_full
        };
        let mut truncated = !parse_lines(tail.as_bytes()).all(&mut collect_line);
        drop(tail);
        let (mut decompressor, mut damage_warnings) = (BlockDecompressor::default(), Vec::new());
        for chunk in chunks
            .iter()
            .rev()
            .filter(|chunk| chunk.last_seq > selection.after && selection.overlaps(chunk.start_time, chunk.end_time))
        {
            if truncated {
                break;
            }
            let (text, is_intact) = self.read_chunk_lines(
                chunk,
                &mut decompressor,
                |block| selection.may_match_block(block),
                |line| selection.matches_line(line),
            );
            truncated = !sort_lines(&text).into_iter().rev().all(&mut collect_line);
            if !is_intact {
                damage_warnings.push(chunk.describe_data_loss());
            }
        }
        newest_first.reverse();
        damage_warnings.extend(describe_undecodable(undecodable_count));
        RecordPage { records: newest_first, truncated, damage_warnings, cursor }
    }

    /// Limits the number of releases in a response, so that a daemon stays within `MAX_PAGE_BYTES`.
    pub fn clamp_record_limit(&self, limit: usize) -> usize {
        if self.state().has_writer { limit.min(MAX_PAGE_BYTES / 300) } else { limit }
    }

    /// The selected records, oldest first: one batch for each chunk in the period, then one for the tail.
    pub fn read_batches(&self, selection: Selection) -> impl Iterator<Item = Vec<Record>> {
        self.sync();
        let state = self.state();
        let tail: String =
            parse_lines(&state.tail).filter(|line| selection.matches_line(line)).map(|line| line.text).collect();
        let is_selected =
            |chunk: &&Chunk| chunk.last_seq > selection.after && selection.overlaps(chunk.start_time, chunk.end_time);
        let (chunks, mut decompressor) =
            (Vec::from_iter(state.chunks.iter().filter(is_selected).cloned()), BlockDecompressor::default());
        let sealed_batches = chunks.into_iter().map(move |chunk| {
            self.read_chunk_records(
                &chunk,
                &mut decompressor,
                |block| selection.may_match_block(block),
                |line| selection.matches_line(line),
            )
            .0
        });
        sealed_batches.chain(std::iter::once_with(move || {
            parse_lines(tail.as_bytes()).filter_map(|line| line.decode_record()).collect()
        }))
    }

    /// Returns the next batch of durable records after `seq`, private ones included, and the `seq` to continue from.
    pub fn read_after(&self, seq: u64) -> (Vec<Record>, u64) {
        let state = self.state();
        if let Some(chunk) = state.chunks.iter().find(|chunk| chunk.last_seq > seq).cloned() {
            drop(state);
            return (
                self.read_chunk_records(&chunk, &mut BlockDecompressor::default(), |_| true, |line| line.seq > seq).0,
                chunk.last_seq,
            );
        }
        let durable_seq = state.durable_seq;
        let newer =
            parse_lines(&state.tail).rev().take_while(|line| line.seq > seq).filter(|line| line.seq <= durable_seq);
        let text: String = newer.map(|line| line.text).collect();
        drop(state);
        (self.decode_lines(parse_lines(text.as_bytes()).rev().collect()), durable_seq.max(seq))
    }

    /// Every record after `seq`, oldest first, a chunk at a time.
    pub fn records_after(&self, mut seq: u64) -> impl Iterator<Item = Record> {
        let batches = std::iter::from_fn(move || {
            let (records, next) = self.read_after(seq);
            (std::mem::replace(&mut seq, next) < next).then_some(records)
        });
        batches.flatten()
    }
}
