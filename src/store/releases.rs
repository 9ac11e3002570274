//! The release index. For every `CHUNKS_PER_INDEX` chunks, `releases/` has an index chunk that contains only
//! the latest record of each release, timestamped with the release's start. A missing index chunk is rebuilt.

use super::{
    Log, Selection, StoreLayout,
    chunk::{BlockDecompressor, Chunk, EncodedChunk},
    line::{RecordLine, parse_lines},
    read::describe_undecodable,
};
use crate::model::{RecordType, Release, ReleaseResult, Time, WorkloadKey};
use foldhash::HashSet;
use std::{hash::BuildHasher, io};

const CHUNKS_PER_INDEX: usize = 16;

/// The part of a release that identifies it. It may be readable when the rest is not.
#[derive(serde::Deserialize)]
struct ReleaseStart {
    started_at: Time,
}

fn get_start_time(line: &RecordLine) -> Time {
    line.decode_payload().map_or(line.time, |ReleaseStart { started_at }| started_at)
}

fn read_release_lines(
    chunk: &Chunk,
    selection: &Selection,
    decompressor: &mut BlockDecompressor,
    text: &mut String,
) -> bool {
    let is_selected =
        |line: &RecordLine| line.record_type() == Some(RecordType::Release) && selection.matches_key(line);
    chunk.read(
        decompressor,
        |block| selection.may_match_block(block),
        |line| text.extend(is_selected(&line).then_some(line.text)),
    )
}

/// Indexes each complete group of `CHUNKS_PER_INDEX` chunks that has no index yet.
pub fn build_indexes(layout: &StoreLayout, chunks: &[Chunk]) -> io::Result<()> {
    let indexed_seq = Chunk::list(&layout.releases_path())?.last().map_or(0, |index_chunk| index_chunk.last_seq);
    let mut decompressor = BlockDecompressor::default();
    for chunk_group in
        chunks[chunks.partition_point(|chunk| chunk.last_seq <= indexed_seq)..].as_chunks::<CHUNKS_PER_INDEX>().0
    {
        let mut text = String::new();
        for chunk in chunk_group {
            read_release_lines(chunk, &Selection::default(), &mut decompressor, &mut text);
        }
        let mut seen = HashSet::default();
        let latest = parse_lines(text.as_bytes()).rev().filter_map(|line| {
            let started_at = get_start_time(&line);
            seen.insert((line.key, started_at)).then(|| line.format_with_time(started_at))
        });
        EncodedChunk::from_lines(latest.collect::<String>().as_bytes())?.save(
            &layout.releases_path(),
            chunk_group[0].first_seq,
            chunk_group[chunk_group.len() - 1].last_seq,
        )?;
    }
    Ok(())
}

pub fn delete_expired(layout: &StoreLayout, first_retained: u64) -> io::Result<()> {
    let indexes = Chunk::list(&layout.releases_path())?;
    indexes
        .iter()
        .filter(|index_chunk| index_chunk.last_seq < first_retained)
        .try_for_each(|index_chunk| std::fs::remove_file(&index_chunk.path))
}

impl Log {
    /// Calls `visit` with the latest state of each release that began in the period of `selection`, in any order.
    /// Returns warnings about releases that may be missing.
    pub fn for_each_release(&self, selection: &Selection, mut visit: impl FnMut(&WorkloadKey, Release)) -> Vec<String> {
        self.derive_releases();
        self.sync();
        let (tail, chunks) = {
            let state = self.state();
            let release_lines = parse_lines(&state.tail)
                .filter(|line| line.record_type() == Some(RecordType::Release) && selection.matches_key(line));
            (release_lines.map(|line| line.text).collect::<String>(), state.chunks.clone())
        };
        let mut indexes =
            self.layout().and_then(|layout| Chunk::list(&layout.releases_path()).ok()).unwrap_or_default();
        // A running daemon may have sealed and indexed more chunks since the store was opened.
        indexes.retain(|index_chunk| chunks.last().is_some_and(|chunk| index_chunk.last_seq <= chunk.last_seq));

        // Sources are read newest first, so the first record read for a release is its latest state.
        let (mut seen, hasher) = (HashSet::default(), foldhash::quality::RandomState::default());
        let mut cached_key: Option<(String, WorkloadKey)> = None;
        let mut undecodable_count = 0;
        let mut visit_line = |line: RecordLine| {
            let release = line.decode_payload::<Release>();
            let started_at = release.as_ref().map_or_else(|| get_start_time(&line), |release| release.started_at);
            if !selection.overlaps(started_at, started_at) || !seen.insert(hasher.hash_one((line.key, started_at))) {
                return;
            }
            if cached_key.as_ref().is_none_or(|(text, _)| text != line.key) {
                cached_key = line.parse_workload_key().map(|key| (line.key.into(), key));
            }
            match cached_key.as_ref().zip(release) {
                Some((_, Release { result: ReleaseResult::Withdrawn, .. })) => {}
                Some(((_, key), release)) => visit(key, release),
                None => undecodable_count += 1,
            }
        };
        parse_lines(tail.as_bytes()).rev().for_each(&mut visit_line);

        let (mut decompressor, mut warnings, mut first_indexed_seq) =
            (BlockDecompressor::default(), Vec::new(), u64::MAX);
        for chunk in chunks.iter().rev() {
            if let Some(index_chunk) = indexes.pop_if(|index_chunk| index_chunk.last_seq >= chunk.last_seq) {
                let in_period =
                    |line: &RecordLine| selection.matches_key(line) && selection.overlaps(line.time, line.time);
                let is_intact = !selection.overlaps(index_chunk.start_time, index_chunk.end_time)
                    || index_chunk.read(
                        &mut decompressor,
                        |block| selection.may_match_block(block),
                        |line| _ = in_period(&line).then(|| visit_line(line)),
                    );
                first_indexed_seq = if is_intact { index_chunk.first_seq } else { u64::MAX };
            }
            if chunk.first_seq < first_indexed_seq && selection.since.is_none_or(|since| chunk.end_time >= since) {
                let mut text = String::new();
                warnings.extend(
                    (!read_release_lines(chunk, selection, &mut decompressor, &mut text))
                        .then(|| chunk.describe_data_loss()),
                );
                parse_lines(text.as_bytes()).rev().for_each(&mut visit_line);
            }
        }
        warnings.extend(describe_undecodable(undecodable_count));
        warnings
    }
}
