//! Every record that a query returned survives `kill -9` and power loss exactly once, and no notification is repeated.

use crate::{
    mount::Mount,
    support::store::*,
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use fastrand::Rng;
use rollout_audit::{
    model::{AttemptEvent, FindingEvent, Record, RecordPayload},
    query::{QueryResponse, Timeline},
    store::Log,
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::TcpListener,
    path::Path,
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

/// Spreads the writes over enough Rollouts that none is detected as a hot loop.
const FLAPPING_ROLLOUT_COUNT: usize = 20;

/// A real Alertmanager, and the webhook that it calls.
struct NotificationReceiver {
    url: String,
    notifications: Arc<Mutex<Vec<Value>>>,
    _resources: (Process, tokio::runtime::Runtime, tempfile::TempDir),
}

impl NotificationReceiver {
    fn start() -> Self {
        let (dir, notifications) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (listener, runtime) = (TcpListener::bind("127.0.0.1:0").unwrap(), tokio::runtime::Runtime::new().unwrap());
        let config = json!({
            "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s", "repeat_interval": "24h"},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": format!("http://{}/", listener.local_addr().unwrap())}]}],
        });
        let received = notifications.clone();
        let webhook =
            axum::routing::post(
                move |axum::Json(notification)| async move { received.lock().unwrap().push(notification) },
            );
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, axum::Router::new().route("/", webhook)).await
        });
        std::fs::write(dir.path().join("alertmanager.yml"), config.to_string()).unwrap();
        let (address, mut command) = (format!("127.0.0.1:{}", find_free_port()), build_tool_command("alertmanager"));
        command.current_dir(&dir).args(["--config.file=alertmanager.yml", "--storage.path=data"]);
        command.args(["--cluster.listen-address=", "--web.listen-address", &address]);
        let process = Process::start(&mut command, &dir.path().join("log"));
        wait_until("Alertmanager", || http_get(&format!("http://{address}/-/ready")).is_some());
        Self { url: format!("http://{address}"), notifications, _resources: (process, runtime, dir) }
    }

    /// Returns the status (`firing` or `resolved`) of each `revision-failing` notification for `workload`.
    fn get_notification_statuses(&self, workload: &str) -> Vec<Value> {
        let matches_workload = |notification: &&Value| {
            notification["commonLabels"]["workload"] == workload
                && notification["commonLabels"]["finding"] == "revision-failing"
        };
        self.notifications
            .lock()
            .unwrap()
            .iter()
            .filter(matches_workload)
            .map(|notification| notification["status"].clone())
            .collect()
    }
}

/// Calls `background` repeatedly until `foreground` returns or panics.
fn run_with_background(mut background: impl FnMut() + Send, foreground: impl FnOnce()) {
    let (stop_sender, stop_receiver) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while stop_receiver.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                background();
            }
        });
        let _stop_sender = stop_sender;
        foreground();
    });
}

/// Each call changes every Rollout's phase with a unique message. Every 20th call also runs a healthy rollout.
fn build_load_generator<'a>(cluster: &'a Cluster, namespace: &str) -> impl FnMut() + Send + use<'a> {
    let flapping_rollouts: Vec<_> = (0..FLAPPING_ROLLOUT_COUNT)
        .map(|index| cluster.create(&build_paused_rollout(namespace, &format!("flipper-{index}"))))
        .collect();
    let (mut steady, mut round) = (TestDeployment::deploy(cluster, namespace, "steady"), 0);
    move || {
        round += 1;
        let status = json!({"phase": (["Paused", "Degraded"][round % 2]), "message": format!("flip {round} {}", "ballast ".repeat(40))});
        flapping_rollouts.iter().for_each(|rollout| drop(cluster.set_status(rollout, &status)));
        if round % 20 == 0 {
            steady.roll_out(&format!("app:v{round}"));
        }
    }
}

fn run_random_query(url: &str, rng: &mut Rng, returned_records: &mut BTreeMap<u64, Record>) {
    sleep(Duration::from_millis(rng.u64(..250)));
    let after = returned_records.keys().next_back().map_or(0, |last| last.saturating_sub(200));
    let text =
        http_get(&format!("{url}/api/v1/timeline?name=flipper-{}&after={after}", rng.usize(..FLAPPING_ROLLOUT_COUNT)));
    let sections = text.map(|text| QueryResponse::<Timeline>::from_json(text.as_bytes()).unwrap().body.sections);
    for record in sections.into_iter().flatten().flat_map(|section| section.records).map(|entry| entry.record) {
        assert_eq!(
            *returned_records.entry(record.seq).or_insert(record.clone()),
            record,
            "two different records have the same seq"
        );
    }
}

