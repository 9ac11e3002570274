//! Decodes `metadata`, including which field manager wrote which part of an object.

use super::is_checksum;
use crate::{
    kubernetes::{
        redaction::{Digest, is_plaintext_annotation},
        workloads::Request,
    },
    model::{BorrowedStr, CompactString, Controller, Kind, Labels, ManifestOwner, ObjectRef, RequestKind, Time, text},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{json, value::RawValue};

/// The prefix of the annotations that configure rollout-audit.
pub const ANNOTATION_PREFIX: &str = "rollout-audit/";

const ARGO_CD_TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";
const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// `W` is `IgnoredField` for kinds whose `managedFields` are not needed.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta<W: Default = Box<[ManagedFieldsEntry]>> {
    #[serde(deserialize_with = "deserialize_printable")]
    pub name: CompactString,
    #[serde(deserialize_with = "deserialize_printable")]
    pub namespace: CompactString,
    pub uid: CompactString,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub finalizers: Box<[CompactString]>,
    pub labels: Labels,
    #[serde(deserialize_with = "deserialize_annotations")]
    pub annotations: Labels,
    pub owner_references: Box<[OwnerReference]>,
    pub managed_fields: W,
}

fn deserialize_printable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CompactString, D::Error> {
    Ok(text::to_printable(&BorrowedStr::deserialize(deserializer)?.0).into())
}

/// Keeps only the annotations in use. A checksum may be that of a Secret, so it is replaced by a keyed digest.
fn deserialize_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let annotations = Labels::deserialize_filtered(deserializer, |key| {
        [ARGO_CD_TRACKING_ID, HELM_RELEASE, HELM_NAMESPACE].contains(&key)
            || Controller::all()
                .any(|controller| controller.annotations.contains(&key) || controller.restart_annotation == Some(key))
            || key.starts_with(ANNOTATION_PREFIX)
            || is_checksum(key)
            || is_plaintext_annotation(key)
    })?;
    let needs_digest = |key: &str| is_checksum(key) && !is_plaintext_annotation(key);
    if !annotations.iter().any(|(key, _)| needs_digest(key)) {
        return Ok(annotations);
    }
    Ok(annotations
        .iter()
        .map(|(key, value)| {
            (key, if needs_digest(key) { Digest::from_bytes(value.as_bytes(), 0).to_hex() } else { value.into() })
        })
        .collect())
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    api_version: CompactString,
    kind: CompactString,
    name: CompactString,
    controller: bool,
}

impl OwnerReference {
    /// Returns the owner if it is the object's controller and its kind is registered.
    pub fn to_controller_ref(&self) -> Option<ObjectRef> {
        if self.controller {
            Some(Kind::from_api_type(&self.api_version, &self.kind)?.to_object_ref(self.name.clone()))
        } else {
            None
        }
    }
}

impl<W: Default> Meta<W> {
    /// Returns the controlling owner if its kind is registered.
    pub fn owner(&self) -> Option<ObjectRef> {
        self.owner_references.iter().find_map(OwnerReference::to_controller_ref)
    }

    pub fn is_owned(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.controller)
    }

    pub fn parse_annotation<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.annotations.get(key)?.parse().ok()
    }
}

impl Meta {
    fn find_latest_writer(&self, owns: impl Fn(&ManagedFieldsEntry) -> bool) -> Option<&ManagedFieldsEntry> {
        self.managed_fields.iter().filter(|writer| owns(writer)).max_by_key(|writer| writer.time)
    }

    pub fn find_template_writer(&self) -> Option<&ManagedFieldsEntry> {
        self.find_latest_writer(|writer| writer.owns_template && !writer.is_controller())
    }

    /// Whether a manager other than Helm last wrote the containers, so that no Helm revision contains the change.
    pub fn is_edited_outside_helm(&self) -> bool {
        self.find_latest_writer(|writer| writer.owns_containers && !writer.is_controller())
            .is_some_and(|writer| !self.is_helm_manager(&writer.manager))
    }

