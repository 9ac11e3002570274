//! Joins objects into workloads, turns changes into records, and runs the findings' lifecycle.
//!
//! There is no I/O, async or clock here. The caller passes observations to [`Engine::handle_observation`], calls
//! [`Engine::tick`] at [`Engine::next_deadline`], and takes the records from [`Engine::drain_outputs`].

mod attempts;
mod budget;
mod changes;
mod cluster;
mod evaluation;
mod ingestion;
mod journal;
mod lifecycle;
mod measurements;
mod membership;
mod objects;
mod orphans;
mod related;
mod schedule;
mod scope;
mod services;
mod tracker;
mod transitions;
mod triggers;
mod watch_coverage;
mod watches;

pub use journal::JournalOutput;
pub use watches::WatchState;

use crate::{
    config::Config,
    kubernetes::workloads::{Assessment, Report, Workload},
    model::{CompactString, Finding, GapReason, RecordPayload, Time, TimeDelta, WorkloadKey},
    projection::{StateProjection, releases},
    source::{Observation, Watch},
};
use foldhash::HashMap;
use journal::{Journal, Provenance, RecordWriter};
use schedule::EvaluationSchedule;
use scope::WorkloadScope;
use std::{collections::BTreeMap, sync::Arc};
use tracker::WorkloadTracker;

/// Pod changes within this window share one evaluation.
const BATCH_WINDOW: TimeDelta = TimeDelta::secs(1);
const SWEEP_INTERVAL: TimeDelta = TimeDelta::mins(10);
/// How long a deleted workload is kept in the state projection.
const DELETED_WORKLOAD_RETENTION: TimeDelta = TimeDelta::hours(1);

pub struct Engine {
    config: Arc<Config>,
    mode: EngineMode,
    now: Time,
    /// The first lists are complete.
    started: bool,
    namespaces: HashMap<CompactString, objects::NamespaceIndex>,
    /// Objects that cannot be decoded, each with the number of the latest list when it was last seen.
    undecodable: BTreeMap<WorkloadKey, u32>,
    watches: watches::Watches,
    trackers: HashMap<WorkloadKey, Box<WorkloadTracker>>,
    schedule: EvaluationSchedule,
    journal: Journal,
    cluster: cluster::ClusterTracker,
    orphans: orphans::OrphanTracker,
}

#[derive(Clone, Copy, PartialEq)]
enum EngineMode {
    /// `down_since` is when the previous run on the same store ended.
    Continuous { down_since: Option<Time> },
    /// There is one evaluation, as soon as the lists are complete, and it uses the objects' own timestamps.
    Snapshot,
}

impl Engine {
    /// `projection` is built from the stored records. `down_since` is when the run that wrote them ended.
    pub fn new(
        config: Arc<Config>,
        watches: Vec<Watch>,
        projection: StateProjection,
        down_since: Option<Time>,
    ) -> Self {
        Self {
            config,
            mode: EngineMode::Continuous { down_since },
            now: Time(0),
            started: false,
            namespaces: HashMap::default(),
            undecodable: BTreeMap::new(),
            watches: watches::Watches::new(watches),
            trackers: HashMap::default(),
            schedule: EvaluationSchedule::default(),
            journal: Journal { projection, ..Journal::default() },
            cluster: cluster::ClusterTracker::default(),
            orphans: orphans::OrphanTracker::default(),
        }
    }

    pub fn for_snapshot(config: Arc<Config>, watches: Vec<Watch>) -> Self {
        Self { mode: EngineMode::Snapshot, ..Self::new(config, watches, StateProjection::default(), None) }
    }

