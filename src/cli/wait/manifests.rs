//! Reads the workloads in the manifests of `-f`, with the parsing rules of `kubectl apply`.

use crate::{
    model::{
        CompactString, Kind, WorkloadKey,
        text::{is_valid_namespace, to_printable},
    },
    source,
};
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAX_FILE_BYTES: u64 = 64 << 20;
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

pub struct Manifest {
    pub api_version: CompactString,
    /// `spec.template`, if it has containers.
    pub template: Option<Value>,
    pub has_zero_replicas: bool,
}

/// Reads a file, a directory, or standard input for `-`. Of several manifests of one workload, the last applies.
pub fn read_manifests(path: &Path, default_namespace: &str) -> Result<BTreeMap<WorkloadKey, Manifest>> {
    let mut manifests = BTreeMap::new();
    let mut read_file = |name: &Path, bytes: io::Result<Box<dyn Read>>| {
        let documents = bytes.map_err(Into::into).and_then(parse_documents);
        documents
            .and_then(|documents| {
                documents
                    .into_iter()
                    .try_for_each(|document| add_workloads(document, default_namespace, &mut manifests))
            })
            .with_context(|| format!("-f: cannot read {}", to_printable(&name.to_string_lossy())))
    };
    if path == Path::new("-") {
        read_file(Path::new("standard input"), Ok(Box::new(io::stdin())))?;
    } else {
        for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let entry = entry.with_context(|| format!("-f: cannot read {}", path.display()))?;
            let has_extension = entry
                .path()
                .extension()
                .is_some_and(|extension| EXTENSIONS.iter().any(|supported| extension == *supported));
            if !entry.file_type().is_dir() && (entry.depth() == 0 || has_extension) {
                read_file(entry.path(), File::open(entry.path()).map(|file| Box::new(file) as _))?;
            }
        }
    }
    Ok(manifests)
}

/// Errors give only a position, because the parsers' own messages can quote an env value.
fn parse_documents(bytes: Box<dyn Read>) -> Result<Vec<Value>> {
    let text = io::read_to_string(source::open_text(bytes)?.take(MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        bail!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    }
    // A sequence of JSON values is not valid YAML.
    if text.trim_start().starts_with('{')
        && let Ok(documents) = serde_json::Deserializer::from_str(&text).into_iter().collect()
    {
        return Ok(documents);
    }
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_documents: usize::MAX, max_events: usize::MAX, max_nodes: usize::MAX, max_depth: 128 },
    };
    serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| {
        let position = error.location().map(|location| format!(" at line {}", location.line())).unwrap_or_default();
        anyhow!("invalid YAML{position}")
    })
}

/// Ignores documents of other kinds, and those that are not Kubernetes objects, such as a file of Helm values.
fn add_workloads(
    mut document: Value,
    default_namespace: &str,
    manifests: &mut BTreeMap<WorkloadKey, Manifest>,
) -> Result<()> {
    let get_text = |pointer| {
        document
            .pointer(pointer)
            .and_then(Value::as_str)
            .map(|text| CompactString::from(to_printable(text)))
            .unwrap_or_default()
    };
    let [api_version, kind_name, name, namespace] =
        ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].map(get_text);
    if let Some(item_kind) = kind_name.strip_suffix("List")
        && let Value::Array(items) = document["items"].take()
    {
        // The items of a typed list, such as a DeploymentList, may leave out their own type.
        return items.into_iter().filter(Value::is_object).try_for_each(|mut item| {
            if item["kind"].is_null() {
                (item["apiVersion"], item["kind"]) = (api_version.as_str().into(), item_kind.into());
            }
            add_workloads(item, default_namespace, manifests)
        });
    }
    let Some(kind) = Kind::from_api_type(&api_version, &kind_name).filter(|kind| kind.is_workload()) else {
        if api_version.is_empty()
            && Kind::from_user_input(&kind_name).is_some_and(Kind::is_workload)
            && !name.is_empty()
        {
            bail!("{kind_name} {name} has no apiVersion");
        }
        return Ok(());
    };
    if name.is_empty() {
        bail!("a {kind} has no metadata.name");
    }
    if !matches!(document["metadata"]["namespace"], Value::Null | Value::String(_)) || !is_valid_namespace(&namespace) {
        bail!("{kind} {name} has an invalid metadata.namespace");
    }
    let has_zero_replicas = document["spec"]["replicas"] == 0;
    let template = document.pointer_mut("/spec/template").map(Value::take);
    // A Rollout with `workloadRef` may have an empty template.
    let template =
        template.filter(|template| template["spec"]["containers"].as_array().is_some_and(|list| !list.is_empty()));
    let key =
        kind.to_object_ref(name).to_workload_key(if namespace.is_empty() { default_namespace } else { &namespace });
    manifests.insert(key, Manifest { api_version, template, has_zero_replicas });
    Ok(())
}
