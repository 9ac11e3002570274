//! Runs queries in bounded memory, regardless of how many clients connect, disconnect or stop reading.

use super::{ServerState, build_error_response};
use crate::{
    model::json,
    query::{QueryError, Request, Snapshot},
};
use axum::{
    body::Body,
    extract::State,
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use serde::Serialize;
use std::{
    io::{self, BufWriter, Cursor, Read},
    sync::{Arc, Mutex, Weak},
};
use tokio::sync::Semaphore;

/// The largest query uses a third of the 64 MiB query budget, and the allocator retains much of that memory.
const MAX_RUNNING_QUERIES: usize = 1;
const MAX_QUEUED_QUERIES: usize = 32;
/// Responses are buffered compressed until clients read them. Above this total, the oldest are aborted.
const MAX_PENDING_BYTES: usize = 8 << 20;
const SEGMENT_BYTES: usize = 32 << 10;

/// Set to `None` when the response is aborted.
type PendingResponse = Mutex<Option<zstd::Decoder<'static, Cursor<Vec<u8>>>>>;

pub struct QueryQueue {
    run_permits: Arc<Semaphore>,
    queue_permits: Semaphore,
    /// Oldest first, each with its memory use in bytes.
    pending_responses: Mutex<Vec<(usize, Weak<PendingResponse>)>>,
}

impl Default for QueryQueue {
    fn default() -> Self {
        Self {
            run_permits: Arc::new(Semaphore::new(MAX_RUNNING_QUERIES)),
            queue_permits: Semaphore::new(MAX_QUEUED_QUERIES),
            pending_responses: Mutex::default(),
        }
    }
}

impl QueryQueue {
    fn build_body(&self, response: &impl Serialize) -> io::Result<Body> {
        const WINDOW_LOG: u32 = 17;
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        encoder.window_log(WINDOW_LOG)?;
        let mut writer = BufWriter::with_capacity(SEGMENT_BYTES, encoder);
        json::write(&mut writer, response)?;
        let mut compressed = writer.into_inner()?.finish()?;
        compressed.shrink_to_fit();
        // The decoder allocates its window and a few buffers of the same size.
        let (memory_bytes, decoder) = (
            compressed.len() + (5 << WINDOW_LOG),
            Arc::new(Mutex::new(Some(zstd::Decoder::with_buffer(Cursor::new(compressed))?))),
        );
        let mut pending_responses = self.pending_responses.lock().expect("mutex poisoned");
        pending_responses.retain(|(_, response)| response.strong_count() > 0);
        while !pending_responses.is_empty()
            && pending_responses.iter().map(|(memory_bytes, _)| memory_bytes).sum::<usize>() + memory_bytes
                > MAX_PENDING_BYTES
        {
            pending_responses.remove(0).1.upgrade().map(|oldest| oldest.lock().expect("mutex poisoned").take());
        }
        pending_responses.push((memory_bytes, Arc::downgrade(&decoder)));
        let read_segment = move || {
            let (mut response, mut segment) =
                (decoder.lock().expect("mutex poisoned"), Vec::with_capacity(SEGMENT_BYTES));
            response.as_mut().ok_or(io::ErrorKind::TimedOut)?.take(SEGMENT_BYTES as u64).read_to_end(&mut segment)?;
            io::Result::Ok((!segment.is_empty()).then_some(segment))
        };
        Ok(Body::from_stream(futures::stream::iter(std::iter::from_fn(move || read_segment().transpose()))))
    }
}

pub fn build_route<R: Request>() -> (String, MethodRouter<Arc<ServerState>>) {
    let handler = get(move |State(server): State<Arc<ServerState>>, uri: Uri| async move {
        let query = match axum::extract::Query::<R>::try_from_uri(&uri) {
            Ok(query) => query.0,
            Err(error) => return build_error_response(StatusCode::BAD_REQUEST, error.body_text()),
        };
        let Ok(_queue_permit) = server.queries.queue_permits.try_acquire() else {
            return build_error_response(StatusCode::TOO_MANY_REQUESTS, "too many queries at once; try again");
        };
        let (run_permit, server) = (server.queries.run_permits.clone().acquire_owned().await, server.clone());
        let run_query = move || {
            // The blocking task continues if the client disconnects, so the task must own the permit.
            let _run_permit = run_permit;
            let mut snapshot = Snapshot::from_pipeline(&server.pipeline);
            snapshot.warnings.extend(server.warnings.iter().cloned());
            let response: io::Result<Response> = match query.run(&snapshot) {
                Ok(run_query) => server
                    .queries
                    .build_body(&run_query)
                    .map(|body| ([(header::CONTENT_TYPE, "application/json")], body).into_response()),
                Err(error @ QueryError::NotFound(_)) => Ok(build_error_response(StatusCode::NOT_FOUND, error)),
                Err(error) => Ok(build_error_response(StatusCode::BAD_REQUEST, error)),
            };
            response.ok()
        };
        let response = tokio::task::spawn_blocking(run_query).await.ok().flatten();
        response.unwrap_or_else(|| {
            build_error_response(StatusCode::INTERNAL_SERVER_ERROR, "the query failed; see the daemon's log")
        })
    });
    (format!("/api/v1/{}", R::PATH), handler)
}
