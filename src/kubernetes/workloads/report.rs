//! What a workload's status reports, in terms that all controllers share.

use crate::model::{CompactString, Labels, RequestKind, Step, Time};

/// The rollout stage that the controller reports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// The status predates the spec.
    #[default]
    Unobserved,
    Rolling,
    /// Every pod is on the desired revision, but some are missing or unavailable.
    Unavailable,
    Done,
    Failed,
    /// Failed, and the revision has been rolled back.
    RolledBack,
}

impl Stage {
    pub fn is_failed(self) -> bool {
        matches!(self, Self::Failed | Self::RolledBack)
    }
}

/// The controller's reported status, read at every write.
pub struct Report<'a> {
    pub stage: Stage,
    /// `None` for kinds that have no phase of their own; theirs follows from the stage.
    pub phase: Option<&'a str>,
    pub message: &'a str,
    pub paused: bool,
    /// When the stage was entered, by the object's own timestamps.
    pub since: Option<Time>,
    /// The revision as displayed to users.
    pub revision: CompactString,
    pub attempt_key: AttemptKey,
    pub conditions: Vec<ConditionState<'a>>,
    pub step: Option<Step>,
    pub weight: Option<u32>,
    /// Digests of the other inputs that trigger a rollout, by name. `None` until the status lists those in use.
    pub inputs: Option<Labels>,
    /// Abort, promote and restart, while they are pending.
    pub requests: Vec<Request>,
    pub strategy: &'static str,
}

/// What, besides the revision, goes into the id of an attempt.
#[derive(Clone, Copy)]
pub enum AttemptKey {
    /// Nothing: a rollback gets a new revision.
    Revision,
    /// The object's generation: a rollback brings an old revision back.
    Generation,
    /// When the attempt began: one revision is often run several times.
    Start(Time),
}

/// The pod counts in a status.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodCounts {
    pub total: u32,
    pub ready: u32,
    pub available: u32,
    pub updated: u32,
}

impl Default for Report<'_> {
    fn default() -> Self {
        Self {
            stage: Stage::Unobserved,
            phase: None,
            message: "",
            paused: false,
            since: None,
            revision: CompactString::default(),
            attempt_key: AttemptKey::Revision,
            conditions: Vec::new(),
            step: None,
            weight: None,
            inputs: Some(Labels::default()),
            requests: Vec::new(),
            strategy: "",
        }
    }
}

impl Report<'_> {
    pub fn has_request(&self, kind: RequestKind) -> bool {
        self.requests.iter().any(|request| request.kind == kind)
    }
}

pub struct ConditionState<'a> {
    pub name: CompactString,
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
    /// Whether the condition indicates a problem.
    pub is_abnormal: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub kind: RequestKind,
    /// The time and the field manager of the request, if the object records them.
    pub since: Option<Time>,
    pub manager: Option<CompactString>,
}

impl RequestKind {
    pub fn to_request(self, since: Option<Time>) -> Request {
        Request { kind: self, since, manager: None }
    }
}
