//! The blame for a finding, and the recommended next steps.

use super::{ClusterGuard, CommandTarget, CompactString, ShellCommand};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Blame {
    Release,
    OldRelease,
    Strategy,
    Environment,
    Controller,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub blame: Blame,
    pub steps: Vec<NextStep>,
}

impl Blame {
    pub fn to_advice(self, steps: impl IntoIterator<Item = NextStep>) -> Advice {
        Advice { blame: self, steps: steps.into_iter().collect() }
    }
}

/// The tool that manages a workload's manifest, and would undo a change made with kubectl or be broken by it.
#[derive(Clone, Debug, PartialEq)]
pub enum ManifestOwner {
    /// Such as `Argo CD app shop`.
    Git(CompactString),
    /// The operator's resource, as kubectl names it.
    Operator(String),
    Helm {
        release: CompactString,
        namespace: CompactString,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextStep {
    pub text: String,
    pub command: Option<String>,
    /// Whether the command writes to the cluster.
    #[serde(rename = "changes")]
    pub is_mutating: bool,
    /// What `command` is rendered from. Empty in records that were written before commands named their cluster.
    #[serde(default, skip_serializing_if = "ShellCommand::is_empty")]
    pub segments: ShellCommand,
}

impl NextStep {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), command: None, is_mutating: false, segments: ShellCommand::default() }
    }

    pub fn from_read_command(text: impl Into<String>, command: ShellCommand) -> Self {
        Self { command: Some(command.render(&CommandTarget::default())), segments: command, ..Self::from_text(text) }
    }

    /// A command that writes cannot be built without a `guard`, so it never runs on another cluster.
    pub fn from_write_command(text: impl Into<String>, guard: ClusterGuard, command: ShellCommand) -> Self {
        Self { is_mutating: true, ..Self::from_read_command(text, command.add_guard(guard)) }
    }

    pub fn render_command(&mut self, target: &CommandTarget) {
        if !self.segments.is_empty() {
            self.command = Some(self.segments.render(target));
        }
    }

    /// Sets the text to `main_text`, and appends any previous text in parentheses.
    pub fn with_text(self, main_text: &str) -> Self {
        let text = if self.text.is_empty() { main_text.into() } else { format!("{main_text} ({})", self.text) };
        Self { text, ..self }
    }

    /// The text form of a list of steps: one line for each.
    pub fn format_lines(steps: &[Self]) -> String {
        steps.iter().map(Self::to_string).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for NextStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.command {
            Some(command) if self.text.is_empty() => f.write_str(command),
            Some(command) => write!(f, "{}: {command}", self.text),
            None => f.write_str(&self.text),
        }
    }
}
