//! Reconstructs past state from the nearest earlier projection snapshot in `states/` and the records after it.

use super::{Log, Selection, StoreLayout, checkpoint};
use crate::{
    model::{RecordPayload, RecordType, Time, TimeDelta},
    projection::StateProjection,
};
use std::{fs, io, path::PathBuf, sync::Arc};

/// The record types that a workload's row and verdict depend on.
const PROJECTION_RECORD_TYPES: &[RecordType] = {
    use RecordType::*;
    &[
        Workload,
        Link,
        Profile,
        PrivateState,
        Identity,
        Attempt,
        Phase,
        Step,
        Weight,
        Hold,
        Replicas,
        Pods,
        Startup,
        Finding,
        Gap,
        WatchCoverage,
        State,
    ]
};

/// The sequence number of a projection snapshot, and the time of that record.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotPosition {
    pub seq: u64,
    pub time: Time,
}

impl SnapshotPosition {
    fn path(self, layout: &StoreLayout) -> PathBuf {
        layout.states_path().join(format!("{:012}_{}.state", self.seq, self.time.0))
    }

    /// Oldest first.
    pub fn list(layout: &StoreLayout) -> Vec<Self> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (seq, time) = name.to_str()?.strip_suffix(".state")?.split_once('_')?;
            Some(Self { seq: seq.parse().ok()?, time: Time(time.parse().ok()?) })
        };
        let mut positions: Vec<_> =
            fs::read_dir(layout.states_path()).into_iter().flatten().flatten().filter_map(parse).collect();
        positions.sort();
        positions
    }

    /// Returns the next position if a snapshot is due. The interval grows with the workload count, so that
    /// snapshots stay small relative to the records between them.
    pub fn next_if_due(self, seq: u64, projection: &StateProjection) -> Option<Self> {
        let (time, record_count) = (projection.cluster.updated_at, seq.saturating_sub(self.seq));
        let is_due = record_count >= (projection.workloads.len() as u64 * 8).max(15_000)
            || (record_count > 0 && time - self.time > TimeDelta::hours(24));
        is_due.then_some(Self { seq, time })
    }

    pub fn save(self, layout: &StoreLayout, mut projection: StateProjection) -> io::Result<()> {
        fs::create_dir_all(layout.states_path())?;
        projection.workloads.retain(|_, state| state.deleted_at.is_none() || !state.findings.is_empty());
        checkpoint::save(&self.path(layout), self.seq, &projection, |state| Arc::new(state.to_summary()))
    }
}

/// Deletes each snapshot for which some of the subsequent records have expired.
pub fn delete_expired(layout: &StoreLayout, first_retained: u64) -> io::Result<()> {
    SnapshotPosition::list(layout)
        .into_iter()
        .filter(|position| position.seq + 1 < first_retained)
        .try_for_each(|position| fs::remove_file(position.path(layout)))
}

impl Log {
    /// Loads the workloads' rows and findings at `time`. The error is the earliest available time, if there is one.
    pub fn load_projection_at(&self, time: Time) -> Result<StateProjection, Option<Time>> {
        let first_seq = self.state().chunks.first().map_or(1, |chunk| chunk.first_seq);
        let mut positions = self.layout().map(SnapshotPosition::list).unwrap_or_default();
        positions.retain(|position| position.seq + 1 >= first_seq);
        let saved = positions
            .iter()
            .rev()
            .filter(|position| position.time <= time)
            .find_map(|position| checkpoint::load(&position.path(self.layout()?)));
        let Some((seq, mut projection)) = saved.or((first_seq == 1).then(Default::default)) else {
            return Err(positions.iter().map(|position| position.time).find(|snapshot_time| *snapshot_time > time));
        };
        for batch in self.read_batches(Selection::default().with_types(PROJECTION_RECORD_TYPES).with_range(
            None,
            Some(time),
            seq,
        )) {
            batch.iter().for_each(|record| projection.apply(record));
            projection.prune_deleted(projection.cluster.updated_at - TimeDelta::hours(1));
        }
        // A downtime gap is recorded when it ends, so one that spans `time` is among the first records after it.
        for record in self
            .read_batches(Selection::from_keys([]).with_types(&[RecordType::Gap]).with_range(Some(time), None, seq))
            .take(2)
            .flatten()
        {
            if let RecordPayload::Gap { since, until: Some(_), reason, detail } = record.payload
                && since < time
                && projection.cluster.open_gaps.iter().all(|(open_reason, ..)| *open_reason != reason)
            {
                projection.cluster.open_gaps.push((reason, since, detail));
            }
        }
        Ok(projection)
    }
}
