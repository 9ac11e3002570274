//! Resolves a user-supplied name to one application.

use super::QueryError;
use crate::{
    model::{
        Kind, RecordType, WorkloadKey, WorkloadState,
        text::{MIN_SIMILARITY, compute_similarity, quote},
    },
    projection::StateProjection,
    store::{Log, Selection},
};
use std::{collections::BTreeSet, sync::Arc};

pub struct Application {
    /// The key of the object that currently represents the application.
    pub key: WorkloadKey,
    pub state: Arc<WorkloadState>,
    /// Every key under which part of the application's history is stored.
    pub keys: BTreeSet<WorkloadKey>,
}

struct ParsedName<'a> {
    kind: Option<Kind>,
    namespace: Option<&'a str>,
    name: &'a str,
}

impl ParsedName<'_> {
    fn matches_kind_and_namespace(&self, key: &WorkloadKey) -> bool {
        self.kind.is_none_or(|kind| key.workload.kind == kind)
            && self.namespace.is_none_or(|namespace| key.namespace == namespace)
    }
}

pub fn get_application(projection: &StateProjection, requested_key: &WorkloadKey) -> Application {
    let get_related_keys = |key: &WorkloadKey| {
        projection
            .workloads
            .get(key)
            .iter()
            .flat_map(|state| &state.linked_objects)
            .map(|id| id.to_workload_key(&key.namespace))
            .collect::<Vec<_>>()
    };
    let direct_relatives = get_related_keys(requested_key);
    let keys: BTreeSet<_> = direct_relatives
        .iter()
        .flat_map(get_related_keys)
        .chain(direct_relatives.clone())
        .chain([requested_key.clone()])
        .collect();
    let existing = keys.iter().filter_map(|key| Some((key, projection.workloads.get(key)?)));
    let primary = existing.min_by_key(|(key, state)| {
        (
            !state.is_current(),
            state.is_current() && *key != requested_key,
            !key.workload.kind.can_adopt(),
            key.workload.kind,
        )
    });
    let (key, state) =
        primary.map_or((requested_key.clone(), Arc::default()), |(key, state)| (key.clone(), state.clone()));
    Application { key, state, keys }
}

fn find_candidates(projection: &StateProjection, name: &ParsedName) -> Vec<Application> {
    let mut matched: Vec<_> = projection
        .workloads
        .keys()
        .filter(|key| key.workload.name == name.name && name.matches_kind_and_namespace(key))
        .map(|key| get_application(projection, key))
        .collect();
    matched.sort_by(|a, b| a.key.cmp(&b.key));
    matched.dedup_by(|a, b| a.key == b.key);
    matched
}

fn format_arguments(key: &WorkloadKey) -> String {
    format!("{} -n {}", key.workload.to_shell_argument(), quote(&key.namespace))
}

pub fn resolve_name(
    projection: &StateProjection,
    log: &Log,
    input: &str,
    default_namespace: &Option<String>,
    preferred_namespace: &Option<String>,
) -> Result<Application, QueryError> {
    let (prefix, name) = input.split_once('/').map_or((None, input), |(prefix, name)| (Some(prefix), name));
    let kind = prefix.and_then(Kind::from_user_input);
    let namespace = if kind.is_none() { prefix } else { None };
    let name = ParsedName { kind, namespace: namespace.or(default_namespace.as_deref()), name };
    let mut matched = find_candidates(projection, &name);
    if matched.is_empty() {
        // Workloads that were deleted some time ago are in the store but no longer in the projection.
        let mut historical = StateProjection::default();
        log.read(&Selection::from_name(name.name).with_types(&[RecordType::Workload, RecordType::Link]), 1000, |_| {
            true
        })
        .records
        .iter()
        .for_each(|record| historical.apply(record));
        historical.workloads.extend(projection.workloads.clone());
        matched = find_candidates(&historical, &name);
    }
    let preferences: [&dyn Fn(&Application) -> bool; 2] = [&|matched| matched.state.is_current(), &|matched| {
        Some(matched.key.namespace.as_str()) == preferred_namespace.as_deref()
    }];
    for is_preferred in preferences {
        if matched.iter().any(is_preferred) {
            matched.retain(is_preferred);
        }
    }
    if matched.len() > 1 {
        let choices: Vec<_> = matched.iter().take(8).map(|matched| format_arguments(&matched.key)).collect();
        return Err(QueryError::Invalid(format!(
            "{} workloads are named {:?}; choose one: {}",
            matched.len(),
            name.name,
            choices.join(", ")
        )));
    }
    matched.pop().ok_or_else(|| build_not_found_error(projection, input, &name))
}

fn build_not_found_error(projection: &StateProjection, input: &str, name: &ParsedName) -> QueryError {
    // Score highly a workload whose name is a prefix of the input (a pod name) or contains the input.
    let score = |candidate_name: &str| {
        if name.name.starts_with(candidate_name) || candidate_name.contains(name.name) {
            compute_similarity(name.name, candidate_name).max(0.9)
        } else {
            compute_similarity(name.name, candidate_name)
        }
    };
    let mut similar: Vec<_> = projection
        .iter_current()
        .map(|(key, _)| (score(&key.workload.name), key))
        .filter(|(score, _)| *score > MIN_SIMILARITY)
        .collect();
    similar.sort_by(|a, b| b.0.total_cmp(&a.0));
    let similar: Vec<_> = similar.iter().take(3).map(|(_, key)| format_arguments(key)).collect();
    let namespace_clause = match name.namespace {
        Some(namespace) if !input.contains('/') || name.kind.is_some() => format!(" in namespace {namespace:?}"),
        _ => String::new(),
    };
    let hint = if similar.is_empty() {
        "`rollout-audit list` shows them all".into()
    } else {
        format!("did you mean {}?", similar.join(" or "))
    };
    QueryError::NotFound(format!("no workload is named {input:?}{namespace_clause}; {hint}"))
}
