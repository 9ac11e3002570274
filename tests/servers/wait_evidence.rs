//! `wait` passes only on evidence that the requested release is serving.

use crate::{
    support::{cluster::Cluster, objects::*, *},
    wait::{WaitProcess, create_namespace},
};
use reqwest::Method;
use serde_json::{Value, json};

fn build_manifest(name: &str, pod_template: Value) -> Value {
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod_template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn run_wait(cluster: &Cluster, namespace: &str, arguments: &str) -> CommandOutput {
    run(cluster
        .build_audit_command("limited")
        .args(["wait", "-n", namespace, "--timeout", "2s"])
        .args(arguments.split(' ')))
}

#[track_caller]
fn assert_times_out(output: CommandOutput, reason: &str) {
    assert!(output.code == 3 && output.stdout.contains(reason), "{}: {}{}", output.code, output.stdout, output.stderr);
    assert!(!output.stdout.contains(SECRET) && !output.stderr.contains(SECRET));
}

#[test]
fn it_waits_until_the_cluster_has_the_template_of_the_manifest() {
    let (cluster, directory) = (create_namespace("manifests"), tempfile::tempdir().unwrap());
    let mut app = TestDeployment::deploy(&cluster, "manifests", "web");
    let file = directory.path().join("web.json");
    std::fs::write(&file, build_manifest("web", build_pod_template("web", "app:v2")).to_string()).unwrap();
    let waiter = WaitProcess::start(&cluster, &format!("-n manifests -f {}", file.display()));
    waiter.wait_for_output("not been applied yet (image app: app:v1 → app:v2)");
    app.roll_out("app:v2");
    waiter.assert_exits(0, "revision 2 succeeded");

    // Each file specifies a change that is not in the cluster, and kubectl would apply each of them.
    let mut without_env = build_pod_template("web", "app:v2");
    without_env["spec"]["containers"][0]["env"].take();
    let duplicate_key = format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  template: {}\n  template: {}\n",
        build_pod_template("web", "app:v2"),
        build_pod_template("web", "app:v3")
    );
    for (name, text, reason) in [
        ("z.json", build_manifest("web", without_env).to_string(), "env app/TOKEN removed"),
        ("z.yaml", duplicate_key, "app:v2 → app:v3"),
        (
            ".hidden.yml",
            build_manifest("new", build_pod_template("new", "app:v1")).to_string(),
            "it does not exist yet",
        ),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
        assert_times_out(run_wait(&cluster, "manifests", &format!("-f {}", directory.path().display())), reason);
        std::fs::remove_file(directory.path().join(name)).unwrap();
    }
    std::fs::write(directory.path().join("broken.yaml"), format!("kind: Deployment\nspec: [{SECRET}\n")).unwrap();
    let output = run_wait(&cluster, "manifests", &format!("-f {}", directory.path().display()));
    output.assert_usage_error(&["broken.yaml", "invalid YAML"]);
    assert!(!output.stderr.contains(SECRET));
}

const DETAILED_MANIFEST: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      priorityClassName: ""
      serviceAccountName: web
      nodeSelector: {disk: ssd}
      tolerations: [{key: spot, operator: Exists}]
      containers:
        - name: app
          image: nginx
          ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]
          env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: EMPTY, value: ""}]
          resources: {limits: {cpu: 0.5, memory: 1024Mi}}
          readinessProbe: {httpGet: {port: 80}, initialDelaySeconds: 5}
          securityContext: {runAsNonRoot: yes}
          volumeMounts: [{name: config, mountPath: /config, readOnly: false}]
      volumes:
        - {name: config, configMap: {name: web, defaultMode: 0440}}
        - {name: scratch, emptyDir: {sizeLimit: 2048Mi}}
        - {name: disk, azureDisk: {diskName: a, diskURI: "https://a.example/a"}}
"#;

