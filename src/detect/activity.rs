//! Counts of rewrites, resizes and recreated pods for the `churn` detector. They are not stored.

use crate::model::{CompactString, ObjectRef, Time, TimeDelta, WorkloadState};

pub const MINUTE: TimeDelta = TimeDelta::mins(1);
const MAX_TIMESTAMPS: usize = 64;
const MAX_TRACKED_OBJECTS: usize = 16;
/// Writes per minute. It is above the rate of a pod's startup or an agent's heartbeat.
const WRITE_BURST_THRESHOLD: usize = 20;

/// The activity of a workload's objects since its last progress or request.
#[derive(Default)]
pub struct ChurnActivity {
    reset_at: Time,
    /// When counting began; what happened before is unknown.
    pub started_at: Time,
    pub(super) objects: Vec<ObjectActivity>,
    pub(super) pod_slots: Vec<PodSlot>,
}

pub struct ObjectActivity {
    pub id: ObjectRef,
    /// Writes that changed no count and followed no change of a pod.
    pub no_op_writes: Vec<Time>,
    is_scaling_up: Option<bool>,
    pub reversals: Vec<Time>,
}

/// A pod, and when each of its predecessors was replaced.
pub struct PodSlot {
    pub owner: ObjectRef,
    pod: CompactString,
    is_vacant: bool,
    pub recreated_at: Vec<Time>,
}

fn push_time(times: &mut Vec<Time>, now: Time) {
    times.drain(..times.len().saturating_sub(MAX_TIMESTAMPS - 1));
    times.push(now);
}

impl ChurnActivity {
    pub fn new(started_at: Time) -> Self {
        Self { started_at, ..Self::default() }
    }

    /// Resets the counts if there has been progress or a request since the last reset.
    pub fn reset_if_explained(&mut self, state: &WorkloadState) {
        let request_times = state
            .object
            .requests
            .iter()
            .map(|(_, since)| *since)
            .chain(state.object.scales.last().map(|(at, _)| *at))
            .chain(state.object.pending_change.as_ref().map(|(at, _)| *at));
        let reset_at = request_times.fold(state.attempt_progress.last_progress.at, Time::max);
        if reset_at != self.reset_at {
            *self = Self { reset_at, ..Self::new(self.started_at) };
        }
    }

    fn get_or_insert_object(&mut self, id: &ObjectRef) -> &mut ObjectActivity {
        let index = self.objects.iter().position(|object| object.id == *id).unwrap_or_else(|| {
            if self.objects.len() >= MAX_TRACKED_OBJECTS {
                self.objects
                    .sort_by_key(|object| std::cmp::Reverse((object.reversals.len(), object.no_op_writes.len())));
                self.objects.pop();
            }
            self.objects.push(ObjectActivity {
                id: id.clone(),
                no_op_writes: Vec::new(),
                is_scaling_up: None,
                reversals: Vec::new(),
            });
            self.objects.len() - 1
        });
        &mut self.objects[index]
    }

    /// Records a write to `id`. Returns whether it has had `WRITE_BURST_THRESHOLD` writes in the last minute.
    pub fn record_rewrite(&mut self, id: &ObjectRef, now: Time) -> bool {
        let writes = &mut self.get_or_insert_object(id).no_op_writes;
        push_time(writes, now);
        find_burst_start(writes, WRITE_BURST_THRESHOLD, MINUTE, now).is_some()
    }

    pub fn record_resize(&mut self, id: &ObjectRef, is_scaling_up: bool, now: Time) {
        let object = self.get_or_insert_object(id);
        if object.is_scaling_up.replace(is_scaling_up) == Some(!is_scaling_up) {
            push_time(&mut object.reversals, now);
        }
    }

    pub fn record_pod_end(&mut self, owner: &ObjectRef, pod: &str) {
        if let Some(slot) = self.pod_slots.iter_mut().find(|slot| slot.pod == pod) {
            slot.is_vacant = true;
            return;
        }
        if self.pod_slots.len() >= MAX_TRACKED_OBJECTS {
            self.pod_slots
                .sort_by_key(|slot| std::cmp::Reverse((slot.recreated_at.len(), slot.recreated_at.last().copied())));
            self.pod_slots.pop();
        }
        self.pod_slots.push(PodSlot {
            owner: owner.clone(),
            pod: pod.into(),
            is_vacant: true,
            recreated_at: Vec::new(),
        });
    }

    pub fn record_pod_creation(&mut self, owner: &ObjectRef, pod: &str, now: Time) {
        let vacant_slots = self.pod_slots.iter_mut().filter(|slot| slot.is_vacant && slot.owner == *owner);
        if let Some(slot) = vacant_slots.max_by_key(|slot| (slot.pod == pod, slot.recreated_at.len())) {
            (slot.pod, slot.is_vacant) = (pod.into(), false);
            push_time(&mut slot.recreated_at, now);
        }
    }

    /// Removes the entries that are too old to affect a finding.
    pub fn prune(&mut self, now: Time) {
        let is_within = |times: &[Time], window| times.last().is_some_and(|time| now - *time < window);
        let is_recent = |times: &[Time]| is_within(times, TimeDelta::hours(1));
        self.objects.retain(|object| {
            is_within(&object.no_op_writes, MINUTE) || is_recent(&object.reversals) || object.is_scaling_up.is_some()
        });
        self.pod_slots.retain(|slot| slot.is_vacant || is_recent(&slot.recreated_at));
        self.objects.shrink_to_fit();
        self.pod_slots.shrink_to_fit();
    }
}

/// The first of `times` within `window` of `now`, if at least `min_count` are in that window.
pub fn find_burst_start(times: &[Time], min_count: usize, window: TimeDelta, now: Time) -> Option<Time> {
    let recent = &times[times.partition_point(|time| now - *time > window)..];
    (recent.len() >= min_count).then(|| recent[0])
}
