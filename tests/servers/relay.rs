//! A TCP relay that simulates network failures.

use crate::support::{cluster::Cluster, daemon::Daemon};
use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

/// For each connection, the daemon-side socket and whether data is still forwarded.
type Connections = Mutex<Vec<(TcpStream, Arc<AtomicBool>)>>;

/// Forwards connections from a daemon to the API server, like a load balancer.
pub struct Relay(Arc<Connections>, Arc<AtomicBool>);

impl Relay {
    pub fn start(cluster: &Cluster, token: &str, daemon: &mut Daemon) -> Self {
        let (listener, connections) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Connections::default()));
        let (kubeconfig, server) = (cluster.write_token_kubeconfig(token), cluster.url.replace("https://", ""));
        let text = std::fs::read_to_string(&kubeconfig).unwrap();
        std::fs::write(&kubeconfig, text.replace(&server, &listener.local_addr().unwrap().to_string())).unwrap();
        daemon.command.env("KUBECONFIG", kubeconfig);
        let is_partitioned = Arc::new(AtomicBool::new(false));
        let (accepted, is_refusing) = (connections.clone(), is_partitioned.clone());
        std::thread::spawn(move || {
            for downstream in listener.incoming().flatten().filter(|_| !is_refusing.load(Ordering::SeqCst)) {
                let (Ok(upstream), is_forwarding) = (TcpStream::connect(&server), Arc::new(AtomicBool::new(true)))
                else {
                    continue;
                };
                Self::spawn_forwarder(&downstream, &upstream, &is_forwarding);
                Self::spawn_forwarder(&upstream, &downstream, &is_forwarding);
                accepted.lock().unwrap().push((downstream, is_forwarding));
            }
        });
        Self(connections, is_partitioned)
    }

    fn spawn_forwarder(source: &TcpStream, destination: &TcpStream, is_forwarding: &Arc<AtomicBool>) {
        let (mut source, mut destination, is_forwarding) =
            (source.try_clone().unwrap(), destination.try_clone().unwrap(), is_forwarding.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                if is_forwarding.load(Ordering::SeqCst) && destination.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            is_forwarding.load(Ordering::SeqCst).then(|| destination.shutdown(Shutdown::Both))
        });
    }

    /// Keeps the current connections open, but discards all their data from now on.
    pub fn blackhole_connections(&self) {
        self.0.lock().unwrap().iter().for_each(|(_, is_forwarding)| is_forwarding.store(false, Ordering::SeqCst));
    }

    /// Resets all connections. While `is_partitioned` is true, new connections are closed immediately.
    pub fn set_partitioned(&self, is_partitioned: bool) {
        self.1.store(is_partitioned, Ordering::SeqCst);
        self.reset_connections();
    }

    pub fn reset_connections(&self) {
        self.0.lock().unwrap().drain(..).for_each(|(downstream, _)| drop(downstream.shutdown(Shutdown::Both)));
    }
}
