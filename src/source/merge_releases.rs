//! Keeps one daemon's records of each release, from the records of several daemons of one cluster.
//!
//! A release is identified by its start, on which two daemons differ. So the releases of all daemons are matched by
//! their attempts, whose ids come from the cluster, and the records of the best-informed daemon are kept.

use super::merge::{DaemonCoverage, MAX_DAEMON_SKEW};
use crate::model::{Record, RecordPayload, Release, ReleaseResult, SETTLE_DELAY, Time, WorkloadKey};
use std::collections::{BTreeMap, BTreeSet};

/// The daemon's index, the workload, and the release's `started_at`.
pub type ReleaseId = (usize, WorkloadKey, Time);

/// A release is compared with at most this many earlier ones of its workload.
const MAX_CANDIDATES: usize = 32;

/// One release as observed by one daemon.
struct ObservedRelease<'a> {
    daemon: usize,
    first_record: &'a Record,
    latest: &'a Release,
    /// The daemon learned of some part of it only after a gap.
    is_inferred: bool,
}

impl ObservedRelease<'_> {
    fn is_same_release(&self, other: &Self, coverage: &BTreeMap<usize, DaemonCoverage>) -> bool {
        let shares_attempt = self.latest.attempts.iter().any(|id| other.latest.attempts.contains(id));
        let is_simultaneous = (self.latest.started_at - other.latest.started_at).0.abs() < SETTLE_DELAY.0;
        // A daemon finds a release that began during one of its gaps when the gap ends.
        let has_missed = |late_observer: &Self, direct_observer: &Self| {
            late_observer.first_record.inferred
                && coverage[&late_observer.daemon]
                    .has_gap_from_until(direct_observer.first_record.time, late_observer.first_record.time)
        };
        shares_attempt
            || (self.latest.images == other.latest.images
                && (is_simultaneous || has_missed(self, other) || has_missed(other, self)))
    }

    /// The highest rank is kept: a daemon that stopped early or had a gap has less information.
    fn get_rank(&self) -> impl Ord + use<> {
        let Release { result, failure, .. } = self.latest;
        let detail = (result.is_good_or_failed(), failure.is_some(), self.latest.recovery_duration().is_some());
        (*result != ReleaseResult::Pending, !self.is_inferred, detail, std::cmp::Reverse(self.daemon))
    }
}

/// `records` are sorted by time, each with the index of its daemon.
pub fn select_releases(records: &[(usize, Record)], coverage: &BTreeMap<usize, DaemonCoverage>) -> BTreeSet<ReleaseId> {
    let mut observed_releases = BTreeMap::new();
    for (daemon, record) in records {
        if let (RecordPayload::Release(release), Some(key)) = (&record.payload, &record.key) {
            let observed =
                ObservedRelease { daemon: *daemon, first_record: record, latest: release, is_inferred: false };
            let observed = observed_releases.entry((key, release.started_at, *daemon)).or_insert(observed);
            (observed.latest, observed.is_inferred) = (release, observed.is_inferred || record.inferred);
        }
    }
    let mut matches = BTreeMap::<_, Vec<Vec<ObservedRelease>>>::new();
    for ((key, ..), observed) in observed_releases {
        let groups = matches.entry(key).or_default();
        let is_match = |group: &&mut Vec<ObservedRelease>| {
            group.iter().all(|other| other.daemon != observed.daemon)
                && group.iter().any(|other| other.is_same_release(&observed, coverage))
        };
        match groups.iter_mut().rev().take(MAX_CANDIDATES).find(is_match) {
            Some(group) => group.push(observed),
            None => groups.push(vec![observed]),
        }
    }
    // A daemon that never observed a release serving misclassifies a rollback to it as a new release.
    let is_contradicted = |observed: &ObservedRelease| {
        let (start, end) = (observed.latest.started_at, observed.first_record.time + MAX_DAEMON_SKEW);
        let coverage_start = coverage[&observed.daemon].get_uninterrupted_start(end);
        coverage.values().any(|other| {
            other.covers(start) && other.covers(end) && other.get_uninterrupted_start(end) < coverage_start
        })
    };
    let groups = matches.into_iter().flat_map(|(key, groups)| groups.into_iter().map(move |group| (key, group)));
    groups
        .filter(|(_, group)| !matches!(&group[..], [only] if is_contradicted(only)))
        .filter_map(|(key, group)| {
            group
                .into_iter()
                .max_by_key(ObservedRelease::get_rank)
                .map(|best| (best.daemon, key.clone(), best.latest.started_at))
        })
        .collect()
}
