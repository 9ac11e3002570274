//! On a full disk, the daemon continues detection, reports the store failure, and recovers automatically.

use crate::{
    mount::Mount,
    support::store::*,
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use rollout_audit::{
    model::Time,
    store::{Log, Retention},
};
use serde_json::json;
use std::{
    fs::{self, File},
    io::Read,
    os::unix::process::CommandExt,
    path::Path,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
};

/// Pipes the daemon's stderr to the log file, so that `RLIMIT_FSIZE` does not apply to the log.
fn start_with_piped_log(daemon: &mut Daemon) {
    let mut log = File::create(daemon.dir.path().join("log")).unwrap();
    let mut child = daemon.command.stderr(Stdio::piped()).spawn().unwrap();
    let mut output = child.stderr.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut output, &mut log));
    daemon.process = Some(Process(child));
    wait_until("the daemon", || daemon.read_log().contains("ready: "));
}

fn assert_recovers_from_full_disk(
    cluster: &Cluster,
    namespace: &str,
    daemon: &mut Daemon,
    set_full: impl Fn(&Daemon, bool),
) {
    cluster.create_namespace(namespace);
    let (rollout, mut phase_change_count) = (cluster.create(&build_paused_rollout(namespace, "flipper")), 0);
    // The last block of a file has free space, so many records may be written before a write fails.
    let mut write_until_failing = |daemon: &Daemon| {
        wait_until("the store to fail", || {
            phase_change_count += 1;
            cluster.set_status(
                &rollout,
                &json!({"phase": format!("Phase{phase_change_count}"), "message": "ballast ".repeat(40)}),
            );
            daemon.get_metric("store_failing") == Some(1.0)
        });
        wait_until("the store failure log message", || daemon.read_log().contains("history is not being saved"));
        assert!(daemon.run_query(&["findings"]).stderr.contains("history is not being saved"));
    };
    let recover = |daemon: &mut Daemon| {
        let before_recovery = (daemon.get_findings(), daemon.get_timeline("flipper"));
        assert_eq!(daemon.read_log().matches("cannot write to the store").count(), 1, "{}", daemon.read_log());
        set_full(daemon, false);
        wait_until("the store to recover", || daemon.read_log().contains("the store can be written again"));
        assert_eq!([daemon.get_metric("store_failing"), daemon.get_metric("store_lost_records_total")], [Some(0.0); 2]);
        daemon.kill();
        assert_eq!(summarize_findings(&daemon.get_findings()), summarize_findings(&before_recovery.0));
        assert_eq!(daemon.get_timeline("flipper")[..before_recovery.1.len()], before_recovery.1);
        assert_eq!(Log::open_read_only(&daemon.data_dir()).unwrap().damage_warnings, [""; 0]);
    };

    start_with_piped_log(daemon);
    let mut app = TestDeployment::deploy(cluster, namespace, "web");
    set_full(daemon, true);
    write_until_failing(daemon);
    app.release_missing_image();
    wait_until("the finding", || summarize_findings(&daemon.get_findings()) == ["revision-failing web image-pull"]);
    recover(daemon);

    set_full(daemon, true);
    start_with_piped_log(daemon);
    write_until_failing(daemon);
    assert_eq!(summarize_findings(&daemon.get_findings()), ["revision-failing web image-pull"]);
    assert_eq!(daemon.get_metric("store_damaged_files"), Some(0.0), "{}", daemon.read_log());
    recover(daemon);
}

#[test]
fn the_daemon_recovers_from_a_file_size_limit() {
    static IS_FULL: AtomicBool = AtomicBool::new(false);
    fn limit(process: u32) {
        let bytes = if IS_FULL.load(Ordering::SeqCst) { 0 } else { libc::RLIM_INFINITY };
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the limit outlives the call.
        unsafe { libc::prlimit(process as i32, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) };
    }
    let cluster = &Cluster::shared();
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "file-limit"]);
    // SAFETY: the closure makes only system calls.
    unsafe {
        daemon.command.pre_exec(|| {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            limit(0);
            Ok(())
        })
    };
    assert_recovers_from_full_disk(cluster, "file-limit", &mut daemon, |daemon, is_full| {
        IS_FULL.store(is_full, Ordering::SeqCst);
        daemon.process.iter().for_each(|process| limit(process.0.id()));
    });
}

/// Needs root.
#[test]
#[ignore = "long"]
fn long_the_daemon_recovers_from_a_full_volume() {
    let cluster = &Cluster::shared();
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "full-volume"]);
    let _volume = Mount::new(&["-t", "tmpfs", "-o", "size=8m"], Path::new("tmpfs"), &daemon.data_dir());
    assert_recovers_from_full_disk(cluster, "full-volume", &mut daemon, |daemon, is_full| {
        let mut filler_file = File::create(daemon.data_dir().join("ballast")).unwrap();
        assert!(!is_full || std::io::copy(&mut std::io::repeat(0).take(9 << 20), &mut filler_file).is_err());
    });
}

#[test]
fn records_that_overflow_the_write_buffer_are_counted_and_reported() {
    let dir = tempfile::tempdir().unwrap();
    let (log, chunks) = (Log::open(dir.path(), Retention::default()).unwrap().log, dir.path().join("chunks"));
    // Replace the `chunks` directory with a file, so that sealing a chunk fails.
    let _ = fs::remove_dir(&chunks);
    fs::write(&chunks, "").unwrap();
    let mut appended_count = 0;
    while log.health().lost_records < 10 {
        appended_count += 1;
        log.append(&build_event_record(appended_count, Time::now()));
        if log.needs_backpressure() {
            log.sync();
        }
    }
    assert_eq!(log.take_loss(), None, "the loss must not be reported while writes still fail");
    fs::remove_file(&chunks).unwrap();
    assert_eq!(wait_for_value("the report", || log.take_loss()).0, 10);
    log.close(None);
    assert_eq!(read_stored_records(dir.path()).len() as u64, appended_count - 10);
}

#[test]
fn a_loss_becomes_a_gap_record_and_a_metric() {
    let cluster = Cluster::shared();
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &["-n", "default"]);
    write_history(&daemon.data_dir());
    fs::remove_dir_all(daemon.data_dir().join("tail")).unwrap();
    daemon.start();
    wait_until("the gap", || daemon.get_metric(r#"gaps_total{reason="store"}"#) == Some(1.0));
    assert_eq!(daemon.get_metric("store_lost_records_total"), Some((RECORDS_PER_DAY - 1) as f64));
    assert!(daemon.run_query(&["findings"]).stderr.contains("299 records lost"));
    daemon.stop();
    assert!(
        read_stored_records(&daemon.data_dir())
            .iter()
            .any(|record| record.format_summary().contains("the store lost 299 records"))
    );
}