fn assert_store_consistent(dir: &Path, returned_records: &BTreeMap<u64, Record>) -> usize {
    let records = read_stored_records(dir);
    assert!(
        records.iter().map(|record| record.seq).eq(1..=records.len() as u64),
        "the stored seq values are not contiguous"
    );
    returned_records.values().for_each(|record| assert_eq!(records.get(record.seq as usize - 1), Some(record)));
    let (mut unique_events, mut open_findings) = (BTreeSet::new(), BTreeSet::new());
    for record in &records {
        let is_new = match &record.payload {
            RecordPayload::Phase { message, .. } if message.starts_with("flip") => {
                unique_events.insert((&record.key, message.to_string()))
            }
            RecordPayload::Attempt { event: event @ (AttemptEvent::Started | AttemptEvent::Ended), state, .. } => {
                unique_events.insert((&record.key, format!("{event} {}", state.id)))
            }
            RecordPayload::Workload { .. } | RecordPayload::Watching => {
                unique_events.insert((&record.key, record.payload.record_type().name().into()))
            }
            RecordPayload::Finding { event: FindingEvent::Opened, finding } => {
                open_findings.insert((&record.key, finding.kind, &finding.subject))
            }
            RecordPayload::Finding { event: FindingEvent::Resolved, finding } => {
                open_findings.remove(&(&record.key, finding.kind, &finding.subject))
            }
            _ => true,
        };
        assert!(is_new, "duplicate record: {record:?}");
    }
    records.len()
}

/// `prepare` receives the data directory and returns a callback that runs immediately after each kill.
fn assert_survives_kills<F: FnMut()>(namespace: &str, kill_count: u64, prepare: impl FnOnce(&Path) -> F) {
    let cluster = &Cluster::shared();
    cluster.create_namespace(namespace);
    let receiver = NotificationReceiver::start();
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", namespace, "--alertmanager", &receiver.url]);
    let mut after_kill = prepare(&daemon.data_dir());
    daemon.start();
    TestDeployment::deploy(cluster, namespace, "web").release_missing_image();
    wait_until("the notification", || !receiver.get_notification_statuses("web").is_empty());
    let opened_at = daemon.get_findings()[0]["opened_at"].clone();

    let (url, mut returned_records, mut query_rng, mut rng) =
        (daemon.url.clone(), BTreeMap::new(), create_seeded_rng(1), create_seeded_rng(2));
    let kill_repeatedly = || {
        for _ in 0..kill_count {
            sleep(Duration::from_millis(rng.u64(..900)));
            daemon.kill();
            after_kill();
            assert_eq!(Log::open_read_only(&daemon.data_dir()).unwrap().damage_warnings, [""; 0]);
            // A quarter of the iterations also kill the daemon during startup.
            if rng.u8(..4) == 0 {
                daemon.spawn();
                sleep(Duration::from_millis(rng.u64(..120)));
                daemon.kill();
                after_kill();
            }
            daemon.start();
        }
    };
    run_with_background(build_load_generator(cluster, namespace), || {
        run_with_background(|| run_random_query(&url, &mut query_rng, &mut returned_records), kill_repeatedly)
    });

    // Alerts are sent in order, so a later notification proves that no earlier one is still in flight.
    TestDeployment::deploy(cluster, namespace, "canary").release_missing_image();
    wait_until("a later notification", || !receiver.get_notification_statuses("canary").is_empty());
    assert_eq!(receiver.get_notification_statuses("web"), ["firing"]);
    let is_expected_finding =
        |finding: &Value| finding["kind"] == "revision-failing" && finding["workload"]["name"] == "web";
    let finding = daemon.get_findings().into_iter().filter(is_expected_finding);
    let times: Vec<_> = finding.map(|finding| [finding["opened_at"].clone(), finding["resolved_at"].clone()]).collect();
    assert_eq!(times, [[opened_at, Value::Null]]);

    daemon.stop();
    assert!(daemon.read_log().ends_with("stopped\n") && !daemon.data_dir().join("address").exists());
    assert_eq!(daemon.read_log().lines().find(|line| line.contains("ERROR") || line.contains("panicked")), None);
    assert!(!returned_records.is_empty());
    let record_count = assert_store_consistent(&daemon.data_dir(), &returned_records);
    println!(
        "{namespace}: {kill_count} kills, {record_count} records, {} of them shown before a kill",
        returned_records.len()
    );
}

#[test]
fn kills_under_load_lose_and_repeat_nothing() {
    assert_survives_kills("kills", 8, |_| || ());
}

#[test]
#[ignore = "long"]
fn long_kills_under_load_lose_and_repeat_nothing() {
    assert_survives_kills("long-kills", 200, |_| || ());
}

/// Simulates power loss: a copy of a mounted image contains only the data that was flushed to it. Needs root.
#[test]
#[ignore = "long"]
fn long_power_loss_loses_and_repeats_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (image, copy) = (dir.path().join("image"), dir.path().join("copy"));
    run(build_tool_command("mkfs.ext4")
        .args(["-q", "-F", "-E", "lazy_itable_init=0,lazy_journal_init=0"])
        .arg(&image)
        .arg("48M"))
    .assert_success();
    assert_survives_kills("power-cuts", 45, |mount_point| {
        let (mount_point, mount) =
            (mount_point.to_owned(), |mount_point: &Path| Mount::new(&["-o", "loop"], &image, mount_point));
        let (mut mounted, image) = (Some(mount(&mount_point)), &image);
        move || {
            std::fs::copy(image, &copy).unwrap();
            mounted.take();
            std::fs::rename(&copy, image).unwrap();
            mounted = Some(mount(&mount_point));
        }
    });
}
