//! Tracks whether the pod template of each manifest in `-f` is the one in the cluster.

use super::{applied_fields::extract_applied_template, manifests::Manifest};
use crate::{
    kubernetes::{decoding::PodTemplate, redaction::RedactionPolicy},
    model::{Template, Time, WorkloadKey},
    pipeline::Pipeline,
    source::cluster::{Cluster, describe_error},
};
use anyhow::{Result, anyhow};
use kube::{api::ListParams, core::Request};
use serde_json::Value;
use std::{collections::BTreeMap, time::Duration};

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DesiredTemplates {
    /// Decodes with the same key as the watches, so that digests are comparable.
    privacy: RedactionPolicy,
    entries: BTreeMap<WorkloadKey, DesiredTemplate>,
}

struct DesiredTemplate {
    api_version: String,
    json: Value,
    fields: Template,
    /// The live template that `difference` was computed for, and when that was written.
    compared: Option<(Template, Option<Time>)>,
    /// `None` once the manifest is applied.
    difference: Option<String>,
}

fn decode_template(json: &Value, privacy: &RedactionPolicy) -> Option<Template> {
    privacy.activate();
    Some(serde_json::from_str::<PodTemplate>(&json.to_string()).ok()?.fields)
}

/// Uses `list`, because `wait` does not require the permission to `get`.
async fn fetch_object(cluster: &Cluster, key: &WorkloadKey, api_version: &str) -> Result<Value, String> {
    let path = format!("/apis/{api_version}/namespaces/{}/{}", key.namespace, key.workload.kind.api.plural);
    let list_params = ListParams::default().fields(&format!("metadata.name={}", key.workload.name));
    let request = Request::new(path).list(&list_params).map_err(|error| error.to_string())?;
    let response = tokio::time::timeout(FETCH_TIMEOUT, cluster.client.request::<Value>(request)).await;
    Ok(response.map_err(|_| "the request timed out")?.map_err(|error| describe_error(&error))?["items"][0].clone())
}

impl DesiredTemplates {
    pub fn new(manifests: &BTreeMap<WorkloadKey, Manifest>, privacy: &RedactionPolicy) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for (key, manifest) in manifests {
            let Some(json) = manifest.template.clone() else { continue };
            let fields =
                decode_template(&json, privacy).ok_or_else(|| anyhow!("-f: {key} has an invalid pod template"))?;
            let (api_version, difference) = (manifest.api_version.to_string(), Some("it does not exist".into()));
            entries.insert(key.clone(), DesiredTemplate { api_version, json, fields, compared: None, difference });
        }
        Ok(Self { privacy: privacy.clone(), entries })
    }

    /// The first difference between the manifest of `key` and the cluster, as of the last `refresh`.
    pub fn get_difference(&self, key: &WorkloadKey) -> Option<&str> {
        self.entries.get(key)?.difference.as_deref()
    }

    /// Compares each manifest whose live template has changed. It fetches the object only if the digests differ.
    pub async fn refresh(&mut self, cluster: &Cluster, pipeline: &Pipeline) {
        for (key, entry) in &mut self.entries {
            let observed = pipeline.lock_engine().workload(key).map(|workload| {
                (
                    workload.template().map(|template| template.fields.clone()).unwrap_or_default(),
                    workload.meta().get_template_write_time(),
                )
            });
            let Some((live, written_at)) = observed else {
                (entry.compared, entry.difference) = (None, Some("it does not exist".into()));
                continue;
            };
            let is_current = |(template, time): &(Template, Option<Time>)| {
                *template == live && (*time == written_at || entry.difference.is_none())
            };
            if entry.compared.as_ref().is_some_and(is_current) {
                continue;
            }
            let applied = match live == entry.fields {
                true => Ok(live.clone()),
                false => fetch_object(cluster, key, &entry.api_version).await.and_then(|object| {
                    // The object may be newer than the version that the watch has delivered.
                    let is_observed =
                        decode_template(&object["spec"]["template"], &self.privacy).as_ref() == Some(&live);
                    let applied = decode_template(&extract_applied_template(&object, &entry.json), &self.privacy);
                    applied.filter(|_| is_observed).ok_or("it has just changed".into())
                }),
            };
            (entry.compared, entry.difference) = match applied {
                Ok(applied) => {
                    (Some((live, written_at)), entry.fields.diff_from(&applied).first().map(ToString::to_string))
                }
                Err(reason) => (None, Some(format!("cannot compare it: {reason}"))),
            };
        }
    }
}
