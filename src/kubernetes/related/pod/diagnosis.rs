//! Explains why a pod is not ready, from its status and its Events.

use super::{Fault, HintTopic, Pod, PodState};
use crate::model::{Cause, CauseSubject, CompactString, ContainerRef, FaultSource, Reason, Time, TimeDelta};

/// A kubelet may report only one Event of a pod in five minutes.
const MAX_EVENT_AGE: TimeDelta = TimeDelta::mins(11);

impl Pod {
    /// Returns text such as `liveness probe (GET /healthz on port 80): HTTP 500` if an Event from `since` on reports
    /// it.
    fn describe_failed_probe(&self, topic: HintTopic, since: Time) -> Option<(String, CauseSubject)> {
        let (hint, details) = (self.find_hint(topic).filter(|hint| hint.last_seen >= since)?, self.details.as_ref()?);
        let (_, request) = details.probes.iter().find(|(probe_topic, _)| *probe_topic == topic)?;
        let CauseSubject::Probe { response, .. } = hint.fault.cause.subject.as_deref()? else { return None };
        let request = if request.is_empty() { String::new() } else { format!(" ({request})") };
        let suffix = response.as_ref().map(|response| format!(": {response}")).unwrap_or_default();
        let subject = CauseSubject::Probe { container: details.container.clone(), response: response.clone() };
        Some((format!("{topic} probe{request}{suffix}"), subject))
    }

    /// Returns the cause of the pod's unreadiness, from its status and its Events.
    pub fn diagnose_unready(&self, now: Time) -> Cause {
        let container = self.details.as_ref().map_or(CompactString::default(), |details| details.container.clone());
        if let Some(fault) = self.find_failure(now) {
            return self.explain_fault(fault, container, now);
        }
        if self.deletion_deadline.is_some() {
            return self.diagnose_terminating();
        }
        if let Some(cause) = self.details.as_ref().and_then(|details| details.unready_cause.clone()) {
            return cause;
        }
        // An Event from before the pod was last ready describes a resolved fault.
        let since = self.readiness_changed_at.max(self.started_at) - TimeDelta::secs(10);
        let probe = [HintTopic::Readiness, HintTopic::Startup]
            .into_iter()
            .find_map(|topic| self.describe_failed_probe(topic, since));
        let (probe, subject) = probe.filter(|_| self.state == PodState::Unready).unzip();
        let detail = match (self.state, probe) {
            (_, Some(probe)) => format!("container {container} fails its {probe}"),
            (PodState::Unready, _) if container.is_empty() => "running, but not ready".into(),
            (PodState::Unready, _) => format!("container {container} is running, but not ready"),
            _ => "its containers have not started".into(),
        };
        Reason::NotReady.to_cause(detail).with_subject(subject)
    }

    fn explain_fault(&self, fault: &Fault, container: CompactString, now: Time) -> Cause {
        let (cause, event_cutoff) = (&fault.cause, fault.last_confirmed_at(now) - MAX_EVENT_AGE);
        let find_killing_probe = || {
            [HintTopic::Liveness, HintTopic::Startup]
                .into_iter()
                .find_map(|topic| self.describe_failed_probe(topic, event_cutoff))
        };
        let pull_event = self.find_hint(HintTopic::Pull).and_then(|hint| hint.fault.cause.subject.as_deref());
        let cause = match (cause.subject.as_deref(), pull_event) {
            _ if cause.reason == Reason::CrashLoop
                && let Some((probe, subject)) = find_killing_probe() =>
            {
                cause.with_detail(format!("container {container} is killed by its {probe}")).with_subject(subject)
            }
            (Some(CauseSubject::Image { image, error: None }), Some(CauseSubject::Image { error, .. })) => {
                Cause::from_pull_error(image, *error)
            }
            _ => cause.clone(),
        };
        let crashed = cause.reason.is_crash().then(|| Box::new(ContainerRef { pod: (&*self.name).into(), container }));
        Cause { crashed_container: crashed, ..cause }
    }

    fn diagnose_terminating(&self) -> Cause {
        let build_finalizer_cause = |finalizers| {
            Reason::Terminating
                .to_cause(format!("finalizer {finalizers} keeps {} from being deleted", self.name))
                .with_fault_source(FaultSource::Finalizer)
        };
        match (self.finalizers(), self.node()) {
            (Some(finalizers), _) if self.state == PodState::Finished => build_finalizer_cause(finalizers),
            (finalizers, Some(node)) => Reason::Terminating
                .to_cause(format!(
                    "node {node} has not stopped it after its grace period, and may be down{}",
                    finalizers.map(|finalizers| format!("; it also has finalizer {finalizers}")).unwrap_or_default()
                ))
                .with_fault_source(FaultSource::Node),
            (Some(finalizers), None) => build_finalizer_cause(finalizers),
            (None, None) => Reason::Terminating.to_cause("it is still terminating after its grace period"),
        }
    }
}
