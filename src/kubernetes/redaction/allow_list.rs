//! The allow-list of template fields whose values appear in diffs, and their formatting. No other value is read in
//! plaintext: env values, commands, arguments, a probe's query, host and headers, a volume's options.

use crate::{
    kubernetes::{decoding::wire, related::pod::Probe},
    model::CompactString,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

const MAX_DESCRIPTION_BYTES: usize = 240;

wire! {
    Port {
        name: CompactString,
        container_port: u32,
        host_port: u32,
        protocol: CompactString,
    }
    /// A ConfigMap, a Secret or a claim.
    Named {
        #[serde(alias = "secretName", alias = "claimName")]
        name: CompactString,
        key: CompactString,
        items: Vec<Named>,
    }
    /// An env variable's source, an `envFrom` entry, a volume, or one source of a projected volume.
    Source {
        #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
        config_map: Option<Named>,
        #[serde(alias = "secretRef", alias = "secretKeyRef")]
        secret: Option<Named>,
        persistent_volume_claim: Option<Named>,
        projected: Option<Projected>,
    }
    Projected {
        sources: Vec<Source>,
    }
}

impl Port {
    fn describe(&self) -> String {
        let protocol =
            if matches!(self.protocol.as_str(), "" | "TCP") { String::new() } else { format!("/{}", self.protocol) };
        let host = if self.host_port > 0 { format!(" (host {})", self.host_port) } else { String::new() };
        format!("{} {}{protocol}{host}", self.name, self.container_port).trim_start().into()
    }
}

impl Named {
    fn describe(&self, kind: &str) -> String {
        let keys = [self].into_iter().chain(&self.items).map(|named| &named.key).filter(|key| !key.is_empty());
        keys.fold(format!("{kind} {}", self.name), |description, key| format!("{description} key {key}"))
    }
}

impl Source {
    fn describe(&self) -> String {
        let references =
            [("ConfigMap", &self.config_map), ("Secret", &self.secret), ("claim", &self.persistent_volume_claim)];
        let references = references.into_iter().filter_map(|(kind, named)| Some(named.as_ref()?.describe(kind)));
        join_non_empty(
            references.chain(self.projected.iter().flat_map(|projected| &projected.sources).map(Self::describe)),
        )
    }
}

fn join_non_empty(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn parse_json<T: DeserializeOwned>(raw: &RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

fn describe_each<T: DeserializeOwned>(raw: &RawValue, describe: impl Fn(&T) -> String) -> Option<String> {
    Some(join_non_empty(parse_json::<Vec<T>>(raw)?.iter().map(describe)))
}

/// `field` is a container or pod spec field. For `volumes` and `nodeSelector`, `raw` is a single entry.
pub fn describe_field(field: &str, raw: &RawValue) -> Option<String> {
    let mut description = match field {
        "ports" => describe_each(raw, Port::describe)?,
        "readinessProbe" | "livenessProbe" | "startupProbe" => parse_json::<Probe>(raw)?.describe_settings(),
        "valueFrom" | "volumes" => parse_json::<Source>(raw)?.describe(),
        "envFrom" => describe_each(raw, Source::describe)?,
        "imagePullSecrets" => describe_each(raw, |secret: &Named| secret.describe("Secret"))?,
        "serviceAccountName" | "nodeName" | "nodeSelector" | "priorityClassName" | "runtimeClassName"
        | "schedulerName" => parse_json(raw)?,
        "affinity" | "tolerations" | "topologySpreadConstraints" => {
            parse_json::<Value>(raw)?.to_string().replace('"', "")
        }
        _ => return None,
    };
    if description.len() > MAX_DESCRIPTION_BYTES {
        description.replace_range(description.floor_char_boundary(MAX_DESCRIPTION_BYTES).., "…");
    }
    Some(description).filter(|description| !description.is_empty())
}
