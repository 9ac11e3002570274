//! Applies records to the state of one workload.

use crate::model::{
    Attempt, AttemptEvent, AttemptProgress, BLAME_WINDOW, Blame, Change, EarlierAttempt, EditKind, Finding,
    FindingEvent, HoldKind, Labels, LinkEvent, ObjectState, Outcome, PhaseChange, PhaseState, PodFault, PresenceEvent,
    PrivateState, ProgressMark, Reason, Record, RecordPayload, Release, ReleaseIdentity, ReleaseResult, Releases,
    Replicas, RequestKind, TemplateSummary, TemplateWrite, Time, TimeDelta, Trigger, WorkloadState, dedup_key,
    push_bounded, stable_hash,
};

const MAX_EARLIER_ATTEMPTS: usize = 4;
const MAX_SERVED_RELEASES: usize = 3;
const MAX_RECENT_EVENTS: usize = 24;
const MAX_RECENT_ANALYSES: usize = 256;
const MAX_RECENT_CHANGES: usize = 64;
const MAX_OPEN_RELEASES: usize = 8;
/// Slightly more than a Deployment's default `revisionHistoryLimit`.
const MAX_RELEASE_IDENTITIES: usize = 12;

impl ObjectState {
    /// Stores the writer and time of `change` on the served release it replaces. `private_state` has the old template.
    fn mark_replaced(&mut self, change: &Change, is_inferred: bool) {
        let Some(template) = self.private_state.template.as_ref().filter(|_| !self.served_releases.is_empty()) else {
            return;
        };
        let (template, inputs) = (
            TemplateSummary::from_template(template, &Labels::default()),
            self.private_state.inputs.clone().unwrap_or_default(),
        );
        for release in self.served_releases.iter_mut().filter(|release| release.matches(&template, &inputs)) {
            let (manager, time) = (change.manager.clone(), change.written_at.filter(|_| !is_inferred));
            release.replaced_by = Some(Box::new(TemplateWrite { manager, time }));
        }
    }
}

