//! The delivery metrics of a period: in total, by group, and for the workloads with the most failures.

use super::{QueryError, QueryResponse, ReleasesRequest, ReportRequest, Snapshot};
use crate::model::{CompactString, Labels, Release, ReleaseResult, Time, TimeDelta, WorkloadKey, is_default};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

const DEFAULT_PERIOD: TimeDelta = TimeDelta::hours(30 * 24);
const WORST_WORKLOADS: usize = 5;
const NO_GROUP: &str = "(none)";

#[derive(Serialize, Deserialize)]
pub struct DeliveryReport {
    pub since: Time,
    pub until: Time,
    #[serde(flatten)]
    pub total: DeliveryMetrics,
    pub by: Option<String>,
    pub groups: Vec<GroupMetrics>,
    /// The workloads with the most failed releases.
    pub worst: Vec<GroupMetrics>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupMetrics {
    pub name: String,
    #[serde(flatten)]
    pub metrics: DeliveryMetrics,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DeliveryMetrics {
    pub releases: u32,
    pub good: u32,
    pub failed: u32,
    pub replaced: u32,
    pub pending: u32,
    /// `failed / (failed + good)`.
    pub change_failure_rate: Option<f64>,
    /// Failed releases after which no good release has fully served yet.
    pub unrecovered: u32,
    pub median_recovery_seconds: Option<TimeDelta>,
    pub mean_recovery_seconds: Option<TimeDelta>,
    /// The median over the releases that rolled out completely.
    pub median_duration_seconds: Option<TimeDelta>,
    /// Every recovery time and every duration, if the request set `samples`.
    #[serde(default, skip_serializing_if = "is_default")]
    samples: Option<[Vec<TimeDelta>; 2]>,
}

#[derive(Default)]
struct MetricsAccumulator {
    metrics: DeliveryMetrics,
    recoveries: Vec<TimeDelta>,
    durations: Vec<TimeDelta>,
}

pub(super) fn compute_median(times: &mut [TimeDelta]) -> Option<TimeDelta> {
    let (lower, upper) = (times.len().checked_sub(1)? / 2, times.len() / 2);
    let mut nth = |index| times.select_nth_unstable(index).1.0;
    Some(TimeDelta(nth(lower).midpoint(nth(upper))))
}

impl MetricsAccumulator {
    fn add(&mut self, release: &Release) {
        let metrics = &mut self.metrics;
        metrics.releases += 1;
        *match release.result {
            ReleaseResult::Good => &mut metrics.good,
            ReleaseResult::Failed => &mut metrics.failed,
            ReleaseResult::Replaced => &mut metrics.replaced,
            ReleaseResult::Pending | ReleaseResult::Withdrawn => &mut metrics.pending,
        } += 1;
        metrics.unrecovered += u32::from(release.awaits_recovery());
        self.recoveries.extend(release.recovery_duration());
        self.durations.extend(release.duration());
    }

    fn merge(&mut self, other: &DeliveryMetrics) {
        let metrics = &mut self.metrics;
        let sums = [
            &mut metrics.releases,
            &mut metrics.good,
            &mut metrics.failed,
            &mut metrics.replaced,
            &mut metrics.pending,
            &mut metrics.unrecovered,
        ];
        sums.into_iter().zip(other.counts()).for_each(|(sum, count)| *sum += count);
        let [recoveries, durations] = other.samples.clone().unwrap_or_default();
        self.recoveries.extend(recoveries);
        self.durations.extend(durations);
    }

    fn into_metrics(mut self, with_samples: bool) -> DeliveryMetrics {
        let (completed_count, total_recovery_time) = (
            self.metrics.good + self.metrics.failed,
            self.recoveries.iter().fold(TimeDelta(0), |sum, time| sum + *time),
        );
        DeliveryMetrics {
            change_failure_rate: (completed_count > 0)
                .then(|| f64::from(self.metrics.failed) / f64::from(completed_count)),
            median_recovery_seconds: compute_median(&mut self.recoveries),
            mean_recovery_seconds: total_recovery_time.0.checked_div(self.recoveries.len() as i64).map(TimeDelta),
            median_duration_seconds: compute_median(&mut self.durations),
            samples: with_samples.then_some([self.recoveries, self.durations]),
            ..self.metrics
        }
    }
}

/// A carried label has its value at the time of the release, as in the exported metrics.
fn get_group_name(by: &str, key: &WorkloadKey, release: &Release, labels: &Labels) -> CompactString {
    match by {
        "namespace" => key.namespace.clone(),
        "workload" => compact_str::format_compact!("{key}"),
        "kind" => key.workload.kind.name.into(),
        "manager" => release.manager.clone().unwrap_or(NO_GROUP.into()),
        label => {
            let carried = release.labels.get(&crate::config::to_carried_label_name(label));
            carried.or_else(|| labels.get(label)).unwrap_or(NO_GROUP).into()
        }
    }
}

/// Sorts the groups by failed release count, descending.
fn rank_groups(
    accumulators: impl Iterator<Item = (impl ToString, MetricsAccumulator)>,
    with_samples: bool,
) -> Vec<GroupMetrics> {
    let mut groups: Vec<_> = accumulators
        .map(|(name, accumulator)| GroupMetrics {
            name: name.to_string(),
            metrics: accumulator.into_metrics(with_samples),
        })
        .collect();
    groups.sort_by_cached_key(|GroupMetrics { name, metrics }| {
        (std::cmp::Reverse(metrics.failed), metrics.failed.min(1) * metrics.good, name.clone())
    });
    groups
}

impl Snapshot {
    pub fn build_report(&self, request: &ReportRequest) -> Result<QueryResponse<DeliveryReport>, QueryError> {
        let (since, until) = self.parse_period(&request.since, &request.until)?;
        let (until, start) = (until.unwrap_or(self.now), self.projection.cluster.first_start);
        let requested_since = since.unwrap_or(until - DEFAULT_PERIOD);
        let (mut total, mut groups, mut workloads) = (
            MetricsAccumulator::default(),
            HashMap::<_, MetricsAccumulator>::default(),
            HashMap::<_, MetricsAccumulator>::default(),
        );
        // Only some of the releases from before the oldest retained record are still known, which would skew the rates.
        let retained_since = requested_since.max(self.log.retained_since().unwrap_or(requested_since).min(until));
        let mut since = retained_since.max(start.unwrap_or(requested_since).min(until));
        let ReportRequest { name, namespace, prefer, selector, image, annotation, search, .. } = request.clone();
        let selection =
            ReleasesRequest { name, namespace, prefer, selector, image, annotation, search, ..Default::default() };
        let mut warnings =
            self.for_each_release(&selection, (Some(retained_since), Some(until)), |key, release, labels| {
                // A release that was in progress at the daemon's first start began before `since`.
                since = since.min(release.started_at);
                total.add(&release);
                workloads.entry(key.clone()).or_default().add(&release);
                request
                    .by
                    .iter()
                    .for_each(|by| groups.entry(get_group_name(by, key, &release, labels)).or_default().add(&release));
            })?;
        if let Some(by) = request.by.as_ref().filter(|_| groups.len() == 1 && groups.contains_key(NO_GROUP)) {
            warnings.push(format!(
                "no release has the label {by:?}; --by takes a label, namespace, workload, kind or manager"
            ));
        }
        let mut worst = rank_groups(
            workloads.into_iter().filter(|(_, accumulator)| accumulator.metrics.failed > 0),
            request.samples,
        );
        worst.truncate(WORST_WORKLOADS);
        warnings.extend(self.describe_missing_history(Some(requested_since), Some(until)));
        let delivery_report = DeliveryReport {
            since,
            until,
            total: total.into_metrics(request.samples),
            by: request.by.clone(),
            groups: rank_groups(groups.into_iter(), request.samples),
            worst,
        };
        Ok(self.build_response(delivery_report, warnings))
    }
}

impl DeliveryMetrics {
    pub fn counts(&self) -> [u32; 6] {
        [self.releases, self.good, self.failed, self.replaced, self.pending, self.unrecovered]
    }
}

impl DeliveryReport {
    /// Merges the reports of several clusters. If `by` is not set, each cluster becomes a group.
    pub fn merge_clusters(mut reports: Vec<(Option<CompactString>, Self)>) -> Self {
        if let Some((_, single_report)) = reports.pop_if(|(cluster, _)| cluster.is_none()) {
            return single_report;
        }
        let (mut total, mut groups, mut workloads) = (
            MetricsAccumulator::default(),
            HashMap::<_, MetricsAccumulator>::default(),
            HashMap::<_, MetricsAccumulator>::default(),
        );
        for (cluster, report) in &reports {
            let cluster = cluster.as_deref().unwrap_or_default();
            total.merge(&report.total);
            if report.by.is_none() {
                groups.entry(cluster).or_default().merge(&report.total);
            }
            report.groups.iter().for_each(|group| groups.entry(&group.name).or_default().merge(&group.metrics));
            report.worst.iter().for_each(|worst| {
                workloads.entry(format!("{cluster}: {}", worst.name)).or_default().merge(&worst.metrics)
            });
        }
        let (iter_reports, mut worst) =
            (|| reports.iter().map(|(_, report)| report), rank_groups(workloads.into_iter(), false));
        worst.truncate(WORST_WORKLOADS);
        Self {
            since: iter_reports().map(|report| report.since).min().unwrap_or_default(),
            until: iter_reports().map(|report| report.until).max().unwrap_or_default(),
            total: total.into_metrics(false),
            by: iter_reports().find_map(|report| report.by.clone()).or(Some("cluster".into())),
            groups: rank_groups(groups.into_iter(), false),
            worst,
        }
    }
}
