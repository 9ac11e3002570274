//! `/metrics`, streamed from a snapshot. The prometheus crate encodes a few workloads' series at a time.
//!
//! Its vectors are not used: they would keep every series in memory, and merge label values that concatenate alike.

mod table;

pub use table::{METRICS, Metric, MetricSource};

use super::{Counters, counters::CounterValues};
use crate::{
    engine::WatchState,
    model::{CompactString, FindingKind, Kind, Labels, Time, TimeDelta, WorkloadKey, WorkloadState, text},
    pipeline::Pipeline,
    store::StoreHealth,
};
use prometheus::{
    TextEncoder,
    core::Metric as _,
    proto::{self, LabelPair, MetricFamily, MetricType},
};
use std::{fmt::Write, sync::Arc};

pub const PREFIX: &str = "rollout_audit_";
pub const WORKLOAD_LABELS: [&str; 3] = ["namespace", "workload", "workload_kind"];
const WORKLOADS_PER_SEGMENT: usize = 64;

pub struct Scrape {
    now: Time,
    /// A workload newer than this reports 0 releases. Prometheus counts no increase for the first sample of a series,
    /// and a first deployment often completes before that sample.
    new_workload_cutoff: Time,
    /// The labels of every series.
    labels: Labels,
    /// The open findings whose condition is not currently observed. Sorted for binary search.
    non_firing: Vec<(Option<WorkloadKey>, FindingKind, CompactString)>,
    has_full_coverage: bool,
    workloads: Vec<(WorkloadKey, Arc<WorkloadState>)>,
    cluster: Arc<WorkloadState>,
    ready: bool,
    outage_duration: TimeDelta,
    watches: Vec<(Kind, WatchState)>,
    index_sizes: [(&'static str, usize); 6],
    store: StoreHealth,
    counts: CounterValues,
}

/// Collects the samples that a `MetricSource` produces.
pub struct SeriesBuilder<'a> {
    samples: Vec<proto::Metric>,
    /// Label vectors from the previous segment. Most of their strings are reused, which avoids allocations.
    label_pool: &'a mut Vec<Vec<LabelPair>>,
    metric: &'a Metric,
    /// The labels that come before the metric's own.
    labels: Vec<(&'a str, &'a str)>,
}

impl SeriesBuilder<'_> {
    pub fn add(&mut self, values: &[&str], value: impl Into<f64>) {
        let mut sample = proto::Metric::default();
        if self.metric.get_type() == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value.into());
            sample.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value.into());
            sample.set_gauge(gauge);
        }
        self.push(values, sample);
    }

    pub fn add_optional(&mut self, value: Option<impl Into<f64>>) {
        value.into_iter().for_each(|value| self.add(&[], value));
    }

    fn push(&mut self, values: &[&str], mut sample: proto::Metric) {
        let metric_labels = self.metric.labels.iter().copied().zip(values.iter().copied());
        let mut pairs = self.label_pool.pop().unwrap_or_default();
        pairs.resize_with(self.labels.len() + metric_labels.len(), LabelPair::default);
        for (pair, (name, value)) in pairs.iter_mut().zip(self.labels.iter().copied().chain(metric_labels)) {
            if pair.name() != name {
                pair.set_name(name.into());
            }
            if pair.value() != value {
                pair.set_value(text::to_printable(value).into());
            }
        }
        sample.set_label(pairs);
        self.samples.push(sample);
    }
}

impl Metric {
    pub fn get_type(&self) -> MetricType {
        match self.source {
            MetricSource::Durations(_) => MetricType::HISTOGRAM,
            _ if self.name.ends_with("_total") => MetricType::COUNTER,
            _ => MetricType::GAUGE,
        }
    }
}

impl Scrape {
    pub fn capture(pipeline: &Pipeline, counters: &Counters, labels: &Labels) -> Self {
        let engine = pipeline.lock_engine();
        let (projection, now) = (engine.projection(), engine.now());
        let current = projection.workloads.iter().filter(|(_, state)| state.is_current() || !state.findings.is_empty());
        let non_firing = projection.open_findings().filter(|finding| !engine.is_firing(finding));
        let mut non_firing: Vec<_> =
            non_firing.map(|finding| (finding.key(), finding.kind, finding.subject.clone())).collect();
        non_firing.sort();
        let mut scrape = Self {
            now,
            // A count that a previous process exposed must not drop to 0, or Prometheus would count it again.
            new_workload_cutoff: engine.down_since().unwrap_or_default().max(now - TimeDelta::mins(2)),
            labels: labels.clone(),
            non_firing,
            has_full_coverage: engine.has_watch_coverage(),
            workloads: current.map(|(key, state)| (key.clone(), state.clone())).collect(),
            cluster: projection.cluster.cluster_scope.clone(),
            ready: engine.has_started() && engine.has_access(),
            outage_duration: projection
                .cluster
                .open_gaps
                .iter()
                .map(|(_, since, _)| now - *since)
                .max()
                .unwrap_or_default(),
            watches: engine.watches().map(|(watch, state)| (watch.kind, state)).collect(),
            index_sizes: engine.get_index_sizes(),
            store: pipeline.log.health(),
            counts: CounterValues::default(),
        };
        drop(engine);
        let groups: std::collections::BTreeSet<_> =
            scrape.workloads.iter().map(|(key, state)| (key.controller().slug, &state.object.profile.labels)).collect();
        let mut counts = counters.lock_values();
        // Wait for two scrapes, so that both servers of a Prometheus HA pair sample the initial 0.
        let [second_last, last] = counts.last_scrape_times;
        (scrape.new_workload_cutoff, counts.last_scrape_times) =
            (second_last.max(scrape.new_workload_cutoff), [last, now]);
        counts.durations.retain(|(controller, labels), _| groups.contains(&(*controller, labels)));
        for (controller, labels) in groups {
            counts.get_or_create_histograms(controller, labels);
        }
        scrape.counts = counts.clone();
        scrape
    }

