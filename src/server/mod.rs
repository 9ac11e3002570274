//! The HTTP servers: metrics and health checks for the network; queries and the web page for loopback.

mod connections;
mod handlers;

pub use connections::serve;

use crate::{
    export::{Counters, metrics::Scrape},
    model::{Labels, json},
    pipeline::Pipeline,
    query::{
        DiffRequest, FindingsRequest, ReleasesRequest, ReportRequest, StatusRequest, TimelineRequest, WorkloadsRequest,
    },
};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use handlers::{QueryQueue, build_route};
use std::{net::IpAddr, sync::Arc};

const MAX_QUERY_BYTES: usize = 4096;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! assets {
    ($($path:literal $file:literal $type:literal,)*) => {
        [$(($path, concat!($type, "; charset=utf-8"), include_str!(concat!("page/", $file))),)*]
    };
}

const PAGE_ASSETS: [(&str, &str, &str); 13] = assets![
    "/" "index.html" "text/html",
    "/style.css" "style.css" "text/css",
    "/vendor/preact.js" "vendor/preact.js" "text/javascript",
    "/main.js" "main.js" "text/javascript",
    "/address.js" "address.js" "text/javascript",
    "/queries.js" "queries.js" "text/javascript",
    "/components.js" "components.js" "text/javascript",
    "/fleet.js" "fleet.js" "text/javascript",
    "/releases.js" "releases.js" "text/javascript",
    "/workload.js" "workload.js" "text/javascript",
    "/revision.js" "revision.js" "text/javascript",
    "/lanes.js" "lanes.js" "text/javascript",
    "/chart.js" "chart.js" "text/javascript",
];

pub struct ServerState {
    pub pipeline: Arc<Pipeline>,
    pub counters: Arc<Counters>,
    /// Labels added to every metric.
    pub labels: Labels,
    /// Host names to accept besides localhost and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// Included in every query response, for example which namespaces are watched.
    pub warnings: Vec<String>,
    queries: QueryQueue,
}

impl ServerState {
    pub fn new(
        pipeline: Arc<Pipeline>,
        counters: Arc<Counters>,
        labels: Labels,
        allowed_hosts: Vec<String>,
        warnings: Vec<String>,
    ) -> Arc<Self> {
        Arc::new(Self { pipeline, counters, labels, allowed_hosts, warnings, queries: QueryQueue::default() })
    }

    pub fn build_metrics_router(self: &Arc<Self>) -> Router {
        let routes = Router::new()
            .route("/metrics", get(handle_metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(handle_readiness));
        routes.with_state(self.clone())
    }

    pub fn build_query_router(self: &Arc<Self>) -> Router {
        let api = [
            build_route::<WorkloadsRequest>(),
            build_route::<FindingsRequest>(),
            build_route::<TimelineRequest>(),
            build_route::<ReleasesRequest>(),
            build_route::<ReportRequest>(),
            build_route::<DiffRequest>(),
            build_route::<StatusRequest>(),
        ];
        let page = PAGE_ASSETS
            .map(|(path, content_type, text)| (path.to_owned(), get(([(header::CONTENT_TYPE, content_type)], text))));
        let routes =
            api.into_iter().chain(page).fold(Router::new(), |routes, (path, handler)| routes.route(&path, handler));
        let handle_not_found = async || {
            build_error_response(
                StatusCode::NOT_FOUND,
                "no such path; try /api/v1/workloads, findings, timeline, releases, report, diff or status",
            )
        };
        routes
            .fallback(handle_not_found)
            .layer(middleware::from_fn_with_state(self.clone(), validate_request))
            .with_state(self.clone())
    }
}

async fn handle_metrics(State(server): State<Arc<ServerState>>) -> Response {
    let segments = Scrape::capture(&server.pipeline, &server.counters, &server.labels)
        .into_segments()
        .map(Ok::<_, std::convert::Infallible>);
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        Body::from_stream(futures::stream::iter(segments)),
    )
        .into_response()
}

/// Stays ready during a watch outage, so that the metrics that report the outage are still scraped.
async fn handle_readiness(State(server): State<Arc<ServerState>>) -> (StatusCode, &'static str) {
    if server.pipeline.lock_engine().has_started() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the first lists are not complete\n")
    }
}

fn build_error_response(status: StatusCode, message: impl ToString) -> Response {
    (
        status,
        [(header::CONTENT_TYPE, "application/json")],
        json::to_line(&serde_json::json!({"error": message.to_string()})),
    )
        .into_response()
}

/// Checks the Host header against DNS rebinding, limits the query length, and adds security headers.
async fn validate_request(State(server): State<Arc<ServerState>>, request: Request, next: Next) -> Response {
    let authority = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    let is_allowed_host = |host: &str| {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || ["localhost"]
                .into_iter()
                .chain(server.allowed_hosts.iter().map(String::as_str))
                .any(|allowed| allowed.eq_ignore_ascii_case(host))
    };
    let mut response = if !authority.is_some_and(|authority| is_allowed_host(authority.host())) {
        build_error_response(
            StatusCode::FORBIDDEN,
            "this Host is not served; use localhost, or start the daemon with --allow-host",
        )
    } else if request.uri().query().is_some_and(|query| query.len() > MAX_QUERY_BYTES) {
        build_error_response(StatusCode::URI_TOO_LONG, "the query is longer than the limit of 4,096 bytes")
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
