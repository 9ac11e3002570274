//! The retained state of a pod. Pods outnumber all other objects, so it must stay small.

mod container;
mod diagnosis;
mod pull;
mod status;

pub use container::*;
pub use pull::*;
pub use status::*;

use crate::model::{Cause, CompactString, Labels, ObjectRef, Reason, Time, TimeDelta};
use std::sync::Arc;

/// The time that a kubelet may need, after the grace period, to stop a pod and report it.
const TERMINATION_ALLOWANCE: TimeDelta = TimeDelta::secs(15);
/// The kubelet resets a container's crash back-off after it has run this long.
pub const BACK_OFF_RESET: TimeDelta = TimeDelta::mins(10);
/// The fields that the pods of one revision have in common, stored once for all of them.
#[derive(Debug, PartialEq)]
pub struct SharedPodFields {
    pub owner: ObjectRef,
    pub labels: Labels,
    /// Container name to image.
    pub images: Labels,
    /// Each container port's name, which may be empty, and its number.
    pub ports: Labels,
    /// Digests of the restart annotations and of the config checksum annotations.
    pub restart_digest: u32,
    pub config_digest: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodState {
    /// Blocked by a scheduling gate.
    Gated,
    /// No container has started yet.
    Pending,
    /// No container has started yet, but the volumes and the sandbox are ready.
    Pulling,
    Unready,
    Ready,
    /// Evicted or otherwise terminated. Such pods can remain under a healthy owner.
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub shared_fields: Arc<SharedPodFields>,
    pub state: PodState,
    pub restart_count: u16,
    /// The status has only each container's last termination, so kills before the first observation are missing.
    pub oom_kill_count: u16,
    pub created_at: Time,
    /// When readiness last changed.
    pub readiness_changed_at: Time,
    /// When its newest container started.
    pub started_at: Time,
    /// The end of its grace period, if it is being deleted.
    pub deletion_deadline: Option<Time>,
    pub fault: Option<Box<Fault>>,
    /// `None` while the pod is healthy.
    pub details: Option<Box<PodDetails>>,
    /// Information from its warning Events, one per topic. The pod status omits volume and probe failures.
    pub hints: Box<[EventHint]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDetails {
    pub node: CompactString,
    pub finalizers: CompactString,
    /// The container that fails or is unready.
    pub container: CompactString,
    /// That container's probes that can explain its state, each with its request, such as `GET /ready on port 80`.
    pub probes: Vec<(HintTopic, String)>,
    /// Set if the pod is unready although its containers are ready.
    pub unready_cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum HintTopic {
    /// Volumes and the sandbox.
    Setup,
    Pull,
    Readiness,
    Liveness,
    Startup,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventHint {
    pub topic: HintTopic,
    /// Empty if the Event names none.
    pub container: CompactString,
    pub fault: Fault,
    pub last_seen: Time,
    /// The Event reports only a timeout, with no specific cause.
    pub is_generic: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub cause: Cause,
    pub since: Time,
    /// Set while a container that crashed is running again.
    pub crash_recovery: Option<CrashRecovery>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CrashRecovery {
    pub crashed_at: Time,
    /// The crash loop has ended if the container is still running at this time.
    pub until: Time,
}

impl CrashRecovery {
    /// A crash loop ends once the container has run for twice `run_duration`, the length of the failed run.
    pub fn from_crash(run_duration: TimeDelta, crashed_at: Time, restarted_at: Time) -> Self {
        let run_duration = run_duration.clamp(TimeDelta(0), BACK_OFF_RESET);
        Self {
            crashed_at,
            until: restarted_at + (run_duration + run_duration + TimeDelta::secs(15)).min(BACK_OFF_RESET),
        }
    }
}

impl Fault {
    pub fn new(cause: Cause, since: Time) -> Self {
        Self { cause, since, crash_recovery: None }
    }

    /// The last moment at which it is known to have been failing.
    pub fn last_confirmed_at(&self, now: Time) -> Time {
        self.crash_recovery.map_or(now, |crash_recovery| crash_recovery.crashed_at)
    }

    /// Whether `next` is the same fault, in another part of its restart cycle.
    pub fn is_continued_by(&self, next: &Fault, now: Time) -> bool {
        let (previous_reason, next_reason) = (self.cause.reason, next.cause.reason);
        (previous_reason == next_reason || (previous_reason.is_crash() && next_reason.is_crash()))
            && self.crash_recovery.is_none_or(|crash_recovery| now <= crash_recovery.until)
    }
}

impl Pod {
    pub fn is_live(&self) -> bool {
        self.deletion_deadline.is_none() && self.state != PodState::Finished
    }

    pub fn is_ready(&self) -> bool {
        self.deletion_deadline.is_none() && self.state == PodState::Ready
    }

    pub fn is_available(&self, min_ready: TimeDelta, now: Time) -> bool {
        self.is_ready() && (min_ready == TimeDelta(0) || self.readiness_changed_at + min_ready <= now)
    }

    /// Whether it still exists after its grace period, on a lost node or held by a finalizer.
    pub fn is_overdue(&self, now: Time) -> bool {
        (self.state != PodState::Finished || self.finalizers().is_some())
            && self.deletion_deadline.is_some_and(|end| end + TERMINATION_ALLOWANCE <= now)
    }

    /// Returns a confirmed failure. A single crash followed by a healthy start does not count.
    pub fn find_failure(&self, now: Time) -> Option<&Fault> {
        if !self.is_live() {
            return None;
        }
        let is_crash_looping = |fault: &&Fault| {
            fault.crash_recovery.is_none_or(|crash_recovery| {
                now <= crash_recovery.until && fault.since + TimeDelta::secs(2) < crash_recovery.crashed_at
            })
        };
        let setup_hint = if self.state == PodState::Pending { self.find_hint(HintTopic::Setup) } else { None };
        self.fault.as_deref().filter(is_crash_looping).or(setup_hint.map(|hint| &hint.fault))
    }

    pub fn is_unhealthy(&self, now: Time) -> bool {
        self.is_overdue(now) || (self.is_live() && (!self.is_ready() || self.find_failure(now).is_some()))
    }

    pub fn eviction(&self) -> Option<&Fault> {
        self.fault.as_deref().filter(|fault| fault.cause.reason == Reason::Evicted)
    }

    pub fn node(&self) -> Option<&CompactString> {
        Some(&self.details.as_ref()?.node).filter(|node| !node.is_empty())
    }

    fn finalizers(&self) -> Option<&CompactString> {
        Some(&self.details.as_ref()?.finalizers).filter(|finalizers| !finalizers.is_empty())
    }

    fn find_hint(&self, topic: HintTopic) -> Option<&EventHint> {
        let container = self.details.as_ref().map_or("", |details| &details.container);
        self.hints
            .iter()
            .filter(|hint| hint.topic == topic && (hint.container.is_empty() || hint.container == container))
            .max_by_key(|hint| hint.last_seen)
    }

    /// A newer hint replaces an older one, unless the newer is generic and the older is specific.
    pub fn add_hint(&mut self, mut hint: EventHint) {
        // A StatefulSet's pod inherits the Events of the earlier pod with its name.
        if hint.last_seen + TimeDelta::secs(1) < self.created_at {
            return;
        }
        let mut hints = std::mem::take(&mut self.hints).into_vec();
        hint.fault.since = hint.fault.since.max(self.created_at);
        match hints.iter_mut().find(|existing| (existing.topic, &existing.container) == (hint.topic, &hint.container)) {
            Some(existing) => {
                let (since, last_seen) =
                    (existing.fault.since.min(hint.fault.since), existing.last_seen.max(hint.last_seen));
                if (!hint.is_generic, hint.last_seen) >= (!existing.is_generic, existing.last_seen) {
                    *existing = hint;
                }
                (existing.fault.since, existing.last_seen) = (since, last_seen);
            }
            None => hints.push(hint),
        }
        self.hints = hints.into();
    }
}