impl WorkloadState {
    pub fn apply(&mut self, record: &Record) {
        let time = record.time;
        self.updated_at = time;
        match &record.payload {
            RecordPayload::Workload { event: PresenceEvent::Deleted | PresenceEvent::Unwatched, .. } => {
                self.reset_object(Some(time))
            }
            RecordPayload::Workload { uid, conditions, .. } => {
                self.reset_object(None);
                self.object.since = time;
                (self.object.uid, self.object.conditions, self.object.parent) = (uid.clone(), conditions.clone(), None);
            }
            RecordPayload::Link { event, parent, member, served_through } => {
                let is_member = record.key.as_ref().is_some_and(|key| key.workload == *member);
                let other = if is_member { parent } else { member };
                if !self.linked_objects.contains(other) {
                    push_bounded(&mut self.linked_objects, other.clone(), 8);
                }
                if is_member {
                    self.reset_object(None);
                    self.object.parent = (*event == LinkEvent::Adopted).then(|| parent.clone());
                    self.abandoned = served_through.clone().map(|services| Box::new((time, services)));
                }
            }
            RecordPayload::Profile(profile) => {
                if profile.annotations != self.object.profile.annotations {
                    (self.object.annotations, self.object.annotated_at) = (profile.annotations.clone(), time);
                }
                self.object.profile = profile.clone();
            }
            RecordPayload::PrivateState(private_state) => {
                self.object.private_state = PrivateState {
                    template: private_state.template.clone().or(self.object.private_state.template.take()),
                    ..(**private_state).clone()
                };
                if let Some(template) = &private_state.template {
                    self.object.images = template.main_images();
                }
                if let Some(current) = self.releases.identities.last_mut().filter(|current| current.inputs.is_none()) {
                    current.inputs = private_state.inputs_digest();
                }
                if private_state.latest_digest == private_state.attempted_digest {
                    self.object.pending_change = None;
                }
            }
            RecordPayload::Served(release) => {
                self.object.served_releases.retain(|existing| !existing.matches(&release.template, &release.inputs));
                push_bounded(&mut self.object.served_releases, (**release).clone(), MAX_SERVED_RELEASES);
            }
            RecordPayload::Change(change) => {
                self.object.mark_replaced(change, record.inferred);
                if self.object.private_state.latest_digest.is_none() {
                    self.object.images = change.apply_to_images(&self.object.images);
                }
                self.object.pending_change = Some((time, change.format_headline().into()));
                self.object.is_restart_pending =
                    matches!(&change.fields[..], [field] if field.is_restart() && field.edit != EditKind::Removed);
                self.releases.pending_change = Some(change.clone());
                self.attempt_progress.phase_changes = Vec::new();
            }
            RecordPayload::Attempt { event, state, progressed_at } => {
                self.apply_attempt(*event, state, progressed_at.unwrap_or(time))
            }
            RecordPayload::Release(release) => self.releases.apply_release(release),
            RecordPayload::Identity(identity) => {
                self.object.annotations = identity.annotations.clone();
                self.releases.apply_identity(identity);
            }
            RecordPayload::Phase { to, failed, since, .. } => {
                self.apply_phase(PhaseState { name: to.clone(), since: time, failed: *failed }, *since)
            }
            RecordPayload::Condition { condition, status, reason, .. } => {
                let state = status.as_ref().map(|status| format!("{status}/{reason}"));
                let others = self.object.conditions.iter().filter(|(name, _)| name != condition);
                self.object.conditions =
                    others.chain(state.as_deref().map(|state| (condition.as_str(), state))).collect();
            }
            RecordPayload::Step { to, .. } => {
                self.object.step = to.clone().map(|step| (step, time));
                if to.is_some() && *to != self.attempt_progress.last_progress.step {
                    // At an attempt's first step, the recorded count is still that of the previous revision.
                    (self.attempt_progress.last_progress.at, self.attempt_progress.last_progress.max_available) =
                        (time, self.attempt_progress.last_progress.max_available.min(self.object.replicas.available));
                    (self.attempt_progress.last_progress.step, self.attempt_progress.phase_changes) =
                        (to.clone(), Vec::new());
                }
            }
            RecordPayload::Weight { to, .. } => self.object.weight = Some(*to),
            RecordPayload::Scale(scale) => {
                self.object.scales.retain(|(at, _)| time - *at < TimeDelta::hours(1));
                push_bounded(&mut self.object.scales, (time, scale.clone()), MAX_RECENT_CHANGES);
                self.attempt_progress.phase_changes = Vec::new();
            }
            RecordPayload::Request { request, since, pending, manager } => {
                if *request == RequestKind::Abort && *pending {
                    self.attempt_progress.aborted_by = manager.clone();
                }
                self.object.requests.retain(|(kind, _)| kind != request);
                if *pending {
                    self.object.requests.push((*request, *since));
                }

                self.attempt_progress.phase_changes = Vec::new();
            }
            RecordPayload::Hold { hold, ended: false } => self.object.hold = Some(hold.clone()),
            RecordPayload::Hold { hold, ended: true } => {
                self.object.hold = None;
                self.attempt_progress.last_progress.at = time;
                if let Some(attempt) =
                    self.attempt.as_mut().filter(|attempt| attempt.is_open() && hold.kind != HoldKind::Timed)
                {
                    attempt.wait_duration = attempt.wait_duration + (time - hold.since.max(attempt.started_at));
                }
            }
            RecordPayload::Pods(fault) => {
                self.object.faults.retain(|existing| {
                    (&existing.revision, existing.cause.reason) != (&fault.revision, fault.cause.reason)
                });
                if fault.count > 0 {
                    self.object.faults.push(fault.clone());
                    let (reason, attempt_revision) =
                        (fault.cause.reason, self.open_attempt().map(|attempt| &attempt.revision));
                    if attempt_revision == Some(&fault.revision) && !reason.is_generic() && !reason.is_transient() {
                        self.attempt_progress.first_fault_at.get_or_insert(fault.since);
                    }
                } else {
                    self.object.faults.shrink_to_fit();
                    self.attempt_progress.past_fault = Some(Box::new((fault.cause.clone(), time)));
                }
            }
            RecordPayload::Replicas(replicas) => self.apply_replicas(replicas, time),
            RecordPayload::Startup { since, ready_at, .. } => {
                self.attempt_progress.startup_count = self.attempt_progress.startup_count.saturating_add(1);
                self.attempt_progress.slowest_startup =
                    self.attempt_progress.slowest_startup.max(Some(*ready_at - *since));
            }
            RecordPayload::Analysis(analysis) => push_bounded(
                &mut self.attempt_progress.recorded_analyses,
                dedup_key(&analysis.name, ""),
                MAX_RECENT_ANALYSES,
            ),
            RecordPayload::Event { reason, message, .. } => {
                push_bounded(&mut self.attempt_progress.recorded_events, dedup_key(reason, message), MAX_RECENT_EVENTS);
                self.attempt_progress.first_fault_at.get_or_insert(time);
            }
            RecordPayload::Finding { event, finding } => self.apply_finding(*event, finding),
            RecordPayload::State(state) => *self = Self { updated_at: time, ..(**state).clone() },
            RecordPayload::Gap { .. }
            | RecordPayload::WatchCoverage { .. }
            | RecordPayload::Controller { .. }
            | RecordPayload::Watching
            | RecordPayload::Omitted { .. }
            | RecordPayload::Recovery { .. }
            | RecordPayload::Rekeyed => {}
        }
    }

