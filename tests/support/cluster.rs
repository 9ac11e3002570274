//! A real etcd and kube-apiserver on loopback. No controller runs, so tests write status themselves.

use super::{Process, build_tool_command, find_free_port, get_http_client, wait_until};
use reqwest::Method;
use serde_json::{Value, json};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

pub struct Cluster {
    api: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    pub dir: tempfile::TempDir,
    pub url: String,
    ports: [u16; 3],
}

impl Cluster {
    /// Concurrent tests share one cluster, each in separate namespaces.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let cluster = Arc::new(Self::start());
            cluster.install_crd("argoproj.io", "v1alpha1", "Rollout", "rollouts");
            *shared = Arc::downgrade(&cluster);
            cluster
        })
    }

    /// Starts a dedicated cluster with no CRDs.
    pub fn start() -> Self {
        let (dir, ports) = (tempfile::tempdir().unwrap(), [find_free_port(), find_free_port(), find_free_port()]);
        std::fs::write(dir.path().join("tokens.csv"), "admin,admin,1,system:masters\nlimited,limited,2\n").unwrap();
        super::run(build_tool_command("openssl").current_dir(&dir).args(["genrsa", "-out", "accounts.key", "2048"]))
            .assert_success();
        let ca_arguments = "req -x509 -key accounts.key -subj /CN=clients -out clients.crt";
        super::run(build_tool_command("openssl").current_dir(&dir).args(ca_arguments.split(' '))).assert_success();
        let cluster = Self {
            api: Mutex::new(None),
            etcd: Mutex::new(None),
            dir,
            url: format!("https://127.0.0.1:{}", ports[0]),
            ports,
        };
        cluster.start_etcd("etcd");
        cluster.start_api();
        cluster
    }

    fn start_etcd(&self, data_directory: &str) {
        let ([_, client, peer], mut etcd) =
            (self.ports.map(|port| format!("http://127.0.0.1:{port}")), build_tool_command("etcd"));
        etcd.current_dir(&self.dir).args([
            "--data-dir",
            data_directory,
            "--listen-client-urls",
            &client,
            "--advertise-client-urls",
            &client,
            "--listen-peer-urls",
            &peer,
        ]);
        *self.etcd.lock().unwrap() = Some(Process::start(&mut etcd, &self.dir.path().join("etcd.log")));
    }

    /// Copies etcd's files, for `restore`.
    pub fn back_up(&self, name: &str) {
        let etcd = self.etcd.lock().unwrap();
        etcd.as_ref().unwrap().signal(libc::SIGSTOP);
        super::run(build_tool_command("cp").current_dir(&self.dir).args(["-r", "etcd", name])).assert_success();
        etcd.as_ref().unwrap().signal(libc::SIGCONT);
    }

    pub fn restore(&self, name: &str) {
        self.kill_api();
        self.etcd.lock().unwrap().take();
        self.start_etcd(name);
        self.start_api();
    }

    pub fn start_api(&self) {
        let mut api = build_tool_command("kube-apiserver");
        api.current_dir(&self.dir).args([
            format!("--etcd-servers=http://127.0.0.1:{}", self.ports[1]),
            format!("--secure-port={}", self.ports[0]),
        ]);
        api.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--service-cluster-ip-range=10.96.0.0/16",
        ]);
        api.args([
            "--token-auth-file=tokens.csv",
            "--client-ca-file=clients.crt",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://test",
        ]);
        api.args(["--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"]);
        *self.api.lock().unwrap() = Some(Process::start(&mut api, &self.dir.path().join("api.log")));
        wait_until("the API server", || self.try_request(Method::GET, "/readyz", None, "test").is_ok());
    }

    /// The PIDs of the API server and etcd.
    pub fn get_process_ids(&self) -> [u32; 2] {
        [&self.api, &self.etcd].map(|server| server.lock().unwrap().as_ref().unwrap().0.id())
    }

    pub fn kill_api(&self) {
        self.api.lock().unwrap().take();
    }

    pub fn signal_api(&self, signal: i32) {
        self.api.lock().unwrap().as_ref().unwrap().signal(signal);
    }

    /// `token` is `admin` (all permissions), `limited` (only what a test grants), or a service account's token.
    pub fn write_token_kubeconfig(&self, token: &str) -> PathBuf {
        self.write_user_kubeconfig(json!({"token": token}), &self.url)
    }

    pub fn write_user_kubeconfig(&self, user: Value, server: &str) -> PathBuf {
        let context = |name| json!({"name": name, "context": {"cluster": "test", "user": "test"}});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test", "contexts": [context("test"), context("twin")],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.dir.path().join("certs/apiserver.crt")}}],
            "users": [{"name": "test", "user": user}],
        });
        let (mut file, path) = tempfile::NamedTempFile::new_in(&self.dir).unwrap().keep().unwrap();
        serde_json::to_writer(&mut file, &config).unwrap();
        path
    }

    /// Builds a `rollout-audit` command whose current context is this cluster.
    pub fn build_audit_command(&self, token: &str) -> std::process::Command {
        let mut command = super::build_audit_command();
        command.env("KUBECONFIG", self.write_token_kubeconfig(token));
        command
    }

    pub fn build_kubectl_command(&self) -> std::process::Command {
        let mut command = build_tool_command("kubectl");
        command
            .env("KUBECONFIG", self.write_token_kubeconfig("admin"))
            .env("KUBECACHEDIR", self.dir.path().join("cache"));
        command
    }

    pub fn try_request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        manager: &str,
    ) -> Result<Value, String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = get_http_client()
            .request(method, format!("{}{path}", self.url))
            .bearer_auth("admin")
            .header("User-Agent", manager)
            .header("Content-Type", content_type);
        let response =
            request.body(body.map(Value::to_string).unwrap_or_default()).send().map_err(|error| error.to_string())?;
        let (succeeded, text) = (response.status().is_success(), response.text().map_err(|error| error.to_string())?);
        if succeeded { Ok(serde_json::from_str(&text).unwrap_or_default()) } else { Err(text) }
    }

    #[track_caller]
    pub fn send_request(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        self.try_request(method, path, body, "test").unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Creates `object`, then writes its status subresource if it has a status.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let created =
            self.send_request(Method::POST, get_object_path(object).rsplit_once('/').unwrap().0, Some(object));
        if object["status"].is_null() { created } else { self.set_status(object, &object["status"]) }
    }

    #[track_caller]
    pub fn patch(&self, object: &Value, patch: &Value) -> Value {
        self.send_request(Method::PATCH, &get_object_path(object), Some(patch))
    }

    #[track_caller]
    pub fn set_status(&self, object: &Value, status: &Value) -> Value {
        self.try_request(
            Method::PATCH,
            &format!("{}/status", get_object_path(object)),
            Some(&json!({"status": status})),
            "controller",
        )
        .unwrap()
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) -> Value {
        self.send_request(Method::DELETE, &format!("{}?gracePeriodSeconds=0", get_object_path(object)), None)
    }

    pub fn create_namespace(&self, name: &str) {
        self.send_request(Method::POST, "/api/v1/namespaces", Some(&json!({"metadata": {"name": name}})));
    }

    /// Installs a minimal CRD with a status subresource, and waits until it is served.
    pub fn install_crd(&self, group: &str, version: &str, kind: &str, plural: &str) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        self.send_request(
            Method::POST,
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            Some(&json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})),
        );
        wait_until("the CRD", || {
            self.try_request(Method::GET, &format!("/apis/{group}/{version}/{plural}"), None, "test").is_ok()
        });
    }
}

pub fn get_object_path(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (version, plural) =
        (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase().replace("canary", "canarie") + "s");
    let api_prefix = if version == "v1" { "api" } else { "apis" };
    format!(
        "/{api_prefix}/{version}/namespaces/{}/{plural}/{}",
        text(&object["metadata"]["namespace"]),
        text(&object["metadata"]["name"])
    )
}
