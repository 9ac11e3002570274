//! Watches and objects that cannot be observed, and their outages.

use super::{CompactString, Kind, Time};
use serde::{Deserialize, Serialize};

/// A watch that is not live, or one object that cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnobservedResource {
    pub kind: Kind,
    /// `None` for all namespaces.
    #[serde(rename = "within")]
    pub namespace: Option<CompactString>,
    pub name: Option<CompactString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchOutage {
    pub since: Time,
    #[serde(rename = "why")]
    pub reason: CompactString,
    /// The kind is absent from a dump. That is often intentional, so it matters only if it hides a workload's pods.
    #[serde(skip)]
    pub is_missing_from_dump: bool,
}

impl WatchOutage {
    pub fn new(since: Time, reason: impl Into<CompactString>) -> Self {
        Self { since, reason: reason.into(), is_missing_from_dump: false }
    }
}
