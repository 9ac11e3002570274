//! The record store: a tail in sled, older records sealed into compressed chunks, and a rebuildable checkpoint.
//! `docs/operations.md` describes the format.

mod checkpoint;
mod chunk;
mod layout;
mod line;
mod migrate;
mod open;
mod read;
mod releases;
mod states;
mod tail;
mod writer;

pub use layout::StoreLayout;
pub use migrate::AttemptImageBackfill;
pub use open::{OpenedStore, Retention};
pub use read::{RecordPage, Selection};

use crate::{
    model::{Record, Time},
    projection::StateProjection,
};
use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    time::{Duration, Instant},
};

/// While writes fail, up to this many bytes of records are buffered in memory; later records are dropped.
const MAX_UNSAVED_BYTES: usize = 8 << 20;
/// Backpressure stops after `SLOW_WRITE`; a write counts as failed after `WRITE_TIMEOUT`.
const SLOW_WRITE: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const CHECKPOINT_INTERVAL_RECORDS: u64 = 40_000;

/// A shared handle to the record log. Appending never blocks on disk I/O.
#[derive(Clone)]
pub struct Log(Arc<LogInner>);

struct LogInner {
    /// `None` for an in-memory log.
    layout: Option<StoreLayout>,
    state: Mutex<LogState>,
    /// Wakes the writer.
    work_available: Condvar,
    /// Wakes the threads that wait for the writer.
    write_completed: Condvar,
}

#[derive(Default)]
struct LogState {
    chunks: Arc<Vec<chunk::Chunk>>,
    /// The lines that are not sealed yet, in order.
    tail: Vec<u8>,
    /// How many bytes of the tail are on disk.
    committed_bytes: usize,
    oldest_uncommitted: Option<Instant>,
    last_seq: u64,
    durable_seq: u64,
    now: Time,
    flush_requested: bool,
    is_closing: bool,
    has_writer: bool,
    /// The start time of the write cycle in progress.
    writing_since: Option<Instant>,
    pending_checkpoint: Option<(u64, StateProjection)>,
    checkpoint_seq: u64,
    /// The latest snapshot's position, and its projection, which is `Some` until it is written to disk.
    latest_snapshot: (states::SnapshotPosition, Option<StateProjection>),
    /// The format marker is upgraded once the record with this sequence number is durable.
    migration_end_seq: Option<u64>,
    /// True for a format 1 store that is opened read-only.
    lacks_releases: bool,
    /// The count of dropped records that `take_loss` has not returned yet, and the time of the first drop.
    unreported_loss: Option<(u64, Time)>,
    /// The paths of the chunks in which a read detected damage.
    damaged_chunks: BTreeSet<PathBuf>,
    /// The count of undecodable records. Those skipped at open are missing from the projection.
    undecodable_count: usize,
    health: StoreHealth,
}

#[derive(Clone, Default)]
pub struct StoreHealth {
    pub size_bytes: u64,
    /// The current write error. `None` while writes succeed.
    pub write_error: Option<String>,
    pub lost_records: u64,
    pub damaged_files: u64,
    /// The time from append to durability for the oldest record of the last commit.
    pub commit_lag: Duration,
}

impl LogState {
    fn has_been_writing_for(&self, limit: Duration) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() > limit)
    }

    fn is_failing(&self) -> bool {
        self.health.write_error.is_some() || self.has_been_writing_for(WRITE_TIMEOUT)
    }
}

impl Log {
    fn new(layout: Option<StoreLayout>, state: LogState) -> Self {
        Self(Arc::new(LogInner {
            layout,
            state: Mutex::new(state),
            work_available: Condvar::new(),
            write_completed: Condvar::new(),
        }))
    }

    pub fn in_memory() -> Self {
        Self::new(None, LogState::default())
    }

    fn state(&self) -> MutexGuard<'_, LogState> {
        self.0.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn layout(&self) -> Option<&StoreLayout> {
        self.0.layout.as_ref()
    }

    pub fn append(&self, record: &Record) {
        let mut state = self.state();
        if state.tail.len() > MAX_UNSAVED_BYTES && state.is_failing() {
            state.health.lost_records += 1;
            state.unreported_loss.get_or_insert((0, record.time)).0 += 1;
            return;
        }
        (state.last_seq, state.now) = (state.last_seq + 1, state.now.max(record.time));
        let seq = state.last_seq;
        line::write_record(&mut state.tail, seq, record);
        if !state.has_writer {
            state.durable_seq = seq;
        } else if state.oldest_uncommitted.is_none() {
            state.oldest_uncommitted = Some(Instant::now());
            self.0.work_available.notify_one();
        }
    }

