//! Alert delivery from a real API server to a webhook, both directly to Alertmanager and through Prometheus rules.

use crate::{
    monitoring::*,
    support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *},
};
use rollout_audit::detect::DETECTORS;
use serde_json::{Value, json};

#[test]
fn a_direct_alert_fires_once_and_resolves_once_across_restarts_of_either_side() {
    let (cluster, mut replicas) = (Cluster::shared(), [Alertmanager::started(), Alertmanager::started()]);
    cluster.create_namespace("paged");
    let dashboard_url = "https://grafana.example/d/x?var-workload={workload}&var-cluster={cluster}";
    let args = [
        "-n",
        "paged",
        "--alertmanager",
        &replicas[0].url(),
        "--alertmanager",
        &replicas[1].url(),
        "--cluster-name",
        "eu & us",
        "--dashboard-url",
        dashboard_url,
    ];
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &args).into_started();
    let mut app = TestDeployment::deploy(&cluster, "paged", "web");
    app.release_missing_image();
    wait_until("a notification from each replica", || {
        replicas.iter().all(|replica| replica.get_notification_statuses() == ["firing"])
    });
    let (alert, finding) = (&replicas[0].notifications()[0]["alerts"][0], &daemon.get_findings()[0]);
    let labels = json!({"alertname": "RolloutAuditRevisionFailing", "finding": "revision-failing", "severity": "warning", "cluster": "eu & us", "namespace": "paged", "workload": "web", "workload_kind": "Deployment", "revision": "2", "team": "shop"});
    assert_eq!(alert["labels"], labels);
    let annotations = &alert["annotations"];
    assert_eq!(
        [&annotations["impact"], &annotations["next_step"], &annotations["trace_id"]],
        [&finding["impact"], &finding["next_step"], &finding["attempt"]]
    );
    assert_eq!(
        [&annotations["cause"], &annotations["dashboard_url"]],
        [
            "image-pull: app:missing cannot be pulled (1 pod)",
            "https://grafana.example/d/x?var-workload=web&var-cluster=eu+%26+us"
        ]
    );

    // Alertmanager loses its alerts on restart, but keeps its notification log.
    replicas[0].process.take().unwrap().stop();
    replicas[0].start();
    daemon.kill();
    daemon.start();
    wait_until("the alert to be sent again", || replicas[0].get_active_alerts().len() == 1);
    daemon.stop();
    cluster.delete(&app.deployment);
    daemon.start();
    wait_until("the resolved notification", || {
        replicas
            .iter()
            .all(|replica| replica.get_notification_statuses().len() > 1 && replica.get_active_alerts().is_empty())
    });
    replicas.iter().for_each(|replica| assert_eq!(replica.get_notification_statuses(), ["firing", "resolved"]));
}

#[test]
fn through_prometheus_and_the_rules_it_fires_once_and_resolves_once() {
    let (cluster, alertmanager) = (Cluster::shared(), Alertmanager::started());
    cluster.create_namespace("ruled");
    let mut app = TestDeployment::deploy(&cluster, "ruled", "web");
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "ruled"]).into_started();
    let prometheus = Prometheus::start_scraping(&[&daemon.metrics_address], Some(&alertmanager));
    app.release_missing_image();
    wait_until("the notification", || alertmanager.get_notification_statuses() == ["firing"]);
    let labels = json!({"alertname": "RolloutAuditRevisionFailing", "finding": "revision-failing", "severity": "warning", "namespace": "ruled", "workload": "web", "workload_kind": "Deployment", "team": "shop"});
    assert_eq!(alertmanager.notifications()[0]["alerts"][0]["labels"], labels);
    daemon.stop();
    wait_until("some failed scrapes", || prometheus.has_results("max_over_time(up[4s]) == 0"));
    daemon.start();
    app.write_status("ProgressDeadlineExceeded", 1);
    wait_until("a first failure to show as an increase", || {
        prometheus.has_results(r#"increase(rollout_audit_attempts_total{outcome="failed"}[10m]) > 0"#)
    });
    wait_until("the follow-up alert", || alertmanager.get_active_alerts().len() == 2);
    app.apply_image("app:v3");
    app.reconcile();
    wait_until("the next attempt to resolve the follow-up alert", || alertmanager.get_active_alerts().len() < 2);
    cluster.delete(&app.deployment);
    wait_until("the resolved notification", || {
        alertmanager.get_notification_statuses().len() > 1 && alertmanager.get_active_alerts().is_empty()
    });
    assert_eq!(alertmanager.get_notification_statuses(), ["firing", "resolved"]);
}

