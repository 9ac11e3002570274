//! Input files in real-world formats and encodings, and the one-line errors for invalid input.

use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub const BROKEN_RECORDING: &str = "argo-already-broken";
pub const CHECK_TIME: &str = "2027-01-02T17:47:00Z";

/// The objects with which a recording starts.
pub fn read_initial_objects(name: &str) -> Vec<Value> {
    let lines =
        read_recording_text(name).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Vec<_>>();
    lines.into_iter().take_while(|line| line["type"] == "ADDED").map(|line| line["object"].clone()).collect()
}

pub fn to_yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

pub fn run_check(input: impl Into<Vec<u8>>) -> CommandOutput {
    run_with_input(build_audit_command().args(["check", "--from", "-", "--at", CHECK_TIME, "-o", "json"]), input)
}

fn build_encoding_variants(text: &str) -> BTreeMap<&'static str, Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    BTreeMap::from([
        ("no final newline", text.trim_end().into()),
        ("blank lines", format!("\n\n{text}\n\n").into()),
        ("Notepad", windows.clone().into()),
        ("PowerShell", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ])
}

#[test]
fn a_dump_gives_the_same_findings_in_every_format() {
    let objects = read_initial_objects(BROKEN_RECORDING);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let baseline = run_check(list.to_string());
    assert_eq!((baseline.code, baseline.stderr.as_str()), (1, ""));
    assert!(summarize_findings(&baseline.parse_json_array()).contains(&"stuck frozen not-ready".to_owned()));
    let documents =
        objects.iter().map(|object| format!("---\n# saved by hand\n{}", to_yaml(object))).collect::<String>() + "---\n";
    let formats = [
        format!("{list:#}\n"),
        json!(objects).to_string(),
        objects.iter().map(|object| format!("{object:#}\n")).collect(),
        to_yaml(&list),
        documents,
    ];
    for (format_index, text) in formats.iter().enumerate() {
        build_encoding_variants(text).into_iter().for_each(|(encoding, bytes)| {
            assert_eq!(run_check(bytes).stdout, baseline.stdout, "shape {format_index}, {encoding}")
        });
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("more")).unwrap();
    std::fs::write(directory.path().join("README.md"), "# not a dump").unwrap();
    for (index, object) in objects.iter().enumerate() {
        let (file, text) = if index % 2 == 0 {
            (format!("{index}.yaml"), to_yaml(object))
        } else {
            (format!("more/{index}.JSON"), object.to_string())
        };
        std::fs::write(directory.path().join(file), text).unwrap();
    }
    assert_eq!(
        run(build_audit_command().args(["check", "--at", CHECK_TIME, "-o", "json", "--from"]).arg(directory.path()))
            .stdout,
        baseline.stdout
    );
}

