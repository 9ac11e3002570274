//! Migrates from format 1, which has no `release` records and whose template digests include default values.

use super::{Log, states::SnapshotPosition};
use crate::{
    model::{Blame, Finding, FindingKind, Reason, Record, RecordPayload, TimeDelta, WorkloadKey, WorkloadState},
    projection::{StateProjection, releases},
};

/// Early findings have no `blame`. Sets `Blame::Release` on those that would get it unless their cause were external.
fn add_blame(finding: &mut Finding) {
    use {FindingKind::*, Reason::*};
    let is_release_finding = matches!(
        finding.kind,
        RevisionFailing | RolloutFailed | FailedPromotion | FailedRevisionLive | NotServing | Stuck
    );
    let is_pod_fault = matches!(finding.cause.reason, ImagePull | ConfigError | OomKilled | CrashLoop | NotReady);
    if finding.steps.is_empty() && is_release_finding && is_pod_fault {
        finding.blame = Blame::Release;
    }
}

/// Adds the images to format 1 attempt records. That format has them only in `memo` records, which exports omit.
#[derive(Default)]
pub struct AttemptImageBackfill(foldhash::HashMap<WorkloadKey, WorkloadState>);

impl AttemptImageBackfill {
    /// Must be called with every record of the store, in order.
    pub fn backfill_images(&mut self, record: &mut Record) {
        let (Some(key), RecordPayload::PrivateState(_) | RecordPayload::Attempt { .. }) =
            (&record.key, &record.payload)
        else {
            return;
        };
        let state = self.0.entry(key.clone()).or_default();
        state.apply(record);
        if let (RecordPayload::Attempt { state: attempt, .. }, Some(completed)) = (&mut record.payload, &state.attempt)
        {
            attempt.images = completed.images.clone();
        }
    }
}

impl Log {
    /// Appends the releases that the stored records imply, and calls `on_append` with each new record.
    fn append_past_releases(&self, mut on_append: impl FnMut(&Record)) {
        let (end_seq, now, is_history_complete, has_writer) = {
            let state = self.state();
            (state.last_seq, state.now, state.chunks.first().is_none_or(|chunk| chunk.first_seq == 1), state.has_writer)
        };
        let (mut projection, mut snapshot_position) = (StateProjection::default(), SnapshotPosition::default());
        for mut record in self.records_after(0).take_while(|record| record.seq <= end_seq) {
            match &mut record.payload {
                RecordPayload::Finding { finding, .. } => add_blame(finding),
                // Written by an interrupted migration.
                RecordPayload::Release(_) | RecordPayload::Identity(_) | RecordPayload::Rekeyed => continue,
                _ => {}
            }
            let mut derive = |payloads: Vec<RecordPayload>, projection: &mut StateProjection| {
                for payload in payloads.into_iter().filter(|payload| !matches!(payload, RecordPayload::Recovery { .. }))
                {
                    let mut derived =
                        Record { attempt: None, inferred: true, payload, key: record.key.clone(), ..record };
                    projection.apply(&derived);
                    derived.time = now.max(record.time);
                    self.append(&derived);
                    on_append(&derived);
                }
            };
            let preceding = record
                .key
                .as_ref()
                .map(|key| releases::derive_preceding_records(key, &record.payload, record.time, &projection));
            derive(preceding.unwrap_or_default(), &mut projection);
            projection.apply(&record);
            let state = record.key.as_ref().and_then(|key| projection.workloads.get(key));
            derive(
                state.map(|state| releases::derive_following_records(&record, state)).unwrap_or_default(),
                &mut projection,
            );
            if let Some(next) = snapshot_position.next_if_due(record.seq, &projection) {
                projection.prune_deleted(record.time - TimeDelta::hours(1));
                // Errors are ignored: a missing snapshot only slows down queries for that time.
                self.layout()
                    .filter(|_| is_history_complete && has_writer)
                    .map(|layout| next.save(layout, projection.clone()));
                snapshot_position = next;
            }
            if self.needs_backpressure() {
                self.sync();
            }
        }
    }

    /// Only the writer may call this. The format marker is upgraded once the new records are durable.
    pub(super) fn migrate(&self, projection: &mut StateProjection) {
        tracing::info!("upgrading the store from format 1: deriving release records");
        self.append_past_releases(|record| projection.apply(record));
        let time = projection.cluster.updated_at;
        let rekeyed =
            Record { seq: 0, time, key: None, attempt: None, inferred: false, payload: RecordPayload::Rekeyed };
        projection.apply(&rekeyed);
        self.append(&rekeyed);
        let (last_seq, _) = self.get_sequence_numbers();
        self.state().migration_end_seq = Some(last_seq);
        self.sync();
    }

    /// Derives the releases in memory, for a read-only store that no daemon has migrated yet.
    pub fn derive_releases(&self) {
        if std::mem::take(&mut self.state().lacks_releases) {
            self.append_past_releases(|_| ());
        }
    }
}