    /// Helm's field manager has the name of its executable, or of the program that embeds it.
    pub fn is_helm_manager(&self, manager: &str) -> bool {
        manager.to_lowercase().contains("helm")
            || self.managed_fields.iter().any(|writer| writer.owns_helm_annotation && writer.manager == manager)
    }

    pub fn is_applied_server_side_by_helm(&self) -> bool {
        self.managed_fields.iter().any(|writer| writer.is_server_side_apply && self.is_helm_manager(&writer.manager))
    }

    pub fn get_template_write_time(&self) -> Option<Time> {
        self.find_template_writer()?.time
    }

    pub fn find_replicas_manager(&self) -> Option<CompactString> {
        Some(self.find_latest_writer(|writer| writer.owns_replicas)?.manager.clone())
    }

    /// Returns the field manager that set `status.<field>`, unless it was the controller.
    pub fn find_status_patcher(&self, field: &str) -> Option<CompactString> {
        let field_key = format!("\"f:{field}\"");
        Some(
            self.find_latest_writer(|writer| {
                writer.status.as_ref().is_some_and(|status| status.get().contains(&field_key))
            })?
            .manager
            .clone(),
        )
    }

    /// `None` if any spec writer has no timestamp, as with writes to the scale subresource.
    pub fn get_spec_write_time(&self) -> Option<Time> {
        if self.generation <= 1 && self.creation_timestamp.is_some() {
            return self.creation_timestamp;
        }
        let mut writers = self.managed_fields.iter().filter(|writer| writer.owns_spec);
        writers.try_fold(None, |latest, writer| Some(latest.max(Some(writer.time?))))?
    }

    pub fn get_status_write_time(&self) -> Option<Time> {
        self.find_latest_writer(|writer| !writer.owns_spec)?.time
    }

    /// Returns a `SpecChange` request if `observed_generation` is behind `metadata.generation`.
    pub fn get_unobserved_spec_request(&self, observed_generation: i64) -> Option<Request> {
        // Removing a field (as resuming does) records no time, so ignore a time not later than the last status write.
        let since = || self.get_spec_write_time().filter(|write_time| Some(*write_time) > self.get_status_write_time());
        (observed_generation < self.generation).then(|| RequestKind::SpecChange.to_request(since()))
    }

    /// The GitOps application that would revert a manual change.
    pub fn find_gitops_app(&self) -> Option<CompactString> {
        let is_written_by =
            |names: &[&str]| self.managed_fields.iter().any(|writer| names.contains(&writer.manager.as_str()));
        let tracked_app = self.annotations.get(ARGO_CD_TRACKING_ID).and_then(|id| id.split(':').next());
        // Argo CD before 3.0 tracks resources by a label. Other tools set its default label too.
        let find_app_by_label = || match self.labels.get("argocd.argoproj.io/instance") {
            None if is_written_by(&["argocd-controller", "argocd-application-controller"]) => {
                Some(self.labels.get("app.kubernetes.io/instance").unwrap_or_default())
            }
            label => label,
        };
        let find_flux_owner = |app_type, label| self.labels.get(label).map(|name| (app_type, name));
        let (app_type, name) = (tracked_app
            .or_else(find_app_by_label)
            .map(|app_name| (if app_name.is_empty() { "Argo CD" } else { "Argo CD app" }, app_name)))
        .or_else(|| find_flux_owner("Flux Kustomization", "kustomize.toolkit.fluxcd.io/name"))
        .or_else(|| find_flux_owner("Flux HelmRelease", "helm.toolkit.fluxcd.io/name"))?;
        Some(format!("{app_type} {name}").trim_end().into())
    }

    pub fn helm_release(&self) -> Option<&str> {
        self.annotations.get(HELM_RELEASE)
    }

