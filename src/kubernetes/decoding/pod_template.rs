//! Decodes a pod template straight into digests.

use super::{IntOrString, defaults};
use crate::{
    kubernetes::{
        redaction::{Digest, allow_list, get_or_decode_template, is_plaintext_annotation, strip_image_credentials},
        related::pod::{Port, build_port_map},
    },
    model::{CompactString, Controller, Labels, Template, TemplateField, TemplateSummary},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{json, value::RawValue};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Default)]
pub struct PodTemplate {
    pub fields: Template,
    /// The annotations that the config allows in plaintext.
    pub annotations: Labels,
    /// `None` if the object has no template.
    summary: Option<Arc<TemplateSummary>>,
}

impl PodTemplate {
    pub fn summary(&self) -> TemplateSummary {
        self.summary
            .as_deref()
            .cloned()
            .unwrap_or_else(|| TemplateSummary::from_template(&self.fields, &Labels::default()))
    }
}

type RawMembers<'a> = BTreeMap<CompactString, &'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawTemplate<'a> {
    #[serde(borrow)]
    metadata: Option<RawMembers<'a>>,
    #[serde(borrow)]
    spec: Option<RawMembers<'a>>,
    /// Present in recordings, which store the already decoded fields.
    #[serde(rename = "rollout-audit/fields")]
    recorded_fields: Option<String>,
}

#[derive(Deserialize)]
struct EnvVar<'a> {
    #[serde(default)]
    name: CompactString,
    #[serde(default)]
    value: Digest,
    #[serde(borrow, default, rename = "valueFrom")]
    value_from: Option<&'a RawValue>,
}

fn parse_or_default<'a, T: Deserialize<'a> + Default>(raw: &'a RawValue) -> serde_json::Result<T> {
    serde_json::from_str::<Option<T>>(raw.get()).map(Option::unwrap_or_default)
}

#[derive(Default)]
struct TemplateBuilder(String, Vec<Port>);

impl TemplateBuilder {
    fn write_digest(&mut self, scope: &str, field: &str, entry: &str, digest: Digest, description: Option<String>) {
        let mut value = digest.to_hex();
        value.extend(description.iter().flat_map(|description| ["=", description]));
        TemplateField { scope, field, entry, value: &value }.write(&mut self.0);
    }

    fn write_plaintext(&mut self, scope: &str, field: &str, entry: &str, value: &str) {
        TemplateField { scope, field, entry, value: &compact_str::format_compact!("={value}") }.write(&mut self.0);
    }

    fn write_field(&mut self, scope: &str, field: &str, raw: &RawValue) -> serde_json::Result<()> {
        let digest: Digest = parse_or_default(raw)?;
        if !digest.is_empty_or_default(field) {
            self.write_digest(scope, field, "", digest, allow_list::describe_field(field, raw));
        }
        Ok(())
    }

    fn write_map(&mut self, scope: &str, field: &str, raw: &RawValue) -> serde_json::Result<()> {
        let is_parking_selector =
            |key: &str| Controller::all().any(|controller| controller.parking_selector == Some(key));
        for (entry, raw) in parse_or_default::<RawMembers>(raw)?.iter().filter(|(key, _)| !is_parking_selector(key)) {
            self.write_digest(scope, field, entry, parse_or_default(raw)?, allow_list::describe_field(field, raw));
        }
        Ok(())
    }

    fn write_volumes(&mut self, raw: &RawValue) -> serde_json::Result<()> {
        let Ok(volumes) = parse_or_default::<Vec<&RawValue>>(raw) else {
            return self.write_field("spec", "volumes", raw);
        };
        for raw in volumes {
            let name = parse_or_default::<allow_list::Named>(raw)?.name;
            self.write_digest(
                "spec",
                "volumes",
                &name,
                parse_or_default(raw)?,
                allow_list::describe_field("volumes", raw),
            );
        }
        Ok(())
    }

    fn write_resources(&mut self, scope: &str, raw: &RawValue) -> serde_json::Result<()> {
        let Ok(sections) = parse_or_default::<RawMembers>(raw) else {
            return self.write_field(scope, "resources", raw);
        };
        for (section, raw) in sections {
            let Ok(quantities) = parse_or_default::<BTreeMap<CompactString, Option<IntOrString>>>(raw) else {
                self.write_digest(scope, "resources", &section, parse_or_default(raw)?, None);
                continue;
            };
            for (name, quantity) in
                quantities.iter().filter_map(|(name, quantity)| Some((name, quantity.as_ref()?.to_string())))
            {
                let entry = format!("{name} {}", section.trim_end_matches('s'));
                self.write_plaintext(
                    scope,
                    "resources",
                    &entry,
                    &defaults::normalize_quantity(&quantity).unwrap_or(quantity),
                );
            }
        }
        Ok(())
    }

