//! The tail in sled: one value per commit, each a checksummed frame of lines.

use super::{StoreLayout, layout::retry_while_locked, line::parse_lines};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

/// Followed by the length and the CRC-32 of the lines. Its first byte cannot occur in them.
const MAGIC: &[u8] = b"\xffRAtail1";
/// sled's pages hold up to 17 values, and one above a quarter of a segment gets a file of its own. These sizes make that rare.
const FRAME_BYTES: usize = 4 << 10;
const SEGMENT_BYTES: usize = 512 << 10;

pub struct Tail {
    db: sled::Db,
    blobs: PathBuf,
}

fn encode_frame(lines: &[u8]) -> Vec<u8> {
    [MAGIC, &(lines.len() as u32).to_le_bytes(), &crc32fast::hash(lines).to_le_bytes(), lines].concat()
}

fn decode_frame(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
        .filter(|lines| crc32fast::hash(lines) == u32::from_le_bytes(*checksum))
}

/// Lines keyed and deduplicated by sequence number.
#[derive(Default)]
pub struct TailLines(pub BTreeMap<u64, Box<str>>);

impl TailLines {
    fn add_frame(&mut self, frame_bytes: &[u8], after_seq: u64) {
        for line in parse_lines(decode_frame(frame_bytes).unwrap_or_default()).filter(|line| line.seq > after_seq) {
            self.0.entry(line.seq).or_insert_with(|| line.text.into());
        }
    }
}

impl Tail {
    pub fn create(path: &Path) -> io::Result<Self> {
        // The background flusher writes even while idle, and a larger cache has no benefit.
        let config = sled::Config::new()
            .path(path)
            .cache_capacity(256 << 10)
            .segment_size(SEGMENT_BYTES)
            .flush_every_ms(None)
            .mode(sled::Mode::HighThroughput);
        // The threads of a database that was just dropped can still hold its lock. sled reports that only as text.
        let db = retry_while_locked(|| config.open(), |error| error.to_string().contains("could not acquire lock"))?;
        Ok(Self { db, blobs: path.join("blobs") })
    }

    /// sled may panic or hang on damaged files, so it is opened on a separate thread with a timeout.
    pub fn open(path: &Path, after_seq: u64) -> io::Result<(Self, TailLines)> {
        let (path, (sender, receiver)) = (path.to_owned(), mpsc::channel());
        let open = move || {
            let (tail, mut tail_lines) = (Self::create(&path)?, TailLines::default());
            for entry in tail.db.iter() {
                tail_lines.add_frame(&entry?.1, after_seq);
            }
            Ok((tail, tail_lines))
        };
        std::thread::Builder::new()
            .name(super::open::SLED_OPEN_THREAD.into())
            .spawn(move || sender.send(open()).is_ok())?;
        receiver.recv_timeout(Duration::from_secs(20)).map_err(|_| io::Error::other("sled cannot read its files"))?
    }

    /// Returns false, and leaves no partial copy, if the files cannot be copied.
    pub fn copy(path: &Path, destination: &Path) -> bool {
        let copied = walkdir::WalkDir::new(path).into_iter().try_for_each(|entry| {
            let entry = entry?;
            let target = destination.join(entry.path().strip_prefix(path).map_err(io::Error::other)?);
            if entry.file_type().is_dir() {
                fs::create_dir_all(target)
            } else {
                fs::copy(entry.path(), target).map(drop)
            }
        });
        copied.inspect_err(|_| drop(fs::remove_dir_all(destination))).is_ok()
    }

    /// Scans sled's files for frames without opening the database: sled stores values verbatim.
    /// Takes no lock, writes nothing, and skips damaged regions.
    pub fn scan(layout: &StoreLayout, after_seq: u64, tail_lines: &mut TailLines) {
        for entry in
            [layout.tail_path(), layout.tail_backup_path()].into_iter().flat_map(walkdir::WalkDir::new).flatten()
        {
            let bytes = fs::read(entry.path()).unwrap_or_default();
            memchr::memmem::find_iter(&bytes, MAGIC).for_each(|start| tail_lines.add_frame(&bytes[start..], after_seq));
        }
    }

    pub fn commit(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let end = bytes
                .get(FRAME_BYTES..)
                .and_then(|rest| memchr::memchr(b'\n', rest))
                .map_or(bytes.len(), |newline| FRAME_BYTES + newline + 1);
            let last_seq = parse_lines(&bytes[..end]).next_back().map_or(0, |line| line.seq);
            self.db.insert(last_seq.to_be_bytes(), encode_frame(&bytes[..end]))?;
            bytes = &bytes[end..];
        }
        self.flush()
    }

    pub fn delete_through(&self, seq: u64) -> io::Result<()> {
        self.db.range(..=seq.to_be_bytes()).keys().try_for_each(|key| self.db.remove(key?).map(drop))?;
        self.flush()
    }

    /// sled never fsyncs the blob files of its large pages, so sync them before the log that references them.
    fn flush(&self) -> io::Result<()> {
        // sled may delete a blob file concurrently, so errors from opening one are ignored.
        for blob in fs::read_dir(&self.blobs)?.flatten().flat_map(|blob| File::options().write(true).open(blob.path()))
        {
            blob.sync_all()?;
        }
        self.db.flush()?;
        Ok(())
    }
}
