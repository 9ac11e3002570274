//! Suggested shell commands, kept as segments until the cluster that they must run on is known.

use super::{ObjectRef, WorkloadKey, text::quote};
use serde::{Deserialize, Serialize};
use std::fmt::Display;

/// A POSIX shell command line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShellCommand(Vec<Segment>);

/// Each program variant holds the program's quoted arguments, without the flags that select a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Segment {
    Kubectl(String),
    Helm(String),
    RolloutAudit(String),
    /// Shell syntax, or a program that does not contact the cluster.
    Shell(String),
    ClusterGuard(ClusterGuard),
}

/// The arguments of a kubectl call that fails on every cluster but one. `None` if no object's UID is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterGuard(Option<String>);

/// How a rendered command selects its cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandTarget {
    pub context: Option<String>,
    pub kubeconfig: Option<String>,
    /// `context` is known to be the cluster that the command is for, so the cluster guard is omitted.
    pub is_verified: bool,
}

/// Rendered as the context of a command that has neither a guard nor a context, so that it fails until it is edited.
const CONTEXT_PLACEHOLDER: &str = "CONTEXT";

impl ClusterGuard {
    /// Requires `object` to have `uid`. An edited dump may have an empty `uid`.
    pub fn new(object: &WorkloadKey, uid: &str) -> Self {
        Self((!uid.is_empty()).then(|| object.format_wait_arguments(&object.workload, "metadata.uid", uid, NO_WAIT)))
    }
}

const NO_WAIT: &str = " --timeout=0";

impl ShellCommand {
    pub fn kubectl(arguments: impl Display) -> Self {
        Self(vec![Segment::Kubectl(arguments.to_string())])
    }

    pub fn helm(arguments: impl Display) -> Self {
        Self(vec![Segment::Helm(arguments.to_string())])
    }

    pub fn rollout_audit(arguments: impl Display) -> Self {
        Self(vec![Segment::RolloutAudit(arguments.to_string())])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Runs `next` only if this command succeeds.
    pub fn and_then(self, next: Self) -> Self {
        self.append_text(" && ").append(next)
    }

    /// `filter` must not contact the cluster.
    pub fn pipe_to(self, filter: &str) -> Self {
        self.append_text(&format!(" | {filter}"))
    }

    /// Adds a last argument that consists of `prefix` and the output of `lookup`.
    pub fn add_substitution(self, prefix: &str, lookup: Self) -> Self {
        self.append_text(&format!(" {prefix}\"$(")).append(lookup).append_text(")\"")
    }

    pub(super) fn add_guard(self, guard: ClusterGuard) -> Self {
        Self(vec![Segment::ClusterGuard(guard)]).append(self)
    }

    fn append_text(self, text: &str) -> Self {
        self.append(Self(vec![Segment::Shell(text.into())]))
    }

    fn append(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn render(&self, target: &CommandTarget) -> String {
        let lacks_guard = self.0.contains(&Segment::ClusterGuard(ClusterGuard(None)));
        let context = target.context.as_deref().or(lacks_guard.then_some(CONTEXT_PLACEHOLDER));
        let render_call = |program: &str, arguments: &str, context_flag: &str| {
            let flags = [(context_flag, context), ("--kubeconfig", target.kubeconfig.as_deref())];
            let flags = flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", quote(value?))));
            format!("{program} {arguments}{}", String::from_iter(flags))
        };
        let render_segment = |segment: &Segment| match segment {
            Segment::Kubectl(arguments) => render_call("kubectl", arguments, "--context"),
            Segment::Helm(arguments) => render_call("helm", arguments, "--kube-context"),
            Segment::RolloutAudit(arguments) => render_call("rollout-audit", arguments, "--context"),
            Segment::Shell(text) => text.clone(),
            Segment::ClusterGuard(ClusterGuard(Some(arguments))) if !target.is_verified => {
                render_call("kubectl", arguments, "--context") + " && "
            }
            Segment::ClusterGuard(_) => String::new(),
        };
        self.0.iter().map(render_segment).collect()
    }
}

impl WorkloadKey {
    /// A kubectl command in this workload's namespace.
    pub fn kubectl(&self, arguments: impl Display) -> ShellCommand {
        ShellCommand::kubectl(format_args!("{arguments} -n {}", quote(&self.namespace)))
    }

    /// A command that fails unless the field at `path` in `object` has `value` now.
    pub fn build_field_check(&self, object: &ObjectRef, path: &str, value: &str) -> ShellCommand {
        ShellCommand::kubectl(self.format_wait_arguments(object, path, value, NO_WAIT))
    }

    /// A command that fails unless the field at `path` in this workload gets `value` within kubectl's default timeout.
    pub fn build_field_wait(&self, path: &str, value: &str) -> ShellCommand {
        ShellCommand::kubectl(self.format_wait_arguments(&self.workload, path, value, ""))
    }

    fn format_wait_arguments(&self, object: &ObjectRef, path: &str, value: &str, flags: &str) -> String {
        let condition = quote(&format!("--for=jsonpath={{.{path}}}={value}"));
        format!("wait {} {condition}{flags} -n {}", object.to_shell_argument(), quote(&self.namespace))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    fn build_guarded_command(uid: &str) -> ShellCommand {
        let key = Kind::POD.to_object_ref("a").to_workload_key("shop");
        let lookup = key.kubectl("get b").pipe_to("sort");
        ShellCommand::helm("rollback a").add_substitution("", lookup).add_guard(ClusterGuard::new(&key, uid))
    }

    #[test]
    fn a_verified_context_replaces_the_guard_and_reaches_every_program() {
        let target = CommandTarget { context: Some("eu west".into()), kubeconfig: None, is_verified: true };
        assert_eq!(
            build_guarded_command("1").render(&target),
            r#"helm rollback a --kube-context 'eu west' "$(kubectl get b -n shop --context 'eu west' | sort)""#
        );
    }

    #[test]
    fn the_guard_runs_in_the_same_unverified_context_as_the_command() {
        let target = CommandTarget { context: Some("eu".into()), ..CommandTarget::default() };
        assert_eq!(
            build_guarded_command("1").render(&target),
            "kubectl wait pod/a '--for=jsonpath={.metadata.uid}=1' --timeout=0 -n shop --context eu && \
             helm rollback a --kube-context eu \"$(kubectl get b -n shop --context eu | sort)\""
        );
    }

    #[test]
    fn a_command_without_a_uid_or_a_context_gets_a_placeholder() {
        let rendered = build_guarded_command("").render(&CommandTarget::default());
        assert!(rendered.starts_with("helm rollback a --kube-context CONTEXT "), "{rendered}");
    }
}
