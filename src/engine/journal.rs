//! The one write path: every record is applied to the state here, and then queued for the store.

use super::budget::RecordBudget;
use crate::{
    kubernetes::workloads::WorkloadHistory,
    model::{PrivateState, Record, RecordPayload, Template, Time, Trigger, WorkloadKey, WorkloadState},
    projection::{ClusterState, StateProjection, releases},
};
use std::sync::Arc;

pub struct JournalOutput {
    pub record: Record,
    /// False for a record beyond the workload's budget: it is applied, but not stored.
    pub should_store: bool,
}

/// How the engine learned of a change.
#[derive(Clone, Copy, PartialEq)]
pub enum Provenance {
    /// From a live watch, so it happened just now.
    Observed,
    /// By comparing a list with the previous state, so it happened some time earlier.
    Inferred,
}

#[derive(Default)]
pub struct Journal {
    pub projection: StateProjection,
    /// The records that have been applied, and not yet taken by the pipeline.
    pub outputs: Vec<JournalOutput>,
    /// The budgets of untracked workloads. Deleting a workload must not refill its budget.
    pub budgets: foldhash::HashMap<WorkloadKey, RecordBudget>,
    /// When each workload that has exceeded its budget is due an `omitted` record.
    pub omission_timers: std::collections::BTreeSet<(Time, WorkloadKey)>,
}

impl Journal {
    pub fn record_for_cluster(&mut self, time: Time, payload: RecordPayload) {
        let record = Record { seq: 0, time, key: None, attempt: None, inferred: false, payload };
        self.projection.apply(&record);
        self.outputs.push(JournalOutput { record, should_store: true });
    }

    /// Calls `operation` with a writer for workload `key`. `budget` is `None` if the workload is not tracked.
    pub fn write<R>(
        &mut self,
        key: &WorkloadKey,
        budget: Option<&mut RecordBudget>,
        now: Time,
        provenance: Provenance,
        operation: impl FnOnce(&mut RecordWriter, &ClusterState) -> R,
    ) -> R {
        let Self { projection, outputs, budgets, omission_timers } = self;
        let budget = budget.unwrap_or_else(|| budgets.entry(key.clone()).or_default());
        let state = match projection.workloads.get_mut(key) {
            Some(state) => state,
            None => projection.workloads.entry(key.clone()).or_default(),
        };
        let (first_output_index, inferred) = (outputs.len(), provenance == Provenance::Inferred);
        let result = operation(&mut RecordWriter { key, state, budget, outputs, now, inferred }, &projection.cluster);
        omission_timers.extend(budget.get_report_deadline().map(|due| (due, key.clone())));
        outputs[first_output_index..].iter().for_each(|output| projection.cluster.apply(&output.record));
        result
    }
}

pub struct RecordWriter<'a> {
    key: &'a WorkloadKey,
    state: &'a mut Arc<WorkloadState>,
    budget: &'a mut RecordBudget,
    outputs: &'a mut Vec<JournalOutput>,
    now: Time,
    inferred: bool,
}

impl RecordWriter<'_> {
    pub fn state(&self) -> &WorkloadState {
        self.state
    }

    pub fn build_history(&self) -> WorkloadHistory {
        WorkloadHistory::from_state(self.key, self.state)
    }

    /// The number of queued outputs, which increases with each record.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn record(&mut self, payload: RecordPayload) {
        let current = self.state.attempt.as_ref();
        let attempt = match &payload {
            RecordPayload::Attempt { state, .. } => Some(state.id),
            RecordPayload::Finding { finding, .. } => finding.attempt,
            RecordPayload::Release(release) => release.attempts.last().copied(),
            payload if payload.record_type().is_private() => None,
            // A change belongs to the attempt that it is about to start, unless the current one lacks an explanation.
            RecordPayload::Change(_) if current.is_none_or(|attempt| attempt.trigger != Trigger::Pending) => None,
            _ => current.map(|attempt| attempt.id),
        };
        let should_store = self.budget.try_admit(&payload, self.now);
        let inferred = self.inferred && !matches!(payload, RecordPayload::Finding { .. });
        let record = Record { seq: 0, time: self.now, key: Some(self.key.clone()), attempt, inferred, payload };
        Arc::make_mut(self.state).apply(&record);
        let following_payloads = releases::derive_following_records(&record, self.state);
        self.outputs.push(JournalOutput { record, should_store });
        following_payloads.into_iter().for_each(|payload| self.record(payload));
    }

    /// Records the private state if `edit` changes it.
    pub fn update_private_state(&mut self, edit: impl FnOnce(&mut PrivateState)) {
        let previous = &self.state.object.private_state;
        let mut private_state = previous.clone();
        edit(&mut private_state);
        if private_state != *previous {
            private_state.template.take_if(|template| Some(&*template) == previous.template.as_ref());
            self.record(RecordPayload::PrivateState(Box::new(private_state)));
        }
    }

    /// Replaces the private state's template with an equal one, so that it shares the object's allocation.
    pub fn share_template(&mut self, template: &Template) {
        Arc::make_mut(self.state).object.private_state.template = Some(template.clone());
    }
}
