//! Simulated controllers. The decisions of Argo Rollouts and Flagger are scripted in each scenario instead.

use crate::{kubelet::*, simulated_cluster::*};
use serde_json::{Value, json};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

const REVISION: &str = "deployment.kubernetes.io/revision";
const GENERATION: &str = "deprecated.daemonset.template.generation";
const NODE_COUNT: i64 = 3;

fn hash_template(template: &Value) -> String {
    format!("{:08x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(template.to_string()) as u32)
}

pub fn get_desired_replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(NODE_COUNT)
}

pub fn get_numeric_annotation(object: &Value, key: &str) -> i64 {
    as_text(&object["metadata"]["annotations"][key]).parse().unwrap_or(0)
}

pub fn sum_status_field(sets: &[Value], field: &str) -> i64 {
    sets.iter().map(|set| as_number(&set["status"][field])).sum()
}

impl SimulatedCluster {
    /// Creates a workload of three pods on `v1`, and a Service of the same name.
    pub fn deploy(&mut self, id: &str, spec: Value) -> &mut Self {
        let (kind, name) = id.split_once('/').unwrap();
        let deadline = (kind == "Deployment").then_some(600);
        let defaults =
            json!({"replicas": 3, "progressDeadlineSeconds": deadline, "template": build_template(name, "v1")});
        self.apply(id, merge_patch(defaults, spec)).set_service(name, json!({"app": name}))
    }

    /// A cluster in which the workload `id` has been idle for an hour.
    pub fn with_workload(id: &str, spec: Value) -> Self {
        let mut cluster = Self::default();
        cluster.deploy(id, spec);
        cluster.start_watching_after_idle()
    }

    pub fn run_controllers(&mut self) {
        type Controller = fn(&mut SimulatedCluster, &Value);
        let controllers: [(&str, Controller); 7] = [
            ("Pod", Self::run_pod),
            ("ReplicaSet", Self::run_replica_set),
            ("Deployment", Self::run_deployment),
            ("Rollout", Self::update_rollout_counts),
            ("StatefulSet", Self::run_sequential_controller),
            ("DaemonSet", Self::run_sequential_controller),
            ("InstanceSet", Self::run_sequential_controller),
        ];
        for (kind, reconcile) in controllers {
            for object in self.list_objects(kind) {
                if !self.ignored.contains(&id(&object)) {
                    reconcile(self, &object);
                }
            }
        }
    }

    fn is_available(&mut self, pod: &Value, owner: &Value) -> bool {
        let ready_since = &find_condition(pod, "Ready")["lastTransitionTime"];
        is_ready(pod) && self.check_timer(parse_seconds(ready_since) + as_number(&owner["spec"]["minReadySeconds"]))
    }

    fn count_pods(&mut self, pods: &[Value], owner: &Value) -> [usize; 3] {
        let available = pods.iter().filter(|pod| self.is_available(pod, owner)).count();
        [pods.len(), pods.iter().filter(|pod| is_ready(pod)).count(), available]
    }

    /// Creates or resizes the ReplicaSet of one revision.
    pub fn upsert_replica_set(
        &mut self,
        owner: &str,
        (label, hash): (&str, &str),
        template: &Value,
        replicas: i64,
    ) -> String {
        let labels = json!({"metadata": {"labels": {label: hash}}});
        let workload = self.get(owner);
        let spec = json!({"replicas": replicas, "minReadySeconds": workload["spec"]["minReadySeconds"], "template": merge_patch(template.clone(), labels.clone())});
        let set = format!("ReplicaSet/{}-{hash}", name(workload));
        self.write(&set, with_owner(owner, merge_patch(labels, json!({"spec": spec}))));
        set
    }

    /// Gives the ReplicaSet `set` the highest revision number of its `owner`, in the annotation `key`.
    pub fn assign_next_revision(&mut self, owner: &str, set: &str, key: &str) {
        let others = self.list_children(owner, "ReplicaSet").into_iter().filter(|other| id(other) != set);
        let (highest, current_revision) = (
            others.map(|set| get_numeric_annotation(&set, key)).max().unwrap_or(0),
            get_numeric_annotation(self.get(set), key),
        );
        if current_revision <= highest {
            let (revision, history) =
                ((highest + 1).to_string(), (current_revision > 0).then(|| current_revision.to_string()));
            self.write(set, json!({"metadata": {"annotations": {key: revision, format!("{key}-history"): history}}}));
            self.annotate(owner, key, revision);
        }
    }

