//! Releases and their results. `projection::releases` has the rules.

use super::{AttemptId, Change, CompactString, Images, Labels, Time, TimeDelta, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ReleaseResult {
    #[default]
    Pending,
    Good,
    Failed,
    Replaced,
    /// It was later found not to be a release. Query responses never include it.
    Withdrawn,
}

impl ReleaseResult {
    /// Whether it counts towards the change failure rate.
    pub fn is_good_or_failed(self) -> bool {
        matches!(self, Self::Good | Self::Failed)
    }
}

/// A template, or tracked config, that is new to its workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// Unique among the workload's releases, so it is also the release's ID.
    pub started_at: Time,
    pub result: ReleaseResult,
    /// The revision of its first attempt. Empty until it has one.
    pub revision: CompactString,
    pub images: Images,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub change: CompactString,
    #[serde(skip_serializing_if = "is_default")]
    pub manager: Option<CompactString>,
    /// The workload's carried labels at the time.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: Vec<AttemptId>,
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_out_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Box<ReleaseFailure>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseFailure {
    pub reason: String,
    /// The time of the first symptom.
    pub since: Time,
    /// When a finding, the controller or a user marked the release as failed.
    pub detected_at: Time,
    /// When a good release was fully serving again.
    pub recovered_at: Option<Time>,
}

/// Identifies the release that the spec corresponds to. Holds keyed digests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseIdentity {
    /// The release's `started_at`.
    pub release: Time,
    pub template: Option<u32>,
    pub inputs: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// If true, returning to this release is a rollback, not a new release.
    #[serde(rename = "good")]
    pub is_good: bool,
    /// The latest revision that the release has had.
    pub revision: CompactString,
}

/// The release data in a workload's state. The rest is in the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Releases {
    /// The releases that can still change, oldest first.
    pub open: Vec<Release>,
    /// The last entry is the current spec.
    #[serde(rename = "known")]
    pub identities: Vec<ReleaseIdentity>,
    /// A change that `PrivateState` does not reflect yet.
    #[serde(rename = "change")]
    pub pending_change: Option<Box<Change>>,
    /// The number of releases that are good or failed, and the number that failed.
    #[serde(rename = "judged")]
    pub evaluated_count: u32,
    #[serde(rename = "failed")]
    pub failed_count: u32,
}

impl Release {
    /// `7 (cart:1.4.2, commit=9f2c1e7)`.
    pub fn format_name(&self) -> String {
        self.images.format_with_revision(if self.revision.is_empty() { "-" } else { &self.revision }, &self.annotations)
    }

    /// Also `None` if the release began and ended during a gap, and the objects have no timestamps for it.
    pub fn duration(&self) -> Option<TimeDelta> {
        Some(self.rolled_out_at? - self.started_at).filter(|duration| *duration > TimeDelta(0))
    }

    pub fn recovery_duration(&self) -> Option<TimeDelta> {
        self.failure.as_ref().and_then(|failure| Some(failure.recovered_at? - failure.since))
    }

    pub fn awaits_recovery(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.recovered_at.is_none())
    }
}
