//! A damaged store opens, keeps its readable records, and reports the lost ones.

use crate::{support::store::*, support::*};
use fastrand::Rng;
use rollout_audit::{
    model::{Record, Time},
    store::{Log, Retention},
};
use serde_json::json;
use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
};

fn copy_directory(dir: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in list_files(dir) {
        fs::create_dir_all(copy.path().join(&file).parent().unwrap()).unwrap();
        fs::copy(dir.join(&file), copy.path().join(file)).unwrap();
    }
    copy
}

fn read_all_files(dir: &Path) -> Vec<(Vec<u8>, PathBuf)> {
    list_files(dir).into_iter().map(|file| (fs::read(dir.join(&file)).unwrap(), file)).collect()
}

/// An API server that never responds, so that the daemon adds nothing to its store.
struct UnresponsiveCluster {
    dir: tempfile::TempDir,
    listener: TcpListener,
}

impl UnresponsiveCluster {
    fn new() -> Self {
        let (dir, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let config = json!({
            "current-context": "mute", "contexts": [{"name": "mute", "context": {"cluster": "mute"}}],
            "clusters": [{"name": "mute", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        fs::write(dir.path().join("kubeconfig"), config.to_string()).unwrap();
        Self { dir, listener }
    }

    fn build_daemon_command(&self, store: &Path) -> Command {
        let mut command = build_audit_command();
        command.env("KUBECONFIG", self.dir.path().join("kubeconfig"));
        command.args(["run", "--listen=127.0.0.1:0", "--metrics-addr=127.0.0.1:0", "--data-dir"]).arg(store);
        command
    }

    /// Returns the errors that the daemon logged. sled can abort on corrupt data, so one restart is allowed.
    fn start_and_stop(&self, store: &Path) -> String {
        let (path, mut start_count) = (self.dir.path().join("log"), 1);
        let _ = fs::remove_file(&path);
        let (mut daemon, log) =
            (Process::start(&mut self.build_daemon_command(store), &path), || fs::read_to_string(&path).unwrap());
        wait_until("the daemon", || {
            if daemon.0.try_wait().unwrap().is_some() {
                assert_eq!(start_count, 1, "a crash loop: {}", log());
                (daemon, start_count) = (Process::start(&mut self.build_daemon_command(store), &path), 2);
            }
            log().contains("history in")
        });
        assert_eq!(daemon.stop(), Some(0), "{}", log());
        log().lines().filter(|line| line.contains("ERROR")).collect()
    }
}

#[derive(Clone, Copy, Debug)]
enum Corruption {
    Emptied,
    Truncated,
    Overwritten,
    Replaced,
    Deleted,
}

impl Corruption {
    const ALL: [Self; 5] = [Self::Emptied, Self::Truncated, Self::Overwritten, Self::Replaced, Self::Deleted];

    fn apply(self, path: &Path, rng: &mut Rng) {
        let mut bytes = fs::read(path).unwrap();
        let (length, offset) = (bytes.len(), rng.usize(..bytes.len() - 1));
        match self {
            Self::Emptied => bytes.clear(),
            Self::Truncated => bytes.truncate(offset),
            Self::Overwritten => rng.fill(&mut bytes[offset..length.min(offset + 4096)]),
            Self::Replaced => bytes = std::iter::repeat_with(|| rng.u8(..)).take(length + 100).collect(),
            Self::Deleted => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// The sequence numbers of the records that are stored in `file`.
fn get_sequence_range(file: &Path) -> std::ops::RangeInclusive<u64> {
    let numbers = |name: &str| name.split('_').take(2).map(|number| number.parse().unwrap()).collect::<Vec<_>>();
    match file.to_str().unwrap().split_once('/') {
        Some(("chunks", name)) => numbers(name)[0]..=numbers(name)[1],
        Some(("tail", _)) => RECORDS_PER_DAY * 3 + 1..=u64::MAX,
        _ => 0..=0,
    }
}

fn assert_recovers(original_store: &Path, history: &[Record], corruptions: &[(&PathBuf, Corruption)], rng: &mut Rng) {
    let (copy, cluster) = (copy_directory(original_store), UnresponsiveCluster::new());
    let dir = copy.path();
    corruptions.iter().for_each(|(file, corruption)| corruption.apply(&dir.join(file), rng));
    let readable = read_stored_records(dir);
    let export = run(build_audit_command().args(["export", "--data-dir"]).arg(dir));
    let query = run(build_audit_command().args(["timeline", "--since=30d", "--data-dir"]).arg(dir));
    let errors = cluster.start_and_stop(dir);

    assert_eq!(read_stored_records(dir), readable, "{corruptions:?}: startup lost additional records");
    assert!(readable.iter().all(|record| history[record.seq as usize - 1] == *record), "{corruptions:?}");
    let is_lost = |record: &&Record| readable.binary_search_by_key(&record.seq, |kept| kept.seq).is_err();
    let lost: Vec<_> = history.iter().filter(is_lost).map(|record| record.seq).collect();
    assert!(
        lost.iter().all(|seq| corruptions.iter().any(|(file, _)| get_sequence_range(file).contains(seq))),
        "{corruptions:?}: {lost:?}"
    );
    assert_eq!(export.stdout.lines().count(), readable.len(), "{corruptions:?}: {}", export.stderr);
    assert_eq!(query.code, 0, "{corruptions:?}: {}", query.stderr);
    if !lost.is_empty() {
        assert!(
            export.stderr.contains("Note: "),
            "{corruptions:?}: export does not report {} lost records",
            lost.len()
        );
        // Startup checks only each chunk's index; corruption inside a chunk is detected when it is read.
        assert!(
            query.stderr.contains("damaged") || query.stderr.contains("missing"),
            "{corruptions:?}: {}",
            query.stderr
        );
        let is_inside_a_chunk = |(file, corruption): &(&PathBuf, Corruption)| {
            file.starts_with("chunks") && matches!(corruption, Corruption::Overwritten)
        };
        assert!(
            !errors.is_empty() || corruptions.iter().any(is_inside_a_chunk),
            "{corruptions:?}: the daemon logged no error"
        );
    }
    let is_metadata_corruption = |(file, corruption): &(&PathBuf, Corruption)| {
        ["head", "format", "key"].iter().any(|name| file.as_os_str() == *name)
            && !matches!(corruption, Corruption::Deleted)
    };
    assert!(!errors.is_empty() || !corruptions.iter().any(is_metadata_corruption), "{corruptions:?} is not reported");

    // The store accepts new records, and reports only the corruption that remains.
    let (opened, next) = (Log::open(dir, Retention::default()).unwrap(), build_event_record(0, Time::now()));
    opened.log.append(&next);
    opened.log.close(None);
    let is_still_corrupt = corruptions.iter().any(|(file, _)| file.starts_with("chunks"));
    assert!(is_still_corrupt || opened.damage_warnings.is_empty(), "{corruptions:?}: {:?}", opened.damage_warnings);
    assert_eq!(
        read_stored_records(dir).split_last().map(|(last, rest)| (&last.payload, rest)),
        Some((&next.payload, &readable[..]))
    );
}

fn corrupt_every_file(rounds: u64, files_per_case: usize) {
    let original_store = tempfile::tempdir().unwrap();
    let history = write_history(original_store.path());
    let mut files = list_files(original_store.path());
    // Skip the oldest chunk, whose loss looks like retention. Test only one of sled's blobs, as they are equivalent.
    files.retain(|file| {
        fs::metadata(original_store.path().join(file)).unwrap().len() > 1 && *get_sequence_range(file).start() != 1
    });
    files.dedup_by(|a, b| a.starts_with("tail/blobs") && b.starts_with("tail/blobs"));
    for round in 0..rounds {
        let mut rng = create_seeded_rng(round);
        for (file, corruption) in files.iter().flat_map(|file| Corruption::ALL.map(|corruption| (file, corruption))) {
            let others = rng.choose_multiple(files.iter().filter(|other| *other != file), files_per_case - 1);
            let mut corruptions: Vec<_> =
                others.into_iter().map(|other| (other, rng.choice(Corruption::ALL).unwrap())).collect();
            corruptions.push((file, corruption));
            assert_recovers(original_store.path(), &history, &corruptions, &mut rng);
        }
    }
    println!(
        "{} cases, each with {files_per_case} of {files:?} damaged",
        rounds as usize * files.len() * Corruption::ALL.len()
    );
}

#[test]
fn damage_to_any_file_is_survived_and_reported() {
    corrupt_every_file(1, 1);
}

#[test]
#[ignore = "long"]
fn long_damage_to_any_two_files_is_survived_and_reported() {
    corrupt_every_file(6, 2);
}

#[test]
fn a_damaged_tail_is_quarantined_unmodified() {
    let dir = tempfile::tempdir().unwrap();
    write_history(dir.path());
    let tail = dir.path().join("tail");
    list_files(&tail).iter().for_each(|file| fs::write(tail.join(file), "garbage ".repeat(30_000)).unwrap());
    let original_files = read_all_files(&tail);
    let opened = Log::open(dir.path(), Retention::default()).unwrap();
    opened.log.close(None);
    assert_eq!(opened.log.take_loss().map(|(lost, _)| lost), Some(RECORDS_PER_DAY - 1));
    let quarantine_directory = fs::read_dir(dir.path().join("damaged")).unwrap().next().unwrap().unwrap().path();
    assert!(read_all_files(&quarantine_directory) == original_files);
}

#[test]
fn a_lock_that_is_held_for_an_instant_is_waited_for() {
    let dir = tempfile::tempdir().unwrap();
    write_history(dir.path());
    for (file, millis) in [("lock", 50), ("tail/db", 300)] {
        let locked_file = fs::File::open(dir.path().join(file)).unwrap();
        locked_file.lock_shared().unwrap();
        std::thread::spawn(move || {
            (std::thread::sleep(std::time::Duration::from_millis(millis)), locked_file.unlock())
        });
    }
    let opened = Log::open(dir.path(), Retention::default()).unwrap();
    opened.log.close(None);
    assert_eq!(opened.damage_warnings, [""; 0]);
}

#[test]
fn a_newer_format_is_rejected_and_not_modified() {
    let (dir, cluster) = (tempfile::tempdir().unwrap(), UnresponsiveCluster::new());
    write_history(dir.path());
    fs::write(dir.path().join("format"), "rollout-audit store format 3\n").unwrap();
    let before = read_all_files(dir.path());
    run(&mut cluster.build_daemon_command(dir.path())).assert_usage_error(&["format 3", "upgrade"]);
    for command in ["export", "findings"] {
        run(build_audit_command().args([command, "--data-dir"]).arg(dir.path()))
            .assert_usage_error(&["format 3", "upgrade"]);
    }
    assert!(read_all_files(dir.path()) == before);
}

#[test]
fn sigterm_is_handled_during_the_initial_connection() {
    let (dir, cluster) = (tempfile::tempdir().unwrap(), UnresponsiveCluster::new());
    let daemon = Process::start(&mut cluster.build_daemon_command(&dir.path().join("new")), &dir.path().join("log"));
    let _connection = cluster.listener.accept().unwrap();
    assert_eq!(daemon.stop(), Some(0));
}
