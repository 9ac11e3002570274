//! Declares every metric. The exposition, the docs page and the rule and dashboard checks derive from this table.

use super::{Scrape, SeriesBuilder};
use crate::{
    engine::WatchState,
    model::{Finding, GapReason, Kind, Outcome, WorkloadKey, WorkloadState},
};
use std::collections::{BTreeMap, BTreeSet};
use strum::IntoEnumIterator;

pub struct Metric {
    /// The name without the `rollout_audit_` prefix. A name that ends in `_total` is a counter.
    pub name: &'static str,
    /// The labels in addition to those that `source` adds.
    pub labels: &'static [&'static str],
    pub help: &'static str,
    pub source: MetricSource,
}

pub enum MetricSource {
    /// Has the workload labels.
    Workload(fn(&WorkloadKey, &WorkloadState, &mut SeriesBuilder)),
    /// Has the workload labels. The counter is first exposed as 0, so that `increase()` includes its first increment.
    Releases(fn(&crate::model::Releases) -> u32),
    /// Has the workload labels, except for a cluster-level finding.
    Findings(fn(&[Finding], &Scrape, &mut SeriesBuilder)),
    /// One histogram per controller and copied label set. The value is an index into `DurationHistograms`.
    Durations(usize),
    Daemon(fn(&Scrape, &mut SeriesBuilder)),
}

use MetricSource::*;

const fn define_metric(
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
    source: MetricSource,
) -> Metric {
    Metric { name, labels, help, source }
}

fn add_firing_findings(findings: &[Finding], scrape: &Scrape, series: &mut SeriesBuilder) {
    let is_firing = |finding: &&Finding| {
        finding.should_alert(scrape.now)
            && scrape.non_firing.binary_search(&(finding.key(), finding.kind, finding.subject.clone())).is_err()
    };
    let labels: BTreeSet<[&str; 2]> =
        findings.iter().filter(is_firing).map(|finding| [finding.kind.name(), finding.severity.into()]).collect();
    labels.iter().for_each(|labels| series.add(labels, 1));
}

fn add_open_findings(findings: &[Finding], scrape: &Scrape, series: &mut SeriesBuilder) {
    let mut counts: BTreeMap<[&str; 4], u32> = BTreeMap::new();
    for finding in findings {
        let alerting = if finding.should_alert(scrape.now) { "true" } else { "false" };
        *counts
            .entry([finding.kind.name(), finding.severity.into(), finding.cause.reason.into(), alerting])
            .or_default() += 1;
    }
    counts.into_iter().for_each(|(labels, count)| series.add(&labels, count));
}

