//! Computes the digests of the parts of a pod template.

use crate::model::{Controller, Labels, Template, TemplateDigests, TemplateField, TemplateSummary, stable_hash};

pub fn is_checksum(annotation: &str) -> bool {
    annotation.contains("checksum")
}

impl TemplateSummary {
    pub fn from_template(template: &Template, ports: &Labels) -> Self {
        Self {
            images: template.main_images().as_str().into(),
            ports: ports.clone(),
            digests: (!template.is_empty())
                .then(|| template.fields().fold(TemplateDigests::default(), TemplateDigests::with_field)),
        }
    }
}

impl TemplateDigests {
    /// Only `restart` and `checksums` are valid in the result: a pod's other fields differ in form from its template's.
    pub fn from_pod_annotations(annotations: &Labels) -> Self {
        let fields = annotations.iter().map(|(entry, value)| TemplateField {
            scope: "metadata",
            field: "annotations",
            entry,
            value,
        });
        fields.fold(Self::default(), Self::with_field)
    }

    fn with_field(mut self, TemplateField { scope, field, entry, value }: TemplateField) -> Self {
        let hash = stable_hash(&[scope, field, entry, value]) as u32;
        let digests: &mut [&mut u32] = match field {
            "labels" if entry.ends_with("pod-template-hash") => &mut [],
            "annotations" if Controller::all().any(|controller| controller.restart_annotation == Some(entry)) => {
                &mut [&mut self.restart]
            }
            "annotations" if is_checksum(entry) => &mut [&mut self.release, &mut self.checksums],
            "image" => &mut [&mut self.release, &mut self.images, &mut self.program],
            "imagePullSecrets" | "imagePullPolicy" | "imageCredentials" | "serviceAccountName" => {
                &mut [&mut self.release, &mut self.images]
            }
            "command" | "args" | "env" => &mut [&mut self.release, &mut self.program],
            "valueFrom" | "envFrom" | "volumeMounts" => &mut [&mut self.release, &mut self.references],
            "volumes" => &mut [&mut self.release, &mut self.references, &mut self.placement],
            "resources"
            | "affinity"
            | "nodeSelector"
            | "nodeName"
            | "tolerations"
            | "topologySpreadConstraints"
            | "priorityClassName"
            | "runtimeClassName"
            | "schedulerName"
            | "hostNetwork"
            | "ports" => &mut [&mut self.release, &mut self.placement],
            _ => &mut [&mut self.release],
        };
        digests.iter_mut().for_each(|digest| **digest = digest.wrapping_add(hash));
        self
    }
}
