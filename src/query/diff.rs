//! What changed between two revisions, and how their pods behave.

use super::{
    DiffRequest, MAX_RECORDS, QueryError, QueryResponse, Snapshot, report::compute_median, resolve::Application,
    resolve_name,
};
use crate::{
    model::{
        Attempt, AttemptId, Cause, CompactString, EditKind, FieldChange, Images, Labels, Outcome, Record,
        RecordPayload, RecordType, ReleaseResult, Replicas, Template, Time, TimeDelta, WorkloadKey,
    },
    store::Selection,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct RevisionDiff {
    #[serde(flatten)]
    pub key: WorkloadKey,
    pub from: RevisionSummary,
    pub to: RevisionSummary,
    pub changes: Vec<FieldChange>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RevisionSummary {
    /// Empty for a spec that the controller has not observed yet.
    pub revision: CompactString,
    pub images: Images,
    pub annotations: Labels,
    pub started_at: Time,
    /// The result of the revision's release. `None` if the revision was not a release.
    pub result: Option<ReleaseResult>,
    /// The median time from pod creation to readiness, over up to three pods.
    pub startup_seconds: Option<TimeDelta>,
    /// The highest restart count of the revision's pods at any one time. `None` if no pod was counted.
    pub restarts: Option<u32>,
    pub oom_kills: Option<u32>,
    pub fault: Option<Cause>,
    /// The last value of each metric of its analyses.
    pub analysis: Labels,
}

/// One attempt, or a spec that has no attempt yet.
#[derive(Clone, Default)]
struct SpecVersion {
    summary: RevisionSummary,
    attempt: Option<AttemptId>,
    succeeded: bool,
    template: Option<Template>,
    inputs: Option<Labels>,
    /// Digests of different epochs cannot be compared.
    epoch: usize,
    startup_durations: Vec<TimeDelta>,
}

/// An application's versions, oldest first.
#[derive(Default)]
struct VersionHistory {
    versions: Vec<SpecVersion>,
    current_spec: SpecVersion,
    /// The latest replica counts. They can include a revision before its attempt has begun.
    replicas: Replicas,
}

impl VersionHistory {
    fn apply(&mut self, record: Record) {
        let Self { versions, current_spec, .. } = self;
        let attempt_version =
            versions.iter().rposition(|version| version.attempt.is_some() && version.attempt == record.attempt);
        match (record.payload, attempt_version.map(|index| &mut versions[index])) {
            (RecordPayload::Rekeyed, _) => current_spec.epoch += 1,
            (RecordPayload::PrivateState(private_state), _) => {
                if let Some(template) = private_state.template {
                    current_spec.summary = RevisionSummary {
                        images: template.main_images(),
                        started_at: record.time,
                        ..RevisionSummary::default()
                    };
                    current_spec.template = Some(template);
                }
                current_spec.inputs = private_state.inputs;
                let is_current_version = |version: &&mut SpecVersion| {
                    private_state.attempted_digest == private_state.latest_digest || version.template.is_none()
                };
                if let Some(version) = versions.last_mut().filter(is_current_version) {
                    (version.template, version.inputs, version.epoch) =
                        (current_spec.template.clone(), current_spec.inputs.clone(), current_spec.epoch);
                    version.summary.images = current_spec.summary.images.clone();
                }
            }
            (RecordPayload::Attempt { state, .. }, attempt_version) => {
                let version = match attempt_version {
                    Some(version) => version,
                    None => versions.push_mut(SpecVersion { attempt: Some(state.id), ..current_spec.clone() }),
                };
                version.succeeded = state.outcome == Some(Outcome::Succeeded);
                let Attempt { revision, images, annotations, started_at, .. } = *state;
                let images = if images.is_empty() { version.summary.images.clone() } else { images };
                version.summary =
                    RevisionSummary { revision, images, annotations, started_at, ..version.summary.clone() };
                self.update_restart_counts();
            }
            (RecordPayload::Startup { since, ready_at, .. }, Some(version)) => {
                version.startup_durations.push(ready_at - since);
                version.summary.startup_seconds = compute_median(&mut version.startup_durations);
            }
            (RecordPayload::Analysis(analysis), Some(SpecVersion { summary, .. })) => {
                let earlier = summary.analysis.iter().filter(|(name, _)| analysis.values.get(name).is_none());
                summary.analysis = earlier.chain(analysis.values.iter()).collect();
            }
            (RecordPayload::Pods(fault), _) if fault.count > 0 => {
                let summary = self.find_summary_mut(&fault.revision, &Images::default());
                summary
                    .into_iter()
                    .filter(|summary| {
                        summary.fault.as_ref().is_none_or(|existing| fault.cause.reason < existing.reason)
                    })
                    .for_each(|summary| summary.fault = Some(fault.cause.clone()));
            }
            (RecordPayload::Replicas(replicas), _) => {
                self.replicas = replicas;
                self.update_restart_counts();
            }
            _ => {}
        }
    }

    fn update_restart_counts(&mut self) {
        // Replica counts in store format 1 have neither images nor restarts.
        for count in self.replicas.revisions.clone().iter().filter(|count| !count.images.is_empty()) {
            if let Some(summary) = self.find_summary_mut(&count.revision, &count.images) {
                (summary.restarts, summary.oom_kills) =
                    (summary.restarts.max(Some(count.restarts)), summary.oom_kills.max(Some(count.oom_kills)));
            }
        }
    }

    /// Looks up by `revision`, then by `images`: pods created from a copy of the template have different revisions.
    fn find_summary_mut(&mut self, revision: &str, images: &Images) -> Option<&mut RevisionSummary> {
        let find_by_images = || self.versions.iter().rposition(|version| version.summary.images == *images);
        let index =
            self.versions.iter().rposition(|version| version.summary.revision == revision).or_else(find_by_images)?;
        Some(&mut self.versions[index].summary)
    }

    /// The latest release, even if it has since been rolled back.
    fn find_latest_release(&self) -> &SpecVersion {
        let is_new = !self.versions.iter().any(|version| version.is_same_release(&self.current_spec));
        let attempted = self.versions.iter().rfind(|version| version.summary.result.is_some()).or(self.versions.last());
        attempted.filter(|_| !is_new || self.current_spec.template.is_none()).unwrap_or(&self.current_spec)
    }
}

impl SpecVersion {
    fn changes_since(&self, previous: &Self) -> Option<Vec<FieldChange>> {
        let (old, new) =
            previous.template.as_ref().zip(self.template.as_ref()).filter(|_| previous.epoch == self.epoch)?;
        let inputs =
            previous.inputs.as_ref().zip(self.inputs.as_ref()).map(|(old, new)| FieldChange::diff_inputs(old, new));
        Some(new.diff_from(old).into_iter().chain(inputs.into_iter().flatten()).collect())
    }

    fn is_same_release(&self, other: &Self) -> bool {
        let same_images = self.summary.images == other.summary.images;
        self.changes_since(other).map_or(same_images, |changes| changes.iter().all(FieldChange::is_restart))
    }
}

impl Snapshot {
    fn load_version_history(
        &self,
        application: &Application,
        request: &DiffRequest,
    ) -> Result<(VersionHistory, Vec<String>), QueryError> {
        const TYPES: &[RecordType] = {
            use RecordType::*;
            &[PrivateState, Rekeyed, Attempt, Startup, Analysis, Pods, Replicas]
        };
        // The latest release and the good one before it need only the recent records.
        let mut good_releases: Vec<_> = application
            .state
            .releases
            .identities
            .iter()
            .filter(|known_release| known_release.is_good)
            .map(|known_release| known_release.release)
            .collect();
        good_releases.sort();
        let since = good_releases.into_iter().nth_back(2).filter(|_| request.revision.is_none());
        let page = self.log.read(
            &Selection::from_keys([&application.key]).with_types(TYPES).with_range(since, None, 0),
            MAX_RECORDS,
            |_| true,
        );
        let (mut version_history, mut warnings) = (VersionHistory::default(), page.collect_warnings());
        page.records.into_iter().for_each(|record| version_history.apply(record));
        let selection = Selection::from_keys([&application.key]).with_range(since, None, 0);
        warnings.extend(self.log.for_each_release(&selection, |_, release| {
            let release_versions = version_history
                .versions
                .iter_mut()
                .filter(|version| version.attempt.is_some_and(|id| release.attempts.contains(&id)));
            release_versions.for_each(|version| version.summary.result = Some(release.result));
        }));
        Ok((version_history, warnings))
    }

    pub fn diff_revisions(&self, request: &DiffRequest) -> Result<QueryResponse<RevisionDiff>, QueryError> {
        let name = request.name.as_ref().ok_or_else(|| QueryError::Invalid("the name parameter is required".into()))?;
        let application = resolve_name(&self.projection, &self.log, name, &request.namespace, &request.prefer)?;
        let ((version_history, mut warnings), key) =
            (self.load_version_history(&application, request)?, application.key);
        let versions = &version_history.versions;
        let find_revision = |revision: &String| {
            versions.iter().rfind(|version| version.summary.revision == revision).ok_or_else(|| {
                let revisions: Vec<_> =
                    versions.iter().rev().take(5).rev().map(|version| version.summary.revision.as_str()).collect();
                QueryError::NotFound(format!(
                    "{key} has no revision {revision:?} on record; the latest are {}",
                    revisions.join(", ")
                ))
            })
        };
        let to = request.revision.as_ref().map_or(Ok(version_history.find_latest_release()), find_revision)?;
        let find_last_good = || {
            let has_failed = |version: &SpecVersion| {
                versions
                    .iter()
                    .rfind(|other| other.summary.result.is_some() && other.is_same_release(version))
                    .is_some_and(|release| release.summary.result == Some(ReleaseResult::Failed))
            };
            let earlier = || {
                versions
                    .iter()
                    .rev()
                    .filter(|version| version.summary.started_at <= to.summary.started_at && version.succeeded)
            };
            let good = earlier().find(|version| !version.is_same_release(to) && !has_failed(version));
            // Use the release's original attempt: it started new pods, which a rollback to it may not have.
            good.map(|good| earlier().find(|version| version.summary.result.is_some() && version.is_same_release(good)).unwrap_or(good)).ok_or_else(|| {
                QueryError::NotFound(format!("{key} has no earlier good release on record; name two revisions, which `rollout-audit timeline` shows"))
            })
        };
        let from = request.base.as_ref().map_or_else(find_last_good, find_revision)?;
        let mut changes = to.changes_since(from).unwrap_or_else(|| {
            warnings.push(
                "only the images are compared: the history was imported or upgraded since one of these revisions"
                    .into(),
            );
            let (old_images, new_images) = (from.summary.images.as_str(), to.summary.images.as_str());
            let change = FieldChange {
                field: "image".into(),
                edit: EditKind::Changed,
                from: Some(old_images.into()),
                to: Some(new_images.into()),
            };
            Vec::from_iter((old_images != new_images).then_some(change))
        });
        // Omit the annotation of an intervening restart if there are other changes.
        if !changes.iter().all(FieldChange::is_restart) {
            changes.retain(|change| !change.is_restart());
        }
        Ok(self.build_response(
            RevisionDiff { key, from: from.summary.clone(), to: to.summary.clone(), changes },
            warnings,
        ))
    }
}
