//! Derives releases and their results from a workload's records. `docs/releases.md` has the rules.
//!
//! It reads only records and the state projected from them, so it can also be run over a stored history.

use super::StateProjection;
use crate::model::{
    Attempt, AttemptEvent, BLAME_WINDOW, Blame, Change, CompactString, FieldChange, Finding, FindingEvent, FindingKind,
    LinkEvent, Outcome, PodFault, PresenceEvent, Record, RecordPayload, Release, ReleaseFailure, ReleaseIdentity,
    ReleaseResult::*, Releases, Time, TimeDelta, Trigger, WorkloadKey, WorkloadState, push_bounded,
};

/// Pods that are only unready, or are waiting for a node or a volume, count as failing after this long.
const TRANSIENT_FAULT_TIMEOUT: TimeDelta = TimeDelta::mins(1);
const MAX_ATTEMPTS_PER_RELEASE: usize = 16;

/// The records to write before `payload`, if it deletes a workload or links two.
pub fn derive_preceding_records(
    key: &WorkloadKey,
    payload: &RecordPayload,
    time: Time,
    projection: &StateProjection,
) -> Vec<RecordPayload> {
    let Some(state) = projection.workloads.get(key) else { return Vec::new() };
    match payload {
        RecordPayload::Workload { event: PresenceEvent::Deleted | PresenceEvent::Unwatched, .. } => {
            ReleaseBuilder::edit(state, time, |builder| {
                builder.current = None;
                builder.finalize_replaced_releases();
            })
        }
        // The parent's first attempt rolls out the member's release if that has not served yet; otherwise no new one.
        RecordPayload::Link { event: LinkEvent::Adopted, member, .. } if *member == key.workload => {
            ReleaseBuilder::edit(state, time, |builder| builder.withdraw_release(is_template_only(state)))
        }
        RecordPayload::Link { event: LinkEvent::Adopted, member, .. } if state.releases.identities.is_empty() => {
            let member_state = projection
                .workloads
                .get(&member.to_workload_key(&key.namespace))
                .filter(|member| !is_template_only(member));
            let good_identities =
                member_state.iter().flat_map(|member| &member.releases.identities).filter(|identity| identity.is_good);
            good_identities.cloned().map(RecordPayload::Identity).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether the workload was created with zero replicas, only to provide a template to another workload.
fn is_template_only(state: &WorkloadState) -> bool {
    state.object.replicas.size == 0 && state.releases.identities.len() == 1
}

/// The records to write after `record`. `state` must already include `record`.
pub fn derive_following_records(record: &Record, state: &WorkloadState) -> Vec<RecordPayload> {
    let edit = |operation: &dyn Fn(&mut ReleaseBuilder)| ReleaseBuilder::edit(state, record.time, operation);
    // A change that is inferred from a list happened during the preceding gap.
    let get_start = |change: &Change| {
        change.written_at.filter(|_| record.inferred).map_or(record.time, |time| time.min(record.time))
    };
    match (&record.payload, &state.releases.pending_change) {
        (RecordPayload::PrivateState(private_state), Some(change)) if private_state.template.is_some() => {
            edit(&|builder| builder.handle_template_change(change, get_start(change)))
        }
        (RecordPayload::PrivateState(_), Some(change)) => edit(&|builder| builder.handle_inputs_change(change)),
        (RecordPayload::PrivateState(private_state), None) if private_state.template.is_some() => {
            edit(&|builder| builder.handle_template_discovery())
        }
        (RecordPayload::Attempt { event: AttemptEvent::Ended, state, .. }, _) => {
            edit(&|builder| builder.handle_attempt_end(state))
        }
        (RecordPayload::Attempt { event, state, .. }, _) => edit(&|builder| {
            if *event == AttemptEvent::Started {
                builder.handle_attempt_start(state, record.key.as_ref());
            }
            builder.handle_attempt_explanation(state);
        }),
        (RecordPayload::Finding { event, finding }, _) => edit(&|builder| builder.handle_finding(*event, finding)),
        (RecordPayload::Replicas(_), _) if state.releases.open.iter().any(Release::awaits_recovery) => {
            edit(&|builder| builder.recover_if_rolled_back())
        }
        _ => Vec::new(),
    }
}

/// A mutable copy of a workload's releases. `edit` converts the differences to records.
struct ReleaseBuilder<'a> {
    state: &'a WorkloadState,
    now: Time,
    open: Vec<Release>,
    /// The release that the current spec corresponds to.
    current: Option<ReleaseIdentity>,
    /// If true, the identity is recorded even if unchanged, which clears `Releases::pending_change`.
    has_read_change: bool,
}

impl<'a> ReleaseBuilder<'a> {
    fn edit(state: &'a WorkloadState, now: Time, operation: impl FnOnce(&mut Self)) -> Vec<RecordPayload> {
        let Releases { open, identities, .. } = &state.releases;
        let mut builder =
            Self { state, now, open: open.clone(), current: identities.last().cloned(), has_read_change: false };
        operation(&mut builder);
        let changed_identity =
            builder.current.filter(|current| builder.has_read_change || Some(current) != identities.last());
        let mut payloads = Vec::from_iter(changed_identity.map(RecordPayload::Identity));
        for (index, release) in
            builder.open.into_iter().enumerate().filter(|(index, release)| open.get(*index) != Some(release))
        {
            let recovered = release.recovery_duration().is_some()
                && open.get(index).is_none_or(|previous| previous.recovery_duration().is_none());
            let recovery = release
                .failure
                .as_ref()
                .filter(|_| recovered)
                .map(|failure| RecordPayload::Recovery { since: failure.since, until: failure.recovered_at });
            payloads.extend([RecordPayload::Release(Box::new(release))].into_iter().chain(recovery));
        }
        payloads
    }

    fn current_id(&self) -> Option<Time> {
        Some(self.current.as_ref()?.release)
    }

    /// `None` if the release predates the first observation, or is no longer open.
    fn current_release(&mut self) -> Option<&mut Release> {
        let id = self.current_id()?;
        self.open.iter_mut().find(|release| release.started_at == id)
    }

    fn build_identity(&self, at: Time, is_good: bool) -> ReleaseIdentity {
        let (private_state, Releases { identities, open, .. }) =
            (&self.state.object.private_state, &self.state.releases);
        let latest =
            identities.iter().map(|identities| identities.release).chain(open.iter().map(|open| open.started_at)).max();
        ReleaseIdentity {
            release: latest.map_or(at, |latest| at.max(latest + TimeDelta(1))),
            template: private_state.release_digest(),
            inputs: private_state.inputs_digest(),
            annotations: self.state.object.annotations.clone(),
            is_good,
            revision: CompactString::default(),
        }
    }

    fn find_last_good(&self, matches: impl Fn(&ReleaseIdentity) -> bool) -> Option<ReleaseIdentity> {
        self.state.releases.identities.iter().rfind(|identity| identity.is_good && matches(identity)).cloned()
    }

    fn begin_release(&mut self, at: Time, description: CompactString, change: Option<&Change>) {
        let (state, now) = (self.state, self.now);
        self.current_release().into_iter().for_each(|release| mark_failed_if_pods_fail(release, state, now));
        let new_identity = self.build_identity(at, false);
        self.open.push(Release {
            started_at: new_identity.release,
            images: state.object.images.clone(),
            annotations: state.object.annotations.clone(),
            change: description,
            manager: change.map_or_else(|| state.attempt.as_ref()?.manager.clone(), |change| change.manager.clone()),
            labels: state.object.profile.labels.clone(),
            ..Release::default()
        });
        self.current = Some(new_identity);
    }

    /// Makes `good` the current release again. The release `replaced_id`, if it had an attempt, fails as rolled back.
    fn roll_back_to(
        &mut self,
        good: ReleaseIdentity,
        replaced_id: Option<Time>,
        rolled_back_by: Option<&CompactString>,
    ) {
        let (state, now) = (self.state, self.now);
        let is_replaced =
            |release: &&mut Release| Some(release.started_at) == replaced_id && !release.attempts.is_empty();
        if let Some(release) = self.open.iter_mut().find(is_replaced) {
            let rolled_back_by = rolled_back_by.map(|manager| format!(" by {manager}")).unwrap_or_default();
            let faults = || get_release_faults(release, state, now);
            let cause = faults().next().map(|fault| format!(": {}", fault.cause)).unwrap_or_default();
            let since = faults().map(|fault| fault.since).min().unwrap_or(now);
            mark_failed(release, format!("rolled back{rolled_back_by}{cause}"), since, now);
        }
        // An undo restores the template, and leaves the object's own annotations as the bad release set them.
        let is_fresh = now - state.object.annotated_at < TimeDelta::secs(1);
        self.current = Some(if is_fresh {
            ReleaseIdentity { annotations: state.object.annotations.clone(), ..good }
        } else {
            good
        });
    }

    fn switch_release(&mut self, good: Option<ReleaseIdentity>, change: &Change, started_at: Time) {
        match good {
            Some(good) => {
                let replaced_id = self.current_id().filter(|current| *current > good.release);
                self.roll_back_to(good, replaced_id, change.manager.as_ref())
            }
            None => self.begin_release(started_at, change.format_headline().into(), Some(change)),
        }
    }

    fn handle_template_change(&mut self, change: &Change, changed_at: Time) {
        self.has_read_change = true;
        let template = self.state.object.private_state.release_digest();
        let is_restart = self
            .current
            .as_ref()
            .map_or(change.fields.iter().all(FieldChange::is_restart), |current| current.template == template);
        if is_restart {
            let annotations = self.state.object.annotations.clone();
            self.current = Some(ReleaseIdentity {
                annotations,
                ..self.current.take().unwrap_or(self.build_identity(self.now, true))
            });
            return;
        }
        self.switch_release(self.find_last_good(|identity| identity.template == template), change, changed_at);
        // The controller's status can arrive before the spec change that caused it.
        if let Some(attempt) = self.state.open_attempt().filter(|attempt| attempt.trigger == Trigger::Pending) {
            self.assign_attempt(attempt);
        }
        self.finalize_replaced_releases();
    }

    /// A controller reports tracked config only once it has begun the attempt for it.
    fn handle_inputs_change(&mut self, change: &Change) {
        self.has_read_change = true;
        let (private_state, attempt) = (&self.state.object.private_state, self.state.attempt.as_ref());
        let (template, inputs) = (private_state.release_digest(), private_state.inputs_digest());
        let is_same_attempt = self
            .current_release()
            .is_some_and(|release| release.attempts.iter().eq(attempt.map(|attempt| &attempt.id)));
        match &mut self.current {
            Some(current) if is_same_attempt || current.inputs == inputs => current.inputs = inputs,
            _ => {
                self.switch_release(
                    self.find_last_good(|identity| (identity.template, identity.inputs) == (template, inputs)),
                    change,
                    self.now,
                );
                attempt.into_iter().for_each(|attempt| self.assign_attempt(attempt));
                self.finalize_replaced_releases();
            }
        }
    }

    /// The template was missing at the first attempt, or its digests were cleared, so only new images imply a release.
    fn handle_template_discovery(&mut self) {
        let (object, attempt) = (&self.state.object, self.state.attempt.as_ref());
        let is_known = self.state.releases.open.iter().any(|release| release.images == object.images);
        if !is_known
            && attempt.is_some_and(|attempt| {
                !attempt.images.is_empty() && !attempt.rolled_back && attempt.images != object.images
            })
        {
            self.begin_release(self.now, "a change that was not seen".into(), None);
        }
        if let Some(current) = &mut self.current {
            (current.template, current.annotations) =
                (object.private_state.release_digest(), object.annotations.clone());
        }
        if let Some(release) = self.current_release().filter(|release| release.images.is_empty()) {
            release.images = object.images.clone();
        }
    }

    /// Assigns `attempt` to the current release, and removes it from all others.
    fn assign_attempt(&mut self, attempt: &Attempt) {
        self.open.iter_mut().for_each(|release| release.attempts.retain(|id| *id != attempt.id));
        if let Some(release) = self.current_release().filter(|release| release.rolled_out_at.is_none()) {
            if release.attempts.is_empty() {
                release.revision = attempt.revision.clone();
            }
            push_bounded(&mut release.attempts, attempt.id, MAX_ATTEMPTS_PER_RELEASE);
        }
    }

    fn handle_attempt_start(&mut self, attempt: &Attempt, key: Option<&WorkloadKey>) {
        let state = self.state;
        if matches!(attempt.trigger, Trigger::Created | Trigger::FirstObserved) {
            let template = state.object.private_state.release_digest();
            let was_member = !state.linked_objects.is_empty() && key.is_some_and(|key| !key.workload.kind.can_adopt());
            match self.find_last_good(|identity| identity.template == template) {
                Some(good) => {
                    self.current = Some(ReleaseIdentity { annotations: state.object.annotations.clone(), ..good })
                }
                None if attempt.preexisting || (was_member && attempt.trigger == Trigger::FirstObserved) => {
                    let good = attempt.outcome.is_none_or(|outcome| outcome == Outcome::Succeeded);
                    self.current = Some(ReleaseIdentity {
                        revision: attempt.revision.clone(),
                        ..self.build_identity(attempt.started_at, good)
                    });
                }
                None => self.begin_release(attempt.started_at, attempt.description.clone(), None),
            }
        }
        self.assign_attempt(attempt);
    }

    fn handle_attempt_explanation(&mut self, attempt: &Attempt) {
        if let Some(release) = self.open.iter_mut().find(|release| release.attempts.first() == Some(&attempt.id)) {
            release.revision = attempt.revision.clone();
        }
        // The controller has reused a revision whose template was never observed, or was observed in another form.
        let Some((revision, current)) = attempt.rollback_target().zip(self.current.clone()) else { return };
        let mut others = self.state.releases.identities.iter().filter(|identity| identity.release != current.release);
        let target = others.clone().rfind(|identity| identity.revision == revision);
        if target.is_some_and(|target| !target.is_good) || others.any(|identity| identity.template == current.template)
        {
            return;
        }
        let Some(manager) =
            self.current_release().filter(|release| release.result == Pending).map(|release| release.manager.clone())
        else {
            return;
        };
        let replaced_id = self.state.releases.identities.iter().rev().nth(1).map(|identity| identity.release);
        let release = target.map_or(current.release, |target| target.release);
        self.withdraw_release(false);
        let replaced_id = replaced_id.filter(|replaced_id| target.is_none_or(|target| *replaced_id > target.release));
        self.roll_back_to(
            ReleaseIdentity { release, is_good: true, revision: attempt.revision.clone(), ..current },
            replaced_id,
            manager.as_ref(),
        );
    }

    fn handle_attempt_end(&mut self, attempt: &Attempt) {
        let (state, now, at) = (self.state, self.now, attempt.ended_at.unwrap_or(self.now));
        let attempt_release = self.open.iter_mut().find(|release| release.attempts.last() == Some(&attempt.id));
        match (attempt_release, attempt.outcome) {
            (Some(release), Some(Outcome::Succeeded)) => {
                release.rolled_out_at = Some(at.max(release.started_at));
                release.result = if release.result == Failed { Failed } else { Good };
            }
            (Some(release), Some(outcome @ (Outcome::Failed | Outcome::Aborted))) => {
                let reason = match (&attempt.cause, &attempt.aborted_by) {
                    (Some(cause), _) => cause.to_string(),
                    (None, Some(manager)) => format!("aborted by {manager}"),
                    (None, None) => outcome.to_string(),
                };
                let faults = get_release_faults(release, state, now).map(|fault| fault.since);
                mark_failed(
                    release,
                    reason,
                    faults.chain(state.attempt_progress.first_fault_at).fold(at, Time::min),
                    at,
                );
            }
            _ => {}
        }
        self.finalize_replaced_releases();
        if attempt.outcome == Some(Outcome::Succeeded) {
            let current = self.current_id();
            // A failed release that is rolled out again has recovered only if no finding blocks the recovery.
            let has_recovered = |release: &Release| match Some(release.started_at) == current {
                true => !state.findings.iter().any(blocks_recovery),
                false => !release.attempts.contains(&attempt.id),
            };
            self.mark_recovered(at, has_recovered);
        }
        self.recover_if_rolled_back();
    }

    fn handle_finding(&mut self, event: FindingEvent, finding: &Finding) {
        let is_blamed = |release: &&mut Release| {
            finding.blame == Blame::Release
                && finding.attempt.is_some_and(|attempt| release.attempts.contains(&attempt))
                && release.rolled_out_at.is_none_or(|at| finding.since <= at + BLAME_WINDOW)
        };
        let (state, now) = (self.state, self.now);
        if let Some(release) = self.open.iter_mut().find(is_blamed) {
            let faults = get_release_faults(release, state, now).map(|fault| fault.since);
            let first_fault_at =
                state.attempt_progress.first_fault_at.filter(|_| finding.kind == FindingKind::RolloutFailed);
            let since = faults.chain(first_fault_at).fold(finding.since, Time::min);
            mark_failed(release, format!("{}: {}", finding.kind, finding.cause), since, now);
        }
        let has_succeeded = state.attempt.as_ref().is_some_and(|attempt| attempt.outcome == Some(Outcome::Succeeded));
        if event == FindingEvent::Resolved && has_succeeded && !state.findings.iter().any(blocks_recovery) {
            let current = self.current_id();
            self.mark_recovered(finding.ended_at().unwrap_or(now), |release| Some(release.started_at) == current);
        }
        self.recover_if_rolled_back();
    }

    /// Detects recovery after a rollback by the controller, which starts no attempt.
    fn recover_if_rolled_back(&mut self) {
        let WorkloadState { attempt: Some(attempt), object, findings, .. } = self.state else { return };
        let replicas = &object.replicas;
        let still_serves =
            replicas.revisions.iter().any(|count| count.revision == attempt.revision && count.serving > 0);
        let is_active = |finding: &Finding| {
            finding.ended_at().is_none() && (finding.users_affected || finding.kind == FindingKind::FailedPromotion)
        };
        if attempt.rolled_back
            && replicas.serving >= replicas.size.max(1)
            && !still_serves
            && !findings.iter().any(is_active)
        {
            let cleared = findings
                .iter()
                .filter(|finding| finding.kind != FindingKind::RolloutFailed)
                .filter_map(Finding::ended_at);
            self.mark_recovered(cleared.chain(attempt.ended_at).fold(object.replicas_at, Time::max), |_| true);
        }
    }

    fn mark_recovered(&mut self, at: Time, has_recovered: impl Fn(&Release) -> bool) {
        let failed = self.open.iter_mut().filter(|release| release.awaits_recovery() && has_recovered(release));
        failed
            .flat_map(|release| &mut release.failure)
            .for_each(|failure| failure.recovered_at = Some(at.max(failure.since)));
    }

    /// Sets the result of each replaced release once the controller has stopped working on it.
    fn finalize_replaced_releases(&mut self) {
        let (state, now, current) = (self.state, self.now, self.current_id());
        for release in
            self.open.iter_mut().filter(|release| release.result == Pending && Some(release.started_at) != current)
        {
            if state.open_attempt().is_none_or(|attempt| !release.attempts.contains(&attempt.id)) {
                release.result = Replaced;
                mark_failed_if_pods_fail(release, state, now);
            }
        }
    }

    fn withdraw_release(&mut self, even_if_ended: bool) {
        if let Some(release) = self.current_release().filter(|release| even_if_ended || release.result == Pending) {
            release.result = Withdrawn;
        }
    }
}

fn blocks_recovery(finding: &Finding) -> bool {
    finding.ended_at().is_none() && (finding.users_affected || finding.blame == Blame::Release)
}

/// If `release` already has a failure, that failure is kept.
fn mark_failed(release: &mut Release, reason: String, since: Time, detected_at: Time) {
    let since = since.max(release.started_at);
    release.result = Failed;
    release.failure.get_or_insert(Box::new(ReleaseFailure {
        reason,
        since,
        detected_at: detected_at.max(since),
        recovered_at: None,
    }));
}

/// The pod faults of `release` that began early enough to be attributed to it.
fn get_release_faults<'a>(
    release: &Release,
    state: &'a WorkloadState,
    now: Time,
) -> impl Iterator<Item = &'a PodFault> + use<'a> {
    let (revision, until) = (release.revision.clone(), release.rolled_out_at.map_or(now, |at| at + BLAME_WINDOW));
    state.object.faults.iter().filter(move |fault| {
        let reason = fault.cause.reason;
        fault.revision == revision
            && fault.since <= until
            && (!(reason.is_generic() || reason.is_transient()) || now - fault.since >= TRANSIENT_FAULT_TIMEOUT)
    })
}

fn mark_failed_if_pods_fail(release: &mut Release, state: &WorkloadState, now: Time) {
    if let Some(fault) = get_release_faults(release, state, now).min_by_key(|fault| fault.since) {
        mark_failed(release, format!("replaced or deleted while failing: {}", fault.cause), fault.since, now);
    }
}