#[rustfmt::skip]
pub static METRICS: &[Metric] = &[
    define_metric("workload_info", &["controller", "strategy"], "Always 1.",
        Workload(|key, state, series| series.add(&[key.controller().slug, &state.object.profile.strategy], 1))),
    define_metric("workload_release_info", &["revision", "image", "commit"], "Always 1. The latest attempt's revision, its images with commas between, and its value of the first annotation in showAnnotations that it has.",
        Workload(|_, state, series| state.attempt.iter().for_each(|attempt| {
            series.add(&[&attempt.revision, attempt.images.as_str(), attempt.annotations.iter().next().map_or("", |(_, value)| value)], 1)
        }))),
    define_metric("workload_phase", &["phase"], "1 for the phase that the controller reports. Kinds without phases have Progressing, Complete, Paused and Failed.",
        Workload(|_, state, series| state.object.phase.iter().for_each(|phase| series.add(&[&phase.name], 1)))),
    define_metric("workload_phase_start_timestamp_seconds", &[], "When the phase was entered.",
        Workload(|_, state, series| series.add_optional(state.object.phase.as_ref().map(|phase| phase.since.as_seconds())))),
    define_metric("workload_transitions_total", &[], "Changes of phase, including those too brief for a scrape to see.",
        Workload(|_, state, series| series.add(&[], state.object.transition_count as f64))),
    define_metric("workload_step", &[], "The step that is running, from 1. Absent outside the steps.",
        Workload(|_, state, series| series.add_optional(state.object.step.as_ref().map(|(step, _)| step.number)))),
    define_metric("workload_weight", &[], "The canary's weight, normally in percent. Absent for strategies without one.",
        Workload(|_, state, series| series.add_optional(state.object.weight))),
    define_metric("workload_serving_pods", &[], "Ready pods where traffic goes.",
        Workload(|_, state, series| series.add(&[], state.object.replicas.serving))),
    define_metric("workload_wanted_pods", &[], "Pods that should be serving.",
        Workload(|_, state, series| series.add(&[], state.object.replicas.size))),
    define_metric("attempt_start_timestamp_seconds", &[], "When the latest attempt began.",
        Workload(|_, state, series| series.add_optional(state.attempt.as_ref().map(|attempt| attempt.started_at.as_seconds())))),
    define_metric("attempt_in_progress", &[], "1 while an attempt is under way, else 0.",
        Workload(|_, state, series| series.add(&[], state.open_attempt().is_some()))),
    define_metric("attempts_total", &["outcome"], "Attempts that have ended: succeeded, failed, aborted or superseded. Each starts at 0 and survives restarts.",
        Workload(|_, state, series| Outcome::iter().for_each(|outcome| series.add(&[outcome.into()], state.object.outcomes.get(outcome))))),
    define_metric("releases_total", &[], "Releases that have turned good or failed, each counted once. It starts at 0 and survives restarts.",
        Releases(|releases| releases.evaluated_count)),
    define_metric("releases_failed_total", &[], "Those of them that have failed, also after they had been good.",
        Releases(|releases| releases.failed_count)),
    define_metric("findings_open", &["finding", "severity", "cause", "alerting"], "Open findings. Alerting is false for those that are muted, part of a mass failure, or preexisting and not critical.",
        Findings(add_open_findings)),
    define_metric("findings_firing", &["finding", "severity"], "1 for an alerting finding that is seen to hold right now: it has not cleared, and this daemon is not blind to it.",
        Findings(add_firing_findings)),
    define_metric("attempt_working_seconds", &[], "How long successful attempts took, less the time waiting on a person or a gate.", Durations(0)),
    define_metric("attempt_waiting_seconds", &[], "How long successful attempts waited on a person or a gate.", Durations(1)),
    define_metric("recovery_seconds", &[], "The time from the first sign that a release fails until a good one serves in full.", Durations(2)),
    define_metric("build_info", &["version"], "Always 1.",
        Daemon(|_, series| series.add(&[env!("CARGO_PKG_VERSION")], 1))),
    define_metric("ready", &[], "1 once the first lists are complete, unless no kind of workload may be read.",
        Daemon(|scrape, series| series.add(&[], scrape.ready))),
    define_metric("seeing", &[], "1 while the first lists are complete and no watch is down.",
        Daemon(|scrape, series| series.add(&[], scrape.has_full_coverage))),
    define_metric("blind_seconds", &[], "How long a watch that findings rest on has been down; 0 if none is.",
        Daemon(|scrape, series| series.add(&[], scrape.outage_duration.as_seconds()))),
    define_metric("watches", &["resource", "state"], "Watches by state: listing, live, stale, absent (no CRD) or forbidden.",
        Daemon(|scrape, series| for kind in Kind::iter_watched() {
            WatchState::iter().for_each(|state| series.add(&[kind.api.plural, state.into()], scrape.watches.iter().filter(|watch| **watch == (kind, state)).count() as f64));
        })),
    define_metric("watch_events_total", &["resource"], "Objects received from lists and watches.",
        Daemon(|scrape, series| Kind::iter_watched().for_each(|kind| series.add(&[kind.api.plural], scrape.counts.watch_counts.get(&kind).map_or(0, |counts| counts.0) as f64)))),
    define_metric("undecodable_objects_total", &[], "Objects received with a field that could not be decoded.",
        Daemon(|scrape, series| series.add(&[], scrape.counts.watch_counts.values().map(|counts| counts.1).sum::<u64>() as f64))),
    define_metric("gaps_total", &["reason"], "Gaps in the history that have ended: downtime, disconnected, forbidden or store.",
        Daemon(|scrape, series| GapReason::iter().for_each(|reason| series.add(&[reason.into()], scrape.counts.gaps.get(&reason).copied().unwrap_or(0) as f64)))),
    define_metric("records_total", &[], "Records made.",
        Daemon(|scrape, series| series.add(&[], scrape.counts.records as f64))),
    define_metric("records_omitted_total", &[], "Records of workloads in a hot loop that were not stored.",
        Daemon(|scrape, series| series.add(&[], scrape.counts.omitted as f64))),
    define_metric("store_bytes", &[], "The store's size on disk, as of the last seal or ten minutes.",
        Daemon(|scrape, series| series.add(&[], scrape.store.size_bytes as f64))),
    define_metric("store_failing", &[], "1 while the store cannot be written.",
        Daemon(|scrape, series| series.add(&[], scrape.store.write_error.is_some()))),
    define_metric("store_lag_seconds", &[], "How long the oldest record of the last commit waited to be on disk.",
        Daemon(|scrape, series| series.add(&[], scrape.store.commit_lag.as_secs_f64()))),
    define_metric("store_lost_records_total", &[], "Records lost to damage, or to a disk that stayed full.",
        Daemon(|scrape, series| series.add(&[], scrape.store.lost_records as f64))),
    define_metric("store_damaged_files", &[], "Damaged or missing files, found at start or while reading.",
        Daemon(|scrape, series| series.add(&[], scrape.store.damaged_files as f64))),
    define_metric("export_failures_total", &["destination"], "Failed deliveries to traces, logs or alertmanager. They are retried.",
        Daemon(|scrape, series| scrape.counts.deliveries.iter().for_each(|(destination, delivery)| series.add(&[destination.into()], delivery.failures as f64)))),
    define_metric("export_dropped_total", &["destination"], "Records that a collector refused for good, or that retention removed before they were sent.",
        Daemon(|scrape, series| scrape.counts.deliveries.iter().for_each(|(destination, delivery)| series.add(&[destination.into()], delivery.dropped as f64)))),
    define_metric("export_backlog", &["destination"], "Records, or alerts, that wait to be delivered.",
        Daemon(|scrape, series| scrape.counts.deliveries.iter().for_each(|(destination, delivery)| series.add(&[destination.into()], delivery.backlog as f64)))),
    define_metric("index_entries", &["index"], "The size of each index in memory.",
        Daemon(|scrape, series| scrape.index_sizes.iter().for_each(|(index, size)| series.add(&[index], *size as f64)))),
];
