//! Opens a store, either as its single writer or read-only.

use super::{
    Log, LogState, StoreHealth, StoreLayout, checkpoint,
    chunk::Chunk,
    states::SnapshotPosition,
    tail::{Tail, TailLines},
    writer::StoreWriter,
};
use crate::{
    kubernetes::redaction::RedactionPolicy,
    model::{Time, TimeDelta, text},
    projection::StateProjection,
};
use anyhow::{Context, Result, bail};
use std::{fs, io, path::Path, sync::Arc};

/// The name of the thread that opens sled. A panic in it indicates a damaged store, not a bug.
pub const SLED_OPEN_THREAD: &str = "open-store";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: TimeDelta,
    pub max_bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: TimeDelta::hours(90 * 24), max_bytes: 1 << 30 }
    }
}

pub struct OpenedStore {
    pub log: Log,
    pub projection: StateProjection,
    /// The last heartbeat of the daemon that wrote the store.
    pub last_heartbeat: Option<Time>,
    pub digest_key: [u8; 16],
    /// Messages that describe damaged files and lost records.
    pub damage_warnings: Vec<String>,
}

/// The end of the log according to the `head` file and the checkpoint.
struct LogHead {
    /// The highest sequence number that is known to have been durable.
    seq: u64,
    last_heartbeat: Time,
    checkpoint: (u64, StateProjection),
}

