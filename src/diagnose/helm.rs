//! The steps that roll a Helm release back to an explicit Helm revision.
//!
//! Helm stores its revisions in Secrets, which we do not read. We know when Helm replaced the good pod template, so the
//! printed command looks up the revision that was deployed until then, with the user's credentials.

use super::Evidence;
use crate::{
    kubernetes::decoding::Meta,
    model::{NextStep, SETTLE_DELAY, ServedRelease, ShellCommand, Time, text::quote},
};

impl Evidence<'_> {
    /// `good_name` describes `good`; `metadata` is that of the object that holds the pod template.
    pub(super) fn build_helm_steps(
        &self,
        (release, namespace): (&str, &str),
        metadata: &Meta,
        good: &ServedRelease,
        good_name: &str,
        is_observed_serving: bool,
    ) -> Vec<NextStep> {
        let (selector, release, namespace) =
            (quote(&format!("owner=helm,name={release}")), quote(release), quote(namespace));
        // With server-side apply, a rollback fails on any field that another manager, such as `kubectl scale`, has set.
        let flags = if metadata.is_applied_server_side_by_helm() { " --force-conflicts" } else { "" };
        let scale_warning = match metadata.find_replicas_manager().filter(|manager| !metadata.is_helm_manager(manager))
        {
            Some(manager) => format!(" (if the chart sets replicas, this overwrites the value from {manager})"),
            None => String::new(),
        };
        let Some(replaced_at) = self.find_helm_replacement_time(metadata, good).filter(|_| is_observed_serving) else {
            let text = format!(
                "find the last successful Helm revision that had {good_name}, and fill in `helm rollback {release} REVISION{flags} -n {namespace} --kube-context CONTEXT`{scale_warning}"
            );
            return vec![NextStep::from_read_command(
                text,
                ShellCommand::helm(format_args!("history {release} -n {namespace}")),
            )];
        };
        // Helm creates a revision's Secret before it writes any object. So the last revision created by `replaced_at`
        // is the one that replaced the good template, and the target is the last successful revision before it.
        let lookup = ShellCommand::kubectl(format_args!(
            "get secrets -l {selector} -o custom-columns=:..version,:..status,:..creationTimestamp -n {namespace}"
        ))
        .pipe_to("sort -n")
        .pipe_to(&format!(
            r#"awk '$3<="{}"{{r=s; if($2~/deployed|superseded/)s=$1}} END{{print r}}'"#,
            replaced_at.format("%FT%TZ")
        ));
        let text = format!(
            "go back to {good_name}, with the Helm revision that was deployed until {} UTC{scale_warning}",
            replaced_at.format("%T")
        );
        let rollback = ShellCommand::helm(format_args!("rollback {release}{flags} -n {namespace}"));
        vec![self.context.build_write_step(text, rollback.add_substitution("", lookup))]
    }

    /// When Helm replaced the template of `good`, by the API server's clock. `None` if that is unknown, or if another
    /// field manager replaced it.
    fn find_helm_replacement_time(&self, metadata: &Meta, good: &ServedRelease) -> Option<Time> {
        if let Some(write) = &good.replaced_by {
            return write.time.filter(|_| write.manager.as_ref().is_some_and(|name| metadata.is_helm_manager(name)));
        }
        // Without history, the creation of the next ReplicaSet dates the change, if no revision came between.
        let next = self.assessment.desired_groups().find(|group| group.template.is_some())?;
        let is_consecutive = good.revision.parse::<u32>().ok()?.checked_add(1) == next.revision.parse().ok();
        let writer = metadata.find_template_writer().filter(|writer| metadata.is_helm_manager(&writer.manager))?;
        let (created, written) = next.created.zip(writer.time)?;
        (is_consecutive && self.assessment.reused_revision.is_none() && created <= written + SETTLE_DELAY)
            .then(|| created.min(written))
    }
}
