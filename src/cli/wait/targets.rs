//! Selects the workloads to wait for, and checks whether the specified release has been applied to them.

use super::{
    manifests::{Manifest, read_manifests},
    templates::DesiredTemplates,
};
use crate::{
    cli::args::Wait,
    engine::Engine,
    kubernetes::{decoding::Meta, redaction::RedactionPolicy},
    model::{CompactString, ImageReference, Kind, Labels, Template, WorkloadKey, is_annotation_match},
    query::{WorkloadFilter, resolve_name},
    store::Log,
};
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};

pub struct WaitTargets<'a> {
    args: &'a Wait,
    namespace: CompactString,
    /// From the command line and the manifests.
    names: Vec<TargetName>,
    filter: WorkloadFilter,
    manifests: BTreeMap<WorkloadKey, Manifest>,
    pub templates: DesiredTemplates,
}

struct TargetName {
    /// As it was given: `NAME`, `KIND/NAME` or `NAMESPACE/NAME`.
    text: String,
    namespace: CompactString,
    kind: Option<Kind>,
    /// The release is identified, so a deployer may still create the workload.
    can_appear: bool,
}

/// The selected workloads at one moment.
#[derive(Default)]
pub struct SelectedWorkloads {
    pub keys: BTreeSet<WorkloadKey>,
    pub missing: Vec<MissingTarget>,
}

/// A name or selector that matches no workload.
pub struct MissingTarget {
    pub name: String,
    pub reason: String,
    pub can_appear: bool,
}