    /// Records that the daemon is running at `now`. Downtime gaps and retention are computed from this time.
    pub fn record_heartbeat(&self, now: Time) {
        self.state().now = now;
    }

    /// Returns the sequence numbers of the last appended record and the last durable record.
    pub fn get_sequence_numbers(&self) -> (u64, u64) {
        let state = self.state();
        (state.last_seq, state.durable_seq)
    }

    /// The time of the oldest record, if older ones have expired.
    pub fn retained_since(&self) -> Option<Time> {
        self.state().chunks.first().filter(|chunk| chunk.first_seq > 1).map(|chunk| chunk.start_time)
    }

    pub fn health(&self) -> StoreHealth {
        let state = self.state();
        let timeout_error = state.has_been_writing_for(WRITE_TIMEOUT).then(|| "store write timed out after 10s".into());
        StoreHealth {
            damaged_files: state.health.damaged_files + state.damaged_chunks.len() as u64,
            write_error: state.health.write_error.clone().or(timeout_error),
            ..state.health.clone()
        }
    }

    /// One message for each damaged chunk detected so far. Startup does not read every chunk.
    pub fn describe_damaged_chunks(&self) -> Vec<String> {
        self.state().damaged_chunks.iter().map(|path| chunk::describe_damaged_file(path)).collect()
    }

    /// Whether a producer that can block, such as an initial list, should wait for the writer.
    pub fn needs_backpressure(&self) -> bool {
        let state = self.state();
        let is_writer_healthy =
            state.has_writer && state.health.write_error.is_none() && !state.has_been_writing_for(SLOW_WRITE);
        is_writer_healthy && state.tail.len() - state.committed_bytes > writer::FLUSH_THRESHOLD_BYTES
    }

    /// Once writes succeed again, returns the number of lost records and the time of the first loss.
    pub fn take_loss(&self) -> Option<(u64, Time)> {
        let mut state = self.state();
        let recovered = !state.is_failing();
        state.unreported_loss.take_if(|_| recovered)
    }

    /// Blocks until all appended records are durable, or a write fails or times out.
    pub fn sync(&self) {
        let mut state = self.state();
        let target_seq = state.last_seq;
        if state.durable_seq < target_seq && !state.is_failing() {
            state.flush_requested = true;
            self.0.work_available.notify_one();
            drop(self.0.write_completed.wait_timeout_while(state, Duration::from_secs(5), |state| {
                state.durable_seq < target_seq && state.health.write_error.is_none()
            }));
        }
    }

    /// `projection` must include every appended record. It is cloned only when a checkpoint or snapshot is due.
    pub fn checkpoint_if_due(&self, projection: &StateProjection) {
        let mut state = self.state();
        if let Some(next) = state.latest_snapshot.0.next_if_due(state.last_seq, projection).filter(|_| state.has_writer)
        {
            state.latest_snapshot = (next, Some(projection.clone()));
        }
        // Checkpoint before retention deletes a chunk, or the projection would lack its records after a crash.
        let is_expiry_pending = state
            .chunks
            .iter()
            .take(writer::MAX_EXPIRED_PER_PASS + 1)
            .any(|chunk| chunk.last_seq > state.checkpoint_seq);
        if state.has_writer
            && (is_expiry_pending || state.last_seq - state.checkpoint_seq >= CHECKPOINT_INTERVAL_RECORDS)
        {
            (state.pending_checkpoint, state.checkpoint_seq) =
                (Some((state.last_seq, projection.clone())), state.last_seq);
        }
    }

    /// Commits the pending records and stops the writer.
    pub fn close(&self, projection: Option<&StateProjection>) {
        let mut state = self.state();
        if state.last_seq > state.checkpoint_seq
            && let Some(projection) = projection
        {
            state.pending_checkpoint = Some((state.last_seq, projection.clone()));
        }
        (state.is_closing, state.flush_requested) = (true, true);
        self.0.work_available.notify_one();
        drop(self.0.write_completed.wait_timeout_while(state, Duration::from_secs(10), |state| state.has_writer));
    }
}
