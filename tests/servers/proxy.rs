//! An HTTP proxy in front of a real API server. It injects faults that the server cannot be made to produce.

use crate::{
    monitoring::spawn_server,
    support::{cluster::Cluster, find_free_port},
};
use axum::{
    body::Body,
    extract::ws::{Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub enum ProxyAction {
    PassThrough,
    Delay(Duration),
    /// Responds with this HTTP status and this `Retry-After` value in seconds.
    Reject(u16, u32),
    /// Responds with this protobuf body.
    Protobuf(axum::body::Bytes),
    /// Accepts a port-forward as a kubelet would, and connects it to this address.
    PortForward(String),
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    requests: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Proxy {
    /// `choose_action` receives each request's path and query, and its bearer token.
    pub fn start(
        cluster: &Cluster,
        choose_action: impl Fn(&str, &str) -> ProxyAction + Clone + Send + Sync + 'static,
    ) -> Self {
        let (port, requests, server) = (find_free_port(), Arc::<Mutex<Vec<_>>>::default(), cluster.url.clone());
        let (request_log, client) = (
            requests.clone(),
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap(),
        );
        let handle_request = async move |uri: Uri,
                                         headers: HeaderMap,
                                         upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>|
                    -> Response {
            request_log.lock().unwrap().push((Instant::now(), uri.to_string()));
            match choose_action(
                &uri.to_string(),
                headers["authorization"].to_str().unwrap().trim_start_matches("Bearer "),
            ) {
                ProxyAction::PassThrough => {}
                ProxyAction::Protobuf(body) => {
                    return ([("content-type", "application/vnd.kubernetes.protobuf")], body).into_response();
                }
                ProxyAction::PortForward(address) => {
                    return upgrade
                        .unwrap()
                        .protocols(["v4.channel.k8s.io"])
                        .on_upgrade(async |socket| _ = forward_port(socket, address).await);
                }
                ProxyAction::Delay(delay) => tokio::time::sleep(delay).await,
                ProxyAction::Reject(status, retry_after) => {
                    return (
                        axum::http::StatusCode::from_u16(status).unwrap(),
                        [("retry-after", retry_after.to_string())],
                    )
                        .into_response();
                }
            }
            let accept = headers.get("accept").map_or("*/*", |accept| accept.to_str().unwrap());
            let Ok(response) =
                client.get(format!("{server}{uri}")).bearer_auth("admin").header("accept", accept).send().await
            else {
                return axum::http::StatusCode::BAD_GATEWAY.into_response();
            };
            axum::http::Response::from(response).map(Body::new)
        };
        spawn_server(port, axum::Router::new().fallback(handle_request));
        Self {
            kubeconfig: cluster
                .write_user_kubeconfig(serde_json::json!({"token": "first"}), &format!("http://127.0.0.1:{port}")),
            requests,
        }
    }

    /// Returns the arrival times of the requests whose URI contains `uri_fragment`.
    pub fn get_request_times(&self, uri_fragment: &str) -> Vec<Instant> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|(_, uri)| uri.contains(uri_fragment))
            .map(|(time, _)| *time)
            .collect()
    }
}

/// Each message starts with a channel byte: 0 for data, 1 for errors. The first message on each channel is the port.
async fn forward_port(mut socket: WebSocket, address: String) -> Option<()> {
    let (mut stream, mut buffer) = (tokio::net::TcpStream::connect(address).await.ok()?, [0; 4096]);
    let message = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(message(channel, &9471u16.to_le_bytes())).await.ok()?;
    }
    loop {
        tokio::select! {
            received = socket.recv() => stream.write_all(received?.ok()?.into_data().get(1..)?).await.ok()?,
            length = stream.read(&mut buffer) => socket.send(message(0, &buffer[..length.ok().filter(|length| *length > 0)?])).await.ok()?,
        }
    }
}