/// A workload's template, and the objects that its annotations can be on.
pub struct ObservedSpec<'a> {
    pub template: Template,
    annotations: Labels,
    /// The object that holds the template, and then the workload itself.
    objects: [(WorkloadKey, &'a Meta); 2],
}

impl<'a> ObservedSpec<'a> {
    pub fn from_engine(engine: &'a Engine, key: &WorkloadKey) -> Option<Self> {
        let workload = engine.workload(key)?;
        let source_key =
            workload.adopted_workload().map_or_else(|| key.clone(), |id| id.to_workload_key(&key.namespace));
        let source = engine.workload(&source_key).unwrap_or(workload);
        let template = source.template().cloned().unwrap_or_default();
        let objects = [(source_key, source.meta()), (key.clone(), workload.meta())];
        Some(Self { template: template.fields, annotations: template.annotations, objects })
    }

    fn has_image(&self, pattern: &str) -> bool {
        self.template.images().any(|(_, image)| ImageReference::parse(image).matches(ImageReference::parse(pattern)))
    }

    /// The first container that has the repository of one of `patterns`, and matches none of them.
    fn find_outdated_container(&self, patterns: &[String]) -> Option<(&str, &str)> {
        let patterns = || patterns.iter().map(|pattern| ImageReference::parse(pattern));
        self.template.images().find(|(_, image)| {
            let image = ImageReference::parse(image);
            patterns().any(|pattern| image.has_repository(pattern)) && !patterns().any(|pattern| image.matches(pattern))
        })
    }

    fn has_annotation(&self, name: &str, expected: &str) -> bool {
        let sources =
            [&self.annotations].into_iter().chain(self.objects.iter().map(|(_, metadata)| &metadata.annotations));
        sources.filter_map(|annotations| annotations.get(name)).any(|value| is_annotation_match(value, expected))
    }
}

impl<'a> WaitTargets<'a> {
    pub fn new(args: &'a Wait, namespace: CompactString, privacy: &RedactionPolicy) -> Result<Self> {
        let identifies_release = !args.image.is_empty() || !args.annotation.is_empty();
        let parse_name = |text: &String| {
            let prefix = text.split_once('/').map(|(prefix, _)| prefix);
            let kind = prefix.and_then(Kind::from_user_input);
            let namespace = prefix.filter(|_| kind.is_none()).map_or(namespace.clone(), CompactString::from);
            TargetName { text: text.clone(), namespace, kind, can_appear: identifies_release }
        };
        let (mut names, mut manifests) = (Vec::from_iter(args.names.iter().map(parse_name)), BTreeMap::new());
        for path in &args.filename {
            manifests.extend(read_manifests(path, &namespace)?);
        }
        if manifests.is_empty() && !args.filename.is_empty() {
            bail!("-f: the manifests hold no workload");
        }
        names.extend(manifests.iter().map(|(key, manifest)| TargetName {
            text: key.workload.to_string(),
            namespace: key.namespace.clone(),
            kind: Some(key.workload.kind),
            can_appear: identifies_release || manifest.template.is_some(),
        }));
        let filter = WorkloadFilter::new(&Some(namespace.to_string()), &args.selector)?;
        let templates = DesiredTemplates::new(&manifests, privacy)?;
        Ok(Self { args, namespace, names, filter, manifests, templates })
    }

    fn has_selector(&self) -> bool {
        self.args.selector.is_some() || self.args.release.is_some()
    }

    pub fn namespaces(&self) -> Vec<CompactString> {
        let named = self.names.iter().map(|name| &name.namespace);
        named
            .chain(self.has_selector().then_some(&self.namespace))
            .cloned()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn identifies_release(&self) -> bool {
        !self.args.image.is_empty() || !self.args.annotation.is_empty()
    }

    /// Whether an object of `kind` in `namespace` can be selected. If `name` is `None`, a bare `NAME` argument is
    /// ignored: it fails separately if no observed workload has that name.
    pub fn can_select(&self, namespace: &str, kind: Kind, name: Option<&str>) -> bool {
        let is_named = |target: &TargetName| match name {
            Some(name) => {
                target.text.rsplit('/').next() == Some(name)
                    && target.kind.is_none_or(|target_kind| target_kind == kind)
            }
            None => target.kind == Some(kind),
        };
        kind.is_workload()
            && ((self.has_selector() && self.namespace == namespace)
                || self.names.iter().filter(|target| target.namespace == namespace).any(is_named))
    }

    /// Whether the manifest of `key` sets `spec.replicas` to 0.
    pub fn expects_zero_replicas(&self, key: &WorkloadKey) -> bool {
        self.manifests.get(key).is_some_and(|manifest| manifest.has_zero_replicas)
    }

    /// Resolves the names on every call, because a Canary may adopt a Deployment meanwhile.
    pub fn select_workloads(&self, engine: &Engine, log: &Log) -> SelectedWorkloads {
        let mut selected = SelectedWorkloads::default();
        for TargetName { text, namespace, can_appear, .. } in &self.names {
            let reason = match resolve_name(engine.projection(), log, text, &Some(namespace.to_string()), &None) {
                Ok(application) if application.state.is_current() => {
                    selected.keys.insert(application.key);
                    continue;
                }
                Ok(_) => format!("{text} has been deleted"),
                Err(error) => error.to_string(),
            };
            selected.missing.push(MissingTarget { name: text.clone(), reason, can_appear: *can_appear });
        }
        if self.has_selector() {
            let is_in_release = |key: &WorkloadKey, release: &String| {
                ObservedSpec::from_engine(engine, key).is_some_and(|spec| {
                    spec.objects.iter().any(|(_, metadata)| metadata.helm_release() == Some(release))
                })
            };
            let matching = engine.projection().iter_current().filter(|(key, state)| {
                self.filter.matches_workload(key, Some(state))
                    && self.args.release.as_ref().is_none_or(|release| is_in_release(key, release))
            });
            let keys: Vec<_> = matching.map(|(key, _)| key.clone()).collect();
            if keys.is_empty() {
                let flags = [("-l", &self.args.selector), ("--release", &self.args.release)];
                let name = Vec::from_iter(
                    flags.iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value.as_ref()?))),
                )
                .join(" ");
                let reason = format!("no workload in namespace {} matches {name}", self.namespace);
                selected.missing.push(MissingTarget { name, reason, can_appear: self.identifies_release() });
            }
            selected.keys.extend(keys);
        }
        selected
    }

    /// The first `--image` that none of the workloads in `keys` has.
    pub fn find_absent_image(&self, engine: &Engine, keys: &BTreeSet<WorkloadKey>) -> Option<&'a String> {
        let specs = || keys.iter().filter_map(|key| ObservedSpec::from_engine(engine, key));
        self.args.image.iter().find(|pattern| !specs().any(|spec| spec.has_image(pattern)))
    }

    /// How `spec` differs from what `-f`, `--image` and `--annotation` specify. `None` if it matches all of them.
    pub fn find_difference(&self, spec: &ObservedSpec) -> Option<String> {
        let manifest_difference =
            spec.objects.iter().find_map(|(key, _)| self.templates.get_difference(key)).map(String::from);
        let find_image_difference = || {
            let (container, image) = spec.find_outdated_container(&self.args.image)?;
            Some(format!("container {container} has {image}"))
        };
        let find_annotation_difference = || {
            let (name, value) = self.args.annotation.iter().find(|(name, value)| !spec.has_annotation(name, value))?;
            Some(format!("it lacks the annotation {name}={value}"))
        };
        manifest_difference.or_else(find_image_difference).or_else(find_annotation_difference)
    }
}
