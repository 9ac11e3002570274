//! The parts of a rollout's progress that records hold: steps, requests, holds and analyses.

use super::{CompactString, Labels, Time, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Starts at 1, and exceeds `total` once all steps are done.
    pub number: u32,
    pub total: u32,
    pub action: CompactString,
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.number <= self.total {
            write!(f, "{}/{} ", self.number, self.total)?;
        }
        f.write_str(&self.action)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RequestKind {
    Abort,
    Promote,
    Restart,
    Scale,
    #[strum(serialize = "spec change")]
    SpecChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldKind {
    /// Ends automatically: a timed pause or an analysis.
    Timed,
    /// Ends on manual approval or when a gate opens.
    Gate,
    /// The spec requests no further progress: a partition or `OnDelete`.
    ByDesign,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    pub name: CompactString,
    pub result: CompactString,
    pub since: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: String,
    /// The last value of each metric.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Labels,
}
