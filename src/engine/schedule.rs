//! Decides when each workload is evaluated, and runs the work that is due.

use super::{BATCH_WINDOW, Engine, journal::Provenance};
use crate::model::{CompactString, SETTLE_DELAY, Time, TimeDelta, WorkloadKey};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct EvaluationSchedule {
    /// The next evaluation of each workload that has one.
    pub timers: BTreeSet<(Time, WorkloadKey)>,
    /// The workloads to compare with their records after a list. The last one is next.
    pub unreconciled: Vec<WorkloadKey>,
    /// When expired Events, budgets and deleted workloads were last removed.
    pub swept_at: Time,
}

impl Engine {
    pub fn next_deadline(&self) -> Option<Time> {
        let orphans = if self.started { self.orphans.next_evaluation_at } else { None };
        let reconciliation_due = (!self.schedule.unreconciled.is_empty()).then_some(self.now);
        let timers =
            [&self.schedule.timers, &self.journal.omission_timers].map(|timers| timers.first().map(|(due, _)| *due));
        [reconciliation_due, self.cluster.next_evaluation_at, orphans].into_iter().chain(timers).flatten().min()
    }

    /// Runs one task that is due at `now`. Returns false if none was due.
    pub fn tick(&mut self, now: Time) -> bool {
        self.now = self.now.max(now);
        if let Some(key) = self.schedule.unreconciled.pop() {
            self.reconcile(&key, Provenance::Inferred);
            self.observe_workload(&key, true, Provenance::Inferred);
            if self.schedule.unreconciled.is_empty() {
                self.schedule.unreconciled = Vec::new();

                self.evaluate_cluster();
                self.evaluate_orphans();
            }
        } else if let Some((_, key)) = self.schedule.timers.first().filter(|(due, _)| *due <= self.now).cloned() {
            self.observe_workload(&key, true, Provenance::Observed);
        } else if let Some(due) = self.journal.omission_timers.first().filter(|(due, _)| *due <= self.now).cloned() {
            self.journal.omission_timers.remove(&due);
            self.report_omitted(&due.1);
        } else if self.cluster.next_evaluation_at.is_some_and(|scheduled_at| scheduled_at <= self.now) {
            self.evaluate_cluster();
        } else if self.started && self.orphans.next_evaluation_at.is_some_and(|scheduled_at| scheduled_at <= self.now) {
            self.evaluate_orphans();
        } else {
            return false;
        }
        true
    }

    /// Queues every existing or recorded workload for reconciliation. Parents come before their members.
    pub(super) fn queue_reconciliation(&mut self, in_scope: impl Fn(&CompactString) -> bool) {
        let existing_keys = self.namespaces.iter().flat_map(|(name, objects)| {
            objects.iter_ids().filter(|id| id.kind.is_workload()).map(|id| id.to_workload_key(name))
        });
        let recorded_keys = self
            .journal
            .projection
            .workloads
            .iter()
            .filter(|(_, state)| state.deleted_at.is_none() || !state.findings.is_empty())
            .map(|(key, _)| key.clone());
        self.schedule.unreconciled.extend(existing_keys.chain(recorded_keys).filter(|key| in_scope(&key.namespace)));
        let get_sort_key = |key: &WorkloadKey| (!key.workload.kind.can_adopt(), key.workload.kind);
        self.schedule.unreconciled.sort_by(|a, b| {
            (&b.namespace, get_sort_key(b), &b.workload.name).cmp(&(&a.namespace, get_sort_key(a), &a.workload.name))
        });
        self.schedule.unreconciled.dedup();
        self.schedule_cluster_evaluation();
    }

    pub(super) fn schedule_evaluation(&mut self, key: &WorkloadKey) {
        let Some(tracker) = self.trackers.get_mut(key) else { return };
        tracker.changed_at = self.now;
        // An evaluation reads every pod, so large workloads are evaluated less often: the delay is 1 ms per pod.
        let delay = TimeDelta(tracker.pod_count.into()).clamp(BATCH_WINDOW, SETTLE_DELAY);
        self.schedule_evaluation_at(key, self.now + delay);
    }

    /// Makes sure that the workload is evaluated by `at`.
    pub(super) fn schedule_evaluation_at(&mut self, key: &WorkloadKey, at: Time) {
        if self
            .trackers
            .get(key)
            .is_some_and(|tracker| tracker.next_evaluation_at.is_none_or(|scheduled_at| at < scheduled_at))
        {
            self.cancel_evaluation(key);
            self.trackers.get_mut(key).into_iter().for_each(|tracker| tracker.next_evaluation_at = Some(at));
            self.schedule.timers.insert((at, key.clone()));
        }
    }

    pub(super) fn cancel_evaluation(&mut self, key: &WorkloadKey) {
        if let Some(scheduled_at) = self.trackers.get_mut(key).and_then(|tracker| tracker.next_evaluation_at.take()) {
            self.schedule.timers.remove(&(scheduled_at, key.clone()));
        }
    }
}
