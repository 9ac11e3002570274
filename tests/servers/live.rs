//! The daemon against a real API server.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::*, *};
use serde_json::{Value, json};

fn filter_by_type<'a>(timeline: &'a [Value], record_type: &'a str) -> impl Iterator<Item = &'a Value> {
    timeline.iter().filter(move |record| record["type"] == record_type)
}

#[test]
fn five_hundred_consecutive_phase_flips_are_all_in_the_timeline_in_order() {
    let cluster = Cluster::shared();
    cluster.create_namespace("flips");
    let rollout = cluster.create(&build_paused_rollout("flips", "berths"));
    let daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "flips"]).into_started();
    let written: Vec<_> =
        (0..500).flat_map(|flip| [("Degraded", format!("flip {flip}")), ("Paused", format!("back {flip}"))]).collect();
    for (phase, message) in &written {
        cluster.set_status(&rollout, &json!({"phase": phase, "message": message}));
    }
    let timeline = wait_for_value("the last flip", || {
        Some(daemon.get_timeline("berths"))
            .filter(|timeline| timeline.iter().any(|record| record["message"] == "back 499"))
    });
    let recorded: Vec<_> = filter_by_type(&timeline, "phase")
        .skip(1)
        .map(|record| (record["to"].as_str().unwrap(), record["message"].as_str().unwrap().to_owned()))
        .collect();
    assert_eq!(recorded, written);
    assert_eq!(daemon.get_findings().iter().filter(|finding| finding["kind"] == "flapping").count(), 1);
    assert!(daemon.run_query(&["timeline", "berths"]).assert_success().contains("×500"));
    assert_eq!(daemon.get_metric("workload_transitions_total"), Some(1000.0));
}