    /// A copy with only the fields that the workload's table row and verdict depend on.
    pub fn to_summary(&self) -> Self {
        let object = ObjectState {
            private_state: PrivateState::default(),
            served_releases: Vec::new(),
            conditions: Labels::default(),
            scales: Vec::new(),
            ..self.object.clone()
        };
        Self {
            object,
            earlier_attempts: Vec::new(),
            attempt_progress: AttemptProgress::default(),
            releases: Releases::default(),
            ..self.clone()
        }
    }

    pub fn clear_digests(&mut self) {
        let PrivateState { services, controller, .. } = std::mem::take(&mut self.object.private_state);
        self.object.served_releases.clear();
        self.releases.identities.iter_mut().for_each(|existing| (existing.template, existing.inputs) = (None, None));
        self.object.private_state = PrivateState { services, controller, ..PrivateState::default() };
    }

    /// Clears the object's state, and keeps the fields that belong to the workload's name.
    fn reset_object(&mut self, deleted: Option<Time>) {
        let previous = std::mem::take(self);
        *self = Self {
            deleted_at: deleted,
            updated_at: previous.updated_at,
            linked_objects: previous.linked_objects,
            earlier_attempts: previous.earlier_attempts,
            findings: previous.findings,
            releases: Releases {
                evaluated_count: previous.releases.evaluated_count,
                failed_count: previous.releases.failed_count,
                ..Releases::default()
            },
            abandoned: if deleted.is_none() { previous.abandoned } else { None },
            ..Self::default()
        };

        self.push_earlier_attempt(previous.attempt, None);
    }

    fn push_earlier_attempt(&mut self, attempt: Option<Attempt>, template: Option<u64>) {
        if let Some(Attempt { id, revision, started_at, ended_at, .. }) = attempt {
            let ended_at = ended_at.unwrap_or(self.updated_at);
            push_bounded(
                &mut self.earlier_attempts,
                EarlierAttempt { id, revision, template, started_at, ended_at },
                MAX_EARLIER_ATTEMPTS,
            );
        }
    }

