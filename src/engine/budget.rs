//! Rate-limits each workload's stored records, so that one in a hot loop cannot evict the others' history.

use super::{Engine, journal::Provenance};
use crate::model::{FindingEvent, RecordPayload, RecordType, Time, TimeDelta, WorkloadKey};

/// A token bucket: the burst size in records, and the interval at which one token is refilled.
type RateLimit = (i64, TimeDelta);

const SHARED_LIMIT: RateLimit = (5000, TimeDelta::secs(5));
/// Applies per record type once `SHARED_LIMIT` is exhausted, so a loop drops only the types that it produces.
const PER_TYPE_LIMIT: RateLimit = (200, TimeDelta::secs(30));
const OMISSION_REPORT_DELAY: TimeDelta = TimeDelta::mins(1);

#[derive(Default)]
pub struct RecordBudget {
    /// When the shared token bucket is full again.
    refilled_at: Time,
    per_type_refilled_at: Vec<(RecordType, Time)>,
    /// The number of omitted records, and the time of the first.
    omitted: Option<(u32, Time)>,
}

fn try_consume_token(refilled_at: &mut Time, (burst, refill_interval): RateLimit, now: Time) -> bool {
    let next_refilled_at = now.max(*refilled_at) + refill_interval;
    let has_token = next_refilled_at - now <= TimeDelta(refill_interval.0 * burst);
    if has_token {
        *refilled_at = next_refilled_at;
    }
    has_token
}

impl RecordBudget {
    pub fn try_admit(&mut self, payload: &RecordPayload, now: Time) -> bool {
        // The lifecycle's own delays limit how often a finding can open and resolve.
        let is_exempt = matches!(
            payload,
            RecordPayload::Finding { event: FindingEvent::Opened | FindingEvent::Resolved, .. }
                | RecordPayload::Omitted { .. }
                | RecordPayload::State(_)
        );
        // Any client can create Events, and no state depends on them.
        let can_use_shared_limit = !matches!(payload, RecordPayload::Event { .. });
        let admitted = is_exempt
            || (can_use_shared_limit && try_consume_token(&mut self.refilled_at, SHARED_LIMIT, now))
            || try_consume_token(self.get_type_bucket(payload), PER_TYPE_LIMIT, now);
        if !admitted {
            self.omitted.get_or_insert((0, now)).0 += 1;
        }
        admitted
    }

    fn get_type_bucket(&mut self, payload: &RecordPayload) -> &mut Time {
        let index = self
            .per_type_refilled_at
            .iter()
            .position(|(record_type, _)| *record_type == payload.record_type())
            .unwrap_or_else(|| {
                self.per_type_refilled_at.push((payload.record_type(), Time(0)));
                self.per_type_refilled_at.len() - 1
            });
        &mut self.per_type_refilled_at[index].1
    }

    /// When the `omitted` record is due.
    pub fn get_report_deadline(&self) -> Option<Time> {
        self.omitted.map(|(_, since)| since + OMISSION_REPORT_DELAY)
    }

    pub fn is_unused(&self, now: Time) -> bool {
        self.refilled_at <= now && self.per_type_refilled_at.iter().all(|(_, refilled_at)| *refilled_at <= now)
    }
}

impl Engine {
    /// Records the omitted count and the resulting state, so that replaying the store gives the same projection.
    pub(super) fn report_omitted(&mut self, key: &WorkloadKey) {
        let budget =
            self.trackers.get_mut(key).map(|tracker| &mut tracker.budget).or(self.journal.budgets.get_mut(key));
        let Some((count, since)) = budget.and_then(|budget| budget.omitted.take()) else { return };
        self.record(key, Provenance::Observed, RecordPayload::Omitted { count, since });
        self.record(
            key,
            Provenance::Observed,
            RecordPayload::State(Box::new((*self.journal.projection.workloads[key]).clone())),
        );
    }
}
