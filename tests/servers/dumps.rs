//! Reads dumps of a namespace with a failing workload, in every output format of the real kubectl.

use crate::support::{cluster::Cluster, objects::*, *};
use serde_json::{Value, json};
use std::process::Stdio;

fn evaluate_dump(command: &[&str], source: impl AsRef<std::ffi::OsStr>, input: impl Into<Vec<u8>>) -> Vec<Value> {
    run_with_input(build_audit_command().args(command).args(["-o", "json", "--from"]).arg(source), input)
        .parse_json_array()
}

#[test]
fn every_kubectl_output_format_produces_the_finding() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("dumped");
    TestDeployment::deploy(cluster, "dumped", "web").release_missing_image();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "web-h2-pod", "namespace": "dumped"});
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "pull", "namespace": "dumped"}, "involvedObject": pod,
        "type": "Warning", "reason": "Failed", "message": "Failed to pull image \"app:missing\": not found", "lastTimestamp": format_now(),
    }));
    let kubectl =
        |args: &str| run(cluster.build_kubectl_command().args(args.split(' ')).args(["-n", "dumped"])).assert_success();
    let concatenate_outputs = |kinds: &str, format: &str| {
        kinds.split(',').map(|kind| kubectl(&format!("get {kind} -o {format}"))).collect::<String>()
    };
    let at = (rollout_audit::model::Time::now() + rollout_audit::model::TimeDelta::mins(5)).to_string();
    let (check, directory) = (["check", "--at", &at], tempfile::tempdir().unwrap());
    let expected = evaluate_dump(&check, "-", kubectl("get deploy,rs,pods,svc,events -o json"));
    assert_eq!(summarize_findings(&expected), ["revision-failing web image-pull"]);
    assert_ne!(
        evaluate_dump(&check, "-", kubectl("get deploy,rs,pods,svc -o json")),
        expected,
        "omitting the Event must change the finding"
    );
    for format in ["json", "yaml"] {
        let dump = kubectl(&format!("cluster-info dump -o {format}"));
        assert!(dump.contains("==== START logs"), "{dump}");
        // The pods have no kubelet, so insert simulated log output.
        let dump =
            dump.replace("==== END logs", "{\"kind\": [\n==== END logs for another ====\nno line end==== END logs");
        for text in [
            dump,
            concatenate_outputs("deploy,rs,pods,svc,events", format),
            concatenate_outputs("events.events.k8s.io,all", format),
        ] {
            assert_eq!(evaluate_dump(&check, "-", &*text), expected, "{text}");
        }
        let directory = directory.path().join(format);
        kubectl(&format!("cluster-info dump -o {format} --output-directory {}", directory.display()));
        assert_eq!(evaluate_dump(&check, directory, ""), expected);
    }
}

#[test]
fn a_workload_deleted_in_watch_output_is_not_listed() {
    let (cluster, directory) = (&Cluster::shared(), tempfile::tempdir().unwrap());
    cluster.create_namespace("watched");
    let (mut app, deleted_app) =
        (TestDeployment::deploy(cluster, "watched", "web"), TestDeployment::deploy(cluster, "watched", "gone"));
    let output_formats = ["json", "yaml", "json --output-watch-events", "yaml --output-watch-events"];
    let files = output_formats.iter().flat_map(|output_format| {
        ["deploy", "rs", "pods"].map(|kind| (output_format, kind, directory.path().join(output_format).join(kind)))
    });
    let watches: Vec<_> = files
        .map(|(output_format, kind, file)| {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            let mut watch = cluster.build_kubectl_command();
            watch.args(["get", kind, "-n", "watched", "-w", "-o"]).args(output_format.split(' '));
            (watch.stdout(std::fs::File::create(&file).unwrap()).stderr(Stdio::null()).spawn().unwrap(), file)
        })
        .collect();
    wait_until("the watches", || {
        watches.iter().all(|(_, file)| std::fs::read_to_string(file).unwrap().contains("web"))
    });
    app.release_missing_image();
    app.roll_out("app:v2");
    cluster.delete(&deleted_app.deployment);
    let summarize_rows = |rows: Vec<Value>| {
        Vec::from_iter(rows.iter().map(|row| format!("{} {} {}", row["name"], row["verdict"], row["serving"])))
    };
    for output_format in output_formats {
        let list = || {
            run(build_audit_command().args(["list", "-o", "json", "--from"]).arg(directory.path().join(output_format)))
        };
        wait_until(output_format, || {
            Some(list())
                .filter(|output| output.code == 0)
                .is_some_and(|output| summarize_rows(output.parse_json_array()) == [r#""web" "ok" 1"#])
        });
    }
    for (mut watch, _) in watches {
        watch.kill().and_then(|()| watch.wait()).unwrap();
    }
}
