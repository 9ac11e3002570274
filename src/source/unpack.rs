//! Decompresses a file if needed, and detects whether it is text or an archive.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Cursor, IsTerminal, Read},
    rc::Rc,
    time::{Duration, Instant},
};

/// Kubernetes stores no object above 1.5 MiB, though its text can be larger.
pub const MAX_OBJECT_BYTES: u64 = 16 << 20;
/// Real files have less than a tenth of this ratio. Any file may expand to `MAX_OBJECT_BYTES` regardless of ratio.
const MAX_COMPRESSION_RATIO: u64 = 2000;
/// What `xz -9` needs, and zstd's own limit.
const MAX_WINDOW_KIB: u32 = 128 << 10;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(300);

pub type ByteReader<'a> = Box<dyn Read + 'a>;
pub type TextReader<'a> = Box<dyn BufRead + 'a>;

type PrefixedReader<R> = io::Chain<Cursor<Vec<u8>>, R>;

pub enum FileContent<'a> {
    Text(TextReader<'a>),
    Tar(ByteReader<'a>),
    Zip(ByteReader<'a>),
}

/// Counts the stored and the decompressed bytes of one input, and shows progress on a terminal.
pub struct ByteCounter {
    total_bytes: Option<u64>,
    stored: Cell<u64>,
    unpacked: Cell<u64>,
    /// `None` unless stderr is a terminal.
    next_progress_at: Cell<Option<Instant>>,
    has_shown_progress: Cell<bool>,
}

impl ByteCounter {
    pub fn new(total_bytes: Option<u64>) -> Rc<Self> {
        let next_progress_at = Cell::new(io::stderr().is_terminal().then(|| Instant::now() + PROGRESS_INTERVAL));
        Rc::new(Self {
            total_bytes,
            stored: 0.into(),
            unpacked: 0.into(),
            next_progress_at,
            has_shown_progress: false.into(),
        })
    }

    pub fn stored<R>(self: &Rc<Self>, bytes: R) -> CountingReader<R> {
        CountingReader { bytes, counter: self.clone(), count: Self::count_stored }
    }

    pub fn unpacked<'a>(self: &Rc<Self>, bytes: impl Read + 'a) -> ByteReader<'a> {
        Box::new(CountingReader { bytes, counter: self.clone(), count: Self::count_unpacked })
    }

    fn count_stored(&self, length: u64) -> io::Result<()> {
        self.stored.update(|stored| stored + length);
        if self.next_progress_at.get().is_some_and(|deadline| deadline <= Instant::now()) {
            let total_suffix = self
                .total_bytes
                .map(|total_bytes| format!(" of {}", total_bytes.div_ceil(1_000_000)))
                .unwrap_or_default();
            anstream::eprint!("\rread {}{total_suffix} MB", self.stored.get() / 1_000_000);
            self.next_progress_at.set(Some(Instant::now() + PROGRESS_INTERVAL));
            self.has_shown_progress.set(true);
        }
        Ok(())
    }

    fn count_unpacked(&self, length: u64) -> io::Result<()> {
        self.unpacked.update(|unpacked| unpacked + length);
        match self.unpacked.get() > MAX_OBJECT_BYTES + MAX_COMPRESSION_RATIO * self.stored.get() {
            true => Err(io::Error::other("it unpacks to more than the limit of 2,000 times its size")),
            false => Ok(()),
        }
    }
}

impl Drop for ByteCounter {
    fn drop(&mut self) {
        if self.has_shown_progress.get() {
            anstream::eprint!("\r{:32}\r", "");
        }
    }
}

pub struct CountingReader<R> {
    bytes: R,
    counter: Rc<ByteCounter>,
    count: fn(&ByteCounter, u64) -> io::Result<()>,
}

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        (self.count)(&self.counter, length as u64).map(|()| length)
    }
}

impl<R: io::Seek> io::Seek for CountingReader<R> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}

/// Returns the first `length` bytes, and a reader for the entire input including those bytes.
pub fn peek_prefix<R: Read>(mut bytes: R, length: u64) -> io::Result<(Vec<u8>, PrefixedReader<R>)> {
    let mut prefix = Vec::new();
    bytes.by_ref().take(length).read_to_end(&mut prefix)?;
    Ok((prefix.clone(), Cursor::new(prefix).chain(bytes)))
}

fn decompress<'a>(bytes: ByteReader<'a>, counter: &Rc<ByteCounter>) -> io::Result<ByteReader<'a>> {
    let (prefix, bytes) = peek_prefix(bytes, 4)?;
    Ok(match prefix[..] {
        [0x28, 0xb5, 0x2f, 0xfd] => counter.unpacked(zstd::Decoder::new(bytes)?),
        [0x1f, 0x8b, ..] => counter.unpacked(flate2::read::MultiGzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X'] => {
            counter.unpacked(lzma_rust2::XzReader::new_mem_limit(BufReader::new(bytes), true, MAX_WINDOW_KIB))
        }
        _ => Box::new(bytes),
    })
}

fn decode_text<'a>(bytes: impl Read + 'a) -> TextReader<'a> {
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Box::new(BufReader::with_capacity(1 << 16, decoder))
}

pub fn detect_content<'a>(bytes: ByteReader<'a>, counter: &Rc<ByteCounter>) -> io::Result<FileContent<'a>> {
    const TAR_MAGIC_OFFSET: usize = 257;
    let (prefix, bytes) = peek_prefix(decompress(bytes, counter)?, TAR_MAGIC_OFFSET as u64 + 6)?;
    Ok(match prefix.get(TAR_MAGIC_OFFSET..) {
        _ if prefix.starts_with(b"PK\x03\x04") => FileContent::Zip(Box::new(bytes)),
        Some(b"ustar\0" | b"ustar ") => FileContent::Tar(Box::new(bytes)),
        _ => FileContent::Text(decode_text(bytes)),
    })
}

/// Decompresses `bytes` and converts them to UTF-8 according to any byte-order mark, which is removed.
pub fn open_text(bytes: impl Read + 'static) -> io::Result<TextReader<'static>> {
    let counter = ByteCounter::new(None);
    decompress(Box::new(counter.stored(bytes)), &counter).map(decode_text)
}
