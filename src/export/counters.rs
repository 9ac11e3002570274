//! In-process counters and histograms of records, watch events and deliveries.

use crate::{
    model::{AttemptEvent, GapReason, Kind, Labels, Outcome, Record, RecordPayload, Time, TimeDelta},
    pipeline::RecordListener,
    projection::StateProjection,
};
use prometheus::{Histogram, HistogramOpts};
use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// From ten seconds to a day.
const DURATION_BUCKETS: [f64; 10] = [10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 14_400.0, 86_400.0];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Destination {
    Traces,
    Logs,
    Alertmanager,
}

#[derive(Clone, Copy, Default)]
pub struct DeliveryStats {
    pub failures: u64,
    pub dropped: u64,
    pub backlog: u64,
}

/// The histograms of working time, waiting time and recovery time.
pub type DurationHistograms = [Histogram; 3];

#[derive(Clone, Default)]
pub struct CounterValues {
    pub records: u64,
    pub omitted: u64,
    /// The times of the last two scrapes, oldest first.
    pub last_scrape_times: [Time; 2],
    pub gaps: BTreeMap<GapReason, u64>,
    /// Events received and objects that could not be decoded, by kind.
    pub watch_counts: BTreeMap<Kind, (u64, u64)>,
    pub deliveries: BTreeMap<Destination, DeliveryStats>,
    /// Keyed by controller slug and the labels copied from the workload.
    pub durations: BTreeMap<(&'static str, Labels), DurationHistograms>,
}

#[derive(Default)]
pub struct Counters(Mutex<CounterValues>);

impl CounterValues {
    /// The histograms start at zero when a workload is first observed, so that its first rollout shows as an increase.
    pub fn get_or_create_histograms(&mut self, controller: &'static str, labels: &Labels) -> &DurationHistograms {
        let histogram = |_| {
            Histogram::with_opts(HistogramOpts::new("seconds", "seconds").buckets(DURATION_BUCKETS.into()))
                .expect("the options are constant")
        };
        self.durations.entry((controller, labels.clone())).or_insert_with(|| std::array::from_fn(histogram))
    }
}

impl Counters {
    pub fn lock_values(&self) -> MutexGuard<'_, CounterValues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update_delivery_stats(&self, destination: Destination, update: impl FnOnce(&mut DeliveryStats)) {
        update(self.lock_values().deliveries.entry(destination).or_default());
    }
}

impl RecordListener for Counters {
    fn on_record(&self, record: &Record, projection: &StateProjection) {
        let mut counts = self.lock_values();
        counts.records += 1;
        let mut observe = |index: usize, duration: TimeDelta| {
            let Some((key, state)) = record.key.as_ref().and_then(|key| projection.workloads.get_key_value(key)) else {
                return;
            };
            counts.get_or_create_histograms(key.controller().slug, &state.object.profile.labels)[index]
                .observe(duration.as_seconds());
        };
        match &record.payload {
            RecordPayload::Attempt { event: AttemptEvent::Ended, state, .. }
                if state.outcome == Some(Outcome::Succeeded) =>
            {
                observe(0, state.duration(record.time) - state.wait_duration);
                observe(1, state.wait_duration);
            }
            RecordPayload::Recovery { since, until } => observe(2, until.unwrap_or(record.time) - *since),
            RecordPayload::Gap { reason, until: Some(_), .. } => *counts.gaps.entry(*reason).or_default() += 1,
            RecordPayload::Omitted { count, .. } => counts.omitted += u64::from(*count),
            _ => {}
        }
    }
}
