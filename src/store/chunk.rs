//! A chunk of sealed records: zstd blocks sorted by workload, an index, its length and checksum, and `MAGIC`.
//! The file name contains the sequence and time ranges, so most queries need not open the file.

use super::{
    layout::replace_file,
    line::{RecordLine, parse_lines},
};
use crate::model::{CompactString, RecordType, Time};
use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

const MAGIC: &[u8; 8] = b"RAchunk1";
const TRAILER_BYTES: usize = 16;
const BLOCK_BYTES: usize = 32 << 10;
const MAX_BLOCK_BYTES: usize = 64 << 20;
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

#[derive(Clone, Debug)]
pub struct Chunk {
    pub path: PathBuf,
    pub first_seq: u64,
    pub last_seq: u64,
    pub start_time: Time,
    pub end_time: Time,
}

/// One tab-separated line of the index: `LENGTH FLAGS FIRST-KEY LAST-KEY [NAMES]`.
pub struct Block<'a> {
    length: usize,
    pub has_findings: bool,
    pub first_key: &'a str,
    pub last_key: &'a str,
    /// The concatenated `hash_name` values of the block's keys.
    name_hashes: Option<&'a str>,
}

/// Four hexadecimal digits for the name in a key.
fn hash_name(key: &str) -> CompactString {
    let name = key.split('/').next().unwrap_or_default();
    compact_str::format_compact!("{:04x}", crc32fast::hash(name.as_bytes()) as u16)
}

impl Block<'_> {
    /// Filters by name hash: a block's key range often covers a workload that has no records in the block.
    pub fn may_contain_name(&self, key: &str) -> bool {
        let hash = hash_name(key);
        self.name_hashes.is_none_or(|name_hashes| {
            name_hashes.as_bytes().chunks(hash.len()).any(|candidate| candidate == hash.as_bytes())
        })
    }
}

pub fn describe_damaged_file(path: &Path) -> String {
    format!("{} is damaged; its readable records are still used", path.display())
}

/// A chunk that is not on disk yet.
pub struct EncodedChunk {
    bytes: Vec<u8>,
    start_time: Time,
    end_time: Time,
}

impl EncodedChunk {
    /// `tail` must contain lines in sequence order.
    pub fn from_lines(tail: &[u8]) -> io::Result<Self> {
        let mut sorted: Vec<_> = parse_lines(tail).collect();
        let times = || sorted.iter().map(|line| line.time);
        let (start_time, end_time) = times().min().zip(times().max()).unwrap_or_default();
        sorted.sort_by_key(|line| line.key);
        let mut compressor = zstd::bulk::Compressor::new(3)?;
        compressor.include_checksum(true)?;
        let (mut bytes, mut index, mut rest) = (Vec::new(), Vec::new(), &sorted[..]);
        while let Some(first_line) = rest.first() {
            // Every timeline reads the cluster-level records, so they are stored in separate blocks.
            let mut size = 0;
            let fits = |line: &&RecordLine| {
                let has_room = size < BLOCK_BYTES;
                size += line.text.len();
                has_room && line.key.is_empty() == first_line.key.is_empty()
            };
            let block;
            (block, rest) = rest.split_at(rest.iter().take_while(fits).count());
            let compressed = compressor.compress(block.iter().map(|line| line.text).collect::<String>().as_bytes())?;
            bytes.extend(&compressed);
            let flags = if block.iter().any(|line| line.record_type() == Some(RecordType::Finding)) { "f" } else { "" };
            let name_hashes: CompactString =
                block.chunk_by(|a, b| a.key == b.key).map(|key_lines| hash_name(key_lines[0].key)).collect();
            writeln!(
                index,
                "{}\t{flags}\t{}\t{}\t{name_hashes}",
                compressed.len(),
                first_line.key,
                block[block.len() - 1].key
            )?;
        }
        bytes.extend(
            [&index[..], &(index.len() as u32).to_le_bytes(), &crc32fast::hash(&index).to_le_bytes(), MAGIC].concat(),
        );
        Ok(Self { bytes, start_time, end_time })
    }

    /// The sequence range includes records reported as lost, so a gap between chunks always means a missing file.
    pub fn save(self, directory: &Path, first_seq: u64, last_seq: u64) -> io::Result<Chunk> {
        let Self { bytes, start_time, end_time } = self;
        let path = directory.join(format!("{first_seq:012}_{last_seq:012}_{}_{}.chunk", start_time.0, end_time.0));
        std::fs::create_dir_all(directory)?;
        replace_file(&path, |file| file.write_all(&bytes))?;
        Ok(Chunk { path, first_seq, last_seq, start_time, end_time })
    }
}

