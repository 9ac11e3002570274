//! Releases that were observed serving. Only these are recommended as rollback targets.

use super::{AttemptId, CompactString, Images, Labels, Time, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedRelease {
    /// The latest attempt that rolled it out. `None` if it is known only from its pods or its ReplicaSet.
    pub attempt: Option<AttemptId>,
    pub revision: CompactString,
    /// The template hash of its pods. Unlike the revision, a rollback does not change it.
    pub hash: CompactString,
    pub template: TemplateSummary,
    /// The tracked config that it ran with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Labels,
    /// When all of its replicas were first serving.
    pub since: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// The write that last replaced its template. The state derives this from the `change` records.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced_by: Option<Box<TemplateWrite>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TemplateWrite {
    pub manager: Option<CompactString>,
    /// By the API server's clock. `None` if the write was not observed, so that others may have followed it.
    pub time: Option<Time>,
}

impl ServedRelease {
    pub fn matches(&self, template: &TemplateSummary, inputs: &Labels) -> bool {
        template.digests.zip(self.template.digests).is_some_and(|(a, b)| a.release == b.release)
            && self.inputs == *inputs
    }
}

/// The retained part of an earlier template: enough to identify it and to detect what a later one changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TemplateSummary {
    /// The images of the main containers, comma-separated.
    pub images: Box<str>,
    /// Each container port's name, which may be empty, and its number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Labels,
    /// `None` if the summary was built from pods, without a template.
    pub digests: Option<TemplateDigests>,
}

/// One digest for each part of a template that can explain a kind of failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TemplateDigests {
    /// The whole template except the hash label and the restart annotation.
    pub release: u32,
    pub restart: u32,
    /// The image and pull settings of every container.
    pub images: u32,
    /// Images, commands, arguments and literal env values.
    pub program: u32,
    /// References to ConfigMaps, Secrets and volumes.
    pub references: u32,
    /// The fields that the scheduler reads.
    pub placement: u32,
    /// `checksum/…` annotations, which change with the config that they are computed from.
    pub checksums: u32,
}

impl TemplateSummary {
    pub fn get_images(&self) -> Images {
        Images::from_joined(&self.images)
    }
}
