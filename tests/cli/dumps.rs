//! Dumps in the layouts and archives of support tools, and incomplete dumps.

use crate::{inputs::*, support::*};
use serde_json::{Value, json};
use std::io::{Cursor, Write};

type Files = Vec<(String, Vec<u8>)>;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compress_xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(1)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn build_tar(files: &Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn build_zip(files: &Files) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn check_directory(files: &Files) -> CommandOutput {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    run(build_audit_command().args(["check", "--at", CHECK_TIME, "-o", "json", "--from"]).arg(directory.path()))
}

fn get_lowercase_field(object: &Value, pointer: &str) -> String {
    object.pointer(pointer).unwrap().as_str().unwrap().to_lowercase()
}

/// Builds one file per kind. `build_file` receives the kind's plural, a typed list without items, and the objects.
fn build_files_by_kind(build_file: impl Fn(&str, Value, Vec<Value>) -> (String, String)) -> Files {
    let mut objects = read_initial_objects(BROKEN_RECORDING);
    objects.sort_by_key(|object| get_lowercase_field(object, "/kind"));
    let files = objects.chunk_by(|a, b| a["kind"] == b["kind"]).map(|items| {
        let list = json!({"apiVersion": items[0]["apiVersion"], "kind": format!("{}List", items[0]["kind"].as_str().unwrap())});
        build_file(&format!("{}s", get_lowercase_field(&items[0], "/kind")), list, items.into())
    });
    files.map(|(name, text)| (name, text.into())).collect()
}

fn with_items(mut list: Value, items: impl Into<Value>) -> Value {
    list["items"] = items.into();
    list
}

fn strip_type_meta(mut items: Vec<Value>) -> Vec<Value> {
    items
        .iter_mut()
        .for_each(|item| item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion"));
    items
}

fn get_baseline_output() -> String {
    run_check(Value::from(read_initial_objects(BROKEN_RECORDING)).to_string()).stdout
}

#[test]
fn every_tools_layout_gives_the_same_findings_in_every_archive_format() {
    let must_gather = build_files_by_kind(|plural, list, items| {
        (
            format!("gather/namespaces/attic/{plural}.yaml"),
            format!("---\n{}", to_yaml(&with_items(list, strip_type_meta(items)))),
        )
    });
    let support_bundle = build_files_by_kind(|plural, _, items| {
        (format!("bundle/cluster-resources/{plural}/attic.json"), format!("{:#}", Value::from(strip_type_meta(items))))
    });
    let velero = read_initial_objects(BROKEN_RECORDING).into_iter().flat_map(|object| {
        let (kind, name) = (get_lowercase_field(&object, "/kind"), get_lowercase_field(&object, "/metadata/name"));
        ["", "v1-preferredversion/"].map(|version| {
            (format!("resources/{kind}s/{version}namespaces/attic/{name}.json"), object.to_string().into())
        })
    });
    let logged_object =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "quoted"}}).to_string();
    let extra_inputs: Files = vec![
        ("a/current.log".into(), logged_object.into()),
        ("a/._pods.yaml".into(), vec![0, 5, 22, 7]),
        ("b/errors.json".into(), r#"["pods is forbidden"]"#.into()),
        ("b/index.html".into(), "<p>apiVersion: [".into()),
        ("b/cut.json".into(), r#"{"items": [{"apiVersion": "v1", "kind": "ConfigMap"}, {"apiVer"#.into()),
        ("b/etcd.db".into(), vec![0xff; 600]),
        (
            "chart/web.yaml".into(),
            "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  {{- include \"x\" . }}\n".into(),
        ),
    ];
    for (layout, mut files) in [must_gather, support_bundle, velero.collect()].into_iter().enumerate() {
        files.extend(extra_inputs.clone());
        let compressed_files = files.iter().map(|(name, bytes)| (format!("{name}.gz"), compress_gzip(bytes))).collect();
        let outputs = [
            check_directory(&files),
            check_directory(&compressed_files),
            check_directory(&vec![("all.zip".into(), build_zip(&files))]),
            run_check(compress_gzip(&build_tar(&files))),
            run_check(compress_xz(&build_tar(&files))),
            run_check(build_zip(&vec![("inner.tgz".into(), compress_gzip(&build_tar(&files)))])),
        ];
        for (packaging_index, output) in outputs.iter().enumerate() {
            assert_eq!(
                output.stdout,
                get_baseline_output(),
                "layout {layout}, wrapping {packaging_index}: {}",
                output.stderr
            );
            assert!(output.stderr.contains("skipped 6 files without Kubernetes objects"), "{}", output.stderr);
        }
    }
}

#[test]
fn outputs_that_were_appended_are_all_read() {
    let lists = build_files_by_kind(|_, _, items| {
        (String::new(), to_yaml(&json!({"apiVersion": "v1", "kind": "List", "items": items})))
    });
    let lists: Vec<_> = lists
        .into_iter()
        .flat_map(|(_, text)| [text, "No resources found in attic namespace.\n".into()])
        .flatten()
        .collect();
    assert_eq!(run_check(lists).stdout, get_baseline_output());
    assert_eq!(
        run_check(read_initial_objects(BROKEN_RECORDING).iter().map(to_yaml).collect::<String>()).stdout,
        get_baseline_output()
    );
}

#[test]
fn truncated_or_oversized_input_is_rejected() {
    let files =
        build_files_by_kind(|plural, list, items| (format!("{plural}.json"), format!("{:#}", with_items(list, items))));
    let (mut truncated_files, archive) = (files.clone(), compress_gzip(&build_tar(&files)));
    let pods = &mut truncated_files.iter_mut().find(|(name, _)| name == "pods.json").unwrap().1;
    pods.truncate(pods.len() - 200);
    check_directory(&truncated_files).assert_usage_error(&["pods.json", "is truncated"]);
    run_check(&archive[..archive.len() / 2]).assert_usage_error(&["cannot read standard input"]);
    run_check((0..5).fold(build_tar(&files), |inner, _| build_tar(&vec![("inner".into(), inner)])))
        .assert_usage_error(&["more than 3 archives"]);
    run_check(format!("kind: Pod\nspec: {}", "x".repeat(17 << 20))).assert_usage_error(&["16 MiB"]);
    run_check(format!(r#"{{"items": [{{"spec": "{}"}}]}}"#, "x".repeat(17 << 20))).assert_usage_error(&["16 MiB"]);
}

#[test]
fn the_newest_resource_version_is_kept_in_any_order() {
    let mut outdated_object = read_initial_objects(BROKEN_RECORDING)
        .into_iter()
        .find(|object| object["kind"] == "Rollout" && object["metadata"]["name"] == "expired")
        .unwrap();
    let mut current_objects = read_initial_objects(BROKEN_RECORDING);
    current_objects.iter_mut().for_each(|object| object["metadata"]["resourceVersion"] = "10".into());
    (outdated_object["metadata"]["resourceVersion"], outdated_object["status"]["phase"]) =
        ("9".into(), "Healthy".into());
    assert_eq!(run_check(format!("{}{outdated_object}", Value::from(current_objects))).stdout, get_baseline_output());
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let text = "kind: List\nitems:\n- &one\n  apiVersion: apps/v1\n  kind: Deployment\n  metadata: {name: one}\n- <<: *one\n  metadata: {name: two}\n";
    assert_eq!(list_verdicts(text).into_iter().map(|(name, _)| name).collect::<Vec<_>>(), ["one", "two"]);
}

/// The input is several megabytes, so that it is parsed in segments.
#[test]
fn long_yaml_gives_the_same_result_at_any_split_point() {
    const COUNT: usize = 600;
    let mut rng = fastrand::Rng::with_seed(17);
    let mut workload = |index: usize| {
        let padding = "- not an item\n".repeat(rng.usize(..300));
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": format!("w{index:03}"), "annotations": {"a": padding}}})
    };
    let objects: Vec<_> = (0..COUNT).map(|index| to_yaml(&workload(index))).collect();
    let item = |object: &String, indent: &str| {
        format!("{indent}- {}\n", object.trim_end().replace('\n', &format!("\n{indent}  ")))
    };
    let items = |objects: &[String], indent| objects.iter().map(|object| item(object, indent)).collect::<String>();
    let list = |items: String| format!("apiVersion: v1\nitems:\n{items}kind: List\n");
    let (first, rest) = objects.split_at(COUNT / 2);
    let unsupported_document =
        format!("apiVersion: v1\nkind: Other\nrules:\n{}", items(rest, "").replace("name: w", "name: x"));
    let documents = [
        list(items(&objects, "")),
        list(items(&objects, "")).replace('\n', "\r\n"),
        list(items(&objects, "  ")),
        items(&objects, ""),
        objects.join("---\n"),
        objects.chunks(7).map(|chunk| list(items(chunk, ""))).collect(),
        list(
            items(first, "").replacen("kind: Deployment", "kind: &kind Deployment", 1)
                + &items(rest, "").replace("Deployment", "*kind"),
        ),
        format!("{}---\n{unsupported_document}---\n{}", list(items(first, "")), list(items(rest, ""))),
    ];
    let expected: Vec<_> = (0..COUNT).map(|index| format!("w{index:03}")).collect();
    for (index, text) in documents.into_iter().enumerate() {
        assert!(text.len() > 1 << 20);
        let line = text.lines().count() + 1;
        run_check(format!("{text}}}\n")).assert_usage_error(&[&format!("line {line} is not valid YAML")]);
        assert_eq!(Vec::from_iter(list_verdicts(text).into_iter().map(|(name, _)| name)), expected, "form {index}");
    }
}

fn list_verdicts(dump: impl Into<Vec<u8>>) -> Vec<(String, String)> {
    let rows =
        run_with_input(build_audit_command().args(["list", "--from", "-", "-o", "json"]), dump).parse_json_array();
    rows.iter().map(|row| (get_lowercase_field(row, "/name"), get_lowercase_field(row, "/verdict"))).collect()
}

#[test]
fn a_workload_with_missing_objects_in_a_dump_is_never_ok() {
    let timestamp = "2024-05-01T10:00:00Z";
    let object = |api_version: &str, kind: &str, spec: Value, status: Value| {
        let metadata = json!({"name": "it", "namespace": "elsewhere", "generation": 1, "creationTimestamp": timestamp});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status})
    };
    let condition = |kind: &str, reason: &str| json!([{"type": kind, "status": "False", "reason": reason, "lastUpdateTime": timestamp, "lastTransitionTime": timestamp}]);
    let rollout = |status| object("argoproj.io/v1alpha1", "Rollout", json!({"replicas": 3}), status);
    let build_stateful_set = |ready: u32| {
        let status = json!({"observedGeneration": 1, "replicas": 3, "readyReplicas": ready, "availableReplicas": ready, "updatedReplicas": 3, "currentRevision": "it-a", "updateRevision": "it-a"});
        object("apps/v1", "StatefulSet", json!({"replicas": 3}), status)
    };
    let target = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "gone"}});
    let canary = |phase: &str| {
        object(
            "flagger.app/v1beta1",
            "Canary",
            target.clone(),
            json!({"phase": phase, "conditions": condition("Promoted", phase)}),
        )
    };
    let cases = [
        (build_stateful_set(0), "unknown"),
        (build_stateful_set(3), "unknown"),
        (canary("Failed"), "failed"),
        (canary("Succeeded"), "unknown"),
        (
            rollout(
                json!({"observedGeneration": "1", "conditions": condition("Progressing", "ProgressDeadlineExceeded")}),
            ),
            "rollout-failed",
        ),
        (rollout(json!({"observedGeneration": "1", "phase": "Degraded"})), "failed"),
        (json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "it"}}), "unknown"),
        (json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "it"}}), "unknown"),
    ];
    for (object, verdict) in cases {
        // Test the object alone, and together with the pods of another namespace.
        for extra_inputs in [Vec::new(), read_initial_objects(BROKEN_RECORDING)] {
            let verdicts = list_verdicts(format!("{object}{}", Value::from(extra_inputs)));
            assert!(verdicts.contains(&("it".into(), verdict.into())), "{object}: {verdicts:?}");
        }
        let stdout = run_with_input(build_audit_command().args(["check", "--from", "-"]), object.to_string()).stdout;
        assert_ne!(stdout, "No open findings in 1 workload.\n", "{object}");
    }
}
