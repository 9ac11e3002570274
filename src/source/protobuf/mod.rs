//! Requests pods as protobuf, and passes kube-runtime's watcher the JSON of the fields that are read.
//!
//! The API server encodes protobuf once for all its clients. It can also send a whole list from its cache, while
//! each page may cost an etcd read. So a large list is requested unpaginated and split into pages as it arrives.

mod list;
mod schema;
mod transcode;

use super::{request_monitor::get_query_parameter, unpack::MAX_OBJECT_BYTES};
use http::{
    HeaderValue, Request, Response,
    header::{ACCEPT, CONTENT_TYPE},
    request::Parts,
};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use list::StreamingList;
use std::sync::Arc;
use tokio::sync::Mutex;

const PROTOBUF_MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const ACCEPT_PROTOBUF_OR_JSON: HeaderValue =
    HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");

type BoxedResponse = Response<UnsyncBoxBody<Bytes, kube::Error>>;

#[derive(Default)]
struct ListPager {
    open_list: Option<StreamingList>,
    /// A list has started but not completed. The server allows it only a minute, so a retry uses server-side paging.
    is_unfinished: bool,
    uses_server_paging: bool,
}

fn build_malformed_error() -> kube::Error {
    kube::Error::Service("its response is truncated or is not valid protobuf".into())
}

fn is_protobuf(response: &Response<Body>) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(PROTOBUF_MEDIA_TYPE.as_bytes()))
}

/// Wraps `inner` for a single pod watch.
pub fn wrap_client(inner: &Client) -> Client {
    let (inner, pager) = (inner.clone(), Arc::new(Mutex::new(ListPager::default())));
    let send = move |request: Request<Body>| {
        let (inner, pager, mut request) = (inner.clone(), pager.clone(), request.into_parts().0);
        request.headers.insert(ACCEPT, ACCEPT_PROTOBUF_OR_JSON);
        async move {
            match get_query_parameter(&request, "limit").and_then(|limit| limit.parse().ok()) {
                Some(page_size) => pager.lock().await.page(&inner, request, page_size).await,
                None => transcode_watch(inner.send(Request::from_parts(request, Body::empty())).await?).await,
            }
        }
    };
    Client::new(tower::service_fn(send), "default")
}

impl ListPager {
    async fn page(&mut self, inner: &Client, request: Parts, page_size: u64) -> kube::Result<BoxedResponse> {
        let token = get_query_parameter(&request, "continue");
        let list = match self.open_list.take().filter(|_| token.as_deref() == Some(list::LOCAL_CONTINUE_TOKEN)) {
            Some(list) => list,
            None => {
                self.uses_server_paging |= self.is_unfinished;
                let response = inner.send(Request::from_parts(request.clone(), Body::empty())).await?;
                if !is_protobuf(&response) || !response.status().is_success() {
                    return forward_response(response).await;
                }
                let page = StreamingList::open(response.into_body()).await?;
                // A list with `limit=1` only queries the server's `resourceVersion`.
                match page
                    .parse_version()
                    .filter(|_| token.is_none() && page_size > 1 && page.has_more_pages() && !self.uses_server_paging)
                {
                    Some(version) => request_cached_list(inner, request, version).await.unwrap_or(page),
                    None => page,
                }
            }
        };
        let (page, rest) = list.read_page(page_size).await?;
        (self.is_unfinished, self.open_list) = (rest.is_some(), rest);
        Ok(Response::new(Body::from(page).boxed_unsync()))
    }
}

/// Requests the whole list from the server's cache. The cache can lag, so the list must be at least as new as
/// `version`, which comes from a consistent read. `None` if the server does not provide one within a few seconds.
async fn request_cached_list(inner: &Client, mut request: Parts, version: u128) -> Option<StreamingList> {
    let query = form_urlencoded::parse(request.uri.query()?.as_bytes()).filter(|(name, _)| name != "limit");
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(query)
        .extend_pairs([("resourceVersion", &*version.to_string()), ("resourceVersionMatch", "NotOlderThan")])
        .finish();
    request.uri = format!("{}?{query}", request.uri.path()).parse().ok()?;
    let response = inner.send(Request::from_parts(request, Body::empty())).await.ok()?;
    let response = Some(response).filter(|response| response.status().is_success() && is_protobuf(response))?;
    StreamingList::open(response.into_body()).await.ok().filter(|list| list.parse_version() >= Some(version))
}

/// Passes a JSON response through, and converts a protobuf error response to JSON.
async fn forward_response(response: Response<Body>) -> kube::Result<BoxedResponse> {
    if !is_protobuf(&response) {
        return Ok(response.map(BodyExt::boxed_unsync));
    }
    let ((head, body), mut status) = (response.into_parts(), Vec::new());
    transcode::object(&body.collect().await?.to_bytes(), &mut status);
    Ok(Response::from_parts(head, Body::from(status).boxed_unsync()))
}

async fn transcode_watch(response: Response<Body>) -> kube::Result<BoxedResponse> {
    if !is_protobuf(&response) || !response.status().is_success() {
        return forward_response(response).await;
    }
    let mut buffer = Vec::new();
    let mut to_lines = move |bytes: Bytes| {
        buffer.extend_from_slice(&bytes);
        let lines = take_events(&mut buffer);
        // The watcher treats a non-JSON line as a failure, but would treat a body error as a connection reset.
        Bytes::from(lines.unwrap_or_else(|| (buffer.clear(), b"malformed\n".into()).1))
    };
    Ok(response.map(|body| body.map_frame(move |frame| frame.map_data(&mut to_lines)).boxed_unsync()))
}

/// Consumes the complete length-prefixed events in `buffer`, and returns them as JSON lines.
fn take_events(buffer: &mut Vec<u8>) -> Option<Vec<u8>> {
    let (mut rest, mut lines) = (&buffer[..], Vec::with_capacity(buffer.len() / 2));
    while let Some((length, remainder)) = rest.split_first_chunk() {
        let length = Some(u32::from_be_bytes(*length)).filter(|length| u64::from(*length) <= MAX_OBJECT_BYTES)?;
        let Some((event, remainder)) = remainder.split_at_checked(length as usize) else { break };
        transcode::write_watch_event(event, &mut lines)?;
        rest = remainder;
    }
    *buffer = rest.into();
    Some(lines)
}
