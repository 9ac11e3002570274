//! The chart and the manifests, against a real API server.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::*, *};
use rollout_audit::model::Kind;
use serde_json::Value;
use std::collections::BTreeSet;

const ALL_FEATURE_VALUES: &str = "prometheus.monitor.enabled=true,prometheus.rule.enabled=true,dashboards.enabled=true,networkPolicy.enabled=true,clusterName=prod,docsUrl=https://docs.example/";

fn render_chart(namespace: &str, values: &str) -> String {
    run(build_tool_command("helm").current_dir(get_repository_root()).args([
        "template",
        "audit",
        "deploy/helm/rollout-audit",
        "-n",
        namespace,
        "--set",
        values,
        "--set=image.registry=registry.example",
    ]))
    .assert_success()
}

fn find_objects(manifest: &str, kind: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(manifest)
        .unwrap()
        .into_iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

/// Warnings are errors, because Pod Security admission only warns about a pod template that violates its level.
fn apply_manifest(cluster: &Cluster, manifest: &str) {
    run_with_input(
        cluster.build_kubectl_command().args(["apply", "--validate=strict", "--warnings-as-errors", "-f", "-"]),
        manifest,
    )
    .assert_success();
}

fn start_daemon_as(cluster: &Cluster, namespace: &str, service_account: &str, args: &[&str]) -> Daemon {
    let token = run(cluster.build_kubectl_command().args(["create", "token", service_account, "-n", namespace]))
        .assert_success();
    Daemon::for_cluster(cluster, token.trim(), args).into_started()
}

#[test]
fn the_plain_manifest_matches_the_chart_and_grants_only_required_permissions() {
    let manifest =
        run(&mut std::process::Command::new(get_repository_root().join("scripts/render-manifest"))).assert_success();
    assert_generated("deploy/rollout-audit.yaml", &manifest);
    let role = &find_objects(&manifest, "ClusterRole")[0];
    let granted = role["rules"].as_array().unwrap().iter().flat_map(|rule| {
        assert_eq!(rule["verbs"], serde_json::json!(["get", "list", "watch"]));
        rule["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|resource| (rule["apiGroups"][0].as_str().unwrap(), resource.as_str().unwrap()))
    });
    assert_eq!(
        granted.collect::<BTreeSet<_>>(),
        Kind::iter_watched().chain(Kind::get_cluster_scoped()).map(|kind| (kind.api.group, kind.api.plural)).collect()
    );

    let cluster = Cluster::shared();
    apply_manifest(&cluster, &manifest);
    cluster.create_namespace("shipped");
    cluster.create(&build_paused_rollout("shipped", "shipped-berths"));
    let daemon = start_daemon_as(&cluster, "rollout-audit", "rollout-audit", &[]);
    TestDeployment::deploy(&cluster, "shipped", "shipped-web").release_missing_image();
    wait_until("a finding", || {
        summarize_findings(&daemon.get_findings()).contains(&"revision-failing shipped-web image-pull".to_owned())
    });
    assert!(!daemon.get_timeline("shipped-berths").is_empty() && !daemon.read_log().contains("not allowed to read"));
    let patch = get_repository_root().join("deploy/sidecar.yaml");
    run(cluster
        .build_kubectl_command()
        .args(["patch", "deployment", "shipped-web", "-n", "shipped", "--dry-run=server", "--patch-file"])
        .arg(patch))
    .assert_success();
}

#[test]
fn in_namespaced_mode_it_needs_no_cluster_role() {
    let cluster = Cluster::shared();
    ["team-a", "team-b"].iter().for_each(|namespace| cluster.create_namespace(namespace));
    run(cluster.build_kubectl_command().args([
        "label",
        "namespace",
        "team-a",
        "pod-security.kubernetes.io/warn=restricted",
    ]))
    .assert_success();
    cluster.install_crd("monitoring.coreos.com", "v1", "ServiceMonitor", "servicemonitors");
    cluster.install_crd("monitoring.coreos.com", "v1", "PrometheusRule", "prometheusrules");
    let manifest = render_chart("team-a", &format!("{ALL_FEATURE_VALUES},releaseNamespace=true,namespaces={{team-b}}"));
    assert_eq!((find_objects(&manifest, "ClusterRole").len(), find_objects(&manifest, "Role").len()), (0, 2));
    assert!(manifest.contains("--namespace=team-a,team-b"));
    apply_manifest(&cluster, &manifest);
    TestDeployment::deploy(&cluster, "team-b", "web");
    let daemon = start_daemon_as(&cluster, "team-a", "audit-rollout-audit", &["--namespace=team-a,team-b"]);
    let list_output = daemon.run_query(&["list", "-o", "json"]);
    assert_eq!(
        (list_output.parse_json_array().len(), list_output.stderr.as_str()),
        (2, "Note: this daemon watches only team-a, team-b.\n")
    );
    assert!(!daemon.read_log().contains("not allowed to read"));
    run(cluster.build_audit_command("limited").args(["list", "--context", "test"]))
        .assert_usage_error(&["list on pods", "pods/portforward"]);
}

#[test]
fn the_chart_renders_deterministically_and_applies_its_values() {
    let rules_manifest = render_chart("audit", ALL_FEATURE_VALUES);
    assert_eq!(rules_manifest, render_chart("audit", ALL_FEATURE_VALUES));
    let get_rule_groups = |manifest: &str| {
        find_objects(manifest, "PrometheusRule")[0]["spec"]["groups"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| group["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(get_rule_groups(&rules_manifest), ["rollout-audit.health", "rollout-audit.findings"]);
    assert!(
        rules_manifest.contains("runbook_url: https://docs.example/findings.md#stuck")
            && rules_manifest.contains("rollout-audit-fleet.json")
    );
    let direct_manifest = render_chart(
        "audit",
        &format!(
            "{ALL_FEATURE_VALUES},alertmanager.urls={{http://am:9093}},alertmanager.existingSecret=am,alertmanager.tokenKey=token,config.carryLabels={{team}}"
        ),
    );
    assert_eq!(get_rule_groups(&direct_manifest), ["rollout-audit.health"]);
    let get_pod_template = |manifest: &str| find_objects(manifest, "Deployment")[0]["spec"]["template"].clone();
    assert_ne!(
        get_pod_template(&rules_manifest)["metadata"]["annotations"],
        get_pod_template(&direct_manifest)["metadata"]["annotations"]
    );
    let args = get_pod_template(&direct_manifest)["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|arg| arg.as_str().unwrap().to_owned())
        .collect::<Vec<_>>();
    run(build_audit_command().args(args)).assert_usage_error(&["cannot use the config file /config/config.yaml"]);
}

#[test]
fn a_sidecar_retries_after_an_error_and_releases_its_resources() {
    let cluster = Cluster::shared();
    let mut sidecar = Daemon::for_cluster(&cluster, "admin", &["--sidecar"]);
    // Binding the occupied metrics port fails after the store has been opened and locked.
    let port_blocker = std::net::TcpListener::bind(&sidecar.metrics_address).unwrap();
    sidecar.spawn();
    wait_until("the retry log message", || sidecar.read_log().contains("trying again"));
    assert!(sidecar.data_dir().join("format").exists(), "{}", sidecar.read_log());
    drop(port_blocker);
    wait_until("the second start attempt", || {
        sidecar.read_log().contains("ready: ") || sidecar.read_log().matches("trying again").count() > 1
    });
    assert_eq!(sidecar.get_metric("ready"), Some(1.0), "{}", sidecar.read_log());
    sidecar.stop();
}

#[test]
fn adding_a_replica_keeps_the_name_and_claim_of_the_first() {
    let cluster = Cluster::shared();
    cluster.create_namespace("pair");
    let [one_replica, two_replicas] = ["replicas=1", "replicas=2"].map(|values| render_chart("pair", values));
    apply_manifest(&cluster, &one_replica);
    apply_manifest(&cluster, &two_replicas);
    let get_claim_names = |manifest: &str| {
        Vec::from_iter(find_objects(manifest, "Deployment").iter().map(|deployment| {
            deployment["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].clone()
        }))
    };
    assert_eq!(
        (get_claim_names(&one_replica), get_claim_names(&two_replicas)),
        (vec!["audit-rollout-audit".into()], vec!["audit-rollout-audit".into(), "audit-rollout-audit-1".into()])
    );
    assert_eq!(
        [
            find_objects(&two_replicas, "PersistentVolumeClaim").len(),
            find_objects(&two_replicas, "PodDisruptionBudget").len(),
            two_replicas.matches("--replica=").count()
        ],
        [2, 1, 1]
    );
    assert_eq!(
        get_claim_names(&render_chart("pair", "replicas=2,persistence.existingClaim=mine")),
        ["mine", "audit-rollout-audit-1"]
    );
}

#[test]
fn only_a_released_chart_names_an_image() {
    let (dir, template) =
        (tempfile::tempdir().unwrap(), |chart| run(build_tool_command("helm").arg("template").arg(chart)));
    assert!(
        template(get_repository_root().join("deploy/helm/rollout-audit"))
            .stderr
            .contains("no image is published for this checkout")
    );
    run(std::process::Command::new(get_repository_root().join("scripts/package-chart"))
        .args(["ghcr.example/shop/audit", "1.2.3"])
        .arg(dir.path()))
    .assert_success();
    for manifest in [
        template(dir.path().join("rollout-audit-1.2.3.tgz")).assert_success(),
        std::fs::read_to_string(dir.path().join("rollout-audit.yaml")).unwrap(),
    ] {
        assert_eq!(
            find_objects(&manifest, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["image"],
            "ghcr.example/shop/audit:1.2.3"
        );
    }
}

#[test]
fn alertmanager_renders_the_templates_of_the_alertmanager_config() {
    let manifest = render_chart(
        "audit",
        "alertmanagerConfig.enabled=true,alertmanagerConfig.slackUrl.name=slack,alertmanagerConfig.pagerdutyKey.name=pager",
    );
    let (spec, mut alertmanager) =
        (&find_objects(&manifest, "AlertmanagerConfig")[0]["spec"], crate::monitoring::Alertmanager::new());
    assert_eq!(
        spec["inhibitRules"][1]["targetMatch"][1],
        serde_json::json!({"name": "finding", "matchType": "!=", "value": "revision-failing"})
    );
    let path = alertmanager.dir.path().join("config.yaml");
    let mut config: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    config["receivers"][0]["slack_configs"][0]["fallback"] = spec["receivers"][0]["slackConfigs"][0]["title"].clone();
    std::fs::write(path, config.to_string()).unwrap();
    alertmanager.start();
    let _demo = Daemon::demo(&["--alertmanager", &alertmanager.url()]).into_started();
    let notification = wait_for_value("a notification", || alertmanager.get_notifications_for("slack").pop());
    assert_eq!(notification["attachments"][0]["fallback"], notification["attachments"][0]["title"]);
}
