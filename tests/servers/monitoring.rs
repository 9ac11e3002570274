//! Real Prometheus and Alertmanager processes, and a webhook that collects what they send.

use crate::support::*;
use axum::extract::Path;
use serde_json::{Value, json};
use std::{
    path::PathBuf,
    sync::{Arc, LazyLock, Mutex},
};

/// The runtime of the tests' mock HTTP and gRPC servers.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn spawn_server(port: u16, routes: axum::Router) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
    RUNTIME.spawn(axum::serve(listener, routes).into_future());
}

pub struct Alertmanager {
    pub process: Option<Process>,
    pub address: String,
    pub dir: tempfile::TempDir,
    pub extra_args: Vec<String>,
    notifications: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Alertmanager {
    /// Uses `alerts/alertmanager.yaml`, with `group_wait` and `group_interval` reduced to 1 s.
    pub fn new() -> Self {
        let (notifications, port, dir) =
            (Arc::<Mutex<Vec<(String, Value)>>>::default(), find_free_port(), tempfile::tempdir().unwrap());
        let received = notifications.clone();
        let receive = async move |Path(receiver): Path<String>, body: String| {
            received.lock().unwrap().push((receiver, serde_json::from_str(&body).unwrap()));
            "ok"
        };
        spawn_server(port, axum::Router::new().route("/{receiver}", axum::routing::post(receive)));
        let mut config: Value = serde_saphyr::from_str(
            &std::fs::read_to_string(get_repository_root().join("alerts/alertmanager.yaml")).unwrap(),
        )
        .unwrap();
        let (url, write_file) = (
            |path: &str| format!("http://127.0.0.1:{port}/{path}"),
            |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap(),
        );
        config["templates"] =
            json!([get_repository_root().join("alerts").join(config["templates"][0].as_str().unwrap())]);
        ["group_wait", "group_interval"].iter().for_each(|setting| config["route"][setting] = "1s".into());
        let receiver = &mut config["receivers"][0];
        receiver["webhook_configs"] = json!([{"url": url("hook")}]);
        receiver["slack_configs"][0]["api_url_file"] = "slack-url".into();
        receiver["pagerduty_configs"][0]["routing_key_file"] = "pagerduty-key".into();
        receiver["pagerduty_configs"][0]["url"] = url("pagerduty").into();
        write_file("slack-url", &url("slack"));
        write_file("pagerduty-key", "key");
        write_file("config.yaml", &config.to_string());
        Self {
            process: None,
            address: format!("127.0.0.1:{}", find_free_port()),
            dir,
            extra_args: Vec::new(),
            notifications,
        }
    }

    pub fn start(&mut self) {
        let mut command = build_tool_command("alertmanager");
        command
            .current_dir(&self.dir)
            .args([
                "--config.file=config.yaml",
                "--storage.path=data",
                "--cluster.listen-address=",
                "--web.listen-address",
                &self.address,
            ])
            .args(&self.extra_args);
        let log = self.dir.path().join("log");
        let process = self.process.insert(Process::start(&mut command, &log));
        wait_until("Alertmanager", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&log).unwrap());
            std::net::TcpStream::connect(&self.address).is_ok()
        });
    }

    pub fn started() -> Self {
        let mut alertmanager = Self::new();
        alertmanager.start();
        alertmanager
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn get_active_alerts(&self) -> Vec<Value> {
        http_get(&format!("{}/api/v2/alerts", self.url()))
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default()
    }

    pub fn notifications(&self) -> Vec<Value> {
        self.get_notifications_for("hook")
    }

    /// `receiver` is `hook`, `slack` or `pagerduty`.
    pub fn get_notifications_for(&self, receiver: &str) -> Vec<Value> {
        self.notifications
            .lock()
            .unwrap()
            .iter()
            .filter(|(receiver_name, _)| receiver_name == receiver)
            .map(|(_, body)| body.clone())
            .collect()
    }

    pub fn get_notification_statuses(&self) -> Vec<String> {
        self.notifications().iter().map(|notification| notification["status"].as_str().unwrap().to_owned()).collect()
    }
}

pub struct Prometheus {
    _process: Process,
    _dir: tempfile::TempDir,
    url: String,
}

impl Prometheus {
    pub fn start_scraping(targets: &[&str], alertmanager: Option<&Alertmanager>) -> Self {
        let rules: Vec<PathBuf> =
            alertmanager.iter().map(|_| get_repository_root().join("alerts/*.rules.yaml")).collect();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": rules,
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": Vec::from_iter(alertmanager.map(|alertmanager| &alertmanager.address))}]}]},
            "scrape_configs": [{"job_name": "rollout-audit", "honor_labels": true, "static_configs": [{"targets": targets}]}],
        });
        let prometheus = Self::start(tempfile::tempdir().unwrap(), &config);
        wait_until("a few scrapes", || prometheus.has_results("count_over_time(rollout_audit_ready[1m]) >= 3"));
        prometheus
    }

    /// Starts a Prometheus whose TSDB is backfilled with `samples`, in OpenMetrics format.
    pub fn start_backfilled(samples: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("samples"), format!("{samples}# EOF\n")).unwrap();
        run(build_tool_command("promtool").current_dir(&dir).args([
            "tsdb",
            "create-blocks-from",
            "openmetrics",
            "samples",
            "data",
        ]))
        .assert_success();
        let prometheus = Self::start(dir, &json!({}));
        wait_until("Prometheus", || prometheus.has_results("vector(1)"));
        prometheus
    }

    fn start(dir: tempfile::TempDir, config: &Value) -> Self {
        let address = format!("127.0.0.1:{}", find_free_port());
        std::fs::write(dir.path().join("config.yaml"), config.to_string()).unwrap();
        let mut command = build_tool_command("prometheus");
        command.current_dir(&dir).args([
            "--config.file=config.yaml",
            "--storage.tsdb.path=data",
            "--rules.alert.resend-delay=1s",
            "--web.listen-address",
            &address,
        ]);
        Self {
            _process: Process::start(&mut command, &dir.path().join("log")),
            _dir: dir,
            url: format!("http://{address}"),
        }
    }

    pub fn query(&self, expression: &str) -> Value {
        get_http_client()
            .post(format!("{}/api/v1/query", self.url))
            .query(&[("query", expression)])
            .send()
            .and_then(|response| response.json())
            .unwrap_or_default()
    }

    pub fn has_results(&self, expression: &str) -> bool {
        self.query(expression)["data"]["result"].as_array().is_some_and(|series| !series.is_empty())
    }
}