    fn run_replica_set(&mut self, set: &Value) {
        let owner_id = id(set);
        let mut pods: Vec<_> = self.list_children(&owner_id, "Pod").into_iter().filter(is_live).collect();
        pods.sort_by_key(|pod| !is_ready(pod));
        pods.iter().skip(get_desired_replicas(set) as usize).for_each(|pod| self.terminate_pod(pod));
        let missing = pods.len() as i64..get_desired_replicas(set);
        let conditions = match self.pod_create_error.filter(|_| !missing.is_empty()) {
            Some(_) if !find_condition(set, "ReplicaFailure").is_null() => set["status"]["conditions"].clone(),
            Some(message) => self.build_conditions(&owner_id, ["ReplicaFailure", "True", "FailedCreate", message]),
            None => Value::Null,
        };
        for _ in missing.filter(|_| conditions.is_null()) {
            self.write(
                &format!("Pod/{}-{}", name(set), self.event_count()),
                with_owner(&owner_id, set["spec"]["template"].clone()),
            );
        }
        let [replicas, ready, available] = self.count_pods(&pods, set);
        self.set_status(&owner_id, json!({"replicas": replicas, "readyReplicas": ready, "availableReplicas": available, "conditions": conditions}));
    }

    /// Surges by one pod, or recreates.
    fn run_deployment(&mut self, deployment: &Value) {
        let (owner_id, spec, desired) = (id(deployment), &deployment["spec"], get_desired_replicas(deployment));
        let (hash, sets) = (hash_template(&spec["template"]), self.list_children(&owner_id, "ReplicaSet"));
        let (new, mut old): (Vec<_>, Vec<_>) = sets.iter().cloned().partition(|set| name(set).ends_with(&hash));
        let (new_size, old_size) =
            (new.iter().map(get_desired_replicas).sum::<i64>(), old.iter().map(get_desired_replicas).sum::<i64>());
        let (recreates, paused) = (spec["strategy"]["type"] == "Recreate", spec["paused"] == true);
        let min_available = desired - as_number(&spec["strategy"]["rollingUpdate"]["maxUnavailable"]);
        let mut removable =
            if recreates { old_size } else { old_size + sum_status_field(&new, "availableReplicas") - min_available };
        old.sort_by_key(|set| as_number(&set["status"]["availableReplicas"]));
        for set in old.iter().filter(|_| !paused) {
            let decrement = removable.clamp(0, get_desired_replicas(set));
            removable -= decrement;
            self.scale(&id(set), get_desired_replicas(set) - decrement);
        }
        if !paused && (!recreates || old.iter().all(|set| self.list_children(&id(set), "Pod").is_empty())) {
            let replicas = (desired + 1 - old_size).max(new_size).min(desired);
            let set = self.upsert_replica_set(&owner_id, ("pod-template-hash", &hash), &spec["template"], replicas);
            self.assign_next_revision(&owner_id, &set, REVISION);
        }
        let [replicas, ready, available] =
            ["replicas", "readyReplicas", "availableReplicas"].map(|field| sum_status_field(&sets, field));
        let (updated, previous_status, progressing) =
            (sum_status_field(&new, "replicas"), &deployment["status"], find_condition(deployment, "Progressing"));
        let has_progressed = updated != as_number(&previous_status["updatedReplicas"])
            || ready > as_number(&previous_status["readyReplicas"])
            || available > as_number(&previous_status["availableReplicas"]);
        let next_condition = match as_text(&progressing["reason"]) {
            _ if paused => Some(("Unknown", "DeploymentPaused")),
            _ if [replicas, updated, available] == [desired; 3] => Some(("True", "NewReplicaSetAvailable")),
            "NewReplicaSetAvailable" if replicas == updated => None,
            "" | "NewReplicaSetAvailable" | "DeploymentPaused" => Some(("True", "ReplicaSetUpdated")),
            _ if has_progressed => Some(("True", "ReplicaSetUpdated")),
            _ => self
                .check_timer(
                    parse_seconds(&progressing["lastUpdateTime"]) + as_number(&spec["progressDeadlineSeconds"]),
                )
                .then_some(("False", "ProgressDeadlineExceeded")),
        };
        let conditions = next_condition
            .filter(|(_, reason)| progressing["reason"] != *reason || *reason == "ReplicaSetUpdated")
            .map_or(previous_status["conditions"].clone(), |(status, reason)| {
                self.build_conditions(&owner_id, ["Progressing", status, reason, ""])
            });
        self.set_status(&owner_id, json!({"observedGeneration": deployment["metadata"]["generation"], "replicas": replicas, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": available, "conditions": conditions}));
    }

    /// StatefulSets, DaemonSets and InstanceSets: one pod at a time, from the highest ordinal.
    fn run_sequential_controller(&mut self, set: &Value) {
        let (owner_id, kind, spec) = (id(set), as_text(&set["kind"]), &set["spec"]);
        let (template, parked) =
            (&spec["template"], !spec["template"]["spec"]["nodeSelector"]["flagger.app/scale-to-zero"].is_null());
        let desired = if parked || spec["stop"] == true { 0 } else { get_desired_replicas(set) };
        let revision = match kind {
            "InstanceSet" => hash_template(&template["metadata"]),
            _ => format!("{}-{}", name(set), hash_template(template)),
        };
        let generation =
            get_numeric_annotation(set, GENERATION) + i64::from(set["status"]["updateRevision"] != revision);
        let labels = json!({"controller-revision-hash": revision, "pod-template-generation": generation.to_string()});
        let is_current = |pod: &Value| pod["metadata"]["labels"]["controller-revision-hash"] == revision;
        let is_updated = |pod: &Value| is_current(pod) && get_image(pod) == get_image(template);
        let ordinals = (0..).map(|ordinal| format!("{}-{ordinal}", name(set)));
        let names: Vec<_> = ordinals
            .filter(|pod| !as_items(&spec["offlineInstances"]).contains(&json!(pod)))
            .take(desired as usize)
            .collect();
        let pods = self.list_children(&owner_id, "Pod");
        let live: Vec<_> = pods.iter().filter(|pod| is_live(pod)).cloned().collect();
        let ([replicas, ready, available], updated) =
            (self.count_pods(&live, set), live.iter().filter(|pod| is_updated(pod)).count());
        let counts = match kind {
            "DaemonSet" => {
                json!({"desiredNumberScheduled": desired, "currentNumberScheduled": pods.len(), "numberReady": ready, "numberAvailable": available, "updatedNumberScheduled": updated})
            }
            _ => {
                json!({"replicas": replicas, "readyReplicas": ready, "availableReplicas": available, "updatedReplicas": updated})
            }
        };
        let current = if [updated, ready] == [names.len(); 2] {
            json!(revision)
        } else {
            set["status"]["currentRevision"].clone()
        };
        let pod_revisions: Value =
            names.iter().filter(|_| kind == "InstanceSet").map(|pod| (pod.clone(), revision.clone())).collect();
        let revisions = json!({"observedGeneration": set["metadata"]["generation"], "updateRevision": revision, "currentRevision": current, "updateRevisions": pod_revisions});
        self.write(&owner_id, json!({"metadata": {"annotations": {GENERATION: generation.to_string()}}, "status": merge_patch(counts, revisions)}));

        pods.iter()
            .filter(|pod| !names.iter().any(|owner_id| owner_id == name(pod)))
            .for_each(|pod| self.terminate_pod(pod));
        let missing = names.iter().map(|pod| format!("Pod/{pod}")).find(|pod| self.get(pod).is_null());
        if let Some(pod) =
            missing.filter(|_| self.pod_create_error.is_none() && (kind == "DaemonSet" || ready == pods.len()))
        {
            self.write(
                &pod,
                with_owner(&owner_id, merge_patch(template.clone(), json!({"metadata": {"labels": labels}}))),
            );
        }
        let strategy = &spec[if kind == "InstanceSet" { "instanceUpdateStrategy" } else { "updateStrategy" }];
        let update_limit = strategy["rollingUpdate"]["replicas"]
            .as_i64()
            .unwrap_or(desired - as_number(&strategy["rollingUpdate"]["partition"]));
        let has_roles = spec["roles"].is_null()
            || live.iter().all(|pod| !pod["metadata"]["labels"]["kubeblocks.io/role"].is_null());
        let restarting = live.iter().any(|pod| pod["status"]["containerStatuses"][0]["image"] != get_image(pod));
        let is_fully_available = available == names.len() && has_roles && !restarting;
        let replaceable = |pod: &&Value| match kind {
            "DaemonSet" if !is_ready(pod) => true,
            "InstanceSet" if pod["status"]["phase"] == "Pending" => true,
            _ => is_fully_available,
        };
        let next =
            live.iter().rev().take(update_limit.max(0) as usize).filter(|pod| !is_updated(pod)).find(replaceable);
        match next.filter(|_| strategy["type"] != "OnDelete" && spec["paused"] != true) {
            Some(pod) if is_current(pod) => {
                let patched = [as_items(&pod["metadata"]["patched"]), &[json!(self.now)]].concat();
                self.write(&id(pod), json!({"metadata": {"patched": patched}, "spec": template["spec"]}));
            }
            Some(pod) => self.terminate_pod(pod),
            None => {}
        }
    }
}