    pub fn projection(&self) -> &StateProjection {
        &self.journal.projection
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// When the run before this one ended.
    pub fn down_since(&self) -> Option<Time> {
        if let EngineMode::Continuous { down_since } = self.mode { down_since } else { None }
    }

    /// Whether the first lists are complete.
    pub fn has_started(&self) -> bool {
        self.started
    }

    /// Whether the first lists are complete and have been compared with the records.
    pub fn is_ready(&self) -> bool {
        self.started && self.schedule.unreconciled.is_empty()
    }

    pub fn watches(&self) -> impl Iterator<Item = (&Watch, WatchState)> {
        self.watches.iter_states()
    }

    pub fn workload(&self, key: &WorkloadKey) -> Option<&dyn Workload> {
        self.namespaces.get(&key.namespace)?.get_workload(&key.workload)
    }

    /// Calls `inspect` with the workload's current controller-independent report and assessment.
    pub fn inspect_workload<R>(
        &mut self,
        key: &WorkloadKey,
        inspect: impl FnOnce(&Report, &Assessment) -> R,
    ) -> Option<R> {
        self.with_workload(key, Provenance::Observed, |scope, _, writer| {
            let history = writer.build_history();
            inspect(
                &scope.workload.build_report(&scope.build_context(&history)),
                &scope.assess(&history, writer.state()),
            )
        })
    }

    /// Whether an open finding is observed to be firing. If not, a replica with live watches may have resolved it.
    pub fn is_firing(&self, finding: &Finding) -> bool {
        let lifecycle = match finding.key() {
            _ if !self.is_ready() => None,
            Some(key) if self.is_stale(&key) => None,
            Some(key) => self.trackers.get(&key).map(|tracker| &tracker.lifecycle).or(self.orphans.get_lifecycle(&key)),
            None => Some(&self.cluster.lifecycle),
        };
        lifecycle.is_some_and(|lifecycle| lifecycle.is_firing(finding))
    }

    /// The size of every index, by name.
    pub fn get_index_sizes(&self) -> [(&'static str, usize); 6] {
        let sum_sizes = |size: fn(&objects::NamespaceIndex) -> usize| self.namespaces.values().map(size).sum();
        [
            ("objects", sum_sizes(objects::NamespaceIndex::object_count)),
            ("pods", sum_sizes(objects::NamespaceIndex::pod_count)),
            ("early_events", sum_sizes(objects::NamespaceIndex::early_event_count)),
            ("workloads", self.trackers.len()),
            ("standings", self.journal.projection.workloads.len()),
            ("timers", self.schedule.timers.len()),
        ]
    }

    /// Returns the new records, and the projection with those records applied.
    pub fn drain_outputs(&mut self) -> (impl Iterator<Item = JournalOutput>, &StateProjection) {
        (self.journal.outputs.drain(..), &self.journal.projection)
    }

    pub fn handle_observation(&mut self, now: Time, observation: Observation) {
        self.now = self.now.max(now);

        match observation {
            Observation::Applied(object) => self.upsert_object(object.into_update()),
            Observation::Deleted(object) => {
                let update = object.into_update();
                let provenance = self.watches.get_provenance(update.id.kind, &update.namespace);
                self.remove_object(&update.namespace, &update.id, provenance);
            }
            Observation::Unreadable { namespace, id, deleted: true } => {
                self.remove_object(&namespace, &id, Provenance::Observed)
            }
            Observation::Unreadable { namespace, id, .. } => self.record_undecodable(id.to_workload_key(&namespace)),
            Observation::Confirmed(watch) => self.watches.confirm(&watch),
            Observation::Watch(watch, event) => self.apply_watch_status(&watch, &event),
            Observation::Tick => {}
        }
        if self.started && self.now - self.schedule.swept_at >= SWEEP_INTERVAL {
            self.schedule.swept_at = self.now;
            self.namespaces.retain(|_, objects| objects.remove_expired_events(self.now));
            self.journal.budgets.retain(|_, budget| !budget.is_unused(self.now));
            self.journal.projection.prune_deleted(self.now - DELETED_WORKLOAD_RETENTION);
        }
    }

    /// Records a gap from `since` to `now` in which this process could not watch or store.
    pub fn record_gap(&mut self, since: Time, now: Time, reason: GapReason, detail: String) {
        self.now = self.now.max(now);
        if reason != GapReason::Store {
            self.watches.end_downtime(since, self.now);
        }
        self.journal.record_for_cluster(self.now, RecordPayload::Gap { since, until: Some(self.now), reason, detail });
    }

    /// Resets the clock to `now` after it was found to be ahead, and re-evaluates every workload.
    pub fn rewind_clock(&mut self, now: Time) {
        (self.now, self.schedule.swept_at, self.cluster.next_evaluation_at) = (now, now, None);
        self.journal.projection.cluster.updated_at = now;
        self.watches.reset_timestamps();
        self.trackers.values_mut().for_each(|tracker| tracker.lifecycle = Default::default());
        if self.started {
            self.record_gap(now, now, GapReason::Downtime, "the cluster's clock was set back".into());
            self.queue_reconciliation(|_| true);
        }
    }

    /// Records `payload` for a workload that may be untracked or deleted.
    fn record(&mut self, key: &WorkloadKey, provenance: Provenance, payload: RecordPayload) {
        let preceding_payloads = releases::derive_preceding_records(key, &payload, self.now, &self.journal.projection);
        let budget = self.trackers.get_mut(key).map(|tracker| &mut tracker.budget);
        self.journal.write(key, budget, self.now, provenance, |writer, _| {
            preceding_payloads.into_iter().chain([payload]).for_each(|payload| writer.record(payload));
        });
    }

    /// `None` if the workload is not tracked.
    fn with_workload<R>(
        &mut self,
        key: &WorkloadKey,
        provenance: Provenance,
        operation: impl FnOnce(&WorkloadScope, &mut WorkloadTracker, &mut RecordWriter) -> R,
    ) -> Option<R> {
        let (objects, tracker) = self.namespaces.get(&key.namespace).zip(self.trackers.get_mut(key))?;
        let workload = objects.get_workload(&key.workload)?;
        let (mut budget, first_output_index) = (std::mem::take(&mut tracker.budget), self.journal.outputs.len());
        let result = self.journal.write(key, Some(&mut budget), self.now, provenance, |writer, cluster| {
            let scope = WorkloadScope {
                key,
                workload,
                objects,
                config: &self.config,
                watches: &self.watches,
                cluster,
                now: self.now,
                inferred: provenance == Provenance::Inferred,
                is_first_evaluation: !tracker.is_evaluated,
                is_snapshot: self.mode == EngineMode::Snapshot,
            };
            operation(&scope, tracker, writer)
        });
        tracker.budget = budget;
        let is_controller_action = |output: &JournalOutput| {
            !output.record.inferred
                && matches!(output.record.payload, RecordPayload::Condition { .. } | RecordPayload::Weight { .. })
        };
        if self.journal.outputs[first_output_index..].iter().any(is_controller_action) {
            self.cluster.record_controller_action(key.controller(), self.now);
        }

        Some(result)
    }

    /// Records status transitions. Evaluates immediately if there was one or `force` is true, and otherwise later.
    fn observe_workload(&mut self, key: &WorkloadKey, force: bool, provenance: Provenance) {
        if force {
            self.cancel_evaluation(key);
        }
        let (previous_evidence, cluster_findings) =
            (self.cluster.evidence.get(key).cloned(), self.cluster.find_explaining_findings(key));
        let (is_stale, mass_failures) =
            (self.is_stale(key), self.cluster.get_mass_failures(&self.journal.projection, &key.namespace));
        let evaluation = self.with_workload(key, provenance, |scope, tracker, writer| {
            let is_due = transitions::record_transitions(scope, tracker, writer) || force;
            (is_due && !is_stale).then(|| {
                evaluation::evaluate(
                    scope,
                    tracker,
                    writer,
                    previous_evidence.as_ref(),
                    &cluster_findings,
                    &mass_failures,
                )
            })
        });
        if !force {
            self.schedule_evaluation(key);
        }
        let Some(evaluation) = evaluation.flatten() else { return };
        if let Some(next) = evaluation.next_evaluation_at {
            self.schedule_evaluation_at(key, next.max(self.now + TimeDelta(1)));
        }
        evaluation
            .confirmation_needed_at
            .into_iter()
            .for_each(|since| self.watches.request_confirmation(Some(key), since, self.now));
        self.set_evidence(key, evaluation.evidence);
        evaluation.controller.into_iter().for_each(|instance| self.record_controller(instance));
    }
}