#[test]
fn defaults_and_the_fields_of_other_managers_do_not_hide_that_a_manifest_is_applied() {
    for (namespace, apply_flag) in [("client-side", "--server-side=false"), ("server-side", "--server-side")] {
        let (cluster, file) = (create_namespace(namespace), tempfile::NamedTempFile::new().unwrap());

        run_with_input(
            cluster.build_kubectl_command().args(["apply", apply_flag, "-n", namespace, "-f", "-"]),
            DETAILED_MANIFEST,
        )
        .assert_success();
        let injected = r#"{"spec":{"template":{"metadata":{"annotations":{"injected":"yes"}},"spec":{"securityContext":{"fsGroup":1},"containers":[{"name":"app","env":[{"name":"INJECTED","value":"1"}]}]}}}}"#;
        run(cluster.build_kubectl_command().args([
            "patch",
            "deployment/web",
            "-n",
            namespace,
            "--field-manager=injector",
            "-p",
            injected,
        ]))
        .assert_success();
        let deployment =
            cluster.send_request(Method::GET, &format!("/apis/apps/v1/namespaces/{namespace}/deployments/web"), None);
        cluster.set_status(&deployment, &json!({"observedGeneration": deployment["metadata"]["generation"]}));
        std::fs::write(&file, DETAILED_MANIFEST).unwrap();
        WaitProcess::start(&cluster, &format!("-n {namespace} -f {} --soak 1s", file.path().display()))
            .assert_exits(0, "scaled to zero");
        for (removed, field) in [
            ("      nodeSelector: {disk: ssd}\n", "nodeSelector disk"),
            ("      tolerations: [{key: spot, operator: Exists}]\n", "tolerations"),
            (", initialDelaySeconds: 5", "readinessProbe app"),
            (", {containerPort: 53, protocol: UDP}", "ports app"),
        ] {
            std::fs::write(&file, DETAILED_MANIFEST.replace(removed, "")).unwrap();
            assert_times_out(run_wait(&cluster, namespace, &format!("-f {}", file.path().display())), field);
        }
    }
}

#[test]
fn every_container_needs_the_image_and_every_workload_the_annotation() {
    let cluster = create_namespace("marks");
    let [mut web, _worker] = ["web", "worker"].map(|name| TestDeployment::deploy(&cluster, "marks", name));
    let commit = "9f2c1e7a5b8d3c6e0f1a2b3c4d5e6f7a8b9c0d1e";
    let init_containers =
        json!({"initContainers": [{"name": "migrate", "image": "app:v0"}, {"name": "proxy", "image": "nginx"}]});
    web.deployment = cluster.patch(
        &web.deployment,
        &json!({"metadata": {"annotations": {"commit": commit}}, "spec": {"template": {"spec": init_containers}}}),
    );
    web.reconcile();
    web.complete_rollout();
    assert_times_out(run_wait(&cluster, "marks", "web --image app:v1"), "container migrate has app:v0");
    assert_times_out(run_wait(&cluster, "marks", "web worker --annotation commit=9f2c1e7"), "lacks the annotation");
    WaitProcess::start(&cluster, "web -n marks --annotation commit=9f2c1e7 --image docker.io/library/nginx")
        .assert_exits(0, "1/1 serving");
}

#[test]
fn a_paused_deployment_without_a_pod_of_the_new_template_does_not_pass() {
    let cluster = create_namespace("paused");
    let app = TestDeployment::deploy(&cluster, "paused", "web");
    let paused = cluster
        .patch(&app.deployment, &json!({"spec": {"paused": true, "template": build_pod_template("web", "app:v2")}}));
    cluster.set_status(&paused, &json!({"observedGeneration": paused["metadata"]["generation"], "updatedReplicas": 0}));
    assert_times_out(run_wait(&cluster, "paused", "web --image app:v2 --until paused"), "paused by spec.paused");
}

#[test]
fn a_soak_fails_if_no_pod_is_ready_or_the_workload_is_scaled_to_zero() {
    let cluster = create_namespace("unready-soak");
    let apps = ["unready", "scaled"].map(|name| TestDeployment::deploy(&cluster, "unready-soak", name));
    let [unready, scaled] =
        ["unready", "scaled"].map(|name| WaitProcess::start(&cluster, &format!("{name} -n unready-soak --soak 2m")));
    [&unready, &scaled].iter().for_each(|waiter| waiter.wait_for_output("soaking for 2m"));
    apps[0].set_pod_status("Running", false, json!({"running": {"startedAt": format_now()}}));
    cluster.patch(&apps[1].deployment, &json!({"spec": {"replicas": 0}}));
    unready.assert_exits(1, "no pod was serving");
    scaled.assert_exits(1, "scaled to zero");
}

#[test]
fn a_kind_that_the_caller_cannot_list_is_an_error_if_it_can_be_selected() {
    let cluster = create_namespace("denied");
    TestDeployment::deploy(&cluster, "denied", "web");
    let set_resources = |resources: Value| {
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]}]);
        cluster.send_request(
            Method::PATCH,
            "/apis/rbac.authorization.k8s.io/v1/namespaces/denied/roles/read",
            Some(&json!({"rules": rules})),
        );
    };
    // Canaries and InstanceSets are forbidden too, but their CRDs are not installed.
    set_resources(json!(["pods", "replicasets", "deployments", "daemonsets"]));
    run_wait(&cluster, "denied", "-l team=shop").assert_usage_error(&[
        "not allowed to list",
        "rollouts",
        "statefulsets",
    ]);
    WaitProcess::start(&cluster, "web -n denied").assert_exits(0, "1/1 serving");
    set_resources(json!(["replicasets", "deployments"]));
    run_wait(&cluster, "denied", "web").assert_usage_error(&["not allowed to list pods"]);
}
