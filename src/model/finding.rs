//! A detected problem, with its cause, its impact on users and the next steps.

use super::{
    AttemptId, Blame, Cause, CommandTarget, CompactString, Images, Labels, NextStep, ObjectRef, ShellCommand, Time,
    WorkloadKey, is_default,
};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr, VariantNames};

/// Most severe impact first. The findings of one incident are shown in this order.
#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumIter,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FindingKind {
    NotServing,
    FailedRevisionLive,
    MassFailure,
    ControllerDown,
    RolloutStorm,
    FailedPromotion,
    ServiceMismatch,
    BlockedByOldPod,
    Stuck,
    RolloutFailed,
    OrphanedReplicas,
    RequestIgnored,
    RevisionFailing,
    Flapping,
    StatusMismatch,
    Churn,
    UnexplainedRollout,
    LongHold,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// `RolloutAuditNotServing`, in both the rules and the direct alerts.
    pub fn alert_name(self) -> String {
        format!("RolloutAudit{}", heck::AsUpperCamelCase(self.name()))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub namespace: Option<CompactString>,
    pub workload: Option<ObjectRef>,
    pub revision: Option<CompactString>,
    /// The images of `revision`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Images,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Distinguishes findings of one kind on one workload: a revision, an attempt or a controller.
    pub subject: CompactString,
    pub attempt: Option<AttemptId>,
    /// When the fault began, which precedes its confirmation at `opened_at`.
    pub since: Time,
    pub opened_at: Time,
    /// When the fault ended. The finding resolves a minute later, unless the fault recurs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleared_at: Option<Time>,
    pub resolved_at: Option<Time>,
    pub preexisting: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub muted_until: Option<Time>,
    /// The subject of the `mass-failure` finding that notifies instead of this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part_of: Option<CompactString>,
    pub summary: String,
    pub cause: Cause,
    #[serde(default)]
    pub blame: Blame,
    pub users_affected: bool,
    pub impact: String,
    /// The text form of `steps`.
    pub next_step: String,
    #[serde(default)]
    pub steps: Vec<NextStep>,
    /// The workload's carried labels at `opened_at`, so that the alert's labels never change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

impl Finding {
    pub fn key(&self) -> Option<WorkloadKey> {
        Some(self.workload.as_ref()?.to_workload_key(self.namespace.as_ref()?))
    }

    /// `7 (cart:1.4.2, commit=9f2c1e7)`, if its images are known.
    pub fn format_release(&self) -> Option<String> {
        Some(
            self.images
                .format_with_revision(self.revision.as_ref().filter(|_| !self.images.is_empty())?, &self.annotations),
        )
    }

    /// When the fault ended, after which `impact` and `next_step` no longer apply.
    pub fn ended_at(&self) -> Option<Time> {
        self.cleared_at.or(self.resolved_at)
    }

    /// Hides `next_step` once the fault has ended: repeating a successful rollback would restore the bad release.
    pub fn get_advice_text(&self) -> &str {
        if self.ended_at().is_some() {
            "nothing: it has cleared, and resolves once it has stayed so for a minute"
        } else {
            &self.next_step
        }
    }

    /// Renders the commands of `steps` for `target`, and updates `next_step`.
    pub fn render_commands(&mut self, target: &CommandTarget) {
        self.steps.iter_mut().for_each(|step| step.render_command(target));
        // A finding of store format 1 has only `next_step`.
        if !self.steps.is_empty() {
            self.next_step = NextStep::format_lines(&self.steps);
        }
    }

    /// Whether a mutating command lacks a cluster guard. Assumed for store format 1, which has only `next_step`.
    pub fn has_unguarded_command(&self) -> bool {
        (self.steps.is_empty() && !self.next_step.is_empty())
            || self.steps.iter().any(|step| step.is_mutating && step.segments.is_empty())
    }

    pub fn clear_unguarded_steps(&mut self) {
        let text = "an earlier release recorded steps that do not name their cluster; for current ones, run";
        self.steps = vec![NextStep::from_read_command(text, ShellCommand::rollout_audit("check"))];
        self.next_step = NextStep::format_lines(&self.steps);
    }

    pub fn is_muted(&self, now: Time) -> bool {
        self.muted_until.is_some_and(|until| now < until)
    }

    pub fn should_alert_unless_muted(&self) -> bool {
        self.part_of.is_none() && (!self.preexisting || self.severity == Severity::Critical)
    }

    pub fn should_alert(&self, now: Time) -> bool {
        self.should_alert_unless_muted() && !self.is_muted(now)
    }

    /// The sort key that puts the primary finding of an incident first.
    pub fn get_sort_key(&self) -> impl Ord + use<> {
        (
            self.resolved_at.is_some(),
            self.ended_at().is_some(),
            std::cmp::Reverse(self.severity),
            self.kind,
            self.opened_at,
        )
    }
}
