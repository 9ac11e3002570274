//! The summary row of a workload.

use super::{Verdict, verdict::ExplainedVerdict};
use crate::{
    model::{
        Attempt, Cause, CompactString, Controller, Images, Kind, Labels, Outcome, RevisionCount, Severity, Time,
        WorkloadKey, WorkloadState, is_default,
    },
    projection::ClusterState,
};
use serde::{Deserialize, Serialize};

/// A workload's status, with both the controller's phase and the audit's verdict.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkloadRow {
    pub namespace: CompactString,
    pub kind: Kind,
    pub name: CompactString,
    pub controller: Controller,
    pub strategy: CompactString,
    pub phase: Option<CompactString>,
    pub verdict: Verdict,
    pub severity: Option<Severity>,
    /// Describes the primary finding, the current pod fault, or the reason for an `Unknown` verdict.
    pub summary: Option<String>,
    pub cause: Option<Cause>,
    pub findings: usize,
    /// True if an ongoing finding affects users. `impact` is that finding's impact.
    pub users_affected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub impact: Option<String>,
    pub preexisting: bool,
    pub muted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub muted_until: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mute_ignored: bool,
    /// The revision of the latest attempt.
    pub revision: Option<CompactString>,
    /// The images of the current spec.
    pub images: Images,

    pub annotations: Labels,
    /// The revisions that receive traffic.
    pub live: Vec<LiveRevision>,
    pub step: Option<String>,
    pub weight: Option<u32>,
    pub hold: Option<CompactString>,
    pub serving: u32,
    #[serde(rename = "wanted")]
    pub desired: u32,
    /// `3/3 serving on revision 1`.
    pub serving_summary: String,
    /// When the verdict began.
    pub since: Option<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LiveRevision {
    pub revision: CompactString,
    pub images: Images,
    pub annotations: Labels,
    pub pods: u32,
    /// Whether this revision is the current spec.
    #[serde(rename = "wanted")]
    pub is_desired: bool,
}

impl LiveRevision {
    fn list_from_state(state: &WorkloadState) -> Vec<Self> {
        let (object, attempt) = (&state.object, state.attempt.as_ref());
        let serving = || object.replicas.revisions.iter().filter(|count| count.serving > 0);
        let is_current_spec = |attempt: &&Attempt| attempt.images == object.images;
        let rolled_out = attempt.filter(is_current_spec).filter(|attempt| attempt.outcome == Some(Outcome::Succeeded));
        let live = |count: &RevisionCount| {
            let (images, annotations) = state.find_release_identity(&count.revision);
            // A controller that serves a copy of the template assigns different revisions to that copy.
            let copy_attempt =
                rolled_out.filter(|_| images.is_empty() || images == object.images).filter(|_| serving().count() == 1);
            let is_reverted = images == object.images
                && attempt.is_some_and(|attempt| !attempt.is_open() && !is_current_spec(&attempt));
            let matching_attempt =
                copy_attempt.or(attempt.filter(is_current_spec).filter(|attempt| attempt.revision == count.revision));
            let (images, annotations) =
                if matching_attempt.is_some() { object.get_release_identity() } else { (images, annotations) };
            let revision = matching_attempt.map_or(&count.revision, |attempt| &attempt.revision).clone();
            Self {
                revision,
                images,
                annotations,
                pods: count.serving,
                is_desired: matching_attempt.is_some() || is_reverted,
            }
        };
        serving().map(live).collect()
    }
}

