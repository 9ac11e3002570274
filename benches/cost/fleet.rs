//! Synthetic workloads with realistic object sizes: half Deployments, half Argo Rollouts.

use rollout_audit::model::{Time, stable_hash};
use serde_json::{Value, json};

pub enum ApiWrite {
    Create(Value),
    Spec(Value),
    Status(Value),
    Delete(Value),
}

impl ApiWrite {
    pub fn into_event(self) -> (&'static str, Value) {
        match self {
            Self::Create(object) => ("ADDED", object),
            Self::Spec(object) | Self::Status(object) => ("MODIFIED", object),
            Self::Delete(object) => ("DELETED", object),
        }
    }
}

#[derive(Clone, Copy)]
pub struct SyntheticWorkload {
    pub index: usize,
    pub pod_count: usize,
    pub workloads_per_namespace: usize,
    pub now: Time,
}

/// Builds the `fieldsV1` tree that the API server stores in `managedFields` for the manager of `value`.
fn build_field_set(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            members.iter().map(|(name, member)| (format!("f:{name}"), build_field_set(member))).collect()
        }
        Value::Array(items) => items
            .iter()
            .filter_map(|item| {
                Some((format!("k:{}", json!({"name": item.get("name").or(item.get("type"))?})), build_field_set(item)))
            })
            .collect(),
        _ => json!({}),
    }
}

impl SyntheticWorkload {
    pub fn with_defaults(index: usize, now: Time) -> Self {
        Self { index, pod_count: 10, workloads_per_namespace: 20, now }
    }

    pub fn name(&self) -> String {
        format!("service-{}", self.index)
    }

    pub fn namespace(&self) -> String {
        format!("team-{}", self.index / self.workloads_per_namespace)
    }

    fn is_argo(&self) -> bool {
        self.index % 2 == 1
    }

    fn hash(&self, input: impl std::fmt::Display) -> String {
        format!("{:032x}", stable_hash(&[&self.name(), &input.to_string()]))
    }

    fn format_timestamp(&self) -> String {
        self.now.format("%FT%TZ")
    }

    fn build_object(
        &self,
        (api_version, kind): (&str, &str),
        name: &str,
        metadata: Value,
        spec: Value,
        status: Value,
    ) -> Value {
        let build_managed_fields_entry = |manager, section: &str, value, subresource: Option<&str>| json!({"manager": manager, "operation": "Update", "apiVersion": api_version, "time": self.format_timestamp(), "fieldsType": "FieldsV1", "subresource": subresource, "fieldsV1": {format!("f:{section}"): build_field_set(value)}});
        let managed_fields = [
            build_managed_fields_entry("deployer", "spec", &spec, None),
            build_managed_fields_entry("controller", "status", &status, Some("status")),
        ];
        let mut full_metadata = json!({"name": name, "namespace": self.namespace(), "uid": self.hash(name), "resourceVersion": "1", "creationTimestamp": self.format_timestamp(), "managedFields": managed_fields});
        full_metadata.as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
        json!({"apiVersion": api_version, "kind": kind, "metadata": full_metadata, "spec": spec, "status": status})
    }

    fn kind(&self) -> (&'static str, &'static str) {
        if self.is_argo() { ("argoproj.io/v1alpha1", "Rollout") } else { ("apps/v1", "Deployment") }
    }

    fn build_owner_references(&self, (api_version, kind): (&str, &str), name: &str) -> Value {
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": self.hash(name), "controller": true}])
    }

    fn labels(&self, revision: Option<usize>) -> Value {
        let mut labels = json!({"app.kubernetes.io/name": self.name(), "app.kubernetes.io/part-of": self.namespace()});
        if let Some(revision) = revision {
            labels[if self.is_argo() { "rollouts-pod-template-hash" } else { "pod-template-hash" }] =
                self.hash(revision)[..10].into();
        }
        labels
    }

    fn build_annotations(&self, revision: usize) -> Value {
        json!({if self.is_argo() { "rollout.argoproj.io/revision" } else { "deployment.kubernetes.io/revision" }: revision.to_string()})
    }

