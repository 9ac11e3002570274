//! Services.

use super::{Related, Subject, build_v1_kind};
use crate::{
    kubernetes::{
        KindEntry,
        decoding::{ApiObject, IgnoredField, IntOrString, Meta, ObjectBody, ObjectHeader, decode, wire},
    },
    model::{CompactString, Kind, KindInfo, Labels, Requirement, WorkloadKey, WorkloadState},
};

impl Kind {
    pub const SERVICE: Self =
        Self(&KindInfo { requirement: Requirement::Required, ..build_v1_kind("", "Service", "services", "svc") });
}

pub const ENTRY: KindEntry = (Kind::SERVICE, decode::<WireService>);

wire! {
    WireService {
        metadata: Meta<IgnoredField>,
        spec: Spec,
    }
    Spec {
        selector: Labels,
        ports: Vec<Port>,
        #[serde(rename = "clusterIP")]
        cluster_ip: CompactString,
        publish_not_ready_addresses: bool,
    }
    Port {
        port: Option<IntOrString>,
        target_port: Option<IntOrString>,
    }
}

impl WireService {
    pub fn into_service(self) -> Service {
        let Spec { selector, ports, cluster_ip, publish_not_ready_addresses } = self.spec;
        let targets = ports.iter().filter_map(|port| {
            port.target_port.as_ref().filter(|target| target.to_int() != Some(0)).or(port.port.as_ref())
        });
        Service {
            selector,
            target_ports: targets.map(ToString::to_string).collect::<Vec<_>>().join(",").into(),
            routes_to_unready: publish_not_ready_addresses && cluster_ip != "None",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub selector: Labels,
    /// The comma-separated target ports, by number or by name.
    pub target_ports: CompactString,
    /// Clients reach unready pods through it. A headless Service that lists them only lets peers find each other.
    pub routes_to_unready: bool,
}

impl Service {
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.target_ports.split_terminator(',')
    }

    /// Whether a pod with `ports` matches no target port, while a pod with `previous_ports` matched one.
    pub fn has_lost_target_ports<'a>(
        &self,
        ports: &Labels,
        previous_ports: impl FnOnce() -> Option<&'a Labels>,
    ) -> bool {
        let is_missing = |target: &str| target.parse::<u16>().is_err() && ports.get(target).is_none();
        !self.target_ports.is_empty()
            && self.targets().all(is_missing)
            && previous_ports()
                .is_some_and(|previous_ports| self.targets().any(|target| previous_ports.get(target).is_some()))
    }
}

impl ApiObject for WireService {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Related(std::sync::Arc::new(self.into_service()))
    }
}

impl Related for Service {
    fn get_subjects<'a>(&'a self, _: &'a WorkloadKey) -> Vec<Subject<'a>> {
        Vec::from_iter((!self.selector.is_empty()).then_some(Subject::Pods(&self.selector)))
    }

    /// Only the Services that users reach count: a controller can rewrite a canary's in a loop during a normal abort.
    fn is_used_by(&self, name: &str, workload: &WorkloadState) -> bool {
        workload.object.private_state.services.iter().any(|service| service == name)
    }

    fn is_churn_evidence(&self) -> bool {
        true
    }
}