#[test]
fn a_dump_of_one_object_reports_what_was_not_evaluated() {
    let expired = read_initial_objects(BROKEN_RECORDING)
        .into_iter()
        .find(|object| object["kind"] == "Rollout" && object["metadata"]["name"] == "expired")
        .unwrap();
    // kubectl leaves a hash like this one unquoted.
    let output = run_check(to_yaml(&expired).replace("7f798f5b9b\n", "5e76543219\n"));
    assert_eq!(summarize_findings(&output.parse_json_array()), ["rollout-failed expired unknown"]);
    assert_eq!(output.parse_json_array()[0]["impact"], "unknown: its pods cannot be seen");
    run_with_input(
        build_audit_command().args(["check", "--from", "-", "--at", "2026-01-02 17:47"]),
        expired.to_string(),
    )
    .assert_usage_error(&["cannot show the state"]);
    let unsupported_dump = json!([expired, {"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet"}]);
    assert!(
        run_check(unsupported_dump.to_string())
            .stderr
            .contains(r#""StatefulSet" of "apps.kruise.io/v1beta1" is not a supported kind"#)
    );
    assert!(
        output.stderr.contains("the dump has no pods") && output.stderr.contains("the dump has no replicasets"),
        "{}",
        output.stderr
    );
}

#[test]
fn a_recording_and_a_config_are_read_in_every_encoding() {
    let findings = |bytes: Vec<u8>| {
        run_with_input(build_audit_command().args(["findings", "-o", "json", "--from", "-"]), bytes).assert_success()
    };
    let text = read_recording_text(BROKEN_RECORDING);
    build_encoding_variants(&text)
        .into_iter()
        .for_each(|(encoding, bytes)| assert_eq!(findings(bytes), findings(text.clone().into()), "{encoding}"));
    for (encoding, bytes) in build_encoding_variants(
        "# ours\nfindings:\n  stuck:\n    severity: critical\n  rollout-failed: {enabled: false}\n",
    ) {
        assert_eq!(
            list_severities(&run_with_config(bytes).parse_json_array()),
            ["stuck critical", "orphaned-replicas warning", "revision-failing warning"],
            "{encoding}"
        );
    }
}

fn run_with_config(config: impl AsRef<[u8]>) -> CommandOutput {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    run(build_audit_command()
        .args(["findings", "-o", "json", "--from", &get_recording_path(BROKEN_RECORDING), "--config"])
        .arg(file.path()))
}

fn list_severities(findings: &[Value]) -> Vec<String> {
    findings
        .iter()
        .map(|finding| [&finding["kind"], &finding["severity"]].map(|part| part.as_str().unwrap()).join(" "))
        .collect()
}

#[test]
fn scopes_ignore_or_cap_and_labels_are_carried() {
    assert_eq!(run_with_config("").parse_json_array().len(), 4);
    assert_eq!(run_with_config("scopes:\n- namespaces: att*\n  ignore: true").parse_json_array().len(), 0);
    assert_eq!(
        run_with_config("scopes:\n- {namespaces: [attic], labels: {team: other}, ignore: true}")
            .parse_json_array()
            .len(),
        4
    );
    let capped = run_with_config("carryLabels: [team]\nscopes:\n- {labels: {team: checkout}, maxSeverity: info}")
        .parse_json_array();
    assert!(
        capped.len() == 4
            && capped
                .iter()
                .all(|finding| finding["severity"] == "info" && finding["labels"] == json!({"team": "checkout"}))
    );
    assert!(
        !summarize_findings(&run_with_config("findings: {stuck: {deadline: 1h}}").parse_json_array())
            .iter()
            .any(|summary| summary.starts_with("stuck"))
    );
}

#[test]
fn a_config_may_have_empty_sections_numbers_as_names_and_single_items() {
    let parse = |text| rollout_audit::config::Config::parse(text, &rollout_audit::detect::THRESHOLDS).unwrap();
    for (shorthand, expanded) in [
        ("findings:\nscopes:\ncarryLabels:\nshowAnnotations:\n", ""),
        ("findings:\n  stuck:\n", "{}"),
        ("carryLabels: team\nshowAnnotations: a", "carryLabels: [team]\nshowAnnotations: [a]"),
        ("scopes: {namespaces: a, ignore: true}", "scopes: [{namespaces: [a], ignore: true}]"),
        (
            "scopes: [{namespaces: [2027], labels: {a: 1, b: true}}]",
            "scopes: [{namespaces: ['2027'], labels: {a: '1', b: 'true'}}]",
        ),
    ] {
        assert_eq!(parse(shorthand), parse(expanded), "{shorthand}");
    }
}

#[test]
fn a_bad_config_names_the_line_and_the_likely_fix() {
    for (config, fragments) in [
        ("carryLabels: [a]\nfindigns: {}", ["line 2", "did you mean findings?"]),
        ("findings:\n  stuck: {}\n  flaping: {}", ["line 3", "did you mean flapping?"]),
        ("findings:\n  stuck:\n    dedline: 5m", ["line 3", "did you mean deadline?"]),
        ("findings:\n  stuck:\n    after: 30", ["line 3", "write 30s or 30m"]),
        ("findings:\n  stuck:\n    after: soon", ["line 3", "like 90s, 5m"]),
        ("scopes:\n- namespaces: [a]\n  maxSeverity: warn", ["line 3", "did you mean warning?"]),
        ("scopes:\n- ignore: true", ["line 2", "would cover every workload"]),
        ("findings:\n  stuck: [", ["line 2", "config file"]),
    ] {
        run_with_config(config).assert_usage_error(&fragments);
    }
}

#[test]
fn each_common_mistake_gives_a_one_line_error_with_a_fix() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).display().to_string()
    };
    let cluster = json!({"name": "a", "cluster": {"server": format!("http://127.0.0.1:{}", find_free_port())}});
    let unreachable_kubeconfig = file("down", &json!({"current-context": "a", "clusters": [cluster], "users": [{"name": "a", "user": {}}], "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]}).to_string());
    let (text, store) = (read_recording_text(BROKEN_RECORDING), directory.path().join("store").display().to_string());
    let cases: [(&[&str], &[&str]); 11] = [
        (
            &["run", "--kubeconfig", &unreachable_kubeconfig, "--data-dir", &store],
            &["cannot reach the cluster", "refused", "kubectl version"],
        ),
        (
            &["check", "--kubeconfig", &unreachable_kubeconfig, "--context", "b"],
            &["cannot use the kubeconfig", "--context"],
        ),
        (&["check", "--kubeconfig", &file("bad", &format!("users: {SECRET}: ["))], &["not valid kubeconfig YAML"]),
        (&["check"], &["no kubeconfig", "rollout-audit demo"]),
        (
            &["timeline", "frozn", "--from", &get_recording_path(BROKEN_RECORDING)],
            &["did you mean rollout/frozen -n attic?"],
        ),
        (
            &[
                "timeline",
                "fine",
                "--from",
                &file("twice", &(text.replace("attic", "cellar").replace("17:46:18", "17:46:17") + &text)),
            ],
            &["choose one", "-n attic", "-n cellar"],
        ),
        (&["list", "--from", &file("cut", &text[..text.len() / 2])], &["is truncated", "remove that line"]),
        (&["check", "--from", &file("dump", "kind: List\nitems: []")], &["contains no workload", "kubectl get"]),
        (&["check", "--from", &file("yaml", &format!("kind: Pod\na: {SECRET}: b"))], &["line 2 is not valid YAML"]),
        (&["list", "--data-dir", &store], &["no store in", "--data-dir"]),
        (&["explain", "stuk"], &["did you mean stuck?"]),
    ];
    for (args, fragments) in cases {
        let output = run(build_audit_command().args(args));
        output.assert_usage_error(fragments);
        assert!(!output.stderr.contains(SECRET));
    }
}

#[test]
fn text_from_the_cluster_is_escaped() {
    let hostile = read_recording_text("argo-stuck-abort-ignored")
        .replace("app:missing", r"\u001b[2J<b>|[x](y)")
        .replace(r#""name":"proxy""#, r#""name":"proxy;reboot""#);
    let render_timeline = |format| {
        run_with_input(
            build_audit_command()
                .args(["timeline", "proxy;reboot", "--until", "2027-01-02T17:39:50Z", "--from", "-", "-o", format])
                .env("CLICOLOR_FORCE", "1"),
            hostile.clone(),
        )
        .assert_success()
    };
    let (text, markdown) = (render_timeline("text"), render_timeline("markdown"));
    assert!(
        text.contains("\u{fffd}[2J")
            && !text.contains("\u{1b}[2J")
            && text.contains("kubectl argo rollouts undo 'proxy;reboot' --to-revision=1 -n red")
    );
    assert!(markdown.contains(r"\<b\>\|\[x\](y)") && !markdown.contains("<b>"));
}

#[test]
fn an_invalid_field_does_not_affect_other_fields() {
    let expected = summarize_findings(
        &run_check(Value::from(read_initial_objects(BROKEN_RECORDING)).to_string()).parse_json_array(),
    );
    let build_dump_with = |pointer: &str, value: Value| {
        let mut objects = read_initial_objects(BROKEN_RECORDING);
        let expired = objects
            .iter_mut()
            .find(|object| object["kind"] == "Rollout" && object["metadata"]["name"] == "expired")
            .unwrap();
        *pointer.split('/').fold(expired, |object, key| &mut object[key]) = value;
        Value::from(objects).to_string()
    };
    let invalid_fields = [
        ("spec/strategy/canary/steps", json!([{"setWeight": -5}, 7]), "spec.strategy.canary.steps[0].setWeight"),
        ("status/currentStepIndex", json!(-1), "status.currentStepIndex"),
        ("status/pauseConditions", json!({}), "status.pauseConditions"),
        ("spec/restartAt", json!("yesterday"), "spec.restartAt"),
        ("spec/restartAt", json!("9999-12-31T23:59:59Z"), ""),
        ("spec/paused", json!(null), ""),
    ];
    for (pointer, value, reported_path) in invalid_fields {
        let output = run_check(build_dump_with(pointer, value));
        assert_eq!(summarize_findings(&output.parse_json_array()), expected, "{pointer}");
        assert_eq!(
            output.stderr.contains(&format!("Rollout attic/expired has a value in {reported_path}")),
            !reported_path.is_empty(),
            "{}",
            output.stderr
        );
    }
    let output = run_check(build_dump_with("status", json!("gone")));
    assert!(output.stderr.contains("Rollout attic/expired cannot be decoded"), "{}", output.stderr);
    assert_eq!(
        summarize_findings(&output.parse_json_array()),
        Vec::from_iter(expected.into_iter().filter(|summary| !summary.contains(" expired ")))
    );
}

#[test]
fn alias_and_decompression_bombs_are_rejected() {
    let aliases = format!("kind: List\nitems:\n- a: &big {}\n{}", "x".repeat(900_000), "- a: *big\n".repeat(10_000));
    run_check(aliases).assert_usage_error(&["aliases"]);
    let mut lines = zstd::Encoder::new(Vec::new(), 1).unwrap();
    (0..100).for_each(|_| std::io::Write::write_all(&mut lines, "[]\n\n".repeat(1 << 18).as_bytes()).unwrap());
    run_check(lines.finish().unwrap()).assert_usage_error(&["2,000 times its size"]);
}

#[test]
fn control_characters_from_the_cluster_reach_no_output() {
    let hostile =
        read_recording_text("argo-stuck-abort-ignored").replace("localhost/app:", "localhost/\u{9b}31m\u{202e}app:");
    for command in ["findings --all -o json", "list -o json", "releases -o json", "timeline -o json", "list", "record"]
    {
        let stdout = run_with_input(build_audit_command().args(command.split(' ')).args(["--from", "-"]), &*hostile)
            .assert_success();
        assert!(!stdout.contains(['\u{9b}', '\u{202e}']) && stdout.contains("31m"), "{command}");
    }
}
