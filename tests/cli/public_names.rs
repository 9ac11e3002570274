//! Pins every name that users or stored data depend on, so that renaming a Rust item cannot change one unnoticed.
//!
//! A line that disappears from a snapshot is a breaking change. Keep the old name with `#[serde(rename)]`.

use crate::support::get_repository_root;
use clap::CommandFactory;
use heck::{ToKebabCase, ToLowerCamelCase};
use rollout_audit::{
    cli::Cli,
    detect::{DETECTORS, THRESHOLDS},
    export::metrics::METRICS,
    model::{Controller, Kind, RecordPayload, RecordType},
};
use std::collections::BTreeSet;
use strum::IntoEnumIterator;
use syn::{Attribute, Fields, Ident, ItemEnum, ItemStruct, Meta, Token, punctuated::Punctuated, visit::Visit};

/// The arguments of every attribute called `name`, such as `default` and `rename = "x"` in `#[serde(…)]`.
fn get_arguments(attributes: &[Attribute], name: &str) -> Vec<Meta> {
    let matching = attributes.iter().filter(|attribute| attribute.path().is_ident(name));
    let parse = Punctuated::<Meta, Token![,]>::parse_terminated;
    matching.flat_map(|attribute| attribute.parse_args_with(parse).unwrap()).collect()
}

fn has_argument(attributes: &[Attribute], name: &str, argument: &str) -> bool {
    get_arguments(attributes, name).iter().any(|meta| meta.path().segments.last().unwrap().ident == argument)
}

fn get_option(attributes: &[Attribute], name: &str, key: &str) -> Option<String> {
    let meta = get_arguments(attributes, name).into_iter().find(|meta| meta.path().is_ident(key))?;
    let syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) = &meta.require_name_value().ok()?.value else {
        return None;
    };
    Some(text.value())
}

/// The attribute that a library reads, its key for one name, and its key for the case of all names.
type Naming = (&'static str, &'static str, &'static str);
const SERDE: Naming = ("serde", "rename", "rename_all");
const STRUM: Naming = ("strum", "serialize", "serialize_all");

fn get_external_name(naming: Naming, container: &[Attribute], attributes: &[Attribute], ident: &Ident) -> String {
    let (library, name_key, case_key) = naming;
    get_option(attributes, library, name_key).unwrap_or_else(|| {
        match get_option(container, library, case_key).as_deref() {
            Some("kebab-case") => ident.to_string().to_kebab_case(),
            Some("camelCase") => ident.to_string().to_lower_camel_case(),
            Some(case) => panic!("unsupported {case_key}: {case}"),
            None => ident.to_string(),
        }
    })
}

fn format_fields(container: &[Attribute], fields: &Fields) -> String {
    let is_named =
        |field: &&syn::Field| !["skip", "flatten"].iter().any(|argument| has_argument(&field.attrs, "serde", argument));
    let names = fields.iter().filter(is_named);
    let names =
        names.filter_map(|field| Some(get_external_name(SERDE, container, &field.attrs, field.ident.as_ref()?)));
    Vec::from_iter(BTreeSet::from_iter(names)).join(" ")
}

/// One line for each type, without the type's own name.
#[derive(Default)]
struct ExternalNames(BTreeSet<String>);

impl Visit<'_> for ExternalNames {
    fn visit_item_struct(&mut self, item: &ItemStruct) {
        if ["Serialize", "Deserialize"].iter().any(|name| has_argument(&item.attrs, "derive", name)) {
            self.0.insert(format!("fields: {}", format_fields(&item.attrs, &item.fields)));
        }
    }

    fn visit_item_enum(&mut self, item: &ItemEnum) {
        let derives = |names: [&str; 2]| names.iter().any(|name| has_argument(&item.attrs, "derive", name));
        let namings = [(SERDE, derives(["Serialize", "Deserialize"])), (STRUM, derives(["Display", "IntoStaticStr"]))];
        for (naming, _) in namings.into_iter().filter(|(_, is_derived)| *is_derived) {
            let variants = item.variants.iter().map(|variant| {
                let name = get_external_name(naming, &item.attrs, &variant.attrs, &variant.ident);
                let fields = if naming == SERDE { format_fields(&variant.attrs, &variant.fields) } else { "".into() };
                if fields.is_empty() { name } else { format!("{name}({fields})") }
            });
            self.0.insert(format!("values: {}", Vec::from_iter(BTreeSet::from_iter(variants)).join(" ")));
        }
    }
}

#[test]
fn the_names_in_records_checkpoints_and_json_are_unchanged() {
    let mut names = ExternalNames::default();
    for entry in walkdir::WalkDir::new(get_repository_root().join("src")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            names.visit_file(&syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap());
        }
    }
    insta::assert_snapshot!("serialized", Vec::from_iter(names.0).join("\n"));
}

#[test]
fn every_kind_in_an_existing_store_is_still_registered() {
    let names = "Rollout AnalysisRun Experiment Canary InstanceSet Deployment StatefulSet DaemonSet ReplicaSet Pod \
                 Service Event Namespace Job";
    assert_eq!(Vec::from_iter(names.split(' ').filter(|name| Kind::from_name(name).is_none())), [""; 0]);
}

#[test]
fn record_types_have_the_names_that_serde_writes() {
    let error = serde_json::from_str::<RecordPayload>(r#"{"type": "?"}"#).unwrap_err().to_string();
    let serde_names = Vec::from_iter(error.split('`').skip(3).step_by(2));
    assert_eq!(Vec::from_iter(RecordType::iter().map(RecordType::name)), serde_names);
    let private_names = RecordType::iter().filter(|record_type| record_type.is_private()).map(RecordType::name);
    assert_eq!(Vec::from_iter(private_names), ["memo", "served", "identity", "rekeyed", "sight", "state"]);
}

#[test]
fn the_names_of_metrics_alerts_settings_and_flags_are_unchanged() {
    let metrics = METRICS.iter().map(|metric| format!("metric {} {}", metric.name, metric.labels.join(" ")));
    let alerts = DETECTORS.iter().map(|detector| format!("alert {}", detector.kind.alert_name()));
    let settings = THRESHOLDS.iter().map(|threshold| format!("setting {}.{}", threshold.kind, threshold.name));

    let controllers = Controller::all().map(|controller| format!("controller {}", controller.slug));
    let root_command = Cli::command();
    let commands = root_command.get_subcommands().chain([&root_command]).map(|command| {
        let flags = BTreeSet::from_iter(command.get_arguments().filter_map(|argument| argument.get_long()));
        format!("command {} {}", command.get_name(), Vec::from_iter(flags).join(" "))
    });
    let lines = metrics.chain(alerts).chain(settings).chain(controllers).chain(commands);
    let lines = BTreeSet::from_iter(lines.map(|line| line.trim_end().to_owned()));
    insta::assert_snapshot!("interfaces", Vec::from_iter(lines).join("\n"));
}
