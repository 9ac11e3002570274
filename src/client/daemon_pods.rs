//! Discovers the daemon pods in a cluster and ranks them as query targets.

use crate::{
    kubernetes::redaction::redact_message,
    model::{
        CompactString,
        text::{quote, to_printable},
    },
    source::cluster::{Cluster, describe_error, get_http_status},
};
use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};

const DAEMON_LABEL_SELECTOR: &str = "rollout-audit/daemon=true";
const DEFAULT_DAEMON_NAMESPACE: &str = "rollout-audit";

pub struct DaemonPod {
    pub namespace: String,
    pub name: String,
    /// The namespace and `app.kubernetes.io/instance` label, which the replicas of one installation share.
    pub release: (String, Option<String>),
    /// Empty if the daemon watches all namespaces.
    watched_namespaces: Vec<String>,
    /// Why the pod cannot serve queries. `None` if its container is running.
    pub fault: Option<String>,
}

impl std::fmt::Display for DaemonPod {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the daemon in pod {}/{}", self.namespace, self.name)
    }
}

impl DaemonPod {
    fn from_pod(pod: Pod) -> Self {
        let (namespace, name, instance) = (
            pod.namespace().unwrap_or_default(),
            pod.name_any(),
            pod.labels().get("app.kubernetes.io/instance").cloned(),
        );
        let containers = pod.spec.unwrap_or_default().containers;
        let daemon_container = containers
            .iter()
            .find(|container| container.name == "rollout-audit")
            .or(containers.first())
            .cloned()
            .unwrap_or_default();
        let args = daemon_container.args.unwrap_or_default();
        let values =
            args.windows(2).filter(|pair| pair[0] == "-n" || pair[0] == "--namespace").map(|pair| pair[1].as_str());
        let values = values.chain(args.iter().filter_map(|arg| arg.strip_prefix("--namespace=")));
        let watched_namespaces = values.flat_map(|list| list.split(',')).map(String::from).collect();
        let status = pod.status.unwrap_or_default();
        let container =
            status.container_statuses.into_iter().flatten().find(|status| status.name == daemon_container.name);
        let (restart_count, state) =
            container.map(|status| (status.restart_count, status.state.unwrap_or_default())).unwrap_or_default();
        let unscheduled = status
            .conditions
            .into_iter()
            .flatten()
            .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
        let (pod_arguments, phase) =
            (format!("{} -n {}", quote(&name), quote(&namespace)), status.phase.unwrap_or("Pending".into()));
        let fault = if state.running.is_some() {
            None
        } else if restart_count > 0 || state.terminated.is_some() {
            Some(format!(
                "is crashing; `kubectl logs {pod_arguments} -c {} --previous` says why",
                quote(&daemon_container.name)
            ))
        } else {
            let reason = state
                .waiting
                .and_then(|waiting| waiting.reason)
                .or(unscheduled.and_then(|condition| condition.message));
            Some(format!(
                "is {}{}; see `kubectl describe pod {pod_arguments}`",
                to_printable(&phase),
                reason.map(|reason| format!(" ({})", redact_message(&reason))).unwrap_or_default()
            ))
        };
        Self { release: (namespace.clone(), instance), namespace, name, watched_namespaces, fault }
    }
}

/// Returns the pods in order of preference. A cluster-wide daemon has the longest history, so it precedes a namespaced
/// one.
pub async fn find_daemon_pods(
    cluster: &Cluster,
    daemon_namespace: Option<&CompactString>,
    queried_namespace: Option<String>,
) -> Result<Vec<DaemonPod>> {
    let list_pods = async |namespace: Option<&str>| {
        let client = cluster.client.clone();
        let api: Api<Pod> =
            namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
        match api.list(&ListParams::default().labels(DAEMON_LABEL_SELECTOR).match_any()).await {
            Ok(pods) => Ok(Some(pods.items)),
            Err(error) if get_http_status(&error) == Some(403) => Ok(None),
            Err(error) => bail!("cannot look for a daemon in {}: {}", cluster.name, describe_error(&error)),
        }
    };
    let mut candidate_namespaces: Vec<_> =
        [Some(DEFAULT_DAEMON_NAMESPACE), queried_namespace.as_deref(), Some(&cluster.default_namespace)]
            .into_iter()
            .flatten()
            .collect();
    candidate_namespaces.dedup();
    let listed_pods = list_pods(daemon_namespace.map(CompactString::as_str)).await?;
    let is_forbidden = listed_pods.is_none();
    let mut pods = listed_pods.unwrap_or_default();
    for candidate in candidate_namespaces.iter().filter(|_| is_forbidden && daemon_namespace.is_none()) {
        pods.extend(list_pods(Some(candidate)).await?.into_iter().flatten());
    }
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    let mut pods: Vec<_> = pods.into_iter().map(DaemonPod::from_pod).collect();
    pods.sort_by_key(|pod| {
        let excludes_queried = !pod.watched_namespaces.is_empty()
            && queried_namespace
                .as_ref()
                .is_some_and(|queried_namespace| !pod.watched_namespaces.contains(queried_namespace));
        (
            excludes_queried,
            !pod.watched_namespaces.is_empty(),
            candidate_namespaces.iter().position(|candidate| *candidate == pod.namespace).unwrap_or(usize::MAX),
            pod.release.clone(),
            pod.name.clone(),
        )
    });
    pods.dedup_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name));
    match (pods.is_empty(), is_forbidden) {
        (false, _) => Ok(pods),
        (_, true) => bail!(
            "no daemon was found in {}, where you may not list pods everywhere: you need list on pods and create on pods/portforward in the daemon's namespace, which --daemon-namespace names",
            cluster.name
        ),
        (_, false) => bail!(
            "no daemon runs on this machine or in {}: start one with `rollout-audit run`, or use `rollout-audit check`, which needs none",
            cluster.name
        ),
    }
}
