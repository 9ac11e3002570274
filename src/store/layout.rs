//! The files of a data directory.

use crate::model::Time;
use anyhow::{Result, bail};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

pub const FORMAT_VERSION: u32 = 2;
const FORMAT_PREFIX: &str = "rollout-audit store format ";

#[derive(Clone, Debug)]
pub struct StoreLayout(pub PathBuf);

/// Replaces `path` atomically: readers see the old or the new content, even after a power failure.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".new").tempfile_in(directory)?;
    write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

/// Retries `acquire` for up to one second while `is_locked` is true for its error.
pub fn retry_while_locked<T, E>(acquire: impl Fn() -> Result<T, E>, is_locked: impl Fn(&E) -> bool) -> Result<T, E> {
    for _ in 0..50 {
        match acquire() {
            Err(error) if is_locked(&error) => std::thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
    acquire()
}

pub fn measure_disk_usage(path: &Path) -> u64 {
    walkdir::WalkDir::new(path)
        .into_iter()
        .filter_map(|entry| entry.ok()?.metadata().ok())
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.len())
        .sum()
}

impl StoreLayout {
    pub(super) fn tail_path(&self) -> PathBuf {
        self.0.join("tail")
    }

    /// A backup of `tail`. It exists while sled opens the tail, and until the salvaged records are sealed.
    pub(super) fn tail_backup_path(&self) -> PathBuf {
        self.0.join("tail.backup")
    }

    pub(super) fn chunks_path(&self) -> PathBuf {
        self.0.join("chunks")
    }

    pub(super) fn releases_path(&self) -> PathBuf {
        self.0.join("releases")
    }

    pub(super) fn states_path(&self) -> PathBuf {
        self.0.join("states")
    }

    pub(super) fn damaged_path(&self) -> PathBuf {
        self.0.join("damaged")
    }

    pub(super) fn checkpoint_path(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    /// The bytes that count towards the size limit. Unrelated files in the data directory are excluded.
    pub(super) fn measure_size(&self, sealed_chunks: &[super::chunk::Chunk]) -> u64 {
        let paths = [
            self.tail_path(),
            self.tail_backup_path(),
            self.releases_path(),
            self.states_path(),
            self.damaged_path(),
            self.checkpoint_path(),
        ];
        paths.iter().chain(sealed_chunks.iter().map(|chunk| &chunk.path)).map(|path| measure_disk_usage(path)).sum()
    }

    pub fn contains_store(&self) -> bool {
        self.0.join("format").exists() || self.chunks_path().exists()
    }

    /// Returns the format version, or `None` if the marker is missing or damaged. A newer version is an error.
    pub(super) fn check_format(&self) -> Result<Option<u32>> {
        let marker = fs::read_to_string(self.0.join("format")).unwrap_or_default();
        match marker.trim().strip_prefix(FORMAT_PREFIX).and_then(|version| version.parse::<u32>().ok()) {
            Some(version) if version > FORMAT_VERSION => {
                bail!(
                    "the store in {} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade rollout-audit, or pass another --data-dir",
                    self.0.display()
                )
            }
            version => Ok(version),
        }
    }

    pub(super) fn write_format(&self) -> io::Result<()> {
        replace_file(&self.0.join("format"), |file| writeln!(file, "{FORMAT_PREFIX}{FORMAT_VERSION}"))
    }

    pub(super) fn acquire_lock(&self) -> Result<File> {
        let lock_file = File::options().create(true).append(true).open(self.0.join("lock"))?;
        // `is_in_use` holds the lock briefly, so retry.
        match retry_while_locked(|| lock_file.try_lock(), |error| matches!(error, fs::TryLockError::WouldBlock)) {
            Err(fs::TryLockError::WouldBlock) => {
                bail!("another rollout-audit is using it; stop that one, or pass another --data-dir")
            }
            other => Ok(other.map(|()| lock_file)?),
        }
    }

    /// Reads the digest key. `None` if the file is missing or its checksum is wrong.
    pub(super) fn read_key(&self) -> Option<[u8; 16]> {
        let bytes = fs::read(self.0.join("key")).ok()?;
        let (digest_key, checksum) = bytes.split_first_chunk::<16>()?;
        (crc32fast::hash(digest_key).to_le_bytes() == checksum).then_some(*digest_key)
    }

    pub(super) fn write_key(&self, digest_key: &[u8; 16]) -> io::Result<()> {
        replace_file(&self.0.join("key"), |file| {
            file.write_all(&[&digest_key[..], &crc32fast::hash(digest_key).to_le_bytes()].concat())
        })
    }

    /// One warning, with the consequence, for each metadata file that exists but is unreadable.
    pub(super) fn describe_damaged_metadata(&self) -> Vec<String> {
        let files = [
            ("format", !matches!(self.check_format(), Ok(None)), "the store is assumed to have the current format"),
            ("head", self.read_head().is_some(), "a loss of the newest records could go unnoticed"),
            ("key", self.read_key().is_some(), "changes to templates while the daemon was down may be missed"),
        ];
        let damaged_files = files.into_iter().filter(|(name, is_intact, _)| !is_intact && self.0.join(name).exists());
        damaged_files
            .map(|(name, _, effect)| format!("{} was damaged, so {effect}", self.0.join(name).display()))
            .collect()
    }

    /// The last durable sequence number and heartbeat. Stored outside sled, which can lose records silently.
    pub(super) fn read_head(&self) -> Option<(u64, Time)> {
        let text = fs::read_to_string(self.0.join("head")).ok()?;
        let (body, checksum) = text.trim().rsplit_once(' ')?;
        if checksum.parse() != Ok(crc32fast::hash(body.as_bytes())) {
            return None;
        }
        let (seq, last_heartbeat) = body.split_once(' ')?;
        Some((seq.parse().ok()?, Time(last_heartbeat.parse().ok()?)))
    }

    /// Overwrites the file in place without fsync: `seq` may be behind the durable records, but never ahead.
    pub(super) fn write_head(&self, seq: u64, last_heartbeat: Time) -> io::Result<()> {
        let body = format!("{seq:020} {:020}", last_heartbeat.0);
        let (path, text) = (self.0.join("head"), format!("{body} {:010}\n", crc32fast::hash(body.as_bytes())));
        match File::options().write(true).open(&path) {
            Ok(mut file) if file.metadata()?.len() == text.len() as u64 => file.write_all(text.as_bytes()),
            // A file that is resized in place can be empty after a power failure.
            _ => replace_file(&path, |file| file.write_all(text.as_bytes())),
        }
    }

    /// Reads the metadata file `name`, such as the daemon's address or an exporter's cursor.
    pub fn read_metadata(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(name)).ok()?.trim().to_owned())
    }

    /// The ID that distinguishes this store's exported records from those of other daemons in the cluster.
    pub fn read_id(&self) -> Option<crate::model::CompactString> {
        self.read_metadata("id").map(Into::into)
    }

    pub fn write_metadata(&self, name: &str, text: Option<&str>) -> io::Result<()> {
        match text {
            Some(text) => replace_file(&self.0.join(name), |file| writeln!(file, "{text}")),
            None => fs::remove_file(self.0.join(name)),
        }
    }

    /// Whether a daemon holds the store's lock. The check takes a shared lock and releases it immediately.
    pub fn is_in_use(&self) -> bool {
        File::open(self.0.join("lock"))
            .is_ok_and(|lock_file| matches!(lock_file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }
}
