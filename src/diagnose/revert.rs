//! The steps that roll back to the last good release, through the tool that manages the manifest.

use super::{Baseline, Evidence};
use crate::{
    kubernetes::workloads::Action,
    model::{ManifestOwner, NextStep, ServedRelease, text::quote},
};

impl Evidence<'_> {
    pub fn get_manifest_owner(&self) -> Option<ManifestOwner> {
        let get_git_owner = || self.workload.manifest_owner().filter(|owner| matches!(owner, ManifestOwner::Git(_)));
        self.template_source.as_ref().and_then(|(_, source)| source.manifest_owner()).or_else(get_git_owner)
    }

    /// Where to make a persistent change, phrased to follow "in".
    pub fn describe_manifest(&self) -> String {
        match self.get_manifest_owner() {
            Some(ManifestOwner::Git(app)) => format!("Git, for {app}"),
            Some(ManifestOwner::Operator(resource)) => resource,
            Some(ManifestOwner::Helm { release, .. }) => format!("the chart or values of Helm release {release}"),
            None => "its manifest".into(),
        }
    }

    /// `revision 3 (shop/cart:1.4)`.
    fn format_release_name(&self, release: &ServedRelease) -> String {
        let revision = self.find_group(release).map_or(&release.revision, |group| &group.revision);
        let revision = revision.split(' ').next().unwrap_or_default();
        match &*release.template.images {
            "" => format!("revision {revision}"),
            images if self.template_source.as_ref().is_some_and(|(id, _)| *id != self.context.key.workload) => {
                format!("the last good release ({images})")
            }
            images => format!("revision {revision} ({images})"),
        }
    }

    /// Restores `good` on the copy of the template that receives the traffic, if the controller keeps one.
    pub fn build_restore_steps(&self, good: Option<&ServedRelease>) -> Vec<NextStep> {
        let name = good.map(|good| self.format_release_name(good)).unwrap_or_default();
        let text = format!("{} does not restore the primary, so take it back to {name}", self.controller());
        with_default_text(self.build_steps(Action::RestoreServing(good)), &text)
    }

    /// The steps that restore the primary and abort the update, if the controller supports it, and then revert.
    pub fn build_rollback_steps(&self) -> Vec<NextStep> {
        let good = self.get_baseline().filter(|baseline| baseline.is_observed_serving).map(|baseline| baseline.release);
        let mut steps = self.build_restore_steps(good.as_ref());
        let keeps_serving =
            good.as_ref().and_then(|good| self.find_group(good)).is_some_and(|group| group.count_ready() > 0);
        if keeps_serving {
            steps.extend(with_default_text(self.build_steps(Action::Abort), "stop the update"));
        }
        let mut revert = self.build_revert_steps();
        if let (Some(first), false) = (revert.first_mut(), steps.is_empty()) {
            first.text.insert_str(0, "then ");
        }
        steps.extend(revert);
        steps
    }

    /// The steps that restore the last good release in the spec and let it roll out. Empty if none remain.
    pub fn build_revert_steps(&self) -> Vec<NextStep> {
        let manifest = self.describe_manifest();
        let Some(Baseline { release, is_observed_serving }) = self.get_baseline() else {
            return vec![NextStep::from_text(format!(
                "fix or revert the change in {manifest}: no earlier release is known to have served"
            ))];
        };
        let (name, group) = (self.format_release_name(&release), self.find_group(&release));
        let finish_steps =
            if is_observed_serving { self.build_steps(Action::FinishRollback(&release)) } else { Vec::new() };
        if self.is_desired_release(&release) || self.assessment.is_reverted {
            return finish_steps;
        }
        if group
            .is_some_and(|group| group.count_ready() == 0 && group.collect_faults(self.context.now).next().is_some())
        {
            return vec![NextStep::from_text(format!(
                "fix it in {manifest}: {name} fails too, so going back would not help"
            ))];
        }
        let helm_metadata = self
            .template_source
            .as_ref()
            .map(|(_, source)| source.meta())
            .filter(|metadata| !metadata.is_edited_outside_helm());
        let mut steps = match self.get_manifest_owner() {
            Some(ManifestOwner::Git(app)) => {
                vec![NextStep::from_text(format!("revert to {name} in Git: {app} would undo a rollback by hand"))]
            }
            Some(ManifestOwner::Operator(resource)) => vec![NextStep::from_read_command(
                format!(
                    "put the values of {name} back in its operator's resource, which would overwrite a rollback by hand"
                ),
                self.context.key.kubectl(format_args!("get {} -o yaml", quote(&resource))),
            )],
            Some(ManifestOwner::Helm { release: helm_release, namespace }) if let Some(metadata) = helm_metadata => {
                self.build_helm_steps((&helm_release, &namespace), metadata, &release, &name, is_observed_serving)
            }
            _ if !is_observed_serving => {
                let flag = release
                    .revision
                    .parse::<u32>()
                    .map(|number| format!(" with --to-revision={number}"))
                    .unwrap_or_default();
                vec![NextStep::from_text(format!(
                    "go back to {name}{flag} if you know that it was good: it ran before, but we did not see it serve"
                ))]
            }
            _ if self.has_different_config(&release) => vec![NextStep::from_text(format!(
                "apply the manifests of {name} again, with their ConfigMaps and Secrets: its config changed too, and a rollback does not restore that"
            ))],
            _ => with_default_text(self.build_steps(Action::Undo(&release)), &format!("go back to {name}")),
        };
        if steps.is_empty() {
            steps.push(NextStep::from_text(format!(
                "apply the manifest of {name} again: no revision is left that a command can safely go back to"
            )));
        }
        steps.extend(self.build_steps(Action::ReplaceFailedPods));
        steps.extend(finish_steps);
        steps
    }
}

/// Sets `text` on the steps whose text is empty.
fn with_default_text(mut steps: Vec<NextStep>, text: &str) -> Vec<NextStep> {
    steps.iter_mut().filter(|step| step.text.is_empty()).for_each(|step| step.text = text.into());
    steps
}
