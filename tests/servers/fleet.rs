//! Queries across several clusters.

use crate::support::{
    cluster::Cluster,
    daemon::{Daemon, SHORT_DELAY_CONFIG},
    objects::*,
    *,
};
use serde_json::{Value, json};

#[test]
fn a_hung_cluster_is_reported_and_blocks_no_other_cluster() {
    let (names, clusters, home) = (
        ["eu", "hung", "us"],
        [Cluster::shared(), Cluster::start().into(), Cluster::start().into()],
        tempfile::tempdir().unwrap(),
    );
    let build_entries = |build_entry: fn(&str, &Cluster) -> Value| {
        Vec::from_iter(names.iter().zip(&clusters).map(|(name, cluster)| build_entry(name, cluster)))
    };
    let kubeconfig = json!({
        "clusters": build_entries(|name, cluster| json!({"name": name, "cluster": {"server": cluster.url, "certificate-authority": cluster.dir.path().join("certs/apiserver.crt")}})),
        "contexts": build_entries(|name, _| json!({"name": name, "context": {"cluster": name, "user": "admin"}})),
        "users": [{"name": "admin", "user": {"token": "admin"}}],
    });
    let [kubeconfig, config] = [("kubeconfig", kubeconfig.to_string()), ("config", SHORT_DELAY_CONFIG.into())]
        .map(|(name, text)| std::fs::write(home.path().join(name), text).map(|()| home.path().join(name)).unwrap());
    let command = |args: &str| {
        let mut command = build_audit_command();
        command
            .env("HOME", home.path())
            .env("KUBECONFIG", &kubeconfig)
            .env("ROLLOUT_AUDIT_CONFIG", &config)
            .args(args.split(' '));
        command
    };
    clusters.iter().for_each(|cluster| cluster.create_namespace("fleet"));
    let mut daemons = names.map(|name| Daemon::new(command(&format!("run -n fleet --context {name}"))).into_started());
    let mut apps = clusters.each_ref().map(|cluster| TestDeployment::deploy(cluster, "fleet", "web"));
    apps[0].roll_out("app:v2");
    apps[2].release_missing_image();
    let run_query = |args: &str| run(&mut command(args));
    let query_cluster_names = |args: &str| {
        Vec::from_iter(run_query(args).parse_json_array().iter().map(|row| row["cluster"].as_str().unwrap().to_owned()))
    };
    wait_until("the finding", || query_cluster_names("findings --all-contexts -o json") == ["us"]);
    assert_eq!(query_cluster_names("list --image app:v2 --all-contexts -o json"), ["eu"]);
    assert_eq!(query_cluster_names("releases --context eu --context us -o json").len(), 4);
    assert!(run_query("list --all-contexts").assert_success().starts_with("CLUSTER  NAMESPACE"));
    assert_eq!(run_query("timeline web --all-contexts").assert_success().matches(": Deployment fleet/web").count(), 3);
    let report: Value = serde_json::from_str(&run_query("report --all-contexts -o json").assert_success()).unwrap();
    assert_eq!(
        [&report["releases"], &report["by"], &report["groups"].as_array().unwrap().len().into()],
        [&json!(5), &json!("cluster"), &json!(3)]
    );

    clusters[1].signal_api(libc::SIGSTOP);
    daemons[1].kill();
    std::fs::remove_dir_all(home.path().join(".local/state/rollout-audit/hung")).unwrap();
    let output = run_query("findings --all-contexts");
    assert!(output.code == 2 && output.stderr.contains("error: hung: cannot reach the cluster"), "{}", output.stderr);
    assert!(
        output.stdout.starts_with("us: Deployment fleet/web\n") && output.stdout.contains("-n fleet --context us"),
        "{}",
        output.stdout
    );
    assert!(
        output.stdout.ends_with("1 open finding in 2 workloads of 2 clusters. No answer from: hung.\n"),
        "{}",
        output.stdout
    );
}

#[test]
fn an_invalid_mute_timestamp_gets_a_working_fix_command() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("mute");
    let app = TestDeployment::deploy(cluster, "mute", "web");
    cluster.patch(&app.deployment, &json!({"metadata": {"annotations": {"rollout-audit/mute-until": "2h"}}}));
    let daemon = Daemon::for_cluster(cluster, "admin", &["-n", "mute"]).into_started();
    let list = daemon.run_query(&["list"]).assert_success();
    assert!(list.contains(" (mute ignored)"), "{list}");
    let warnings = daemon.run_query(&["findings"]).stderr;
    let command = warnings.lines().find_map(|warning| warning.split_once("to mute it for 2h, run: ")).unwrap().1;
    for invocation in command.split(" && ") {
        run(cluster.build_kubectl_command().args(shlex::split(invocation).unwrap().iter().skip(1))).assert_success();
    }
    wait_until("the mute", || daemon.run_query(&["list"]).assert_success().contains(" (muted)"));
}