impl WorkloadRow {
    pub fn new(key: &WorkloadKey, state: &WorkloadState, cluster: &ClusterState, now: Time) -> Self {
        let (attempt, primary_finding) = (state.attempt.as_ref(), state.findings.first());
        let user_facing_finding =
            state.findings.iter().find(|finding| finding.users_affected && finding.ended_at().is_none());
        let ExplainedVerdict { verdict, since, summary, cause } = ExplainedVerdict::new(key, state, cluster, now);
        Self {
            namespace: key.namespace.clone(),
            kind: key.workload.kind,
            name: key.workload.name.clone(),
            controller: key.controller(),
            strategy: state.object.profile.strategy.clone(),
            phase: state.object.phase.as_ref().map(|phase| phase.name.clone()),
            verdict,
            severity: primary_finding.filter(|finding| finding.cleared_at.is_none()).map(|finding| finding.severity),
            summary,
            cause,
            findings: state.findings.len(),
            users_affected: user_facing_finding.is_some(),
            impact: user_facing_finding.map(|finding| finding.impact.clone()),
            preexisting: primary_finding.is_some() && state.findings.iter().all(|finding| finding.preexisting),
            muted: state.object.profile.muted_until.is_some_and(|until| now < until),
            muted_until: state.object.profile.muted_until.filter(|until| now < *until),
            mute_ignored: state.object.profile.ignored_mute.is_some(),
            revision: attempt.map(|attempt| attempt.revision.clone()),
            images: state.object.images.clone(),
            annotations: state.object.annotations.clone(),
            live: LiveRevision::list_from_state(state),
            step: state.object.step.as_ref().map(|(step, _)| step.to_string()),
            weight: state.object.weight.filter(|weight| *weight > 0),
            hold: state.object.hold.as_ref().map(|hold| hold.reason.clone()),
            serving: state.object.replicas.serving,
            desired: state.object.replicas.size,
            serving_summary: if state.object.replicas_at == Time(0) {
                String::new()
            } else {
                state.object.replicas.format_serving()
            },
            since,
        }
    }

    /// Formats the serving revisions with `format_revision`, then `→` and the desired revision if it differs.
    pub fn format_serving_and_desired(&self, format_revision: impl Fn(&str, &Images, &Labels) -> String) -> String {
        let format_live = |live: &LiveRevision| format_revision(&live.revision, &live.images, &live.annotations);
        let format_spec = || format_revision(self.revision.as_deref().unwrap_or("-"), &self.images, &self.annotations);
        let desired = self.live.iter().find(|live| live.is_desired).map_or_else(format_spec, format_live);
        let mut others: Vec<_> = self.live.iter().filter(|live| !live.is_desired).map(format_live).collect();
        others.iter_mut().filter(|other| other.is_empty()).for_each(|unknown| *unknown = "?".into());
        others.retain(|other| *other != desired);
        others.dedup();
        if others.is_empty() { desired } else { format!("{} → {desired}", others.join(" + ")) }
    }

    /// A sort key that orders the most severe workloads first.
    pub fn rank(&self) -> impl Ord {
        let is_benign = !matches!(self.verdict, Verdict::Unhealthy | Verdict::Unknown);
        (
            !self.users_affected,
            std::cmp::Reverse(self.severity),
            self.preexisting,
            is_benign,
            self.verdict == Verdict::Ok,
            &self.namespace,
            &self.name,
        )
    }

    pub fn to_search_fields(&self) -> (String, Images) {
        let (Self { namespace, name, kind, .. }, verdict) = (self, self.verdict.name());
        let flags = [(self.muted, "muted"), (self.preexisting, "preexisting"), (self.users_affected, "users affected")];
        let flags = flags.into_iter().filter_map(|(applies, flag)| applies.then_some(flag));
        let builds =
            self.live.iter().map(|live| (&live.images, &live.annotations)).chain([(&self.images, &self.annotations)]);
        let terms = flags
            .chain(self.severity.map(Into::into))
            .chain(self.phase.as_deref())
            .chain(builds.clone().map(|(_, annotations)| annotations.as_str()));
        let text = terms.fold(format!("{namespace}/{name} {kind}/{name} {verdict}"), |text, term| text + " " + term);
        (text, builds.flat_map(|(images, _)| images.iter()).collect())
    }

    pub fn key(&self) -> WorkloadKey {
        self.kind.to_object_ref(self.name.clone()).to_workload_key(&self.namespace)
    }
}
