//! Pods, and why they fail.

use super::{
    Container, ContainerStatus, ContainerView, Fault, Pod, PodDetails, PodState, SharedPodFields, build_port_map,
};
use crate::{
    kubernetes::{
        KindEntry,
        decoding::{ApiObject, Conditions, IgnoredField, Meta, ObjectBody, ObjectHeader, decode, wire},
        redaction::RedactedMessage,
        related::build_v1_kind,
    },
    model::{
        Cause, CauseSubject, CompactString, Controller, FaultSource, Kind, KindInfo, ObjectRef, Reason, Requirement,
        TemplateDigests, Time, text,
    },
};
use std::sync::Arc;

impl Kind {
    pub const POD: Self =
        Self(&KindInfo { requirement: Requirement::Required, ..build_v1_kind("", "Pod", "pods", "po") });
}

pub const ENTRY: KindEntry = (Kind::POD, decode::<WirePod>);

wire! {
    WirePod {
        metadata: Meta<IgnoredField>,
        spec: Spec,
        status: Status,
    }
    Spec {
        node_name: CompactString,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        readiness_gates: Vec<Gate>,
    }
    Gate {
        condition_type: CompactString,
    }
    Status {
        phase: CompactString,
        reason: CompactString,
        message: RedactedMessage,
        conditions: Conditions,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
}

/// Strips the registry and path from `image`: a controller may replace the registry, and a runtime adds the default.
pub fn strip_registry(image: &str) -> &str {
    image.rsplit('/').next().unwrap_or_default()
}

fn find_indirect_owner(metadata: &Meta<IgnoredField>) -> Option<ObjectRef> {
    if !metadata.is_owned() {
        return None;
    }
    Kind::iter_watched()
        .find_map(|kind| Some(kind.to_object_ref(metadata.labels.get(kind.workload.as_ref()?.pod_label?)?)))
}

impl WirePod {
    pub fn into_pod(self) -> Option<Pod> {
        let (metadata, status) = (&self.metadata, &self.status);
        let owner = metadata.owner().or_else(|| find_indirect_owner(metadata))?;
        // A Job's pod matters only when it keeps an analysis from running.
        let is_analysis = |job: &str| Controller::all().any(|controller| (controller.owns_job)(job));
        if owner.kind == Kind::JOB && !(status.phase == "Pending" && is_analysis(&owner.name)) {
            return None;
        }
        let created = metadata.creation_timestamp.unwrap_or_default();
        let (readiness_changed_at, state) =
            (status.conditions.get_update_time("Ready").unwrap_or(created), status.to_pod_state());
        // An in-place update restarts the container. That restart is not part of a crash loop.
        let is_updating_in_place = owner.kind.workload.as_ref().is_some_and(|workload| workload.updates_in_place)
            && self.container_views().any(|container_view| {
                !container_view.is_init
                    && strip_registry(container_view.desired_image()) != strip_registry(&container_view.status.image.0)
            });
        let faults = self.container_views().filter_map(|container_view| {
            Some((container_view.detect_fault(readiness_changed_at, created)?, container_view))
        });
        let failing = faults
            .filter(|(fault, _)| !is_updating_in_place || fault.crash_recovery.is_none())
            .min_by_key(|(fault, _)| (fault.crash_recovery.is_some(), fault.cause.reason));
        let (fault, failing_container) = failing.unzip();
        let fault = if state == PodState::Finished {
            self.detect_eviction(readiness_changed_at)
        } else {
            self.detect_scheduling_failure(created).or(fault)
        };
        let is_healthy = state == PodState::Ready && fault.is_none() && metadata.deletion_timestamp.is_none();
        let details = (!is_healthy).then(|| Box::new(self.build_details(failing_container, state)));
        let start_times =
            status.container_statuses.iter().filter_map(|container| container.state.running.as_ref()?.started_at);
        let TemplateDigests { restart, checksums, .. } = TemplateDigests::from_pod_annotations(&metadata.annotations);
        let Spec { containers, init_containers, .. } = &self.spec;
        Some(Pod {
            name: metadata.name.as_str().into(),
            state,
            restart_count: self
                .container_views()
                .map(|container_view| u64::from(container_view.status.restart_count))
                .sum::<u64>()
                .try_into()
                .unwrap_or(u16::MAX),
            oom_kill_count: self
                .container_views()
                .filter(|container_view| {
                    container_view
                        .status
                        .last_state
                        .terminated
                        .as_ref()
                        .is_some_and(|termination| termination.reason == "OOMKilled")
                })
                .count() as u16,
            created_at: created,
            readiness_changed_at,
            started_at: start_times.max().unwrap_or(created),
            deletion_deadline: metadata.deletion_timestamp,
            fault: fault.map(Box::new),
            details,
            hints: Box::default(),
            shared_fields: Arc::new(SharedPodFields {
                owner,
                images: containers.iter().map(|container| (&container.name, &container.image.0)).collect(),
                ports: build_port_map(containers.iter().chain(init_containers).flat_map(|container| &container.ports)),
                restart_digest: restart,
                config_digest: checksums,
                labels: self.metadata.labels,
            }),
        })
    }

    fn container_views(&self) -> impl Iterator<Item = ContainerView<'_>> {
        let lists = [
            (&self.status.init_container_statuses, &self.spec.init_containers, true),
            (&self.status.container_statuses, &self.spec.containers, false),
        ];
        lists.into_iter().flat_map(|(statuses, specs, is_init)| {
            statuses.iter().map(move |status| ContainerView {
                spec: specs.iter().find(|spec| spec.name == status.name),
                status,
                is_init,
            })
        })
    }

    fn build_details(&self, failing_container: Option<ContainerView>, state: PodState) -> PodDetails {
        let has_crashed = failing_container.is_some();
        let find_unready_container = || {
            self.container_views().find(|container_view| {
                container_view.status.state.running.is_some() && container_view.status.ready != Some(true)
            })
        };
        let container_view = failing_container.or_else(find_unready_container);
        PodDetails {
            node: text::to_printable(&self.spec.node_name).into(),
            finalizers: text::to_printable(&self.metadata.finalizers.join(", ")).into(),
            container: container_view
                .as_ref()
                .map(|container_view| text::to_printable(&container_view.status.name).into())
                .unwrap_or_default(),
            probes: container_view
                .map(|container_view| container_view.list_relevant_probes(has_crashed))
                .unwrap_or_default(),
            unready_cause: if state == PodState::Unready {
                self.diagnose_unready_with_ready_containers()
            } else {
                None
            },
        }
    }

    /// Only a readiness gate, or the node controller, makes a pod unready while its containers are ready.
    fn diagnose_unready_with_ready_containers(&self) -> Option<Cause> {
        let conditions = &self.status.conditions;
        conditions.find_by_status("ContainersReady", "True")?;
        let mut gates = self.spec.readiness_gates.iter().map(|gate| &gate.condition_type);
        if let Some(gate) = gates.find(|gate| conditions.find_by_status(gate, "True").is_none()) {
            let state = conditions.get(gate).map_or("has not been set".into(), |condition| {
                let parts = [condition.reason.as_str(), &condition.message].into_iter().filter(|part| !part.is_empty());
                parts.fold(format!("is {}", condition.status), |text, part| format!("{text}: {part}"))
            });
            return Some(
                Reason::NotReady
                    .to_cause(format!("readiness gate {gate} {state}"))
                    .with_fault_source(FaultSource::ExternalCheck),
            );
        }
        conditions.find_by_reason("Ready", "ReadinessGatesNotReady").is_none().then(|| {
            Reason::NotReady
                .to_cause(format!("node {} has stopped reporting", self.spec.node_name))
                .with_fault_source(FaultSource::Node)
        })
    }

    /// Detects an eviction. A node shutdown, as of a spot instance, terminates pods with a different reason.
    fn detect_eviction(&self, readiness_changed_at: Time) -> Option<Fault> {
        let message = &*self.status.message;
        let finished_at = self
            .container_views()
            .filter_map(|container_view| container_view.status.state.terminated.as_ref()?.finished_at)
            .max();
        // The kubelet evicts the pod that exceeds its request the most, and then writes "was using" in the message.
        let is_node_fault = (message.contains("The node ") && !message.contains("was using"))
            || message.contains("rejected")
            || self.status.reason != "Evicted";
        (self.status.reason == "Evicted" || self.status.reason.starts_with("OutOf")).then(|| {
            Fault::new(
                Reason::Evicted
                    .to_cause(message.trim_end_matches('.'))
                    .with_fault_source(is_node_fault.then_some(FaultSource::Node)),
                finished_at.unwrap_or(readiness_changed_at),
            )
        })
    }

    fn detect_scheduling_failure(&self, created: Time) -> Option<Fault> {
        let condition = self
            .status
            .conditions
            .find_by_status("PodScheduled", "False")
            .filter(|condition| condition.reason != "SchedulingGated")?;
        let (mut detail, lowercase_message) = (condition.message.to_string(), condition.message.to_lowercase());
        let requests = self.spec.containers.iter().flat_map(|container| container.resources.requests.entries());
        let insufficient_resources: Vec<_> = requests
            .filter(|(name, _)| lowercase_message.contains(&format!("insufficient {name}")))
            .map(|(name, amount)| format!("{name} {amount}"))
            .collect();
        if !insufficient_resources.is_empty() {
            detail += &format!("; it requests {}", insufficient_resources.join(", "));
        }
        let reason =
            if lowercase_message.contains("persistentvolumeclaim") { Reason::Volume } else { Reason::Unschedulable };
        let fault_source = match ["anti-affinity", "free ports"].iter().any(|phrase| lowercase_message.contains(phrase))
        {
            _ if lowercase_message.contains("readwriteoncepod") => Some(FaultSource::VolumeInUse),
            true => Some(FaultSource::PlacementConflict),
            false => None,
        };
        let is_full = reason == Reason::Unschedulable
            && ["insufficient", "too many pods"].iter().any(|phrase| lowercase_message.contains(phrase));
        let cause = reason
            .to_cause(detail)
            .with_fault_source(fault_source)
            .with_subject(is_full.then_some(CauseSubject::Capacity));
        Some(Fault::new(cause, condition.last_transition_time.unwrap_or(created)))
    }
}

impl Status {
    fn to_pod_state(&self) -> PodState {
        let has_started = |container: &ContainerStatus| container.state.waiting.is_none();
        if matches!(self.phase.as_str(), "Failed" | "Succeeded") {
            PodState::Finished
        } else if self.conditions.find_by_status("Ready", "True").is_some() {
            PodState::Ready
        } else if self.conditions.find_by_reason("PodScheduled", "SchedulingGated").is_some() {
            PodState::Gated
        } else if self.phase == "Running"
            || self.init_container_statuses.iter().chain(&self.container_statuses).any(has_started)
        {
            PodState::Unready
        } else if self.conditions.find_by_status("PodReadyToStartContainers", "True").is_some() {
            PodState::Pulling
        } else {
            PodState::Pending
        }
    }
}

impl ApiObject for WirePod {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Pod(self.into_pod().map(Box::new))
    }
}
