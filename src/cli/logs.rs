//! `--logs`: the last log lines of crashed containers, fetched with the caller's credentials and never stored.

use crate::{
    model::{CompactString, ContainerRef, Finding, text},
    render::text::{BOLD, apply_style},
    source::cluster::{Cluster, describe_error},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use serde::Serialize;
use std::time::Duration;

const TAIL_LINES: i64 = 20;
const MAX_BYTES: i64 = 64 << 10;
const MAX_CONTAINERS: usize = 10;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize)]
pub struct ContainerLog {
    namespace: CompactString,
    #[serde(flatten)]
    container_ref: ContainerRef,
    lines: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// A finding as `-o json` prints it.
#[derive(Serialize)]
pub struct FindingOutput {
    #[serde(flatten)]
    pub finding: Finding,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<ContainerLog>,
}

#[derive(Default)]
pub struct ContainerLogs(Vec<ContainerLog>);

fn get_crashed_container(finding: &Finding) -> Option<(&CompactString, &ContainerRef)> {
    if finding.ended_at().is_some() {
        None
    } else {
        finding.namespace.as_ref().zip(finding.cause.crashed_container.as_deref())
    }
}

async fn fetch_container_log(
    cluster: &Cluster,
    namespace: &str,
    container_ref: &ContainerRef,
) -> Result<String, String> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let fetch = async |previous| {
        let params = LogParams {
            container: Some(container_ref.container.to_string()),
            previous,
            tail_lines: Some(TAIL_LINES),
            limit_bytes: Some(MAX_BYTES),
            ..LogParams::default()
        };
        let stream = pods.log_stream(&container_ref.pod, &params).await.map_err(|error| describe_error(&error))?;
        let mut bytes = Vec::new();
        futures::io::copy(stream, &mut bytes).await.map_err(|error| error.to_string())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    // Just after a crash, the failed container instance is still the current one, and the previous log may be deleted.
    match fetch(true).await {
        Ok(text) if !text.starts_with("unable to retrieve container logs") => Ok(text),
        _ => fetch(false).await,
    }
}

impl ContainerLogs {
    pub async fn fetch(cluster: &Cluster, findings: &[Finding]) -> Self {
        let mut logs = Self::default();
        for (namespace, container_ref) in findings.iter().filter_map(get_crashed_container) {
            if logs.0.len() < MAX_CONTAINERS && logs.find_log(namespace, container_ref).is_none() {
                let fetched =
                    tokio::time::timeout(FETCH_TIMEOUT, fetch_container_log(cluster, namespace, container_ref))
                        .await
                        .unwrap_or(Err("request timed out after 10s".into()));
                let lines = fetched
                    .iter()
                    .flat_map(|text| text.lines())
                    .map(|line| text::to_printable(&line.replace('\t', "    ")).into_owned())
                    .collect();
                logs.0.push(ContainerLog {
                    namespace: namespace.clone(),
                    container_ref: container_ref.clone(),
                    lines,
                    error: fetched.err(),
                });
            }
        }
        logs
    }

    fn find_log(&self, namespace: &str, container_ref: &ContainerRef) -> Option<&ContainerLog> {
        self.0.iter().find(|log| log.namespace == namespace && log.container_ref == *container_ref)
    }

    pub fn attach_to_finding(&self, finding: Finding) -> FindingOutput {
        FindingOutput {
            log: get_crashed_container(&finding)
                .and_then(|(namespace, container_ref)| self.find_log(namespace, container_ref))
                .cloned(),
            finding,
            context: None,
            cluster: None,
        }
    }

    pub fn render_text(&self) -> String {
        let sections = self.0.iter().map(|ContainerLog { namespace, container_ref, lines, error }| {
            let heading = apply_style(
                BOLD,
                format_args!("Log of container {} in pod {namespace}/{}", container_ref.container, container_ref.pod),
            );
            match error {
                Some(error) => format!("\n{heading} cannot be read: {error}; it needs get on pods/log\n"),
                None if lines.is_empty() => format!("\n{heading} is empty\n"),
                None => format!("\n{heading}\n{}", lines.iter().map(|line| format!("  {line}\n")).collect::<String>()),
            }
        });
        sections.collect()
    }
}