    fn build_pod_spec(&self, revision: usize) -> Value {
        let container = |name: &str, image: String, port: u16| {
            let (env, probe): (Vec<_>, _) = (
                (0..10).map(|n| json!({"name": format!("{name}_OPTION_{n}"), "value": &self.hash(n)[..18]})).collect(),
                json!({"httpGet": {"path": "/healthz", "port": port}}),
            );
            json!({
                "name": name, "image": image, "env": env, "ports": [{"name": name, "containerPort": port}], "readinessProbe": probe, "livenessProbe": probe,
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}}, "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
            })
        };
        let containers = [
            container("app", format!("registry.example/{}:1.{revision}.0", self.name()), 8080),
            container("proxy", "registry.example/proxy:2.4.1".into(), 15000),
        ];
        json!({"containers": containers, "volumes": [{"name": "config", "configMap": {"name": self.name()}}]})
    }

    fn spec(&self, revision: usize, replicas: usize, labels: Value) -> Value {
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": self.build_pod_spec(revision)}})
    }

    fn build_condition(&self, name: &str, is_true: bool, reason: &str) -> Value {
        json!({"type": name, "status": if is_true { "True" } else { "False" }, "reason": reason, "lastTransitionTime": self.format_timestamp()})
    }

    /// The status describes `revision`; the spec has `desired_revision`, which may be one ahead. Revisions start at 3.
    fn build_workload_object(&self, desired_revision: usize, revision: usize, updated_count: usize) -> Value {
        let is_complete = updated_count == self.pod_count;
        let conditions = [
            self.build_condition("Available", true, "MinimumReplicasAvailable"),
            self.build_condition(
                "Progressing",
                true,
                if is_complete { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" },
            ),
        ];
        let mut status = json!({"observedGeneration": revision - 2, "replicas": self.pod_count, "readyReplicas": self.pod_count, "availableReplicas": self.pod_count, "updatedReplicas": updated_count, "conditions": conditions});
        if self.is_argo() {
            let hashes =
                [revision, revision - usize::from(!is_complete)].map(|revision| self.hash(revision)[..10].to_owned());
            let argo_status = json!({"observedGeneration": (revision - 2).to_string(), "phase": if is_complete { "Healthy" } else { "Progressing" }, "currentPodHash": hashes[0], "stableRS": hashes[1]});
            status.as_object_mut().unwrap().extend(argo_status.as_object().unwrap().clone());
        }
        let metadata = json!({"generation": desired_revision - 2, "labels": self.labels(None), "annotations": self.build_annotations(desired_revision)});
        self.build_object(
            self.kind(),
            &self.name(),
            metadata,
            self.spec(desired_revision, self.pod_count, self.labels(None)),
            status,
        )
    }

    fn format_replica_set_name(&self, revision: usize) -> String {
        format!("{}-{}", self.name(), &self.hash(revision)[..10])
    }

    fn build_replica_set(&self, revision: usize, desired_replicas: usize, ready: usize) -> Value {
        let metadata = json!({"labels": self.labels(Some(revision)), "annotations": self.build_annotations(revision), "ownerReferences": self.build_owner_references(self.kind(), &self.name())});
        let status = json!({"replicas": ready, "readyReplicas": ready, "availableReplicas": ready});
        self.build_object(
            ("apps/v1", "ReplicaSet"),
            &self.format_replica_set_name(revision),
            metadata,
            self.spec(revision, desired_replicas, self.labels(Some(revision))),
            status,
        )
    }

    fn build_pod(&self, revision: usize, pod_index: usize, ready: bool) -> Value {
        let (name, spec) =
            (format!("{}-{pod_index:05}", self.format_replica_set_name(revision)), self.build_pod_spec(revision));
        let state = if ready {
            json!({"running": {"startedAt": self.format_timestamp()}})
        } else {
            json!({"waiting": {"reason": "ContainerCreating"}})
        };
        let containers = spec["containers"].as_array().unwrap().iter().map(|container| {
            let ids = [self.hash(revision), self.hash(&name)].map(|id| id.repeat(2));
            json!({"name": container["name"], "image": container["image"], "imageID": format!("sha256:{}", ids[0]), "containerID": format!("containerd://{}", ids[1]), "ready": ready, "restartCount": 0, "state": state})
        });
        let conditions = [
            ("PodScheduled", true),
            ("Initialized", true),
            ("PodReadyToStartContainers", ready),
            ("ContainersReady", ready),
            ("Ready", ready),
        ]
        .map(|(name, is_true)| self.build_condition(name, is_true, ""));
        let status = json!({"phase": if ready { "Running" } else { "Pending" }, "podIP": "198.51.100.7", "hostIP": "192.0.2.10", "startTime": self.format_timestamp(), "conditions": conditions, "containerStatuses": containers.collect::<Vec<_>>()});
        let metadata = json!({"labels": self.labels(Some(revision)), "ownerReferences": self.build_owner_references(("apps/v1", "ReplicaSet"), &self.format_replica_set_name(revision))});
        self.build_object(("v1", "Pod"), &name, metadata, spec, status)
    }

    /// Builds the workload's objects of the resource `plural`, in steady state on revision 3.
    pub fn build_steady_objects(&self, plural: &str) -> Vec<Value> {
        match plural {
            "pods" => (0..self.pod_count).map(|pod_index| self.build_pod(3, pod_index, true)).collect(),
            "replicasets" => vec![
                self.build_replica_set(1, 0, 0),
                self.build_replica_set(2, 0, 0),
                self.build_replica_set(3, self.pod_count, self.pod_count),
            ],
            "rollouts" | "deployments" if self.is_argo() == (plural == "rollouts") => {
                vec![self.build_workload_object(3, 3, self.pod_count)]
            }
            _ => Vec::new(),
        }
    }

    pub fn build_all_steady_objects(self) -> impl Iterator<Item = Value> {
        ["deployments", "rollouts", "replicasets", "pods"]
            .into_iter()
            .flat_map(move |plural| self.build_steady_objects(plural))
    }

    /// Builds the writes of a successful rollout to `new_revision`, one pod at a time.
    pub fn build_rollout_writes(self, new_revision: usize) -> impl Iterator<Item = ApiWrite> {
        use ApiWrite::*;
        let (old_revision, pod_count) = (new_revision - 1, self.pod_count);
        let initial_writes = [
            Spec(self.build_workload_object(new_revision, old_revision, pod_count)),
            Create(self.build_replica_set(new_revision, 0, 0)),
            Status(self.build_workload_object(new_revision, new_revision, 0)),
        ];
        initial_writes.into_iter().chain((0..pod_count).flat_map(move |pod_index| {
            let pod = self.build_pod(new_revision, pod_index, false);
            let build_event = |reason: &str| {
                let involved_object = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "namespace": self.namespace()});
                let metadata = json!({"name": format!("{}.{}", self.name(), self.hash(format_args!("{new_revision} {pod_index} {reason}"))), "namespace": self.namespace()});
                Create(json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": involved_object, "type": "Normal", "reason": reason, "message": reason, "lastTimestamp": self.format_timestamp()}))
            };
            [
                Spec(self.build_replica_set(new_revision, pod_index + 1, pod_index)),
                Create(pod.clone()),
                Status(pod.clone()),
                build_event("Pulled"),
                build_event("Started"),
                Status(self.build_pod(new_revision, pod_index, true)),
                Status(self.build_replica_set(new_revision, pod_index + 1, pod_index + 1)),
                Spec(self.build_replica_set(old_revision, pod_count - pod_index - 1, pod_count - pod_index)),
                Delete(self.build_pod(old_revision, pod_index, true)),
                Status(self.build_replica_set(old_revision, pod_count - pod_index - 1, pod_count - pod_index - 1)),
                Status(self.build_workload_object(new_revision, new_revision, pod_index + 1)),
            ]
        }))
    }
}