impl LogHead {
    fn load(layout: &StoreLayout) -> Self {
        let (checkpoint, (seq, last_heartbeat)) =
            (checkpoint::load(&layout.checkpoint_path()).unwrap_or_default(), layout.read_head().unwrap_or_default());
        Self { seq: seq.max(checkpoint.0), last_heartbeat, checkpoint }
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

/// Counts the records after `sealed_seq`, through `head_seq` or the last line, that `tail_lines` lacks.
fn count_missing_records(tail_lines: &TailLines, sealed_seq: u64, head_seq: u64) -> u64 {
    head_seq.max(tail_lines.0.keys().next_back().copied().unwrap_or(0)).saturating_sub(sealed_seq)
        - tail_lines.0.len() as u64
}

struct RecoveredTail {
    /// `None` if sled's files must be replaced.
    tail: Option<Tail>,
    tail_lines: TailLines,
    is_corrupt: bool,
}

/// Reads the tail through sled. If that fails or misses records, salvages them from sled's files.
fn recover_tail(layout: &StoreLayout, sealed_seq: u64, head_seq: u64) -> RecoveredTail {
    let (path, backup) = (layout.tail_path(), layout.tail_backup_path());
    // sled truncates data that it cannot read, so back up its files first.
    // An existing backup means that the previous start crashed in sled, so do not open sled again.
    let opened =
        (path.exists() && !backup.exists() && Tail::copy(&path, &backup)).then(|| Tail::open(&path, sealed_seq));
    let is_corrupt = match opened {
        Some(Ok((tail, tail_lines))) if count_missing_records(&tail_lines, sealed_seq, head_seq) == 0 => {
            let _ = fs::remove_dir_all(backup);
            return RecoveredTail { tail: Some(tail), tail_lines, is_corrupt: false };
        }
        Some(Err(error)) => !is_out_of_space(&error),
        Some(Ok(_)) => true,
        None => false,
    };
    let mut tail_lines = TailLines::default();
    Tail::scan(layout, sealed_seq, &mut tail_lines);
    RecoveredTail { tail: None, tail_lines, is_corrupt }
}

impl Log {
    pub fn is_opener_thread() -> bool {
        std::thread::current().name() == Some(SLED_OPEN_THREAD)
    }

    /// Opens or creates the store and starts its writer. Damage is returned in `damage_warnings`, never as an error.
    pub fn open(dir: &Path, retention: Retention) -> Result<OpenedStore> {
        let layout = StoreLayout(dir.into());
        let format = layout.check_format()?;
        let prepare_directory = || {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(dir)?;
            // If the disk is full, the writer reports the error.
            let _ = builder.create(layout.chunks_path());
            Ok::<_, anyhow::Error>((layout.acquire_lock()?, Chunk::list(&layout.chunks_path())?))
        };
        let (lock, chunks) =
            prepare_directory().with_context(|| format!("cannot open the store in {}", dir.display()))?;
        if layout.read_id().is_none() {
            let _ = layout.write_metadata("id", Some(&format!("{:016x}", getrandom::u64()?)));
        }
        let (sealed_seq, head) = (chunks.last().map_or(0, |chunk| chunk.last_seq), LogHead::load(&layout));
        let RecoveredTail { tail, tail_lines, is_corrupt } = recover_tail(&layout, sealed_seq, head.seq);
        let lost_count = count_missing_records(&tail_lines, sealed_seq, head.seq);
        let (stored_key, mut opened) = (layout.read_key(), Self::from_parts(layout.clone(), chunks, tail_lines, head));
        opened.digest_key = stored_key.unwrap_or_else(RedactionPolicy::generate_key);
        if stored_key.is_none() {
            opened.projection.clear_digests();
        }
        if lost_count > 0 || is_corrupt {
            let loss = if lost_count > 0 {
                format!("{} lost", text::format_count(lost_count, "record"))
            } else {
                "no record is known to be lost".into()
            };
            opened.damage_warnings.push(format!(
                "the store's tail was damaged: {loss}; its files are quarantined in {}",
                layout.damaged_path().display()
            ));
        }
        let mut state = opened.log.state();
        (state.health.lost_records, state.has_writer) = (lost_count, true);
        state.health.damaged_files += u64::from(lost_count > 0 || is_corrupt);
        state.unreported_loss = (lost_count > 0).then_some((lost_count, opened.projection.cluster.updated_at));
        drop(state);
        StoreWriter::start(
            opened.log.clone(),
            layout,
            tail,
            lost_count > 0 || is_corrupt,
            retention,
            opened.digest_key,
            lock,
        )?;
        if format == Some(1) {
            opened.log.migrate(&mut opened.projection);
        }
        Ok(opened)
    }

    /// Writes nothing and takes no lock, so it can run concurrently with a daemon or another query.
    pub fn open_read_only(dir: &Path) -> Result<OpenedStore> {
        let layout = StoreLayout(dir.into());
        if !layout.contains_store() {
            bail!("there is no store in {}: pass the --data-dir that `rollout-audit run` was given", dir.display());
        }
        let format = layout.check_format()?;
        let list_chunks = || {
            Chunk::list(&layout.chunks_path()).with_context(|| format!("cannot read the store in {}", dir.display()))
        };
        let (head, mut tail_lines) = (LogHead::load(&layout), TailLines::default());
        let sealed_seq = list_chunks()?.last().map_or(0, |chunk| chunk.last_seq);
        Tail::scan(&layout, sealed_seq, &mut tail_lines);
        if count_missing_records(&tail_lines, sealed_seq, head.seq) > 0 {
            // A running daemon's sled may have moved a page to an offset that was already scanned.
            Tail::scan(&layout, sealed_seq, &mut tail_lines);
        }
        // A running daemon may have sealed a chunk during the scan.
        let chunks = list_chunks()?;
        let sealed_seq = chunks.last().map_or(0, |chunk| chunk.last_seq);
        tail_lines.0.retain(|seq, _| *seq > sealed_seq);
        let lost_count = count_missing_records(&tail_lines, sealed_seq, head.seq);
        let mut opened = Self::from_parts(layout, chunks, tail_lines, head);
        opened.log.state().lacks_releases = format == Some(1);
        opened.damage_warnings.extend(
            (lost_count > 0)
                .then(|| format!("the store's tail is damaged: {} lost", text::format_count(lost_count, "record"))),
        );
        Ok(opened)
    }

    fn from_parts(layout: StoreLayout, chunks: Vec<Chunk>, tail_lines: TailLines, head: LogHead) -> OpenedStore {
        let damaged_chunks = chunks.iter().filter(|chunk| !chunk.has_index()).map(|chunk| chunk.path.clone()).collect();
        let missing_ranges = chunks.windows(2).filter(|pair| pair[0].last_seq + 1 < pair[1].first_seq);
        let missing_ranges = missing_ranges.map(|pair| {
            format!(
                "the records between {} and {} UTC are missing from the store",
                pair[0].end_time.format("%F %T"),
                pair[1].start_time.format("%F %T")
            )
        });
        let mut damage_warnings: Vec<_> = missing_ranges.chain(layout.describe_damaged_metadata()).collect();
        let LogHead { seq, last_heartbeat, checkpoint: (checkpoint_seq, mut projection) } = head;
        let last_seqs =
            [chunks.last().map(|chunk| chunk.last_seq), tail_lines.0.keys().next_back().copied(), Some(seq)];
        let last_seq = last_seqs.into_iter().flatten().max().unwrap_or(0);
        let tail: Vec<u8> = tail_lines.0.into_values().collect::<String>().into();
        let health = StoreHealth { damaged_files: damage_warnings.len() as u64, ..StoreHealth::default() };
        let latest_snapshot = (SnapshotPosition::list(&layout).pop().unwrap_or_default(), None);
        let log = Log::new(
            Some(layout),
            LogState {
                chunks: Arc::new(chunks),
                committed_bytes: tail.len(),
                tail,
                last_seq,
                durable_seq: last_seq,
                now: last_heartbeat,
                checkpoint_seq,
                latest_snapshot,
                damaged_chunks,
                health,
                ..LogState::default()
            },
        );
        for record in log.records_after(checkpoint_seq) {
            projection.apply(&record);
            if record.seq % 100_000 == 0 {
                projection.prune_deleted(record.time - TimeDelta::hours(1));
            }
        }
        let last_heartbeat = (last_seq > 0).then(|| last_heartbeat.max(projection.cluster.updated_at));
        damage_warnings.extend(log.describe_damaged_chunks());
        damage_warnings.extend(super::read::describe_undecodable(log.state().undecodable_count));
        projection.remove_unguarded_commands();
        OpenedStore { log, projection, last_heartbeat, digest_key: [0; 16], damage_warnings }
    }
}
