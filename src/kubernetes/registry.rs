//! Lookups in the registry. They are the only way to get from a name to a [`Kind`] or a [`Controller`].

use super::{decoding::Decoder, related::RELATED_KINDS, workloads::CONTROLLERS};
use crate::model::{BorrowedStr, CompactString, Controller, Kind};
use serde::{Deserialize, Deserializer, de::Error};
use std::collections::{BTreeMap, BTreeSet};

pub struct ControllerEntry {
    pub controller: Controller,
    /// The kinds to watch for this controller, in addition to the core kinds.
    pub kinds: &'static [KindEntry],
}

pub type KindEntry = (Kind, Decoder);

pub fn iter_decoders() -> impl Iterator<Item = &'static KindEntry> {
    CONTROLLERS.iter().flat_map(|entry| entry.kinds).chain(RELATED_KINDS)
}

impl Kind {
    /// The kinds needed to evaluate a workload of this kind, starting with this kind.
    pub fn iter_dependencies(self) -> impl Iterator<Item = Kind> + Clone {
        let others = self
            .0
            .workload
            .iter()
            .flat_map(|workload| workload.intermediate_kinds.iter().chain(workload.auxiliary_kinds));
        [self, Kind::POD].into_iter().chain(others.copied()).chain([Kind::SERVICE])
    }

    /// The namespaced kinds that are watched.
    pub fn iter_watched() -> impl Iterator<Item = Kind> {
        iter_decoders().map(|(kind, _)| *kind).filter(|kind| !kind.is_cluster_scoped)
    }

    pub fn get_cluster_scoped() -> impl Iterator<Item = Kind> {
        iter_decoders().map(|(kind, _)| *kind).filter(|kind| kind.is_cluster_scoped)
    }

    fn iter_registered() -> impl Iterator<Item = Kind> {
        iter_decoders().map(|(kind, _)| *kind).chain([Self::JOB])
    }

    /// The kind that has this name in the store.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::iter_registered().find(|kind| kind.name == name)
    }

    /// Matches the group too, because other projects reuse kind names (`Rollout`, `StatefulSet`, `Service`).
    pub fn from_api_type(api_version: &str, kind: &str) -> Option<Self> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        Self::iter_registered().find(|candidate| candidate.api.kind == kind && candidate.api.group == group)
    }

    /// Like `from_api_type`, but excludes kinds that are registered only as owners.
    pub fn find_decodable(api_version: &str, kind: &str) -> Option<Self> {
        Self::from_api_type(api_version, kind).filter(|kind| *kind != Self::JOB)
    }

    pub fn api_version(self) -> CompactString {
        format!("{}/{}", self.api.group, self.api.versions[0]).trim_start_matches('/').into()
    }

    /// Parses a kind as kubectl does: singular, plural or short name, case-insensitive, with an optional group.
    pub fn from_user_input(text: &str) -> Option<Self> {
        let (kind_name, group) = text.split_once('.').unwrap_or((text, ""));
        let is_named = |kind: &Self| {
            [kind.name, kind.api.kind, kind.api.plural, kind.api.short_name]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(kind_name))
        };
        Self::iter_watched().filter(is_named).min_by_key(|kind| !group.ends_with(kind.api.group))
    }
}

impl Controller {
    pub fn all() -> impl Iterator<Item = Self> {
        CONTROLLERS.iter().map(|entry| entry.controller)
    }

    /// The controller that this image runs, and its version.
    pub fn from_image(image: &str) -> Option<(Self, &str)> {
        let last_segment = image.split('@').next()?.rsplit('/').next()?;
        let (name, version) = last_segment.split_once(':').unwrap_or((last_segment, "latest"));
        Some((Self::all().find(|controller| controller.image == Some(name))?, version))
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_name(&BorrowedStr::deserialize(deserializer)?.0).ok_or_else(|| D::Error::custom("unknown kind"))
    }
}

impl<'de> Deserialize<'de> for Controller {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let BorrowedStr(slug) = BorrowedStr::deserialize(deserializer)?;
        Self::all().find(|controller| controller.slug == slug).ok_or_else(|| D::Error::custom("unknown controller"))
    }
}

/// The RBAC rules that allow reading `kinds`, as YAML.
pub fn format_rbac_rules(kinds: impl Iterator<Item = Kind>) -> String {
    let mut groups: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for kind in kinds {
        groups.entry(kind.api.group).or_default().insert(kind.api.plural);
    }
    let rules = groups.into_iter().map(|(group, resources)| {
        let (group, resources) = (if group.is_empty() { "\"\"" } else { group }, Vec::from_iter(resources).join(", "));
        format!("- apiGroups: [{group}]\n  resources: [{resources}]\n  verbs: [get, list, watch]\n")
    });
    rules.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_and_controller_is_found_by_its_own_name_and_no_other() {
        for kind in Kind::iter_registered() {
            assert_eq!(Kind::iter_registered().filter(|other| *other == kind).count(), 1, "{kind}");
            let api_version = kind.api_version();
            assert_eq!(Kind::from_api_type(&api_version, kind.api.kind), Some(kind));
            assert_eq!(Kind::from_api_type("rollouts.kruise.io/v1beta1", kind.api.kind), None);
        }
        assert_eq!(
            Controller::all().map(|controller| controller.slug).collect::<BTreeSet<_>>().len(),
            CONTROLLERS.len()
        );
    }

    #[test]
    fn workload_dependencies_are_watched() {
        for workload in Kind::iter_watched().filter_map(|kind| kind.0.workload.as_ref()) {
            assert!(Controller::all().any(|controller| controller == workload.controller));
            for dependency in workload.intermediate_kinds.iter().chain(workload.auxiliary_kinds) {
                assert!(Kind::iter_watched().any(|kind| kind == *dependency), "{dependency}");
            }
        }
    }
}
