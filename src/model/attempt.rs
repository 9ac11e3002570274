//! One attempt to roll out one revision, from its trigger to its outcome.

use super::{BorrowedStr, Cause, CompactString, FindingKind, Images, Labels, Time, TimeDelta, is_default};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use std::{fmt, num::ParseIntError, str::FromStr};
use strum::{Display, EnumIter, IntoStaticStr};

/// In records without `rollback_to`, the target revision follows this prefix in `description`.
const STORED_ROLLBACK_PREFIX: &str = "rollback to revision ";

/// Derived from values that the cluster wrote. It is also the attempt's trace id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttemptId(pub [u8; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Trigger {
    /// The attempt began before the workload was first observed.
    #[serde(rename = "first-sight")]
    #[strum(serialize = "first-sight")]
    FirstObserved,
    Created,
    Change,
    Rollback,
    Restart,
    Retry,
    /// The workload changed, but the change was not observed.
    #[serde(rename = "unseen")]
    #[strum(serialize = "unseen")]
    Unobserved,
    /// No change has been observed yet; it may still arrive on another watch stream.
    Pending,
    NothingChanged,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, EnumIter, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Succeeded,
    Failed,
    Aborted,
    Superseded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub revision: CompactString,
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Images,
    /// The annotations selected by `showAnnotations` in the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    pub trigger: Trigger,
    /// The field manager that wrote the template, if the attempt has no `change` record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manager: Option<CompactString>,
    /// A short description of the trigger.
    #[serde(rename = "what", default, skip_serializing_if = "is_default")]
    pub description: CompactString,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback_to: Option<CompactString>,
    pub started_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    /// Time spent waiting for a manual action or a gate.
    #[serde(default, rename = "waiting_seconds")]
    pub wait_duration: TimeDelta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Box<Cause>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub aborted_by: Option<CompactString>,
    /// The controller rolled the revision back, so resuming would be a new attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolled_back: bool,
    /// The attempt ended before the workload was first observed, so its outcome is not counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preexisting: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Vec<(FindingKind, Time)>,
}

/// What started an attempt. The fields are those of `Attempt`.
pub struct TriggerExplanation {
    pub trigger: Trigger,
    pub description: CompactString,
    pub rollback_to: Option<CompactString>,
}

impl TriggerExplanation {
    pub fn new(trigger: Trigger, description: impl Into<CompactString>) -> Self {
        Self { trigger, description: description.into(), rollback_to: None }
    }
}

impl Attempt {
    pub fn set_explanation(&mut self, TriggerExplanation { trigger, description, rollback_to }: TriggerExplanation) {
        (self.trigger, self.description, self.rollback_to) = (trigger, description, rollback_to);
    }

    pub fn new(id: AttemptId, revision: CompactString, explanation: TriggerExplanation, started_at: Time) -> Self {
        let TriggerExplanation { trigger, description, rollback_to } = explanation;
        Self {
            id,
            revision,
            images: Images::default(),
            annotations: Labels::default(),
            trigger,
            manager: None,
            aborted_by: None,
            description,
            rollback_to,
            started_at,
            ended_at: None,
            outcome: None,
            wait_duration: TimeDelta(0),
            cause: None,
            rolled_back: false,
            preexisting: false,
            findings: Vec::new(),
        }
    }

    /// `7 (cart:1.4.2, commit=9f2c1e7)`.
    pub fn format_name(&self) -> String {
        self.images.format_with_revision(&self.revision, &self.annotations)
    }

    /// The revision that this attempt rolls back to.
    pub fn rollback_target(&self) -> Option<&str> {
        self.rollback_to.as_deref().or(self.description.strip_prefix(STORED_ROLLBACK_PREFIX))
    }

    pub fn is_open(&self) -> bool {
        self.outcome.is_none()
    }

    pub fn duration(&self, now: Time) -> TimeDelta {
        self.ended_at.unwrap_or(now) - self.started_at
    }

    /// `succeeded in 4m, 3m of it waiting`, or `in progress`.
    pub fn format_outcome(&self) -> String {
        let (Some(outcome), Some(end)) = (self.outcome, self.ended_at) else { return "in progress".into() };
        if self.preexisting {
            return format!("{outcome} before it was first seen");
        }
        let preposition = if outcome == Outcome::Succeeded { "in" } else { "after" };
        let preposition =
            self.aborted_by.as_ref().map_or(preposition.into(), |manager| format!("by {manager} {preposition}"));
        let total = self.duration(end);
        if self.wait_duration < TimeDelta::secs(1) {
            return format!("{outcome} {preposition} {total}");
        }
        format!(
            "{outcome} {preposition} {total} ({} working, {} waiting)",
            total - self.wait_duration,
            self.wait_duration
        )
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for AttemptId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(|id| Self(id.to_be_bytes()))
    }
}

impl Serialize for AttemptId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AttemptId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BorrowedStr::deserialize(deserializer)?.0.parse().map_err(D::Error::custom)
    }
}
