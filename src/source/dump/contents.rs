//! Decodes a dump's objects, keeps the newest version of each, and records which kinds are missing.

use super::documents::{DumpEntry, Occurrence};
use crate::{
    kubernetes::decoding::peek_fields,
    model::{Kind, Time, text},
    source::{Observation, Watch, WatchStatus},
};
use anyhow::{Result, bail};
use std::{collections::BTreeSet, hash::BuildHasher};

#[derive(Default)]
pub struct DumpContents {
    /// The latest `creationTimestamp` in the dump, which is a lower bound for when the dump was saved.
    pub latest_creation_time: Option<Time>,
    has_workloads: bool,
    kinds: BTreeSet<Kind>,
    /// Kinds that own something in the dump.
    owner_kinds: BTreeSet<Kind>,
    unsupported_kinds: BTreeSet<String>,
    skipped_files_warning: Option<String>,
    /// Keyed by a hash of the object's kind, namespace and name.
    versions: foldhash::HashMap<u64, ObjectVersion>,
}

#[derive(Clone, Copy)]
struct ObjectVersion {
    resource_version: u64,
    /// A hash of the JSON without `resourceVersion`. Set for objects that may be part of a watch stream.
    content_hash: Option<u64>,
}

fn compute_hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl DumpContents {
    pub(super) fn process_entry(&mut self, entry: DumpEntry) -> Result<Option<Observation>> {
        match entry {
            DumpEntry::Object { kind, json, occurrence } => return self.process_object(kind, &json, occurrence),
            DumpEntry::List(kind) => self.kinds.insert(kind),
            DumpEntry::UnsupportedKind(name) => self.unsupported_kinds.len() < 5 && self.unsupported_kinds.insert(name),
        };
        Ok(None)
    }

    fn process_object(&mut self, kind: Kind, json: &str, occurrence: Occurrence) -> Result<Option<Observation>> {
        self.kinds.insert(kind);
        self.has_workloads |= kind.is_workload();
        let object = match Observation::from_json(kind, json, occurrence == Occurrence::Deleted) {
            Observation::Applied(object) | Observation::Deleted(object) => object,
            Observation::Unreadable { id, .. } if id.name.is_empty() => {
                bail!("it holds a {kind} whose name or namespace is not text; fix it, or remove it")
            }
            unreadable => return Ok(Some(unreadable)),
        };
        let (namespace, name) = object.get_namespace_and_name();
        if !text::is_valid_namespace(namespace) {
            bail!("{kind} {name} is in namespace {namespace:?}, which no cluster allows; fix it, or remove it");
        }
        let [resource_version] = peek_fields(json, [&["metadata", "resourceVersion"]]).unwrap_or_default();
        let resource_version = resource_version.unwrap_or_default();
        let content_hash = match occurrence {
            Occurrence::Standalone(file_index) => {
                Some(compute_hash((file_index, json.split_once(&format!("\"{resource_version}\"")))))
            }
            Occurrence::Present | Occurrence::Deleted => None,
        };
        let (id, version) = (
            compute_hash((kind.name, namespace, name)),
            ObjectVersion { resource_version: resource_version.parse().unwrap_or(0), content_hash },
        );
        let previous = self.versions.get(&id).copied();
        if previous.is_some_and(|previous| previous.resource_version > version.resource_version) {
            return Ok(None);
        }
        self.versions.insert(id, version);
        // No-op writes create no version, so a new version with equal content is a deletion in `kubectl get --watch`.
        let is_repeat = previous.is_some_and(|previous| {
            previous.resource_version < version.resource_version
                && content_hash.is_some()
                && previous.content_hash == content_hash
        });
        if occurrence == Occurrence::Deleted || is_repeat {
            return Ok(Some(Observation::Deleted(object)));
        }
        self.owner_kinds.extend(object.owner().map(|owner| owner.kind));
        self.latest_creation_time = self.latest_creation_time.max(object.object.header().created);
        Ok(Some(Observation::Applied(object)))
    }

    pub(super) fn finish(self, skipped_files_warning: Option<String>) -> Result<Self> {
        if !self.has_workloads {
            bail!(
                "it is not a recording and contains no workload; save a dump with: kubectl get deploy,sts,ds,rs,pods,svc,events -A -o yaml (add rollouts, analysisruns, experiments, canaries or instancesets if you use them)"
            );
        }
        Ok(Self { skipped_files_warning, versions: Default::default(), ..self })
    }

    /// Reports each kind in the dump as `Listed`, and each missing kind as `Forbidden`.
    pub(super) fn iter_list_statuses(&self) -> impl Iterator<Item = Observation> {
        Watch::for_namespaces(&[]).into_iter().map(|watch| {
            let status = if self.kinds.contains(&watch.kind) { WatchStatus::Listed } else { WatchStatus::Forbidden };
            Observation::Watch(watch, status)
        })
    }

    /// Describes what cannot be evaluated because of missing kinds, unsupported kinds or skipped files.
    pub fn get_warnings(&self) -> Vec<String> {
        let has_kind = |kind| self.kinds.contains(&kind);

        let status_only_effect = "only the status that the controllers report was evaluated";
        let owner_kinds = self
            .owner_kinds
            .iter()
            .filter(|kind| kind.is_workload())
            .map(|kind| (*kind, true, "the objects that they own were not evaluated as part of them"));
        let intermediate_kinds =
            self.kinds.iter().flat_map(|kind| kind.intermediate_kinds()).map(|kind| (*kind, true, status_only_effect));
        let core_kinds = [
            (Kind::POD, true, status_only_effect),
            (Kind::SERVICE, has_kind(Kind::POD), "every ready pod was assumed to be serving"),
            (Kind::EVENT, has_kind(Kind::POD), "faults of volumes, probes and Flagger's checks may lack their cause"),
        ];
        let mut missing: Vec<_> = core_kinds
            .into_iter()
            .chain(intermediate_kinds)
            .chain(owner_kinds)
            .filter(|(kind, is_needed, _)| *is_needed && !has_kind(*kind))
            .collect();
        missing.sort_by_key(|(kind, ..)| *kind);
        missing.dedup_by_key(|(kind, ..)| *kind);
        let missing =
            missing.into_iter().map(|(kind, _, effect)| format!("the dump has no {}, so {effect}", kind.api.plural));
        missing
            .chain(
                self.unsupported_kinds
                    .iter()
                    .map(|kind| format!("{kind} is not a supported kind, so it was not evaluated")),
            )
            .chain(self.skipped_files_warning.clone())
            .collect()
    }
}
