//! Lists releases with their images, start time, field manager and result.

use super::{MAX_RECORDS, QueryError, QueryResponse, ReleasesRequest, Snapshot, WorkloadFilter, resolve_name};
use crate::{
    model::{CompactString, Labels, Release, Time, WorkloadKey, is_default},
    store::Selection,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct ReleaseEntry {
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<CompactString>,
    #[serde(flatten)]
    pub key: WorkloadKey,
    #[serde(flatten)]
    pub release: Release,
}

#[derive(Serialize, Deserialize)]
pub struct ReleaseList {
    /// Oldest first.
    pub releases: Vec<ReleaseEntry>,
}

impl Snapshot {
    /// Calls `visit` with each release that `request` selects and its workload's labels. Returns warnings.
    pub(super) fn for_each_release(
        &self,
        request: &ReleasesRequest,
        (since, until): (Option<Time>, Option<Time>),
        mut visit: impl FnMut(&WorkloadKey, Release, &Labels),
    ) -> Result<Vec<String>, QueryError> {
        let filter = WorkloadFilter::new(&request.namespace, &request.selector)?
            .with_build(&request.image, &request.annotation)?
            .with_search(&request.search);
        let application = request
            .name
            .as_ref()
            .map(|name| resolve_name(&self.projection, &self.log, name, &request.namespace, &request.prefer))
            .transpose()?;
        let selection =
            application.map_or_else(Selection::default, |application| Selection::from_keys(&application.keys));
        // A workload's releases tend to be consecutive, so cache the labels of the previous workload.
        let mut cached_labels: Option<(WorkloadKey, Option<&Labels>)> = None;
        let mut warnings = self.log.for_each_release(&selection.with_range(since, until, 0), |key, release| {
            if cached_labels.as_ref().is_none_or(|(cached_labels, _)| cached_labels != key) {
                let state = self.projection.workloads.get(key);
                let parent = state.and_then(|state| {
                    self.projection.workloads.get(&state.object.parent.as_ref()?.to_workload_key(&key.namespace))
                });
                cached_labels = Some((
                    key.clone(),
                    parent.or(state).filter(|state| state.is_current()).map(|state| &state.object.profile.all_labels),
                ));
            }
            let labels = cached_labels.as_ref().and_then(|(_, labels)| *labels);
            if filter.matches_namespace_and_labels(key, labels.or(Some(&release.labels)))
                && filter.matches_build(&release.images, &release.annotations)
                && filter.matches_build_search(key, &release.images, &release.annotations)
            {
                visit(key, release, labels.unwrap_or(&Labels::default()));
            }
        });
        warnings.extend(filter.collect_warnings(&self.projection));
        Ok(warnings)
    }

    pub fn list_releases(&self, request: &ReleasesRequest) -> Result<QueryResponse<ReleaseList>, QueryError> {
        let (mut entries, mut total, limit) =
            (Vec::new(), 0, request.limit.unwrap_or(MAX_RECORDS).min(self.log.clamp_record_limit(MAX_RECORDS)));
        let keep_newest = |entries: &mut Vec<ReleaseEntry>| {
            entries.sort_unstable_by(|a, b| (a.release.started_at, &a.key).cmp(&(b.release.started_at, &b.key)));
            entries.drain(..entries.len().saturating_sub(limit));
        };
        let (since, until) = self.parse_period(&request.since, &request.until)?;
        let mut warnings = self.for_each_release(request, (since, until), |key, release, _| {
            total += 1;
            entries.push(ReleaseEntry { cluster: None, key: key.clone(), release });
            if entries.len() > limit + limit / 4 {
                keep_newest(&mut entries);
            }
        })?;
        keep_newest(&mut entries);
        warnings.extend(self.describe_missing_history(since, until));
        if total > entries.len() {
            warnings
                .push(format!("only the newest {} of {total} releases are shown; narrow the period", entries.len()));
        }
        Ok(self.build_response(ReleaseList { releases: entries }, warnings))
    }
}