    /// Yields the exposition text in segments, so that it is never fully in memory.
    pub fn into_segments(self) -> impl Iterator<Item = String> + Send {
        let segment_count = self.workloads.len().div_ceil(WORKLOADS_PER_SEGMENT).max(1);
        let positions = METRICS.iter().flat_map(move |metric| {
            (0..if matches!(
                metric.source,
                MetricSource::Workload(_) | MetricSource::Releases(_) | MetricSource::Findings(_)
            ) {
                segment_count
            } else {
                1
            })
                .map(move |segment| (metric, segment))
        });
        let (mut last_metric_name, mut label_pool) = ("", Vec::new());
        positions
            .filter_map(move |(metric, segment)| {
                let text =
                    encode_samples(metric, self.collect_samples(metric, segment, &mut label_pool), &mut label_pool)?;
                // The encoder starts each segment with the HELP and TYPE lines, which may occur only once per metric.
                let is_continuation = std::mem::replace(&mut last_metric_name, metric.name) == metric.name;
                if is_continuation { text.splitn(3, '\n').nth(2).map(String::from) } else { Some(text) }
            })
            .chain(std::iter::once_with(encode_process_metrics))
    }

    fn collect_samples(
        &self,
        metric: &Metric,
        segment: usize,
        label_pool: &mut Vec<Vec<LabelPair>>,
    ) -> Vec<proto::Metric> {
        let mut series =
            SeriesBuilder { samples: Vec::with_capacity(label_pool.len()), label_pool, metric, labels: Vec::new() };
        series.labels.extend(self.labels.iter());
        let common_label_count = series.labels.len();
        match metric.source {
            MetricSource::Daemon(source) => source(self, &mut series),
            MetricSource::Findings(source) if segment == 0 => source(&self.cluster.findings, self, &mut series),
            MetricSource::Durations(index) => {
                for ((controller, workload_labels), histograms) in &self.counts.durations {
                    series.labels.truncate(common_label_count);
                    series.labels.extend([("controller", *controller)].into_iter().chain(workload_labels.iter()));
                    series.push(&[], histograms[index].metric());
                }
            }
            MetricSource::Workload(_) | MetricSource::Releases(_) | MetricSource::Findings(_) => {}
        }
        for (key, state) in self.workloads.chunks(WORKLOADS_PER_SEGMENT).nth(segment).unwrap_or_default() {
            let identity = [key.namespace.as_str(), &key.workload.name, key.workload.kind.name];
            series.labels.truncate(common_label_count);
            series.labels.extend(WORKLOAD_LABELS.into_iter().zip(identity).chain(state.object.profile.labels.iter()));
            match metric.source {
                MetricSource::Workload(source) if state.is_current() => source(key, state, &mut series),
                MetricSource::Releases(source) if state.is_current() => series
                    .add(&[], if state.object.since > self.new_workload_cutoff { 0 } else { source(&state.releases) }),
                MetricSource::Workload(_) | MetricSource::Releases(_) => {}
                MetricSource::Findings(source) => source(&state.findings, self, &mut series),
                MetricSource::Durations(_) | MetricSource::Daemon(_) => break,
            }
        }
        series.samples
    }
}

/// `None` if there are no samples.
fn encode_samples(
    metric: &Metric,
    samples: Vec<proto::Metric>,
    label_pool: &mut Vec<Vec<LabelPair>>,
) -> Option<String> {
    let mut family = MetricFamily::default();
    family.set_name(format!("{PREFIX}{}", metric.name));
    family.set_help(metric.help.into());
    family.set_field_type(metric.get_type());
    family.set_metric(samples);
    let mut text = String::with_capacity(family.get_metric().len() * 160);
    let encoded = TextEncoder::new().encode_utf8(std::slice::from_ref(&family), &mut text);
    label_pool.extend(family.mut_metric().iter_mut().map(proto::Metric::take_label));
    encoded.ok().map(|()| text)
}

fn encode_process_metrics() -> String {
    // On Linux the default registry holds the process collector.
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}

pub fn render_docs_table() -> String {
    let mut table = String::from("| Metric, after `rollout_audit_` | Type | Labels | Meaning |\n|---|---|---|---|\n");
    for metric in METRICS {
        let source_labels = match metric.source {
            MetricSource::Workload(_) | MetricSource::Releases(_) | MetricSource::Findings(_) => {
                Some("*workload*".to_owned())
            }
            MetricSource::Durations(_) => Some("`controller`, *carried*".to_owned()),
            MetricSource::Daemon(_) => None,
        };
        let labels: Vec<_> =
            source_labels.into_iter().chain(metric.labels.iter().map(|label| format!("`{label}`"))).collect();
        let _ = writeln!(
            table,
            "| `{}` | {} | {} | {} |",
            metric.name,
            format!("{:?}", metric.get_type()).to_lowercase(),
            labels.join(", "),
            metric.help
        );
    }
    table
}