    fn write_env(&mut self, scope: &str, raw: &RawValue) -> serde_json::Result<()> {
        for EnvVar { name, value, value_from } in parse_or_default::<Vec<_>>(raw)? {
            match value_from {
                Some(raw) => self.write_digest(
                    scope,
                    "valueFrom",
                    &name,
                    parse_or_default(raw)?,
                    allow_list::describe_field("valueFrom", raw),
                ),
                None if value.is_empty_or_default("value") => {
                    self.write_digest(scope, "env", &name, Digest::default(), None)
                }
                None => self.write_digest(scope, "env", &name, value, None),
            }
        }
        Ok(())
    }

    fn write_containers(&mut self, prefix: &str, raw: &RawValue) -> serde_json::Result<()> {
        for mut container in parse_or_default::<Vec<RawMembers>>(raw)? {
            let mut take_string = |key| {
                container.remove(key).map(parse_or_default::<CompactString>).transpose().map(Option::unwrap_or_default)
            };
            let (name, image, policy) = (take_string("name")?, take_string("image")?, take_string("imagePullPolicy")?);
            let (scope, value) = (&format!("{prefix}:{name}"), strip_image_credentials(&image));
            TemplateField { scope, field: "image", entry: "", value }.write(&mut self.0);
            if value != image {
                self.write_digest(scope, "imageCredentials", "", Digest::from_bytes(image.as_bytes(), 0), None);
            }
            // The default policy depends on the image, so it is written explicitly instead of omitted.
            let policy = if policy.is_empty() { defaults::get_default_pull_policy(value) } else { &policy };
            self.write_plaintext(scope, "imagePullPolicy", "", policy);
            for (field, raw) in container {
                match field.as_str() {
                    "ports" => {
                        self.1.extend(parse_or_default::<Vec<Port>>(raw).unwrap_or_default());
                        self.write_field(scope, "ports", raw)?;
                    }
                    "resources" => self.write_resources(scope, raw)?,
                    "env" => self.write_env(scope, raw)?,
                    field => self.write_field(scope, field, raw)?,
                }
            }
        }
        Ok(())
    }
}

fn decode_template(json: &RawValue) -> serde_json::Result<PodTemplate> {
    let RawTemplate { metadata, spec, recorded_fields } = parse_or_default(json)?;
    let mut spec = spec.unwrap_or_default();
    // The API server keeps the deprecated name equal to the new one.
    if let Some(account) = spec.remove("serviceAccount") {
        spec.entry("serviceAccountName".into()).or_insert(account);
    }
    let (mut builder, mut annotations) = (TemplateBuilder::default(), Labels::default());
    for (field, raw) in spec {
        match field.as_str() {
            "containers" => builder.write_containers("c", raw)?,
            "initContainers" => builder.write_containers("i", raw)?,
            "declaredPorts" => builder.1.extend(parse_or_default::<Vec<Port>>(raw)?),
            "volumes" => builder.write_volumes(raw)?,
            // `Always` is the pod-level default. On a container it declares a sidecar, so it is ignored only here.
            "restartPolicy" if raw.get() == "\"Always\"" => {}
            "nodeSelector" => builder.write_map("spec", &field, raw)?,
            field => builder.write_field("spec", field, raw)?,
        }
    }
    for (field, raw) in
        metadata.unwrap_or_default().into_iter().filter(|(field, _)| field == "labels" || field == "annotations")
    {
        builder.write_map("metadata", &field, raw)?;
        if field == "annotations" {
            annotations = Labels::deserialize_filtered(raw, is_plaintext_annotation)?;
        }
    }
    if let Some(recorded_fields) = recorded_fields {
        builder.0.clear();
        Template::new(&recorded_fields).fields().for_each(|field| field.write(&mut builder.0));
    }
    let fields = Template::new(&builder.0);
    let summary = Some(Arc::new(TemplateSummary::from_template(&fields, &build_port_map(builder.1.iter()))));
    Ok(PodTemplate { fields, annotations, summary })
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        // serde's own message would quote the value that it could not read.
        get_or_decode_template(json.get(), || decode_template(json))
            .map_err(|_| de::Error::custom("the pod template is malformed"))
    }
}

impl Serialize for PodTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let port_to_json = |(name, number): (&str, &str)| json!({"name": name, "containerPort": number.parse::<u32>().unwrap_or_default()});
        json!({
            "metadata": {"annotations": self.annotations},
            "spec": {"declaredPorts": self.summary().ports.iter().map(port_to_json).collect::<Vec<_>>()},
            "rollout-audit/fields": self.fields.as_str(),
        })
        .serialize(serializer)
    }
}