    fn apply_attempt(&mut self, event: AttemptEvent, attempt: &Attempt, progressed_at: Time) {
        // An export has no private state records, which are the usual source of the template's images.
        if self.object.private_state.latest_digest.is_none() && !attempt.images.is_empty() {
            self.object.images = attempt.images.clone();
        }
        // A record of store format 1 names no images.
        let images = match &self.attempt {
            _ if !attempt.images.is_empty() && attempt.images != self.object.images => &attempt.images,
            Some(existing) if attempt.images.is_empty() && existing.id == attempt.id => &existing.images,
            _ => &self.object.images,
        };
        let images = images.clone();
        let previous = self.attempt.replace(Attempt { images: images.clone(), ..attempt.clone() });
        if event != AttemptEvent::Ended {
            self.releases
                .identities
                .last_mut()
                .into_iter()
                .for_each(|current| current.revision = attempt.revision.clone());
        }
        if attempt.outcome == Some(Outcome::Succeeded) {
            self.object.startup_duration = self.attempt_progress.slowest_startup.or(self.object.startup_duration);
            self.object.rolled_out =
                Some(Box::new((attempt.revision.clone(), images.clone(), attempt.annotations.clone())));
        }
        if event == AttemptEvent::Started {
            let was_failing = |fault: &PodFault| fault.cause.reason.is_crash() || fault.cause.reason == Reason::Evicted;
            if let Some(previous) = previous
                .as_ref()
                .filter(|previous| previous.ended_at.is_some_and(|ended| attempt.started_at <= ended + BLAME_WINDOW))
                && self.object.faults.iter().any(was_failing)
            {
                self.set_release_failed(previous, true);
            }
            self.push_earlier_attempt(previous, self.object.private_state.attempted_digest);
            let is_first_observed = attempt.trigger == Trigger::FirstObserved;
            let (max_available, phases) = match is_first_observed {
                true => {
                    (self.object.replicas.available, self.object.phase.iter().map(|phase| phase.name.clone()).collect())
                }
                false => (0, Vec::new()),
            };
            let progress = ProgressMark { at: progressed_at, max_available, phases, step: None };
            let previous = std::mem::take(&mut self.attempt_progress);
            let (recorded, analyses) = if is_first_observed {
                (previous.recorded_events, previous.recorded_analyses)
            } else {
                Default::default()
            };
            self.attempt_progress = AttemptProgress {
                last_progress: progress,
                recorded_events: recorded,
                recorded_analyses: analyses,
                ..AttemptProgress::default()
            };
        }
        if let (AttemptEvent::Ended, Some(outcome)) = (event, attempt.outcome) {
            *self.object.outcomes.entry(outcome) += 1;
        }
    }

    /// Does nothing if `attempt` only restored a release that had served before it.
    fn set_release_failed(&mut self, attempt: &Attempt, failed: bool) {
        for release in &mut self.object.served_releases {
            if release.attempt == Some(attempt.id) && release.since >= attempt.started_at {
                release.failed = failed;
            }
        }
    }

    fn apply_phase(&mut self, phase: PhaseState, first_since: Time) {
        let time = phase.since;
        let Some(previous) = self.object.phase.take() else {
            self.object.phase = Some(PhaseState { since: first_since, ..phase });
            return;
        };
        self.object.transition_count += 1;
        let failed_for = (previous.failed && !phase.failed && !self.attempt_progress.phase_changes.is_empty())
            .then(|| time - previous.since);
        self.attempt_progress.phase_changes.retain(|change| time - change.time < TimeDelta::hours(24));
        push_bounded(
            &mut self.attempt_progress.phase_changes,
            PhaseChange { time, from: previous.name, to: phase.name.clone(), failed_for },
            MAX_RECENT_CHANGES,
        );
        if !phase.failed && !self.attempt_progress.last_progress.phases.contains(&phase.name) {
            push_bounded(&mut self.attempt_progress.last_progress.phases, phase.name.clone(), 12);
            (self.attempt_progress.last_progress.at, self.attempt_progress.last_progress.max_available) = (time, 0);
        }
        self.object.phase = Some(phase);
    }

