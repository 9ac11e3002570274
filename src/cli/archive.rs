//! `export` and `import`: the whole history as JSON Lines.

use super::print_diagnostic;
use crate::{
    client::{files::select_single_cluster, options::Global},
    daemon::CLUSTER_NAME_FILE,
    model::{CompactString, Record, TimeDelta, json, text::format_count},
    projection::StateProjection,
    query::TimelineEntry,
    source::{HistoryReader, SourcedRecord, merge_histories, open_text},
    store::{AttemptImageBackfill, Log, Retention, StoreLayout},
};
use anyhow::{Context, Result, bail};
use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

pub fn export_history(dir: &Path) -> Result<()> {
    let opened = Log::open_read_only(dir)?;
    opened.log.derive_releases();
    let (cluster, store) = (
        StoreLayout(dir.into()).read_metadata(CLUSTER_NAME_FILE).map(CompactString::from),
        StoreLayout(dir.into()).read_id(),
    );
    let (mut writer, mut last_seq, mut missing_count) = (BufWriter::new(std::io::stdout().lock()), None, 0);
    let mut attempt_images = AttemptImageBackfill::default();
    for mut record in opened.log.records_after(0) {
        attempt_images.backfill_images(&mut record);
        missing_count += last_seq.replace(record.seq).map_or(0, |last_seq| record.seq.saturating_sub(last_seq + 1));
        if !record.payload.record_type().is_private() {
            writeln!(
                writer,
                "{}",
                json::to_line(&TimelineEntry { cluster: cluster.clone(), store: store.clone(), ..record.into() })
            )?;
        }
    }
    let missing_warning =
        (missing_count > 0).then(|| format!("{} could not be read", format_count(missing_count, "record")));
    let damage: BTreeSet<_> =
        opened.damage_warnings.into_iter().chain(opened.log.describe_damaged_chunks()).chain(missing_warning).collect();
    damage.iter().for_each(|damage| print_diagnostic(format_args!("Note: {damage}.")));
    Ok(writer.flush()?)
}

/// A store that is built in a staging directory and then moved, so that a failed import leaves no partial store.
struct StagedStore {
    log: Log,
    projection: StateProjection,
    record_count: u64,
    staging_directory: tempfile::TempDir,
}

impl StagedStore {
    fn new_in(dir: &Path) -> Result<Self> {
        let staging_directory = std::fs::create_dir_all(dir)
            .and_then(|()| tempfile::tempdir_in(dir))
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        let log =
            Log::open(staging_directory.path(), Retention { max_age: TimeDelta(i64::MAX), max_bytes: u64::MAX })?.log;
        Ok(Self { log, projection: StateProjection::default(), record_count: 0, staging_directory })
    }

    fn append_record(&mut self, record: &Record) {
        self.projection.apply(record);
        self.log.append(record);
        self.log.checkpoint_if_due(&self.projection);
        self.record_count += 1;
        if self.record_count.is_multiple_of(100_000) {
            self.projection.prune_deleted(record.time - TimeDelta::hours(1));
        }
        if self.log.needs_backpressure() {
            self.log.sync();
        }
    }

    fn move_to(self, dir: &Path) -> Result<()> {
        self.log.close(Some(&self.projection));
        // Fewer than `record_count` records are persisted if the disk hung or was temporarily full.
        if let Some(reason) = self
            .log
            .health()
            .write_error
            .or((self.log.get_sequence_numbers().1 < self.record_count).then(|| "not every record was saved".into()))
        {
            bail!("cannot write in {}: {reason}", dir.display());
        }
        for entry in std::fs::read_dir(self.staging_directory.path())? {
            let entry = entry?;
            std::fs::rename(entry.path(), dir.join(entry.file_name()))?;
        }
        print_diagnostic(format_args!(
            "Imported {} into {}.",
            format_count(self.record_count, "record"),
            dir.display()
        ));
        Ok(())
    }
}

impl Drop for StagedStore {
    fn drop(&mut self) {
        self.log.close(None);
    }
}

pub fn import_history(file: &Path, dir: &Path, global: &Global) -> Result<()> {
    if StoreLayout(dir.into()).contains_store() {
        bail!("{} already holds a store; import into a new directory", dir.display());
    }
    let reader =
        if file == Path::new("-") { open_text(std::io::stdin()) } else { File::open(file).and_then(open_text) };
    let mut history = HistoryReader::new(reader.with_context(|| format!("cannot read {}", file.display()))?);
    let store = build_store(&mut history, dir, global).with_context(|| format!("cannot import {}", file.display()))?;
    history.get_warnings().iter().for_each(|warning| print_diagnostic(format_args!("Note: {warning}.")));
    store.move_to(dir)
}

/// Streams the export of a single store, whatever its size. Any other input is sorted in memory.
fn build_store(history: &mut HistoryReader, dir: &Path, global: &Global) -> Result<StagedStore> {
    let (mut history, mut copy, mut sequence_numbers, mut origin) =
        (history.peekable(), StagedStore::new_in(dir)?, Vec::new(), None);
    loop {
        let is_in_sequence = |next: &Result<SourcedRecord>| {
            next.as_ref().is_ok_and(|next| {
                let (cluster, store) = origin.get_or_insert_with(|| (next.cluster.clone(), next.store.clone()));
                (&*cluster, &*store) == (&next.cluster, &next.store)
                    && sequence_numbers.last().is_none_or(|last_seq| *last_seq < next.record.seq)
            })
        };
        let Some(SourcedRecord { record, .. }) = history.next_if(is_in_sequence).transpose()? else { break };
        sequence_numbers.push(record.seq);
        copy.append_record(&record);
    }
    if history.peek().is_none() {
        return Ok(copy);
    }
    copy.log.sync();
    let (cluster, store) = origin.unwrap_or_default();
    let copied = copy.log.records_after(0).zip(sequence_numbers).map(|(record, seq)| {
        Ok(SourcedRecord { record: Record { seq, ..record }, cluster: cluster.clone(), store: store.clone() })
    });
    // Read the remaining input first, so that a read error returns before the staged records are read back.
    let remaining = history.collect::<Result<Vec<_>>>()?;
    let mut sorted = StagedStore::new_in(dir)?;
    select_single_cluster(merge_histories(copied.chain(remaining.into_iter().map(Ok)))?.into_iter().collect(), global)?
        .iter()
        .for_each(|record| sorted.append_record(record));
    Ok(sorted)
}
