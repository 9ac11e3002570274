//! Fails the gate if a selected workload may exist that the caller cannot list, or whose pods it cannot list.

use super::targets::WaitTargets;
use crate::{
    engine::{Engine, WatchState},
    model::{Kind, WorkloadKey},
    pipeline::Pipeline,
    source::{
        Watch,
        cluster::{Cluster, get_http_status},
    },
};
use anyhow::{Result, bail};
use std::collections::BTreeSet;

/// The watches that the caller is denied, of kinds that the cluster serves.
#[derive(Default)]
pub struct DeniedWatches(Vec<Watch>);

/// The API server checks permissions first, so it also responds with 403 for a CRD that is not installed.
async fn is_served(cluster: &Cluster, kind: Kind) -> bool {
    if !kind.is_custom() {
        return true;
    }
    for version in kind.api.versions {
        match cluster.client.list_api_group_resources(&format!("{}/{version}", kind.api.group)).await {
            Ok(list) if list.resources.iter().all(|resource| resource.name != kind.api.plural) => {}
            Err(error) if get_http_status(&error) == Some(404) => {}
            _ => return true,
        }
    }
    false
}

impl DeniedWatches {
    /// The initial lists of `pipeline` must be complete.
    pub async fn discover(cluster: &Cluster, pipeline: &Pipeline) -> Self {
        let is_forbidden =
            |(watch, state): (&Watch, WatchState)| (state == WatchState::Forbidden).then(|| watch.clone());
        let mut watches: Vec<_> = pipeline.lock_engine().watches().filter_map(is_forbidden).collect();
        for kind in BTreeSet::from_iter(watches.iter().map(|watch| watch.kind)) {
            if !is_served(cluster, kind).await {
                watches.retain(|watch| watch.kind != kind);
            }
        }
        Self(watches)
    }

    fn list_kinds(&self, namespace: &str, is_relevant: impl Fn(Kind) -> bool) -> Option<String> {
        let denied =
            self.0.iter().filter(|watch| watch.namespace.as_deref() == Some(namespace) && is_relevant(watch.kind));
        Some(Vec::from_iter(denied.map(|watch| watch.kind.api.plural)).join(", ")).filter(|plurals| !plurals.is_empty())
    }

    /// Fails if missing permissions or a decode error could hide a target. `keys` are the observed selected workloads.
    pub fn check_access(&self, engine: &Engine, targets: &WaitTargets, keys: &BTreeSet<WorkloadKey>) -> Result<()> {
        for namespace in targets.namespaces() {
            let is_readable =
                |(watch, _): (&Watch, _)| watch.kind.is_workload() && watch.namespace.as_ref() == Some(&namespace);
            if !engine
                .watches()
                .filter(|(_, state)| !matches!(state, WatchState::Forbidden | WatchState::Absent))
                .any(is_readable)
            {
                bail!(
                    "not allowed to list any workload in namespace {namespace}: grant list and watch there, or name another with -n"
                );
            }
            if let Some(plurals) = self.list_kinds(&namespace, |kind| targets.can_select(&namespace, kind, None)) {
                bail!(
                    "not allowed to list {plurals} in namespace {namespace}, so a selected workload may be missed: grant list and watch on them, or name each workload"
                );
            }
        }
        for key in keys {
            let workload_kind = key.workload.kind;
            // A Canary or a Rollout keeps the workload that it has adopted at zero replicas.
            let is_parked = engine.workload(key).is_some_and(|workload| workload.size() == Some(0));
            let is_needed = |kind: Kind| {
                kind == Kind::POD
                    || workload_kind.intermediate_kinds().contains(&kind)
                    || (is_parked && kind.can_adopt())
            };
            if let Some(plurals) = self.list_kinds(&key.namespace, is_needed) {
                bail!(
                    "not allowed to list {plurals} in namespace {}, so the pods of {key} cannot be found: grant list and watch on them",
                    key.namespace
                );
            }
        }
        for (object, _) in &engine.projection().cluster.outages {
            if let Some((namespace, name)) = object.namespace.as_ref().zip(object.name.as_ref())
                && targets.can_select(namespace, object.kind, Some(name))
            {
                bail!(
                    "{} may be selected, and cannot be decoded",
                    object.kind.to_object_ref(name.clone()).to_workload_key(namespace)
                );
            }
        }
        Ok(())
    }
}
