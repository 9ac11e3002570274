//! Reads the config file, keeping every line number for the error messages.

use super::{
    Config, ConfigScope, DetectorOverrides, Threshold,
    overrides::{format_unknown_error, parse_severity},
};
use crate::model::{Labels, Severity};
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;
use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    io::Read,
    path::Path,
};

const MAX_BYTES: u64 = 1 << 20;

/// The label names that rollout-audit uses, and those that Prometheus adds to a target.
const RESERVED_LABELS: &[&str] = &[
    "alertname",
    "alerting",
    "cause",
    "cluster",
    "commit",
    "container",
    "controller",
    "daemon_replica",
    "endpoint",
    "finding",
    "image",
    "instance",
    "job",
    "le",
    "namespace",
    "outcome",
    "part",
    "phase",
    "pod",
    "revision",
    "service",
    "severity",
    "strategy",
    "workload",
    "workload_kind",
];

/// A YAML mapping whose keys keep their line numbers. It may be null.
type Mapping<V> = Option<HashMap<Spanned<String>, V>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ConfigFile {
    findings: Mapping<Mapping<String>>,
    scopes: OneOrMany<ConfigScope>,
    carry_labels: Option<Spanned<OneOrMany<String>>>,
    show_annotations: OneOrMany<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ScopeEntry {
    namespaces: OneOrMany<String>,
    labels: Option<BTreeMap<String, String>>,
    ignore: bool,
    #[serde(deserialize_with = "deserialize_severity")]
    max_severity: Option<Severity>,
}

fn add_line_number<T, V>(node: &Spanned<T>, result: Result<V, String>) -> Result<V> {
    result.map_err(|message| anyhow!("line {}: {message}", node.referenced.line()))
}

fn sort_by_line<V>(mapping: Mapping<V>) -> Vec<(Spanned<String>, V)> {
    let mut entries = Vec::from_iter(mapping.into_iter().flatten());
    entries.sort_by_key(|(key, _)| (key.referenced.line(), key.referenced.column()));
    entries
}

impl Config {
    pub fn load(path: &Path, thresholds: &[&'static Threshold]) -> Result<Self> {
        let read_config = || {
            let file = std::fs::File::open(path)?;
            let text = std::io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_BYTES + 1))?;
            if text.len() as u64 > MAX_BYTES {
                bail!("it is larger than the limit of 1 MiB");
            }
            Self::parse(&text, thresholds)
        };
        read_config().with_context(|| format!("cannot use the config file {}", path.display()))
    }

    pub fn parse(text: &str, thresholds: &[&'static Threshold]) -> Result<Self> {
        let file: Option<ConfigFile> =
            serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false }).map_err(
                |error| match error {
                    serde_saphyr::Error::SerdeUnknownField { field, expected, location } => {
                        anyhow!("line {}: {}", location.line(), format_unknown_error("key", &field, &expected))
                    }
                    error => error.into(),
                },
            )?;
        let file = file.unwrap_or_default();
        let mut config = Self { scopes: file.scopes.0, annotations: file.show_annotations.0, ..Self::default() };
        for (kind, settings) in sort_by_line(file.findings) {
            let kind = add_line_number(&kind, DetectorOverrides::parse_kind(&kind.value))?;
            for (name, value) in sort_by_line(settings) {
                add_line_number(&name, config.overrides.set(thresholds, kind, &name.value, &value))?;
            }
        }
        for (list, label) in
            file.carry_labels.iter().flat_map(|list| list.value.0.iter().map(move |label| (list, label)))
        {
            let name = to_carried_label_name(label);
            if config.carried_labels.iter().any(|(_, existing)| *existing == name) {
                return add_line_number(list, Err(format!("two labels would be carried as {name}: remove one")));
            }
            config.carried_labels.push((label.clone(), name));
        }
        Ok(config)
    }
}

/// The name that a label has on metrics and alerts.
pub fn to_carried_label_name(label: &str) -> String {
    let sanitized = label.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let needs_prefix =
        RESERVED_LABELS.contains(&sanitized.as_str()) || !sanitized.starts_with(|c: char| c.is_ascii_alphabetic());
    if needs_prefix { format!("label_{sanitized}") } else { sanitized }
}

fn deserialize_severity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Severity>, D::Error> {
    parse_severity(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

impl TryFrom<ScopeEntry> for ConfigScope {
    type Error = &'static str;

    fn try_from(ScopeEntry { namespaces, labels, ignore, max_severity }: ScopeEntry) -> Result<Self, Self::Error> {
        let labels = Labels::from_iter(labels.into_iter().flatten());
        if namespaces.0.is_empty() && labels.is_empty() {
            return Err(r#"this scope would cover every workload: give namespaces or labels, or namespaces: ["*"]"#);
        }
        Ok(Self { namespaces: namespaces.0, labels, ignore, max_severity })
    }
}

/// A YAML sequence. A single item stands for a sequence of one, and null for an empty one.
struct OneOrMany<T>(Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        T::deserialize(de::value::StrDeserializer::new(text)).map(|item| Self(vec![item]))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(|item| Self(vec![item]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Self)
    }
}