#[test]
fn a_missing_image_is_reported_and_a_restart_loses_and_repeats_nothing() {
    let cluster = Cluster::shared();
    cluster.create_namespace("restart");
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "restart"]).into_started();
    let mut app = TestDeployment::deploy(&cluster, "restart", "web");
    wait_until("the first deploy", || daemon.get_metric("workload_serving_pods") == Some(1.0));
    app.release_missing_image();
    let finding = wait_for_value("the finding", || daemon.get_findings().pop());
    assert_eq!(summarize_findings(std::slice::from_ref(&finding)), ["revision-failing web image-pull"]);
    let command = finding["steps"][0]["command"].as_str().unwrap();
    assert!(command.ends_with(" && kubectl rollout undo deployment/web --to-revision=1 -n restart"), "{command}");
    assert!(daemon.scrape_metrics().contains(r#"workload="web",workload_kind="Deployment",team="shop",finding="revision-failing",severity="warning",cause="image-pull",alerting="true"} 1"#));
    let running_timeline = daemon.get_timeline("web");
    daemon.stop();
    assert_eq!(
        daemon.get_timeline("web")[..running_timeline.len()],
        running_timeline,
        "the store must return the same timeline as the daemon"
    );

    let stopped_timeline = daemon.get_timeline("web");
    daemon.start();
    let restarted_timeline = daemon.get_timeline("web");
    assert_eq!(restarted_timeline[..stopped_timeline.len()], stopped_timeline);
    assert_eq!(
        restarted_timeline[stopped_timeline.len()..]
            .iter()
            .filter(|record| record["type"] != "replicas")
            .map(|record| &record["reason"])
            .collect::<Vec<_>>(),
        ["downtime"]
    );
    assert_eq!(daemon.get_findings(), [finding]);

    // Changes made while the daemon is stopped are inferred, including the changed fields.
    daemon.stop();
    app.roll_out("app:v3");
    daemon.start();
    let timeline = daemon.get_timeline("web");
    let change = filter_by_type(&timeline, "change").last().unwrap();
    assert_eq!(
        (&change["inferred"], &change["fields"][0]["to"], &change["fields"][1]["field"]),
        (&json!(true), &json!("app:v3"), &json!("env app/TOKEN"))
    );
    assert!(daemon.run_query(&["list"]).assert_success().contains("Complete"));

    cluster.delete(&app.deployment);
    wait_until("the workload series to be removed", || daemon.get_metric("workload_info").is_none());
    assert!(daemon.get_findings()[0]["resolved_at"].is_string());
    assert!(daemon.run_query(&["timeline", "web"]).assert_success().contains("DELETED"));
    daemon.stop();
    store::seal_tail(&daemon.data_dir());
    let mut decompressed = Vec::new();
    for file in
        walkdir::WalkDir::new(daemon.dir.path()).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let bytes = std::fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{:?}", file.path());
        // A chunk has zstd frames and then an index, at which the decoder stops with an error.
        let _ = zstd::stream::copy_decode(&bytes[..], &mut decompressed);
    }
    let decompressed = String::from_utf8_lossy(&decompressed);
    assert!(decompressed.contains(r#""type":"change""#), "the search must cover the records of a sealed chunk");
    assert!(!decompressed.contains(SECRET));
}

#[test]
fn a_crd_that_is_absent_or_forbidden_is_reported_once_and_picked_up_later() {
    let cluster = Cluster::start();
    cluster.create_namespace("late");
    let run_kubectl = |args: &str| run(cluster.build_kubectl_command().args(args.split(' '))).assert_success();
    run_kubectl(
        "create clusterrole core --verb=list,watch --resource=pods,services,events,deployments,replicasets,statefulsets,daemonsets",
    );
    run_kubectl("create clusterrolebinding core --clusterrole=core --user=limited");
    let (admin, limited) = (
        Daemon::for_cluster(&cluster, "admin", &[]).into_started(),
        Daemon::for_cluster(&cluster, "limited", &[]).into_started(),
    );
    let warnings = limited.run_query(&["findings"]).stderr;
    assert!(warnings.contains("not allowed to list and watch") && warnings.contains("rollouts"), "{warnings}");
    cluster.install_crd("argoproj.io", "v1alpha1", "Rollout", "rollouts");
    cluster.create(&build_paused_rollout("late", "berths"));
    wait_until("the new kind", || !admin.get_timeline("berths").is_empty());
    assert_eq!(admin.read_log().matches("rollouts.argoproj.io is not installed").count(), 1);
    assert!(limited.get_timeline("berths").is_empty());
    run_kubectl("create clusterrole argo --verb=list,watch --resource=rollouts.argoproj.io");
    run_kubectl("create clusterrolebinding argo --clusterrole=argo --user=limited");
    wait_until("the permission", || !limited.get_timeline("berths").is_empty());
    assert_eq!(limited.read_log().matches("not allowed to read rollouts").count(), 1);
    assert_eq!(filter_by_type(&limited.get_timeline("berths"), "gap").count(), 0);
}

#[test]
fn an_object_that_cannot_be_decoded_stalls_nothing_and_leaks_nothing() {
    let cluster = Cluster::shared();
    cluster.create_namespace("odd");
    let mut invalid_rollout = build_paused_rollout("odd", "a-odd");
    invalid_rollout["spec"]["replicas"] = SECRET.into();
    cluster.create(&invalid_rollout);
    let mut large_rollout = build_paused_rollout("odd", "b-huge");
    large_rollout["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["x".repeat(1_400_000)]);
    large_rollout["status"]["phase"] = "Hibernating".into();
    cluster.create(&large_rollout);
    let daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "odd"]).into_started();
    assert!(daemon.run_query(&["list"]).assert_success().contains("Hibernating"));
    assert_eq!(daemon.get_metric("undecodable_objects_total"), Some(1.0));
    assert!(
        daemon.read_log().contains("Rollout odd/a-odd has a value in spec.replicas")
            && !daemon.read_log().contains(SECRET)
    );
}

#[test]
fn follow_prints_each_record_once_as_it_is_made() {
    let cluster = Cluster::shared();
    cluster.create_namespace("follow");
    let mut app = TestDeployment::deploy(&cluster, "follow", "web");
    let daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "follow"]).into_started();
    let log = daemon.dir.path().join("followed");
    let _follower = Process::start(
        build_audit_command().args(["timeline", "web", "-f", "--data-dir"]).arg(daemon.data_dir()),
        &log,
    );
    let read_output = || std::fs::read_to_string(&log).unwrap();
    wait_until("the verdict", || read_output().contains("OK: no open findings"));
    app.roll_out("app:v2");
    wait_until("the outcome", || read_output().contains("revision 2 succeeded"));
    assert_eq!(read_output().matches("Complete → Progressing").count(), 1, "{}", read_output());
}

#[test]
fn a_locked_store_and_a_foreign_host_are_refused() {
    let cluster = Cluster::shared();
    let daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "default"]).into_started();
    run(cluster.build_audit_command("admin").args(["run", "--data-dir"]).arg(daemon.data_dir()))
        .assert_usage_error(&["another rollout-audit is using it", "--data-dir"]);
    run(cluster.build_audit_command("wrong").arg("check")).assert_usage_error(&["rejects the credentials"]);
    let get_status = |host: &str, path: &str| {
        get_http_client().get(format!("{}{path}", daemon.url)).header("Host", host).send().unwrap().status().as_u16()
    };
    assert_eq!(
        [
            get_status("localhost:1", "/api/v1/findings"),
            get_status("evil.example", "/api/v1/findings"),
            get_status("evil.example", "/")
        ],
        [200, 403, 403]
    );
    assert_eq!(get_status("localhost", &format!("/api/v1/timeline?name={}", "x".repeat(5000))), 414);
    assert_eq!(http_get(&format!("http://{}/readyz", daemon.metrics_address)).as_deref(), Some("ok\n"));
    assert_eq!(
        http_get(&format!("http://{}/api/v1/findings", daemon.metrics_address)),
        None,
        "history is not on the metrics port"
    );
}

