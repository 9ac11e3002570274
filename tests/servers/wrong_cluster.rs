//! Two clusters run the same workload. It is broken on staging, and no query or printed command may touch production.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *};
use reqwest::Method;
use serde_json::{Value, json};
use std::{path::Path, process::Command};

const NAMESPACE: &str = "two-clusters";

/// Writes one kubeconfig with the contexts `staging` and `production`.
fn write_kubeconfig(path: &Path, [staging, production]: [&Cluster; 2], current_context: &str) {
    let build_cluster_entry = |name: &str, cluster: &Cluster| {
        let authority = cluster.dir.path().join("certs/apiserver.crt");
        json!({"name": name, "cluster": {"server": cluster.url, "certificate-authority": authority}})
    };
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": current_context,
        "clusters": [build_cluster_entry("staging", staging), build_cluster_entry("production", production)],
        "contexts": (["staging", "production"].map(|name| json!({"name": name, "context": {"cluster": name, "user": "admin"}}))),
        "users": [{"name": "admin", "user": {"token": "admin"}}],
    });
    std::fs::write(path, config.to_string()).unwrap();
}

fn get_image(cluster: &Cluster) -> Value {
    let deployment =
        cluster.send_request(Method::GET, &format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/web"), None);
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

fn get_undo_command(findings: &[Value]) -> String {
    let steps = findings.iter().flat_map(|finding| finding["steps"].as_array().unwrap());
    let mut commands = steps.filter(|step| step["changes"] == true).map(|step| step["command"].as_str().unwrap());
    commands.next().unwrap_or_else(|| panic!("no command that writes in {findings:?}")).to_owned()
}

#[test]
fn no_query_or_command_for_staging_reaches_production() {
    let (staging, production, home) = (Cluster::start(), Cluster::shared(), tempfile::tempdir().unwrap());
    let (clusters, kubeconfig) = ([&staging, &*production], home.path().join(".kube/config"));
    let [mut staging_app, mut production_app] = clusters.map(|cluster| {
        cluster.create_namespace(NAMESPACE);
        TestDeployment::deploy(cluster, NAMESPACE, "web")
    });
    std::fs::create_dir(home.path().join(".kube")).unwrap();
    write_kubeconfig(&kubeconfig, clusters, "staging");
    let config = home.path().join("config.yaml");
    std::fs::write(&config, daemon::SHORT_DELAY_CONFIG).unwrap();
    let build_command = |arguments: &str| {
        let mut command = build_audit_command();
        command
            .env("HOME", home.path())
            .env("ROLLOUT_AUDIT_CONFIG", &config)
            .args(arguments.split(' '))
            .args(["-n", NAMESPACE]);
        command
    };
    // The daemon listens on the default port, which a query tries when it has no `--server`.
    let mut daemon = Daemon {
        command: build_command("run --metrics-addr 127.0.0.1:0"),
        url: "http://127.0.0.1:9471".into(),
        ..Daemon::new(build_audit_command())
    };
    daemon.start();
    staging_app.release_missing_image();
    production_app.roll_out("app:v2");
    wait_until("a finding", || !daemon.get_findings().is_empty());

    let query =
        |arguments: &str| get_undo_command(&run(build_command(arguments).args(["-o", "json"])).parse_json_array());
    let mut with_context = vec![query("findings"), query("check")];
    assert_eq!(
        with_context[0],
        format!("kubectl rollout undo deployment/web --to-revision=1 -n {NAMESPACE} --context staging")
    );

    write_kubeconfig(&kubeconfig, clusters, "production");
    let output = run(&mut build_command("findings"));
    assert!(
        output.code == 2 && output.stderr.contains("Not using the daemon at") && output.stdout.is_empty(),
        "{}",
        output.stderr
    );
    let data_directory = home.path().join(".local/state/rollout-audit/staging");
    let sources = [
        format!("--server {}", daemon.url),
        format!("--server {} --context production", daemon.url),
        format!("--data-dir {}", data_directory.display()),
    ];
    with_context.extend(sources.map(|source| query(&format!("findings {source}"))));
    // The web page and alerts show commands as the API returns them, and another user has different context names.
    let response: Value = serde_json::from_str(&http_get(&format!("{}/api/v1/findings", daemon.url)).unwrap()).unwrap();
    let other_user_output = run(production.build_audit_command("admin").args([
        "findings",
        "-o",
        "json",
        "--context",
        "test",
        "--server",
        &daemon.url,
    ]));
    let with_guard = [
        get_undo_command(response["findings"].as_array().unwrap()),
        get_undo_command(&other_user_output.parse_json_array()),
    ];

    let path =
        format!("{}:{}", get_repository_root().join(".tools/conda/bin").display(), std::env::var("PATH").unwrap());
    let run_in_shell = |command: &str| {
        run(Command::new("sh").args(["-c", command]).env_clear().env("HOME", home.path()).env("PATH", &path))
    };
    for command in &with_guard {
        assert_ne!(run_in_shell(command).code, 0, "{command}");
    }
    assert_eq!([get_image(&staging), get_image(&production)], ["app:missing", "app:v2"]);
    for command in &with_context {
        run_in_shell(command).assert_success();
        assert_eq!([get_image(&staging), get_image(&production)], ["app:v1", "app:v2"], "{command}");
        staging_app.apply_image("app:missing");
    }
    write_kubeconfig(&kubeconfig, clusters, "staging");
    run_in_shell(&with_guard[0]).assert_success();
    assert_eq!(get_image(&staging), "app:v1");

    // The demo belongs to no cluster, and is found whatever the current context is.
    daemon.stop();
    daemon.command = build_audit_command();
    daemon.command.args(["demo", "--metrics-addr", "127.0.0.1:0"]);
    daemon.start();
    assert!(run(build_audit_command().env("HOME", home.path()).arg("list")).assert_success().contains("rollout/proxy"));
}
