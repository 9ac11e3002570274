//! Routes watch events around kube-runtime's watcher, which needs only `resourceVersion` but would scan each twice.

use super::request_monitor::get_query_parameter;
use crate::kubernetes::decoding::peek_fields;
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::{Client, client::Body};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Queues the original line of each `Apply` or `Delete` event that the watcher has not yet yielded, in order.
#[derive(Clone, Default)]
pub struct EventBypass(Arc<Mutex<VecDeque<String>>>);

impl EventBypass {
    fn lock_queue(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the original line of the event that the watcher has just yielded.
    pub fn pop_event(&self) -> String {
        self.lock_queue().pop_front().unwrap_or_default()
    }

    pub fn wrap_client(&self, inner: Client) -> Client {
        let bypass = self.clone();
        let send = move |request: Request<Body>| {
            let (bypass, inner, request) = (bypass.clone(), inner.clone(), request.into_parts().0);
            async move {
                let is_watch = get_query_parameter(&request, "watch").is_some();
                let response = inner.send(Request::from_parts(request, Body::empty())).await?;
                if !is_watch || !response.status().is_success() {
                    return Ok(response.map(BodyExt::boxed_unsync));
                }
                // The new watch resumes after the last event that the watcher yielded, so queued events are sent again.
                bypass.lock_queue().clear();
                let mut partial_line = Vec::new();
                let to_frame = move |bytes: Option<kube::Result<Bytes>>| match bytes {
                    Some(bytes) => Ok(Frame::data(bypass.divert_events(&bytes?, &mut partial_line))),
                    None => Ok::<_, kube::Error>(Frame::data(bypass.finish_stream(std::mem::take(&mut partial_line)))),
                };
                let append_end_marker = |body: Body| body.into_data_stream().map(Some).chain(stream::iter([None]));
                Ok::<_, kube::Error>(
                    response.map(|body| StreamBody::new(append_end_marker(body).map(to_frame)).boxed_unsync()),
                )
            }
        };
        Client::new(tower::service_fn(send), "default")
    }

    /// Queues the object events in `bytes`, and returns the stream for the watcher, with stubs replacing them.
    fn divert_events(&self, mut bytes: &[u8], partial_line: &mut Vec<u8>) -> Bytes {
        let mut output = Vec::new();
        while let Some(line_end) = memchr::memchr(b'\n', bytes).and_then(|index| bytes.split_off(..=index)) {
            let mut line = std::mem::take(partial_line);
            line.extend_from_slice(line_end);
            match String::from_utf8(line).map(|line| (build_stub(&line), line)) {
                Ok((Some(stub_event), line)) => {
                    output.extend_from_slice(stub_event.as_bytes());
                    self.lock_queue().push_back(line);
                }
                Ok((None, line)) => output.extend_from_slice(line.as_bytes()),
                Err(utf8_error) => output.extend_from_slice(utf8_error.as_bytes()),
            }
        }
        partial_line.extend_from_slice(bytes);
        output.into()
    }

    /// Accepts a last line that lacks only its newline. Otherwise the watcher classifies it as truncated or invalid.
    fn finish_stream(&self, mut line: Vec<u8>) -> Bytes {
        let is_complete = serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok();
        if is_complete { self.divert_events(b"\n", &mut line) } else { line.into() }
    }
}

/// Reduces the event's object to its `resourceVersion`. `None` for a bookmark, an error or an invalid line.
fn build_stub(line: &str) -> Option<String> {
    let [event, version] = peek_fields(line, [&["type"], &["object", "metadata", "resourceVersion"]]).ok()?;
    let event = event.filter(|event| matches!(event.as_str(), "ADDED" | "MODIFIED" | "DELETED"))?;
    let version = serde_json::to_string(&version?).ok()?;
    Some([r#"{"type":""#, &event, r#"","object":{"metadata":{"resourceVersion":"#, &version, "}}}\n"].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_object_events_are_diverted_for_any_chunk_size() {
        let event = |kind: &str, name: &str| {
            format!("{{\"type\":\"{kind}\",\"object\":{{\"metadata\":{{{name}\"resourceVersion\":\"7\"}}}}}}\n")
        };
        let full_events = [event("ADDED", r#""name":"é","#), event("DELETED", r#""name":"b","#)];
        let passthrough_lines = event("BOOKMARK", r#""uid":"","#) + "<html>\n";
        let text = [&full_events[0], &passthrough_lines, full_events[1].trim_end()].concat();
        for size in 1..text.len() {
            let (bypass, mut partial_line) = (EventBypass::default(), Vec::new());
            let mut output: Vec<_> =
                text.as_bytes().chunks(size).map(|bytes| bypass.divert_events(bytes, &mut partial_line)).collect();
            output.push(bypass.finish_stream(partial_line));
            assert_eq!(
                output.concat(),
                [event("ADDED", ""), passthrough_lines.clone(), event("DELETED", "")].concat().as_bytes()
            );
            assert_eq!(
                [bypass.pop_event(), bypass.pop_event(), bypass.pop_event()],
                [&*full_events[0], &full_events[1], ""]
            );
        }
        assert_eq!(EventBypass::default().finish_stream(full_events[0][..70].into()), full_events[0][..70]);
    }
}
