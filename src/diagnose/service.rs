//! Detects Services whose selector or target ports no longer match their pods.

use super::Evidence;
use crate::{
    kubernetes::{
        related::{pod::Pod, service::Service},
        workloads::PodGroup,
    },
    model::{Advice, Blame, Cause, CompactString, Labels, NextStep, Reason, Time},
};

fn format_ports(ports: &Labels) -> String {
    let descriptions =
        ports.iter().map(|(name, number)| if name.is_empty() { number.into() } else { format!("{name} ({number})") });
    descriptions.reduce(|joined, port| format!("{joined}, {port}")).unwrap_or_else(|| "no port".into())
}

impl Evidence<'_> {
    fn iter_services(&self) -> impl Iterator<Item = (&CompactString, &Service)> {
        self.state
            .object
            .private_state
            .services
            .iter()
            .filter_map(|name| Some((name, self.context.objects.get_service(name)?)))
    }

    /// Why no Service reaches the ready pods, and whether the last good release would be reached.
    pub fn find_unreachable_cause(&self) -> Option<(Cause, bool)> {
        let pods = self.assessment.groups.iter().filter(|group| !group.is_preview).flat_map(PodGroup::live_pods);
        let pod = pods.filter(|pod| pod.is_ready()).max_by_key(|pod| pod.created_at)?;
        let earlier = self.find_earlier_ports();
        let has_lost_ports = |(_, service): &(&CompactString, &Service)| {
            service.has_lost_target_ports(&pod.shared_fields.ports, || earlier.as_ref())
        };
        if let Some((name, service)) = self.iter_services().find(has_lost_ports) {
            let detail = format!(
                "pods are ready, but Service {name} targets port {}, and they declare {}",
                service.target_ports,
                format_ports(&pod.shared_fields.ports)
            );
            return Some((Reason::ConfigError.to_cause(detail), true));
        }
        let (name, Service { selector, .. }) =
            self.iter_services().find(|(_, service)| !service.selector.selects(&pod.shared_fields.labels))?;
        let missing_labels: Vec<_> =
            selector.pairs().filter(|pair| !pod.shared_fields.labels.pairs().any(|label| label == *pair)).collect();
        let earlier = self.assessment.previous_group().and_then(|group| group.template);
        let detail =
            format!("pods are ready, but Service {name} selects none of them: they lack {}", missing_labels.join(", "));
        Some((Reason::ConfigError.to_cause(detail), earlier.is_some_and(|earlier| selector.selects(&earlier.labels))))
    }

    /// A Service targets a port that the last good release declared, and that the serving one has replaced.
    /// Also returns the time when the first such pod became ready.
    pub fn find_changed_port(&self) -> Option<(Cause, Time)> {
        let ports = &self.template_source.as_ref()?.1.template()?.summary().ports;
        let declares =
            |ports: &Labels, target: &str| ports.iter().any(|(name, number)| name == target || number == target);
        self.iter_services().find_map(|(name, service)| {
            let is_backend = |pod: &&Pod| pod.is_ready() && service.selector.selects(&pod.shared_fields.labels);
            service.targets().filter(|target| !declares(ports, target)).find_map(|target| {
                let pods = self.assessment.desired_groups().flat_map(PodGroup::live_pods).filter(is_backend);
                let since = pods
                    .filter(|pod| !declares(&pod.shared_fields.ports, target))
                    .map(|pod| pod.readiness_changed_at)
                    .min()?;
                let previous_ports = self.find_earlier_ports()?;
                let old = previous_ports.iter().find(|(name, number)| *name == target || *number == target)?;
                let has_same_count = previous_ports.iter().count() == ports.iter().count();
                let replaces = |new: &(&str, &str)| {
                    !previous_ports.iter().any(|previous_port| previous_port == *new)
                        && (has_same_count || new.0 == old.0 || new.1 == old.1)
                };
                let new = ports.iter().find(replaces)?;
                let detail = format!(
                    "Service {name} targets port {target}, which this release replaced with {}",
                    format_ports(&[new].into_iter().collect())
                );
                Some((Reason::ConfigError.to_cause(detail), since))
            })
        })
    }

    pub fn build_service_advice(&self) -> Advice {
        let fix_forward_step = NextStep::from_text("or, to keep the release, change the Service to fit it");
        Blame::Release.to_advice(self.build_rollback_steps().into_iter().chain([fix_forward_step]))
    }
}