#[test]
fn over_tls_with_a_password_each_incident_and_the_storm_is_one_notification() {
    let mut alertmanager = Alertmanager::new();
    let dir = alertmanager.dir.path().to_owned();
    let openssl = |args: &str| {
        run(build_tool_command("openssl")
            .current_dir(&dir)
            .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes"])
            .args(args.split(' ')))
        .assert_success()
    };
    openssl("-subj /CN=authority -keyout ca.key -out ca.crt");
    openssl(
        "-subj /CN=localhost -CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -keyout tls.key -out tls.crt",
    );
    let web_config = json!({"tls_server_config": {"cert_file": "tls.crt", "key_file": "tls.key"}, "basic_auth_users": {"audit": "$2b$04$yVp/lvUvfZDBPm8NjwoOceqG/RQE58kMJfVtZDQQR7XtrzufnET8G"}});
    std::fs::write(dir.join("web.yaml"), web_config.to_string()).unwrap();
    std::fs::write(dir.join("password"), "audit:open sesame\n").unwrap();
    alertmanager.extra_args.push("--web.config.file=web.yaml".into());
    alertmanager.start();
    let (url, file) = (format!("https://{}", alertmanager.address.replace("127.0.0.1", "localhost")), |name| {
        dir.join(name).display().to_string()
    });
    let unauthenticated =
        Daemon::demo(&["--alertmanager", &url, "--alertmanager-ca-file", &file("ca.crt")]).into_started();
    wait_until("an HTTP 401 error", || unauthenticated.read_log().contains("401"));
    let _demo = Daemon::demo(&[
        "--alertmanager",
        &url,
        "--alertmanager-ca-file",
        &file("ca.crt"),
        "--alertmanager-basic-auth-file",
        &file("password"),
    ])
    .into_started();
    let notified_workloads = || {
        let mut notified_workloads: Vec<_> = alertmanager
            .notifications()
            .iter()
            .map(|notification| notification["groupLabels"]["workload"].as_str().unwrap_or("cluster").to_owned())
            .collect();
        notified_workloads.sort();
        notified_workloads
    };
    wait_until("the notifications", || notified_workloads().len() >= 6);
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(notified_workloads(), ["berths", "cart", "cluster", "invoices", "orders-db", "proxy"]);
}

#[test]
fn a_bearer_token_is_sent_from_its_file() {
    let (port, (sender, received), file) =
        (find_free_port(), std::sync::mpsc::channel(), tempfile::NamedTempFile::new().unwrap());
    // Alertmanager does not check bearer tokens itself, so a mock server captures the header.
    spawn_server(
        port,
        axum::Router::new().fallback(async move |headers: axum::http::HeaderMap| {
            sender.send(headers["authorization"].clone()).unwrap_or_default()
        }),
    );
    std::fs::write(&file, "t0ken\n").unwrap();
    let _demo = Daemon::demo(&[
        "--alertmanager",
        &format!("http://127.0.0.1:{port}"),
        "--alertmanager-token-file",
        file.path().to_str().unwrap(),
    ])
    .into_started();
    assert_eq!(wait_for_value("a post", || received.try_recv().ok()), "Bearer t0ken");
}

/// Each finding is open from minute 2 to 8, gets its cause at 4, and the daemon is down at 6. A second one is muted.
fn build_rule_test_cases() -> Value {
    let cases = DETECTORS.iter().map(|detector| {
        let (kind, alert) = (detector.kind, detector.kind.alert_name());
        let build_open_finding_series = |workload: &str, cause: &str, alerting: bool, values: &str| {
            let labels = format!(r#"instance="a",namespace="shop",workload="{workload}",workload_kind="Rollout",finding="{kind}",severity="warning",cause="{cause}",alerting="{alerting}""#);
            json!({"series": format!("rollout_audit_findings_open{{{labels}}}"), "values": values})
        };
        let annotations = |minute| json!({
"cause": if minute < 4 { "unknown" } else if minute == 6 || minute == 7 { "" } else { "image-pull" },
"release": "web:2, 9f2c",
            "summary": format!("Rollout shop/web: {}", detector.runbook.headline),
            "description": format!("{} For the details and the next step, run: rollout-audit findings -n shop", detector.runbook.impact),
            "runbook_url": format!("docs/findings.md#{kind}"),
        });
        let build_expected_alert = |minute| json!({"exp_labels": {"namespace": "shop", "workload": "web", "workload_kind": "Rollout", "finding": kind, "severity": "warning"}, "exp_annotations": annotations(minute)});
        let evaluations = (1..=10).map(|minute| json!({"eval_time": format!("{minute}m"), "alertname": alert, "exp_alerts": Vec::from_iter((2..=8).contains(&minute).then(|| build_expected_alert(minute)))}));
        let build_series = |name: &str, labels: &str, values: &str| json!({"series": format!(r#"rollout_audit_{name}{{{labels}}}"#), "values": values});
let workload_labels = r#"namespace="shop",workload="web",workload_kind="Rollout""#;
let finding_labels = format!(r#"{workload_labels},finding="{kind}",severity="warning""#);
let inputs = [
build_open_finding_series("web", "unknown", true, "_ _ 1 1 stale"), build_open_finding_series("web", "image-pull", true, "_x4 1 1 stale _ 1 stale"), build_open_finding_series("muted", "unknown", false, "1x10"),
build_series("findings_firing", &format!(r#"instance="a",{finding_labels}"#), "_ _ 1x3 stale"),
build_series("workload_release_info", &format!(r#"instance="a",{workload_labels},image="web:2",commit="9f2c""#), "1x10"),
build_series("seeing", r#"instance="a""#, "1x5 stale _ 1 1 1"),
// A second replica appears with stale watches and still reports the finding as open.
build_series("seeing", r#"instance="b""#, "_x9 0 0"),
build_series("findings_open", &format!(r#"instance="b",{finding_labels},cause="unknown",alerting="true""#), "_x9 1 1"),
];
json!({"interval": "1m", "input_series": inputs, "alert_rule_test": evaluations.collect::<Vec<_>>()})
    });
    json!({"rule_files": [get_repository_root().join("alerts/findings.rules.yaml")], "tests": cases.collect::<Vec<_>>()})
}

#[test]
fn promtool_passes_every_rule() {
    let cases = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&cases, build_rule_test_cases().to_string()).unwrap();
    let output = run(build_tool_command("promtool")
        .args(["test", "rules"])
        .arg(cases.path())
        .arg(get_repository_root().join("alerts/tests/health.test.yaml")))
    .assert_success();
    assert_eq!(output.matches("SUCCESS").count(), 2);
}
