//! The single writer thread: group commits, sealing, checkpoints and retention.

use super::{
    Log, Retention, StoreLayout, checkpoint, chunk::EncodedChunk, layout::measure_disk_usage, line::parse_lines,
    releases, states, tail::Tail,
};
use crate::model::{Time, TimeDelta};
use std::{
    fs::{self, File},
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

/// The maximum delay of a group commit. `Log::sync` or `FLUSH_THRESHOLD_BYTES` of pending data ends it early.
const GROUP_COMMIT_WINDOW: Duration = Duration::from_millis(250);
pub const FLUSH_THRESHOLD_BYTES: usize = 256 << 10;
const SEAL_BYTES: usize = 1 << 20;
const SEAL_AGE: TimeDelta = TimeDelta::hours(24);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(600);
/// Limits the chunks that expire by age in one pass, so a forward clock jump cannot delete the whole history at once.
pub const MAX_EXPIRED_PER_PASS: usize = 3;
/// Reserved below the size limit for tail growth and for the temporary copy of a file that is being replaced.
const HEADROOM_BYTES: u64 = 16 << 20;

pub struct StoreWriter {
    log: Log,
    layout: StoreLayout,
    /// `None` after a failure: sled does not recover by itself, so it is then replaced.
    tail: Option<Tail>,
    quarantine_tail: bool,
    retention: Retention,
    digest_key: [u8; 16],
    /// The sequence number of the checkpoint on disk.
    checkpoint_seq: u64,
    /// `None` when retention is due.
    last_retention_run: Option<Instant>,
}

impl StoreWriter {
    pub fn start(
        log: Log,
        layout: StoreLayout,
        tail: Option<Tail>,
        quarantine_tail: bool,
        retention: Retention,
        digest_key: [u8; 16],
        lock: File,
    ) -> io::Result<()> {
        let checkpoint_seq = log.state().checkpoint_seq;
        let mut writer = Self {
            log: log.clone(),
            layout,
            tail,
            quarantine_tail,
            retention,
            digest_key,
            checkpoint_seq,
            last_retention_run: None,
        };
        writer.remove_unfinished_files();
        // Salvaged records exist only in memory until this first cycle completes.
        writer.run_write_cycle();
        let run = move || {
            while writer.wait_and_write() {}
            drop((writer, lock));
            log.state().has_writer = false;
            log.0.write_completed.notify_all();
        };
        std::thread::Builder::new().name("store".into()).spawn(run).map(drop)
    }

    fn remove_unfinished_files(&self) {
        let entries =
            [self.layout.0.clone(), self.layout.chunks_path(), self.layout.releases_path(), self.layout.states_path()]
                .into_iter()
                .filter_map(|directory| fs::read_dir(directory).ok())
                .flatten()
                .flatten();
        entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".new"))
            .for_each(|entry| drop(fs::remove_file(entry.path())));
    }

    /// Returns false once closed.
    fn wait_and_write(&mut self) -> bool {
        let (work_available, state) = (&self.log.0.work_available, self.log.state());
        let wait_result = match self.tail {
            None => work_available.wait_timeout_while(state, RETRY_INTERVAL, |state| !state.is_closing),
            Some(_) => work_available
                .wait_timeout_while(state, HEARTBEAT_INTERVAL, |state| {
                    state.oldest_uncommitted.is_none() && !state.is_closing
                })
                .and_then(|(state, _)| {
                    work_available.wait_timeout_while(state, GROUP_COMMIT_WINDOW, |state| {
                        state.oldest_uncommitted.is_some()
                            && !state.flush_requested
                            && state.tail.len() - state.committed_bytes < FLUSH_THRESHOLD_BYTES
                    })
                }),
        };
        let is_closing = wait_result.is_ok_and(|(state, _)| state.is_closing);
        self.run_write_cycle();
        !is_closing
    }

    fn run_write_cycle(&mut self) {
        self.log.state().writing_since = Some(Instant::now());
        // A panic in sled must not end the writer unnoticed.
        let write_result =
            catch_unwind(AssertUnwindSafe(|| self.write_pending())).unwrap_or(Err(io::Error::other("sled panicked")));
        // Apply retention even after a failed write: the store's own old files may be filling the disk.
        let is_retention_due =
            self.last_retention_run.is_none_or(|last_retention_run| last_retention_run.elapsed() > RETENTION_INTERVAL);
        let result = write_result.and(if is_retention_due { self.apply_retention() } else { Ok(()) });
        let mut state = self.log.state();
        match (&result, &state.health.write_error) {
            (Err(error), None) => tracing::error!(
                "cannot write to the store in {}: {error}. Detection and alerts continue, but history is not being saved; free some space",
                self.layout.0.display()
            ),
            (Ok(()), Some(_)) => tracing::info!("the store can be written again"),
            _ => {}
        }
        (state.health.write_error, state.writing_since) = (result.err().map(|error| error.to_string()), None);
        if state.health.write_error.is_some() {
            drop(state);
            self.tail = None;
        }
        self.log.0.write_completed.notify_all();
    }

    fn write_pending(&mut self) -> io::Result<()> {
        if self.tail.is_none() || self.last_retention_run.is_none() {
            self.repair_metadata()?;
        }
        let (batch, end_offset, last_seq, now, oldest_uncommitted) = {
            let mut state = self.log.state();
            state.flush_requested = false;
            let batch = if self.tail.is_some() { state.tail[state.committed_bytes..].to_vec() } else { Vec::new() };
            (batch, state.tail.len(), state.last_seq, state.now, state.oldest_uncommitted.take())
        };
        match &self.tail {
            Some(_) if batch.is_empty() => {}
            Some(tail) => tail.commit(&batch)?,
            None => self.replace_tail(end_offset, last_seq)?,
        }
        let (oldest_time, size, checkpoint, (snapshot_position, snapshot_projection)) = {
            let mut state = self.log.state();
            if !batch.is_empty() {
                state.committed_bytes = end_offset;
            }
            state.durable_seq = last_seq;
            state.health.commit_lag = oldest_uncommitted.map_or(state.health.commit_lag, |since| since.elapsed());
            let first_line =
                memchr::memchr(b'\n', &state.tail).map_or(&[][..], |end_offset| &state.tail[..=end_offset]);
            let oldest_time = parse_lines(first_line).next().map(|line| line.time);
            let snapshot_position = state.latest_snapshot.0;
            let snapshot_projection = state.latest_snapshot.1.take_if(|_| snapshot_position.seq <= last_seq);
            (
                oldest_time,
                state.committed_bytes,
                state.pending_checkpoint.take_if(|(seq, _)| *seq <= last_seq),
                (snapshot_position, snapshot_projection),
            )
        };
        drop(batch);
        self.log.0.write_completed.notify_all();
        self.layout.write_head(last_seq, now)?;
        if self.log.state().migration_end_seq.is_some_and(|seq| seq <= last_seq) {
            self.layout.write_format()?;
            self.log.state().migration_end_seq = None;
        }
        let is_seal_due =
            size >= SEAL_BYTES || (size > 0 && oldest_time.is_some_and(|oldest_time| now - oldest_time > SEAL_AGE));
        if is_seal_due {
            self.seal(size, last_seq)?;
            self.tail.iter().try_for_each(|tail| tail.delete_through(last_seq))?;
            // sled never returns space, and leaks the files of large pages.
            if measure_disk_usage(&self.layout.tail_path()) > HEADROOM_BYTES / 2 {
                self.tail = None;
                self.replace_tail(0, last_seq)?;
            }
        }
        snapshot_projection.map_or(Ok(()), |projection| snapshot_position.save(&self.layout, projection))?;
        if let Some((seq, projection)) = checkpoint {
            checkpoint::save(&self.layout.checkpoint_path(), seq, &projection, Arc::clone)?;
            (self.checkpoint_seq, self.last_retention_run) = (seq, None);
        }
        Ok(())
    }

    fn repair_metadata(&self) -> io::Result<()> {
        if matches!(self.layout.check_format(), Ok(None)) {
            self.layout.write_format()?;
        }
        if self.layout.read_key() == Some(self.digest_key) { Ok(()) } else { self.layout.write_key(&self.digest_key) }
    }

    /// Seals all records, so that none depends on the old sled files, then creates a new sled database.
    fn replace_tail(&mut self, end_offset: usize, last_seq: u64) -> io::Result<()> {
        let sealed_seq = self.log.state().chunks.last().map_or(0, |chunk| chunk.last_seq);
        if last_seq > sealed_seq {
            self.seal(end_offset, last_seq)?;
        }
        let path = self.layout.tail_path();
        // Quarantine the backup in preference to the tail: sled has not modified it.
        for old_path in [self.layout.tail_backup_path(), path.clone()].into_iter().filter(|old_path| old_path.exists())
        {
            if self.quarantine_tail {
                fs::create_dir_all(self.layout.damaged_path())?;
                fs::rename(old_path, self.layout.damaged_path().join(format!("tail-{}", Time::now().0)))?;
                self.quarantine_tail = false;
            } else {
                fs::remove_dir_all(old_path)?;
            }
        }
        self.quarantine_tail = false;
        self.tail = Some(Tail::create(&path)?);
        Ok(())
    }

    /// Moves the first `end_offset` bytes of the tail, which cover all records through `last_seq`, into a chunk.
    fn seal(&mut self, end_offset: usize, last_seq: u64) -> io::Result<()> {
        // Encode under the lock, which takes a few milliseconds: copying the tail first would raise peak memory.
        let (encoded, first_seq) = {
            let state = self.log.state();
            (
                EncodedChunk::from_lines(&state.tail[..end_offset])?,
                state.chunks.last().map_or(1, |chunk| chunk.last_seq + 1),
            )
        };
        let chunk = encoded.save(&self.layout.chunks_path(), first_seq, last_seq)?;
        let mut state = self.log.state();
        Arc::make_mut(&mut state.chunks).push(chunk);
        state.tail.drain(..end_offset);
        state.tail.shrink_to(SEAL_BYTES / 4);
        (state.committed_bytes, self.last_retention_run) = (0, None);
        Ok(())
    }

    /// Deletes the oldest chunks and updates the release index. Keeps the newest chunk, which has the last `seq`.
    fn apply_retention(&mut self) -> io::Result<()> {
        self.last_retention_run = Some(Instant::now());
        let size_limit = self
            .retention
            .max_bytes
            .saturating_sub(HEADROOM_BYTES + measure_disk_usage(&self.layout.checkpoint_path()));
        if measure_disk_usage(&self.layout.damaged_path()) > size_limit / 4 {
            tracing::warn!(
                "removing {}, which uses more than a quarter of the space that --max-store-size allows",
                self.layout.damaged_path().display()
            );
            fs::remove_dir_all(self.layout.damaged_path())?;
        }
        let (chunks, now) = {
            let state = self.log.state();
            (state.chunks.clone(), state.now)
        };
        let mut bytes = self.layout.measure_size(&chunks);
        for (index, chunk) in chunks.iter().enumerate().take(chunks.len().saturating_sub(1)) {
            let is_due =
                bytes > size_limit || (index < MAX_EXPIRED_PER_PASS && now - chunk.end_time > self.retention.max_age);
            // Startup replays the chunks after the checkpoint, so keep them until the next one while space allows.
            if !is_due || (chunk.last_seq > self.checkpoint_seq && bytes <= size_limit + HEADROOM_BYTES / 4) {
                break;
            }
            let (reason, until) =
                (if bytes > size_limit { "--max-store-size" } else { "--retention" }, chunk.end_time.format("%F %T"));
            tracing::info!("deleting the history up to {until} UTC, because of {reason}");
            bytes = bytes.saturating_sub(measure_disk_usage(&chunk.path));
            Arc::make_mut(&mut self.log.state().chunks).remove(0);
            fs::remove_file(&chunk.path).or_else(|error| if chunk.path.exists() { Err(error) } else { Ok(()) })?;
        }
        let chunks = self.log.state().chunks.clone();
        let first_seq = chunks.first().map_or(1, |chunk| chunk.first_seq);
        self.log.state().health.size_bytes = bytes;
        states::delete_expired(&self.layout, first_seq)?;
        releases::delete_expired(&self.layout, first_seq)?;
        releases::build_indexes(&self.layout, &chunks)
    }
}