#[test]
fn check_and_record_work_on_the_live_cluster() {
    let cluster = Cluster::shared();
    cluster.create_namespace("check");
    let run_check = |args: &[&str]| {
        run(cluster.build_audit_command("admin").args(["check", "-n", "check", "-o", "json"]).args(args))
    };
    let mut app = TestDeployment::deploy(&cluster, "check", "web");
    assert_eq!(run_check(&[]).assert_success().trim(), "[]");
    let (file, log) = (cluster.dir.path().join("check.jsonl.zst"), cluster.dir.path().join("record.log"));
    let recorder =
        Process::start(cluster.build_audit_command("admin").args(["record", "-n", "check"]).arg(&file), &log);
    let run_on_recording = |args: &[&str]| run(build_audit_command().args(args).arg("--from").arg(&file));
    let read_recording = || {
        let mut text = Vec::new();
        let _ = std::fs::File::open(&file).and_then(|file| zstd::stream::copy_decode(file, &mut text));
        String::from_utf8_lossy(&text).into_owned()
    };
    wait_until("the lists", || read_recording().matches("\"listed\"").count() >= 8);
    app.release_missing_image();
    wait_until("the failure", || read_recording().contains("ImagePullBackOff"));
    assert_eq!(recorder.stop(), Some(0));
    assert!(!read_recording().contains(SECRET));
    assert!(
        run_on_recording(&["timeline", "web"])
            .assert_success()
            .contains("image app: app:v1 → app:missing, env app/TOKEN changed")
    );

    let future_time = (rollout_audit::model::Time::now() + rollout_audit::model::TimeDelta::mins(2)).to_string();
    let multi_context_output = run_check(&["--at", &future_time, "--context", "test", "--context", "twin"]);
    assert_eq!(
        (multi_context_output.code, summarize_findings(&multi_context_output.parse_json_array())),
        (1, vec!["revision-failing web image-pull".to_owned(); 2])
    );
    assert_eq!(multi_context_output.parse_json_array()[1]["context"], "twin");
    assert_eq!(run_check(&["--at", &future_time, "--fail-on", "critical"]).code, 0);
    for format in ["yaml", "json"] {
        let dump = run(cluster.build_kubectl_command().args([
            "get",
            "deploy,rs,pods,svc,events",
            "-n",
            "check",
            "-o",
            format,
        ]))
        .assert_success();
        assert_eq!(
            summarize_findings(
                &run_with_input(
                    build_audit_command().args(["check", "--from", "-", "-o", "json", "--at", &future_time]),
                    dump
                )
                .parse_json_array()
            ),
            ["revision-failing web image-pull"]
        );
    }
}

#[test]
fn a_log_fetch_error_is_reported_and_changes_no_verdict() {
    let cluster = Cluster::shared();
    cluster.create_namespace("logs");
    let mut app = TestDeployment::deploy(&cluster, "logs", "web");
    app.apply_image("app:crash");
    app.reconcile();
    app.crash_pod();
    let future_time = (rollout_audit::model::Time::now() + rollout_audit::model::TimeDelta::mins(2)).to_string();
    let output = run(cluster.build_audit_command("admin").args([
        "check",
        "-n",
        "logs",
        "--logs",
        "--context",
        "twin",
        "-o",
        "json",
        "--at",
        &future_time,
    ]));
    let finding = &output.parse_json_array()[0];
    assert_eq!((output.code, &finding["log"]["pod"]), (1, &finding["cause"]["crashed"]["pod"]));
    assert!(finding["log"]["error"].is_string() && finding["log"]["container"] == "app", "{finding}");
    assert!(finding["next_step"].as_str().unwrap().contains("--to-revision=1 -n logs --context twin"), "{finding}");
}

#[test]
fn a_label_that_the_workload_lacks_is_carried_from_its_namespace() {
    let cluster = Cluster::shared();
    cluster.create_namespace("labelled");
    let set_team_label = |team: &str| {
        run(cluster.build_kubectl_command().args([
            "label",
            "--overwrite",
            "namespace",
            "labelled",
            &format!("team={team}"),
        ]))
        .assert_success()
    };
    set_team_label("docks");
    let _labelled_app = TestDeployment::deploy(&cluster, "labelled", "own");
    let mut rollout = build_paused_rollout("labelled", "plain");
    rollout["metadata"]["labels"] = json!({});
    cluster.create(&rollout);
    let daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "labelled"]).into_started();
    let format_expected_labels = |team: &str| format!(r#"workload="plain",workload_kind="Rollout",team="{team}""#);
    assert!(daemon.scrape_metrics().contains(&format_expected_labels("docks")));
    assert!(daemon.scrape_metrics().contains(r#"workload="own",workload_kind="Deployment",team="shop""#));
    set_team_label("quays");
    wait_until("the new label", || daemon.scrape_metrics().contains(&format_expected_labels("quays")));
}
