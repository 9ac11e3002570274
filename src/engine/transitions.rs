//! Records the controller's reported status. It runs on every write, so no transition is lost, and never reads pods.

use super::{attempts, journal::RecordWriter, scope::WorkloadScope, tracker::WorkloadTracker};
use crate::{
    detect::THRESHOLDS,
    kubernetes::{
        decoding::ANNOTATION_PREFIX,
        workloads::{ConditionState, ObjectIndex, Report, Stage},
    },
    model::{CompactString, Labels, Profile, RecordPayload, RequestKind, Time, TimeDelta, dedup_key, text},
};
use std::hash::BuildHasher;

pub fn build_condition_labels(report: &Report) -> Labels {
    report
        .conditions
        .iter()
        .map(|condition| (&condition.name, format!("{}/{}", condition.status, condition.reason)))
        .collect()
}

/// Returns whether a record was written or the stage changed.
pub fn record_transitions(scope: &WorkloadScope, tracker: &mut WorkloadTracker, writer: &mut RecordWriter) -> bool {
    let (initial_output_count, previous_stage, history) =
        (writer.output_count(), tracker.stage, writer.build_history());
    let report = scope.workload.build_report(&scope.build_context(&history));
    record_profile(scope, tracker, writer, &report);
    // A report can depend on when the attempt began.
    let updated_history =
        attempts::advance_attempt(scope, tracker, writer, &history, &report).then(|| writer.build_history());
    let report =
        updated_history.as_ref().map_or(report, |history| scope.workload.build_report(&scope.build_context(history)));
    record_phase(scope, writer, &report);
    record_conditions(writer, &report);
    record_step(scope, writer, &report);
    record_requests(scope, writer, &report);
    record_warning_events(scope, writer);
    if report.stage != Stage::Unobserved {
        tracker.stage = report.stage;
    }
    writer.output_count() > initial_output_count || tracker.stage != previous_stage
}

fn record_profile(scope: &WorkloadScope, tracker: &mut WorkloadTracker, writer: &mut RecordWriter, report: &Report) {
    let workload_meta = scope.workload.meta();
    let source_meta = scope.get_template_source().map_or(workload_meta, |(_, source)| source.meta());
    let inputs = [
        workload_meta.labels.as_str(),
        workload_meta.annotations.as_str(),
        source_meta.labels.as_str(),
        source_meta.annotations.as_str(),
        scope
            .get_template_source()
            .and_then(|(_, source)| source.template())
            .map_or("", |template| template.annotations.as_str()),
        scope.get_namespace_metadata().map(|metadata| &metadata.labels).map_or("", Labels::as_str),
        report.strategy,
    ];
    let hash = foldhash::fast::FixedState::default().hash_one(inputs);
    if std::mem::replace(&mut tracker.profile_hash, hash) == hash {
        return;
    }
    let mut profile = Profile {
        strategy: report.strategy.into(),
        all_labels: workload_meta
            .labels
            .iter()
            .chain(source_meta.labels.iter().filter(|(key, _)| workload_meta.labels.get(key).is_none()))
            .collect(),
        annotations: scope.collect_annotations(),
        labels: scope.config.select_carried_labels(&[
            &workload_meta.labels,
            &source_meta.labels,
            scope.get_namespace_metadata().map(|metadata| &metadata.labels).unwrap_or(&Labels::default()),
        ]),
        app: source_meta.find_gitops_app().or_else(|| workload_meta.find_gitops_app()),
        muted_until: None,
        ignored_mute: None,
    };
    let mut overrides = scope.config.overrides.clone();
    for (key, value) in source_meta.annotations.iter().chain(workload_meta.annotations.iter()) {
        let result = match key.strip_prefix(ANNOTATION_PREFIX) {
            Some("mute-until") => {
                let until = value.parse::<Time>();
                (profile.muted_until, profile.ignored_mute) =
                    (until.clone().ok(), until.is_err().then(|| value.parse().unwrap_or(TimeDelta::hours(2))));
                until.map(drop)
            }
            Some(setting) => overrides.apply_annotation(&THRESHOLDS, setting, value),
            None => Ok(()),
        };
        if let Err(error) = result {
            record_event(scope, writer, "BadAnnotation", format!("{key} is ignored: {error}"));
        }
    }
    tracker.overrides = (overrides != scope.config.overrides).then(|| Box::new(overrides));
    if profile != writer.state().object.profile {
        writer.record(RecordPayload::Profile(profile));
    }
}