    fn apply_replicas(&mut self, replicas: &Replicas, time: Time) {
        if replicas.available > self.attempt_progress.last_progress.max_available {
            (self.attempt_progress.last_progress.at, self.attempt_progress.last_progress.max_available) =
                (time, replicas.available);
        }
        if replicas.serving > 0 || replicas.size == 0 {
            self.object.down_since = None;
        } else if self.object.replicas.serving > 0 && self.object.replicas.size > 0 {
            self.object.down_since = Some(time);
        }
        if replicas.serving > 0 {
            self.abandoned = None;
        }
        (self.object.replicas, self.object.replicas_at) = (replicas.clone(), time);
    }

    fn apply_finding(&mut self, event: FindingEvent, finding: &Finding) {
        self.findings.retain(|open| (open.kind, &open.subject) != (finding.kind, &finding.subject));
        if event != FindingEvent::Resolved {
            self.findings.push(finding.clone());
            self.findings.sort_by_key(Finding::get_sort_key);
        }
        self.findings.shrink_to_fit();
        // If a fault ends without another rollout, the release did not cause it, so its `failed` flag is cleared.
        if let Some(attempt) = self.attempt.clone().filter(|attempt| Some(attempt.id) == finding.attempt) {
            let blames_release = |open: &Finding| open.attempt == finding.attempt && open.blame == Blame::Release;
            self.set_release_failed(&attempt, self.findings.iter().any(blames_release));
        }
        let matching_attempt =
            self.attempt.as_mut().filter(|attempt| attempt.is_open() && Some(attempt.id) == finding.attempt);
        if let (FindingEvent::Opened, Some(attempt)) = (event, matching_attempt) {
            push_bounded(&mut attempt.findings, (finding.kind, finding.opened_at), MAX_RECENT_EVENTS);
        }
    }
}

impl PrivateState {
    /// Unlike `Template::digest`, this is unchanged by a rollout restart.
    pub fn release_digest(&self) -> Option<u32> {
        Some(TemplateSummary::from_template(self.template.as_ref()?, &Labels::default()).digests?.release)
    }

    pub fn inputs_digest(&self) -> Option<u32> {
        Some(stable_hash(&[self.inputs.as_ref()?.as_str()]) as u32)
    }
}

impl Releases {
    fn apply_identity(&mut self, identity: &ReleaseIdentity) {
        self.identities.retain(|existing| existing.release != identity.release);
        push_bounded(&mut self.identities, identity.clone(), MAX_RELEASE_IDENTITIES);
        self.pending_change = None;
    }

    fn apply_release(&mut self, release: &Release) {
        let position = self.open.iter().position(|open| open.started_at == release.started_at);
        let previous = position.map(|position| std::mem::replace(&mut self.open[position], release.clone()).result);
        if previous.is_none() {
            push_bounded(&mut self.open, release.clone(), MAX_OPEN_RELEASES);
        }
        let count_transition = |predicate: fn(ReleaseResult) -> bool| {
            u32::from(predicate(release.result) && !previous.is_some_and(predicate))
        };
        self.evaluated_count += count_transition(ReleaseResult::is_good_or_failed);
        self.failed_count += count_transition(|result| result == ReleaseResult::Failed);

        // A failed release is still a valid rollback target if a later retry succeeded.
        let is_good = release.rolled_out_at > release.failure.as_ref().map(|failure| failure.detected_at);
        self.identities
            .iter_mut()
            .filter(|existing| existing.release == release.started_at)
            .for_each(|existing| existing.is_good = is_good);

        self.open.retain(|open| open.result != ReleaseResult::Withdrawn);
        let last_ended =
            self.open.iter().rfind(|open| open.result != ReleaseResult::Pending).map(|open| open.started_at);
        self.open.retain(|open| {
            open.result == ReleaseResult::Pending || open.awaits_recovery() || Some(open.started_at) == last_ended
        });
        self.open.shrink_to_fit();
    }
}