    /// Returns the outermost manager of the manifest: a GitOps application, else an operator, else Helm.
    pub fn find_manifest_owner(&self) -> Option<ManifestOwner> {
        let unknown_owners =
            self.owner_references.iter().filter(|owner| Kind::from_api_type(&owner.api_version, &owner.kind).is_none());
        // An owner in the core group, such as a ConfigMap, is there only for garbage collection.
        let operator = unknown_owners
            .filter_map(|owner| Some((owner, owner.api_version.split_once('/')?.0)))
            .min_by_key(|(owner, _)| !owner.controller);
        let find_helm_owner = || {
            Some(ManifestOwner::Helm {
                release: self.helm_release()?.into(),
                namespace: self.annotations.get(HELM_NAMESPACE).unwrap_or(&self.namespace).into(),
            })
        };
        let operator = operator.map(|(owner, group)| {
            ManifestOwner::Operator(format!("{}.{group}/{}", owner.kind.to_lowercase(), owner.name))
        });
        self.find_gitops_app().map(ManifestOwner::Git).or(operator).or_else(find_helm_owner)
    }
}

/// One `managedFields` entry, reduced to which parts it owns.
pub struct ManagedFieldsEntry {
    pub manager: CompactString,
    pub time: Option<Time>,
    owns_spec: bool,
    owns_template: bool,
    owns_containers: bool,
    owns_replicas: bool,
    owns_helm_annotation: bool,
    is_server_side_apply: bool,
    /// The status fields that it owns, if the entry fits in `MAX_PATCH_BYTES`.
    status: Option<Box<RawValue>>,
}

impl ManagedFieldsEntry {
    /// A rollout controller rewrites templates without changing what they mean.
    fn is_controller(&self) -> bool {
        Controller::all().any(|controller| controller.field_manager == Some(&self.manager))
    }
}

/// A larger `fieldsV1` is not a manual status patch. A controller's own entry is far larger.
const MAX_PATCH_BYTES: usize = 120;

impl<'de> Deserialize<'de> for ManagedFieldsEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct RawManagedFieldsEntry<'a> {
            manager: Option<CompactString>,
            time: Option<Time>,
            subresource: Option<CompactString>,
            operation: Option<CompactString>,
            #[serde(borrow, rename = "fieldsV1")]
            fields: Option<&'a RawValue>,
        }
        let entry = RawManagedFieldsEntry::deserialize(deserializer)?;
        let is_patch = |fields: &&RawValue| {
            fields.get().bytes().filter(|byte| !byte.is_ascii_whitespace()).nth(MAX_PATCH_BYTES).is_none()
        };
        let status = entry.fields.filter(is_patch).and_then(|fields| {
            serde_json::from_str::<std::collections::BTreeMap<CompactString, Box<RawValue>>>(fields.get())
                .ok()?
                .remove("f:status")
        });
        let fields =
            if entry.subresource.as_deref() == Some("status") { "" } else { entry.fields.map_or("", RawValue::get) };
        Ok(Self {
            manager: entry.manager.unwrap_or_default(),
            time: entry.time,
            status,
            owns_spec: fields.contains("\"f:spec\""),
            owns_template: fields.contains("\"f:template\""),
            owns_containers: fields.contains("\"f:containers\""),
            owns_replicas: fields.contains("\"f:replicas\""),
            owns_helm_annotation: fields.contains(HELM_RELEASE),
            is_server_side_apply: entry.operation.as_deref() == Some("Apply"),
        })
    }
}

impl Serialize for ManagedFieldsEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let to_field_set = |owns: bool| owns.then(|| json!({}));
        let owns_template =
            self.owns_template.then(|| json!({"f:spec": {"f:containers": to_field_set(self.owns_containers)}}));
        let owns_spec = self
            .owns_spec
            .then(|| json!({"f:template": owns_template, "f:replicas": to_field_set(self.owns_replicas)}));
        let metadata = self.owns_helm_annotation.then(|| json!({"f:annotations": {format!("f:{HELM_RELEASE}"): {}}}));
        let fields = json!({"f:metadata": metadata, "f:spec": owns_spec, "f:status": self.status});
        let operation = if self.is_server_side_apply { "Apply" } else { "Update" };
        json!({"manager": self.manager, "operation": operation, "time": self.time, "fieldsV1": fields})
            .serialize(serializer)
    }
}
