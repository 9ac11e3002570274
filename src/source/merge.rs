//! Merges the records of all daemons of a cluster into one history.
//!
//! Daemons record the same events at slightly different times, so one is used until its records end or it has a gap.

use super::{SourcedRecord, merge_releases::select_releases};
use crate::model::{CompactString, Record, RecordPayload, Time, TimeDelta};

use std::collections::BTreeMap;

/// Two daemons record the same event within this long.
pub(super) const MAX_DAEMON_SKEW: TimeDelta = TimeDelta::secs(1);

/// The time range in which one daemon was watching.
pub(super) struct DaemonCoverage {
    first_record_time: Time,
    last_record_time: Time,
    /// The end of each gap, by its start.
    gaps: BTreeMap<Time, Time>,
}

impl DaemonCoverage {
    /// Since when the daemon has watched without a gap, as of `time`.
    pub fn get_uninterrupted_start(&self, time: Time) -> Time {
        self.gaps.values().copied().filter(|until| *until <= time).fold(self.first_record_time, Time::max)
    }

    /// Whether one gap includes `start` and ends at `end`, or shortly before.
    pub fn has_gap_from_until(&self, start: Time, end: Time) -> bool {
        self.gaps.range(..=start).any(|(_, until)| start <= *until && end - *until < TimeDelta::mins(1))
    }

    pub fn covers(&self, time: Time) -> bool {
        (self.first_record_time..=self.last_record_time).contains(&time)
            && self.gaps.range(..=time).all(|(_, until)| *until <= time)
    }
}

/// Each cluster's records, oldest first.
pub fn merge_histories(
    records: impl Iterator<Item = anyhow::Result<SourcedRecord>>,
) -> anyhow::Result<BTreeMap<Option<CompactString>, Vec<Record>>> {
    let mut clusters = BTreeMap::<_, (Vec<Option<CompactString>>, Vec<(usize, Record)>)>::new();
    for sourced in records {
        let SourcedRecord { record, cluster, store } = sourced?;
        let (stores, records) = clusters.entry(cluster).or_default();
        let index = stores.iter().position(|existing| *existing == store).unwrap_or(stores.len());
        stores.extend((index == stores.len()).then_some(store));
        records.push((index, record));
    }
    Ok(clusters.into_iter().map(|(cluster, (_, records))| (cluster, merge_cluster_records(records))).collect())
}

fn merge_cluster_records(mut records: Vec<(usize, Record)>) -> Vec<Record> {
    records.sort_by_key(|(store, record)| (record.time, *store, record.seq));
    records.dedup_by(|a, b| a.0 == b.0 && a.1 == b.1);
    let mut coverages = BTreeMap::new();
    for (store, record) in &records {
        let coverage = coverages.entry(*store).or_insert_with(|| DaemonCoverage {
            first_record_time: record.time,
            last_record_time: record.time,
            gaps: BTreeMap::new(),
        });
        coverage.last_record_time = record.time;
        if let RecordPayload::Gap { since, until, .. } = record.payload {
            coverage.gaps.insert(since, until.unwrap_or(Time(i64::MAX)));
        }
    }
    if coverages.len() == 1 {
        return records.into_iter().map(|(_, record)| record).collect();
    }
    let (mut active_store, mut switch_index, mut merged) = (records[0].0, 0, Vec::<Record>::new());
    let (mut emitted_gaps, releases) = (Vec::new(), select_releases(&records, &coverages));
    for (store, record) in records {
        if let (RecordPayload::Release(release), Some(key)) = (&record.payload, &record.key) {
            if releases.contains(&(store, key.clone(), release.started_at)) {
                merged.push(record);
            }
            continue;
        }
        if let RecordPayload::Gap { since, until, .. } = record.payload {
            // Keep the gap only if no other daemon covers both its start and its end.
            let covers = |coverage: &DaemonCoverage| {
                coverage.covers(since) && coverage.covers(until.unwrap_or(since).min(coverage.last_record_time))
            };
            if emitted_gaps.contains(&(store, since))
                || (store == active_store
                    && !coverages.iter().any(|(other, coverage)| *other != store && covers(coverage)))
            {
                emitted_gaps.push((store, since));
                merged.push(record);
            }
            continue;
        }
        // Switch up to `MAX_DAEMON_SKEW` early, because a daemon may stop in the middle of a burst of records.
        let should_switch = |time| !coverages[&active_store].covers(time) && coverages[&store].covers(time);
        if store != active_store
            && coverages[&store].covers(record.time)
            && (should_switch(record.time) || should_switch(record.time + MAX_DAEMON_SKEW))
        {
            (active_store, switch_index) = (store, merged.len());
        }
        // Just after a switch, the previous daemon may have recorded the same event slightly earlier.
        let mut recent_records =
            merged[..switch_index].iter().rev().take_while(|emitted| record.time - emitted.time < MAX_DAEMON_SKEW);
        let is_duplicate = |emitted: &Record| {
            (&emitted.key, emitted.payload.record_type()) == (&record.key, record.payload.record_type())
                && emitted.format_summary() == record.format_summary()
        };
        if store != active_store || recent_records.any(is_duplicate) {
            continue;
        }

        merged.push(record);
    }
    merged
}