impl Chunk {
    /// Oldest first.
    pub fn list(directory: &Path) -> io::Result<Vec<Self>> {
        let parse = |path: PathBuf| {
            let mut numbers =
                path.file_name()?.to_str()?.strip_suffix(".chunk")?.split('_').map(|number| number.parse::<i64>().ok());
            let mut next = || numbers.next().flatten();
            Some(Self {
                first_seq: next()? as u64,
                last_seq: next()? as u64,
                start_time: Time(next()?),
                end_time: Time(next()?),
                path: path.clone(),
            })
        };
        let entries = match std::fs::read_dir(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut chunks: Vec<_> = entries.filter_map(|entry| parse(entry.ok()?.path())).collect();
        chunks.sort_by_key(|chunk| chunk.first_seq);
        Ok(chunks)
    }

    fn read_index(file: &mut File) -> io::Result<String> {
        let mut trailer = [0; TRAILER_BYTES];
        let end = file.seek(SeekFrom::End(-(TRAILER_BYTES as i64)))?;
        file.read_exact(&mut trailer)?;
        let [length, checksum] = [0, 4].map(|offset| {
            u32::from_le_bytes([trailer[offset], trailer[offset + 1], trailer[offset + 2], trailer[offset + 3]])
        });
        let (Some(start), true) = (end.checked_sub(length.into()), trailer.ends_with(MAGIC)) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut index_bytes = vec![0; length as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut index_bytes)?;
        String::from_utf8(index_bytes)
            .ok()
            .filter(|index_bytes| crc32fast::hash(index_bytes.as_bytes()) == checksum)
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The query warning to show if this chunk is damaged.
    pub fn describe_data_loss(&self) -> String {
        format!(
            "the store is damaged, so records between {} and {} UTC may be missing",
            self.start_time.format("%F %T"),
            self.end_time.format("%F %T")
        )
    }

    pub fn has_index(&self) -> bool {
        File::open(&self.path).and_then(|mut file| Self::read_index(&mut file)).is_ok()
    }

    /// Calls `visit` with each readable line of the blocks that match `block_filter`. Returns false on any damage.
    pub fn read(
        &self,
        decompressor: &mut BlockDecompressor,
        block_filter: impl Fn(&Block) -> bool,
        mut visit: impl FnMut(RecordLine),
    ) -> bool {
        let mut file = match File::open(&self.path) {
            Ok(file) => file,
            // A missing file was deleted by retention, and is not damage.
            Err(error) => return error.kind() == io::ErrorKind::NotFound,
        };
        let Ok(index_text) = Self::read_index(&mut file) else {
            let bytes = std::fs::read(&self.path).unwrap_or_default();
            for rest in memchr::memmem::find_iter(&bytes, ZSTD_MAGIC).map(|start| &bytes[start..]) {
                let frame =
                    zstd::zstd_safe::find_frame_compressed_size(rest).ok().and_then(|length| rest.get(..length));
                frame
                    .and_then(|frame| decompressor.decompress(frame))
                    .into_iter()
                    .flat_map(parse_lines)
                    .for_each(&mut visit);
            }
            return false;
        };
        let blocks = index_text.lines().filter_map(|line| {
            let mut columns = line.split('\t');
            Some(Block {
                length: columns.next()?.parse().ok()?,
                has_findings: columns.next()?.contains('f'),
                first_key: columns.next()?,
                last_key: columns.next()?,
                name_hashes: columns.next(),
            })
        });
        let (mut offset, mut is_intact) = (0, true);
        for block in blocks {
            if block_filter(&block) {
                let mut compressed = vec![0; block.length];
                let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut compressed));
                match read.ok().and_then(|()| decompressor.decompress(&compressed)) {
                    Some(bytes) => parse_lines(bytes).for_each(&mut visit),
                    None => is_intact = false,
                }
            }
            offset += block.length as u64;
        }
        is_intact
    }
}

#[derive(Default)]
pub struct BlockDecompressor {
    context: zstd::bulk::Decompressor<'static>,
    buffer: Vec<u8>,
}

impl BlockDecompressor {
    fn decompress(&mut self, compressed: &[u8]) -> Option<&[u8]> {
        let size = zstd::zstd_safe::get_frame_content_size(compressed)
            .ok()??
            .try_into()
            .ok()
            .filter(|size| *size <= MAX_BLOCK_BYTES)?;
        self.buffer.clear();
        self.buffer.reserve(size);
        self.context.decompress_to_buffer(compressed, &mut self.buffer).ok()?;
        Some(&self.buffer)
    }
}
