//! Simulates the controllers' writes against a real API server.

use super::{SECRET, cluster::Cluster};
use rollout_audit::model::Time;
use serde_json::{Value, json};

pub fn format_now() -> String {
    Time::now().format("%FT%TZ")
}

pub fn build_pod_template(name: &str, image: &str) -> Value {
    let container = json!({"name": "app", "image": image, "args": [format!("--password={SECRET}")], "env": [{"name": "TOKEN", "value": format!("{SECRET}-{image}")}]});
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}})
}

fn build_owned_metadata(owner: &Value, name: &str, labels: Value) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": true});
    json!({"name": name, "namespace": owner["metadata"]["namespace"], "labels": labels, "ownerReferences": [reference]})
}

/// A Rollout with no pods that waits for manual promotion.
pub fn build_paused_rollout(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout",
        "metadata": {"name": name, "namespace": namespace, "labels": {"team": "harbour"}, "annotations": {"rollout.argoproj.io/revision": "2"}},
        "spec": {"replicas": 0, "template": build_pod_template(name, "app:v2"), "strategy": {"blueGreen": {"activeService": name, "autoPromotionEnabled": false}}},
        "status": {"phase": "Paused", "observedGeneration": "1", "currentPodHash": "new", "stableRS": "old", "pauseConditions": [{"reason": "BlueGreenPause", "startTime": format_now()}]},
    })
}

/// A Deployment of one pod.
pub struct TestDeployment<'a> {
    pub cluster: &'a Cluster,
    pub deployment: Value,
    name: String,
    revision: u32,
    /// Each revision's ReplicaSet and pod, while it has them.
    replica_sets: Vec<(Value, Value)>,
}

impl<'a> TestDeployment<'a> {
    /// Rolled out and serving `app:v1`.
    pub fn deploy(cluster: &'a Cluster, namespace: &str, name: &str) -> Self {
        let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": build_pod_template(name, "app:v1")});
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"team": "shop"}});
        let deployment =
            cluster.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
        let mut app = Self { cluster, deployment, name: name.into(), revision: 0, replica_sets: Vec::new() };
        app.reconcile();
        app.complete_rollout();
        app
    }

    /// Patches the pod template to `image`, as a user would.
    pub fn apply_image(&mut self, image: &str) {
        self.deployment =
            self.cluster.patch(&self.deployment, &json!({"spec": {"template": build_pod_template(&self.name, image)}}));
    }

    /// Acts as the controller: observes the spec, and creates a ReplicaSet and a pod.
    pub fn reconcile(&mut self) {
        self.revision += 1;
        let (hash, annotations) =
            (format!("h{}", self.revision), json!({"deployment.kubernetes.io/revision": self.revision.to_string()}));
        let (name, labels) = (format!("{}-{hash}", self.name), json!({"app": self.name, "pod-template-hash": hash}));
        let (mut metadata, pod_spec) = (
            build_owned_metadata(&self.deployment, &name, labels.clone()),
            &self.deployment["spec"]["template"]["spec"],
        );
        metadata["annotations"] = annotations.clone();
        let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec}});
        let replica_set = self
            .cluster
            .create(&json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}));
        let pod = self.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": build_owned_metadata(&replica_set, &format!("{name}-pod"), labels), "spec": pod_spec}));
        self.replica_sets.push((replica_set, pod));
        let path = format!("{}/status", super::cluster::get_object_path(&self.deployment));
        self.cluster.send_request(
            reqwest::Method::PATCH,
            &path,
            Some(&json!({"metadata": {"annotations": annotations}})),
        );
        self.write_status("ReplicaSetUpdated", u32::from(self.revision > 1));
    }

    pub fn write_status(&mut self, reason: &str, ready_count: u32) {
        let condition = json!({"type": "Progressing", "status": if reason == "ProgressDeadlineExceeded" { "False" } else { "True" }, "reason": reason, "lastUpdateTime": format_now(), "lastTransitionTime": format_now()});
        let status = json!({"observedGeneration": self.deployment["metadata"]["generation"], "replicas": self.replica_sets.len(), "updatedReplicas": 1, "readyReplicas": ready_count, "availableReplicas": ready_count, "conditions": [condition]});
        self.deployment = self.cluster.set_status(&self.deployment, &status);
    }

    pub fn set_pod_status(&self, phase: &str, ready: bool, state: Value) {
        let pod = &self.replica_sets.last().unwrap().1;
        let container = json!({"name": "app", "image": pod["spec"]["containers"][0]["image"], "imageID": "", "ready": ready, "restartCount": 0, "state": state});
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": format_now()});
        self.cluster
            .set_status(pod, &json!({"phase": phase, "conditions": [condition], "containerStatuses": [container]}));
    }

    /// Binds the newest pod to a nonexistent node, and terminates its container with exit code 1.
    pub fn crash_pod(&self) {
        let pod = &self.replica_sets.last().unwrap().1;
        let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "gone"}});
        self.cluster.send_request(
            reqwest::Method::POST,
            &format!("{}/binding", super::cluster::get_object_path(pod)),
            Some(&binding),
        );
        self.set_pod_status("Running", false, json!({"terminated": {"exitCode": 1, "finishedAt": format_now()}}));
    }

    pub fn fail_image_pull(&self) {
        self.set_pod_status("Pending", false, json!({"waiting": {"reason": "ImagePullBackOff"}}));
    }

    /// Marks the newest pod ready, and deletes the old pods.
    pub fn complete_rollout(&mut self) {
        self.set_pod_status("Running", true, json!({"running": {"startedAt": format_now()}}));
        for (replica_set, pod) in self.replica_sets.drain(..self.replica_sets.len() - 1) {
            self.cluster.patch(&replica_set, &json!({"spec": {"replicas": 0}}));
            self.cluster.delete(&pod);
        }
        self.write_status("NewReplicaSetAvailable", 1);
    }

    pub fn roll_out(&mut self, image: &str) {
        self.apply_image(image);
        self.reconcile();
        self.complete_rollout();
    }

    /// Starts a release whose image cannot be pulled.
    pub fn release_missing_image(&mut self) {
        self.apply_image("app:missing");
        self.reconcile();
        self.fail_image_pull();
    }
}