fn record_phase(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report) {
    let to = match (report.phase, report.stage) {
        (_, Stage::Unobserved) => return,
        (Some(phase), _) => phase,
        (None, Stage::Failed | Stage::RolledBack) => "Failed",
        _ if report.paused => "Paused",
        // An evicted or added pod is not a rollout.
        (None, Stage::Unavailable) if writer.state().open_attempt().is_none() => "Complete",
        (None, Stage::Done) => "Complete",
        _ => "Progressing",
    };
    let previous = writer.state().object.phase.as_ref();
    if previous.is_none_or(|phase| phase.name != to) {
        let since = previous.map_or_else(|| scope.resolve_timestamp(report.since), |phase| phase.since);
        writer.record(RecordPayload::Phase {
            from: previous.map(|phase| phase.name.clone()),
            to: text::to_printable(to).into(),
            message: report.message.into(),
            failed: report.stage.is_failed(),
            since,
        });
    }
}

fn record_conditions(writer: &mut RecordWriter, report: &Report) {
    for ConditionState { name, status, reason, message, is_abnormal: alarming } in &report.conditions {
        if writer.state().object.conditions.get(name).and_then(|recorded| recorded.split_once('/'))
            != Some((status, reason))
        {
            writer.record(RecordPayload::Condition {
                condition: name.clone(),
                status: Some((*status).into()),
                reason: (*reason).into(),
                message: (*message).into(),
                alarming: *alarming,
            });
        }
    }
    let removed: Vec<CompactString> = writer
        .state()
        .object
        .conditions
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !report.conditions.iter().any(|condition| condition.name == name))
        .map(CompactString::from)
        .collect();
    for condition in removed {
        writer.record(RecordPayload::Condition {
            condition,
            status: None,
            reason: CompactString::default(),
            message: CompactString::default(),
            alarming: false,
        });
    }
}

fn record_step(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report) {
    let previous = writer.state().object.step.as_ref();
    if report.stage != Stage::Unobserved && report.step.as_ref() != previous.map(|(step, _)| step) {
        writer.record(RecordPayload::Step {
            from: previous.map(|(step, _)| step.clone()),
            to: report.step.clone(),
            since: previous.map_or(scope.now, |(_, since)| *since),
        });
    }
    if let Some(to) = report.weight.filter(|weight| Some(*weight) != writer.state().object.weight) {
        writer.record(RecordPayload::Weight { from: writer.state().object.weight, to });
    }
}

fn record_requests(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report) {
    for kind in [RequestKind::Abort, RequestKind::Promote, RequestKind::Restart] {
        let pending = report.requests.iter().find(|request| request.kind == kind);
        set_request(
            writer,
            kind,
            pending.map(|request| scope.resolve_timestamp(request.since)),
            pending.and_then(|request| request.manager.clone()),
        );
    }
}

pub fn set_request(
    writer: &mut RecordWriter,
    request: RequestKind,
    pending_since: Option<Time>,
    manager: Option<CompactString>,
) {
    match (writer.state().object.requests.iter().find(|(kind, _)| *kind == request), pending_since) {
        (None, Some(since)) => writer.record(RecordPayload::Request { request, since, pending: true, manager }),
        (Some(&(_, since)), None) => writer.record(RecordPayload::Request { request, since, pending: false, manager }),
        _ => {}
    }
}

fn record_warning_events(scope: &WorkloadScope, writer: &mut RecordWriter) {
    let Some(started_at) = writer.state().attempt.as_ref().map(|attempt| attempt.started_at - TimeDelta::secs(1))
    else {
        return;
    };
    // A pod creation failure is recorded separately, as a fault of the affected revision.
    for warning in scope
        .objects
        .get_warnings(&scope.key.workload)
        .iter()
        .filter(|warning| warning.last_seen >= started_at && warning.to_create_failure().is_none())
    {
        record_event(scope, writer, &warning.reason, warning.message.clone());
    }
}

fn record_event(scope: &WorkloadScope, writer: &mut RecordWriter, reason: &str, message: String) {
    if !writer.state().is_recorded(dedup_key(reason, &message)) {
        writer.record(RecordPayload::Event { object: scope.key.workload.clone(), reason: reason.into(), message });
    }
}
