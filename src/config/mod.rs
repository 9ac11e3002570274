//! The config file and the workloads' annotations, resolved into validated settings.

mod file;
mod overrides;

pub use file::to_carried_label_name;
pub use overrides::{DetectorOverrides, Setting, Threshold};

use crate::model::{CommandTarget, Labels, Severity};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub overrides: DetectorOverrides,
    scopes: Vec<ConfigScope>,
    /// Each workload label that is carried, and its name as a Prometheus label.
    carried_labels: Vec<(String, String)>,
    /// Annotations whose values are kept as plain text and shown on each change.
    pub annotations: Vec<String>,
    /// From the command line, not from the file.
    pub target: CommandTarget,
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "file::ScopeEntry")]
struct ConfigScope {
    namespaces: Vec<String>,
    labels: Labels,
    ignore: bool,
    max_severity: Option<Severity>,
}

impl ConfigScope {
    fn matches(&self, namespace: &str, labels: &Labels) -> bool {
        let matches_namespace = self.namespaces.is_empty()
            || self.namespaces.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(namespace));
        matches_namespace && (self.labels.is_empty() || self.labels.selects(labels))
    }
}

impl Config {
    pub fn is_ignored(&self, namespace: &str, labels: &Labels) -> bool {
        self.scopes.iter().any(|scope| scope.ignore && scope.matches(namespace, labels))
    }

    pub fn get_max_severity(&self, namespace: &str, labels: &Labels) -> Severity {
        let caps =
            self.scopes.iter().filter(|scope| scope.matches(namespace, labels)).filter_map(|scope| scope.max_severity);
        caps.min().unwrap_or(Severity::Critical)
    }

    pub fn show_annotation(&mut self, key: &str) {
        if !self.annotations.iter().any(|existing| existing == key) {
            self.annotations.push(key.into());
        }
    }

    pub fn is_label_carried(&self, label: &str) -> bool {
        self.carried_labels.iter().any(|(existing, _)| existing == label)
    }

    pub fn has_carried_labels(&self) -> bool {
        !self.carried_labels.is_empty()
    }

    /// The labels to carry, each from the first of `sources` that has it.
    pub fn select_carried_labels(&self, sources: &[&Labels]) -> Labels {
        self.carried_labels
            .iter()
            .filter_map(|(label, name)| Some((name, sources.iter().find_map(|labels| labels.get(label))?)))
            .collect()
    }
}
