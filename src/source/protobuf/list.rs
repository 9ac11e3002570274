//! Splits a protobuf pod list into pages while it is being received.

use super::{
    build_malformed_error, schema,
    transcode::{self, MAGIC},
};
use crate::source::unpack::MAX_OBJECT_BYTES;
use http_body_util::BodyExt;
use kube::client::Body;
use prost::{
    bytes::{Buf, BytesMut},
    encoding::decode_varint,
};

/// The `continue` token of every page but the last that is split from one response.
pub const LOCAL_CONTINUE_TOKEN: &str = "more";

pub struct StreamingList {
    body: Body,
    buffer: BytesMut,
    /// The number of bytes of the list that have not been consumed.
    remaining_bytes: u64,
    version: Vec<u8>,
    /// The server's `continue` token. Empty if there are no items after this response.
    continue_token: Vec<u8>,
}

impl StreamingList {
    /// The envelope holds the kind and then the list, which holds its metadata and then the items.
    pub async fn open(body: Body) -> kube::Result<Self> {
        let mut list = Self {
            body,
            buffer: BytesMut::new(),
            remaining_bytes: u64::MAX,
            version: Vec::new(),
            continue_token: Vec::new(),
        };
        list.read_bytes(MAGIC.len() as u64).await?;
        list.read_field().await?;
        list.remaining_bytes = list.length().await?;
        let metadata = list.read_field().await?;
        let [_, version, continue_token] = transcode::read_first_fields(&metadata).ok_or_else(build_malformed_error)?;
        Ok(Self { version: version.bytes.into(), continue_token: continue_token.bytes.into(), ..list })
    }

    /// Whether the server has a continuation token for more items than this response holds.
    pub fn has_more_pages(&self) -> bool {
        !self.continue_token.is_empty()
    }

    /// The `resourceVersion`. Versions of one resource are ordered as numbers.
    pub fn parse_version(&self) -> Option<u128> {
        str::from_utf8(&self.version).ok()?.parse().ok()
    }

    async fn receive_frame(&mut self) -> kube::Result<()> {
        let frame = self.body.frame().await.ok_or_else(build_malformed_error)??;
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(())
    }

    async fn read_bytes(&mut self, length: u64) -> kube::Result<BytesMut> {
        self.remaining_bytes = self
            .remaining_bytes
            .checked_sub(length)
            .filter(|_| length <= MAX_OBJECT_BYTES)
            .ok_or_else(build_malformed_error)?;
        while self.buffer.len() < length as usize {
            self.receive_frame().await?;
        }
        Ok(self.buffer.split_to(length as usize))
    }

    /// Consumes the next field's key and length, and returns the length. All fields here are length-delimited.
    async fn length(&mut self) -> kube::Result<u64> {
        const MAX_HEADER_BYTES: usize = 11;
        loop {
            let mut rest = &self.buffer[..];
            match decode_varint(&mut rest).and_then(|_key| decode_varint(&mut rest)) {
                Ok(length) => {
                    return self.read_bytes((self.buffer.len() - rest.remaining()) as u64).await.map(|_| length);
                }
                Err(_) if self.buffer.len() < MAX_HEADER_BYTES => self.receive_frame().await?,
                Err(_) => return Err(build_malformed_error()),
            }
        }
    }

    async fn read_field(&mut self) -> kube::Result<BytesMut> {
        let length = self.length().await?;
        self.read_bytes(length).await
    }

    /// Returns the page's JSON, and `self` if items remain.
    pub async fn read_page(mut self, page_size: u64) -> kube::Result<(Vec<u8>, Option<Self>)> {
        let mut items = Vec::new();
        for _ in 0..page_size {
            if self.remaining_bytes > 0 {
                transcode::message(schema::POD, &self.read_field().await?, &mut items)
                    .ok_or_else(build_malformed_error)?;
            }
        }
        items.pop();
        let continue_token =
            if self.remaining_bytes > 0 { LOCAL_CONTINUE_TOKEN.as_bytes() } else { &self.continue_token };
        let [version, continue_token] = [&self.version[..], continue_token].map(String::from_utf8_lossy);
        let prefix = format!(
            r#"{{"metadata":{},"items":["#,
            serde_json::json!({"resourceVersion": version, "continue": continue_token})
        );
        // Drain the body, because the connection is reused only if the response was read completely.
        while self.remaining_bytes == 0 && self.receive_frame().await.is_ok() {
            self.buffer.clear();
        }
        Ok(([prefix.as_bytes(), &items, b"]}"].concat(), (self.remaining_bytes > 0).then_some(self)))
    }
}
