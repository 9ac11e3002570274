use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal,
    activity::{MINUTE, find_burst_start},
    thresholds,
};
use crate::model::{Advice, Blame, Cause, FindingKind, NextStep, Reason, Scale, Severity, Time, TimeDelta};

thresholds! { Churn:
    WRITES "writes" = Count(60), "How many rewrites of one object in a minute";
    REPEATS "repeats" = Count(10), "How many reversals of a size, or recreations of one pod";
    WINDOW "window" = Duration(TimeDelta::mins(10)), "Within how long; at most an hour";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::Churn,
    severity: Severity::Warning,
    check: DetectorCheck::Status(check),
    thresholds: &[&WRITES, &REPEATS, &WINDOW],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "Something is rewritten, resized or recreated over and over",
        opens_when: "With no progress and unasked, an object is rewritten 60 times in a minute, or a size reverses or a pod is recreated ten times in ten minutes. Also when two field managers reverse `replicas` that often; both are named. A controller's regular tick is not churn, nor is one autoscaler at work.",
        impact: "Pods start and stop for ever, connections drop with them, and the API server and etcd carry the load.",
        remediation: "If two writers disagree, leave the field to one: remove `replicas` from the manifest of an autoscaled workload. Otherwise read the controller's log.",
        false_positives: "A chaos test or a load test may be doing it on purpose.",
    },
};

/// KEDA scales from zero itself and leaves the rest to an HPA; together they are one autoscaler.
fn get_field_manager(scale: &Scale) -> &str {
    let manager = scale.manager.as_deref().unwrap_or_default();
    if manager.starts_with("keda") { "kube-controller-manager" } else { manager }
}

fn find_competing_writers(
    view: &DetectorView,
    min_count: usize,
    window: TimeDelta,
) -> Option<(Time, String, Cause, Advice)> {
    let scales = &view.state.object.scales;
    scales.iter().rev().take(3).find_map(|(_, latest)| {
        let object_scales: Vec<_> = scales.iter().filter(|(_, scale)| scale.object == latest.object).collect();
        let reversals = object_scales.windows(2).filter(|pair| {
            (pair[0].1.to > pair[0].1.from) != (pair[1].1.to > pair[1].1.from)
                && get_field_manager(&pair[0].1) != get_field_manager(&pair[1].1)
        });
        let reversals: Vec<_> = reversals.collect();
        let since = find_burst_start(
            &reversals.iter().map(|pair| pair[1].0).collect::<Vec<_>>(),
            min_count,
            window,
            view.context.now,
        )?;
        let mut manager_descriptions = [&reversals.last()?[0].1, &reversals.last()?[1].1]
            .map(|scale| format!("{} wants {}", scale.manager.as_deref().unwrap_or("an unnamed writer"), scale.to));
        manager_descriptions.sort();
        let manifest = view.describe_manifest();
        Some((
            since,
            format!("two writers keep reversing the size of {}", latest.object),
            Reason::CompetingWriters.to_cause(manager_descriptions.join(", ")),
            Blame::Environment.to_advice([NextStep::from_text(format!(
                "leave spec.replicas to one of them: if it is autoscaled, remove replicas in {manifest}"
            ))]),
        ))
    })
}

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (activity, now, window) = (view.activity, view.context.now, view.overrides.get_duration(&WINDOW));
    let open_finding = view.state.get_finding(FindingKind::Churn, "");
    // Once the finding is open, half the threshold keeps it open.
    let get_min_count =
        |threshold| view.overrides.get_count(threshold).div_ceil(if open_finding.is_some() { 2 } else { 1 });
    // Pods that are constantly starting are a symptom of churn, not its cause.
    let cause = || {
        Some(view.find_cause())
            .filter(|cause| cause.reason != Reason::NotReady)
            .unwrap_or_else(|| Reason::Unknown.to_cause("no pod shows a fault"))
    };
    let describe_churn = |since: Time, summary: String| {
        let cause = cause();
        let advice = if cause.reason == Reason::Unknown {
            Blame::Controller.to_advice([view.build_controller_log_step()])
        } else {
            view.build_advice(&cause)
        };
        (since, summary, cause, advice)
    };
    let churn = find_competing_writers(view, get_min_count(&REPEATS), window)
        .or_else(|| {
            activity.objects.iter().find_map(|object| {
                Some(describe_churn(
                    find_burst_start(&object.reversals, get_min_count(&REPEATS), window, now)?,
                    format!("{} keeps being scaled up and down, unasked", object.id),
                ))
            })
        })
        .or_else(|| {
            activity.pod_slots.iter().find_map(|slot| {
                Some(describe_churn(
                    find_burst_start(&slot.recreated_at, get_min_count(&REPEATS), window, now)?,
                    format!("a pod of {} keeps being recreated", slot.owner),
                ))
            })
        })
        .or_else(|| {
            activity.objects.iter().find_map(|object| {
                Some(describe_churn(
                    find_burst_start(&object.no_op_writes, get_min_count(&WRITES), MINUTE, now)?,
                    format!("{} is rewritten in a loop, with no progress", object.id),
                ))
            })
        })
        // These counts are not stored, so after a restart an open finding holds for one window.
        .or_else(|| {
            open_finding
                .filter(|open_finding| {
                    open_finding.opened_at < activity.started_at && now - activity.started_at < window
                })
                .map(|open_finding| {
                    (
                        open_finding.since,
                        open_finding.summary.clone(),
                        open_finding.cause.clone(),
                        open_finding.blame.to_advice(open_finding.steps.clone()),
                    )
                })
        });
    let (since, summary, cause, advice) = churn?;
    let describe = move || FindingDescription {
        summary: summary.clone(),
        cause: cause.clone(),
        impact: view.assess_impact(),
        advice: advice.clone(),
    };
    Some(Signal::new(Onset::At(since), TimeDelta(0), describe))
}
