//! Kubeconfig authentication: exec plugins, rotated tokens, missing files and X.509 version 1 certificates.

use crate::{
    proxy::{Proxy, ProxyAction},
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use rollout_audit::model::{Time, TimeDelta};
use serde_json::json;
use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

/// Returns a client certificate in the group `system:masters` and its key, both as PEM.
fn issue_certificate(cluster: &Cluster, version_args: &str) -> [String; 2] {
    let openssl_args = format!(
        "req -new -key accounts.key -subj /CN=person/O=system:masters -CA clients.crt -CAkey accounts.key {version_args}"
    );
    [
        run(build_tool_command("openssl")
            .current_dir(&cluster.dir)
            .args(openssl_args.split(' '))
            .env("OPENSSL_CONF", "/dev/null"))
        .assert_success(),
        fs::read_to_string(cluster.dir.path().join("accounts.key")).unwrap(),
    ]
}

#[test]
fn a_plugin_runs_once_and_again_when_its_certificate_expires() {
    let (cluster, dir) = (&Cluster::shared(), tempfile::tempdir().unwrap());
    cluster.create_namespace("plugin");
    let mut app = TestDeployment::deploy(cluster, "plugin", "web");
    let [certificate, key] = issue_certificate(cluster, "-addext extendedKeyUsage=clientAuth");
    let write_credential = |expires: Time| {
        let status =
            json!({"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": expires});
        fs::write(dir.path().join("credential"), json!({"kind": "ExecCredential", "status": status}).to_string())
            .unwrap();
    };
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >>"$DIR/runs"; /bin/cat "$DIR/credential""#;
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script], "env": [{"name": "DIR", "value": dir.path()}]});
    let kubeconfig = cluster.write_user_kubeconfig(json!({"exec": plugin}), &cluster.url);
    let count_plugin_runs =
        || fs::read_to_string(dir.path().join("runs")).unwrap().matches(r#""kind":"ExecCredential""#).count();
    write_credential(Time::now() + TimeDelta::hours(1));
    run(build_audit_command()
        .env("KUBECONFIG", format!("/nonexistent:{}", kubeconfig.display()))
        .args(["check", "-n", "plugin"]))
    .assert_success();
    assert_eq!(count_plugin_runs(), 1);

    write_credential(Time::now() + TimeDelta::secs(12));
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "plugin"]);
    daemon.command.env("KUBECONFIG", kubeconfig);
    daemon.start();
    write_credential(Time::now() + TimeDelta::hours(1));
    wait_until("the renewal", || count_plugin_runs() >= 3);
    app.release_missing_image();
    wait_until("the finding", || daemon.list_verdicts() == ["web revision-failing"]);
    assert!(!daemon.read_log().contains("PRIVATE KEY"));
}

#[test]
fn a_token_that_is_replaced_is_read_again() {
    static REVOKED: AtomicBool = AtomicBool::new(false);
    let cluster = &Cluster::shared();
    cluster.create_namespace("token");
    let mut app = TestDeployment::deploy(cluster, "token", "web");
    let proxy = Proxy::start(cluster, |_, token| {
        if token == "first" && REVOKED.load(SeqCst) { ProxyAction::Reject(401, 0) } else { ProxyAction::PassThrough }
    });
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "token"]);
    daemon.command.env("KUBECONFIG", &proxy.kubeconfig);
    daemon.start();
    fs::write(&proxy.kubeconfig, fs::read_to_string(&proxy.kubeconfig).unwrap().replace("first", "second")).unwrap();
    REVOKED.store(true, SeqCst);
    // A finding opens only after restarted watches confirm it, and those need the new token.
    app.release_missing_image();
    wait_until("the finding", || daemon.list_verdicts() == ["web revision-failing"]);
}

#[test]
fn a_version_1_certificate_is_rejected_with_a_suggested_fix() {
    let (cluster, dir) = (&Cluster::shared(), tempfile::tempdir().unwrap());
    let run_check = |version_args| {
        let [certificate, key] = issue_certificate(cluster, version_args).map(|pem| {
            let path = dir.path().join(pem.len().to_string());
            fs::write(&path, pem).map(|()| path).unwrap()
        });
        let kubeconfig =
            cluster.write_user_kubeconfig(json!({"client-certificate": certificate, "client-key": key}), &cluster.url);
        run(build_audit_command().env("KUBECONFIG", kubeconfig).args(["check", "-n", "default"]))
    };
    run_check("-x509v1").assert_usage_error(&["X.509 version 1", "extendedKeyUsage=clientAuth"]);
    run_check("-addext extendedKeyUsage=clientAuth").assert_success();
}
