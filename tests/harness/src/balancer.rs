//! Plays the Service in front of Stackgate's replicas.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

use crate::{
    port::Port,
    request::get,
    sandbox::Sandbox,
    wait::{Task, block_on},
};

/// Has the API server reach Services through a socket in its folder, as it would through Konnectivity.
pub(crate) const EGRESS_CONFIG: &str = "
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: egress.sock}}}
";

/// Gives each new connection to the next replica that is ready. Open connections stay where they are.
pub(crate) struct Balancer {
    _server: Task,
    _tunnel: Task,
    pub port: Port,
    endpoints: Arc<Endpoints>,
}

#[derive(Default)]
struct Endpoints {
    all: Mutex<Vec<Endpoint>>,
    turn: AtomicUsize,
}

#[derive(Clone)]
struct Endpoint {
    webhook: Arc<Port>,
    ops: Arc<Port>,
}

impl Balancer {
    /// Listens on a port, and on the socket that [`EGRESS_CONFIG`] names.
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = Port::reserve();
        let endpoints = Arc::<Endpoints>::default();
        let shared = endpoints.clone();
        let server = port.serve(move |client| shared.clone().forward(client));
        let socket = block_on(async { UnixListener::bind(sandbox.path().join("egress.sock")) });
        let tunnel = Task::spawn(serve_tunnels(socket.expect("listen on the egress socket"), endpoints.clone()));
        Self { _server: server, _tunnel: tunnel, port, endpoints }
    }

    /// Keeps the ports reserved, so that a dropped replica's cannot come to be another test's.
    pub fn add(&self, webhook: Arc<Port>, ops: Arc<Port>) {
        self.endpoints.all.lock().push(Endpoint { webhook, ops });
    }
}

async fn serve_tunnels(socket: UnixListener, endpoints: Arc<Endpoints>) {
    let mut tunnels = JoinSet::new();
    while let Ok((client, _)) = socket.accept().await {
        tunnels.spawn(tunnel(client, endpoints.clone()));
    }
}

/// Accepts an HTTP CONNECT. Whatever address it names, it leads to Stackgate, which has the only Service that is called.
async fn tunnel(client: UnixStream, endpoints: Arc<Endpoints>) -> std::io::Result<()> {
    let mut lines = BufReader::new(client).lines();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let mut client = lines.into_inner();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    endpoints.forward(client).await;
    Ok(())
}

impl Endpoints {
    async fn forward(self: Arc<Self>, mut client: impl AsyncRead + AsyncWrite + Unpin) {
        let Some(address) = self.next_ready().await else { return };
        let Ok(mut replica) = TcpStream::connect(address).await else { return };
        let _ = replica.set_nodelay(true);
        let _ = copy_bidirectional(&mut client, &mut replica).await;
    }

    async fn next_ready(&self) -> Option<SocketAddr> {
        let all = self.all.lock().clone();
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(all.len())?;
        for endpoint in all[first..].iter().chain(&all[..first]) {
            if get(endpoint.ops.address(), "/readyz").await.is_ok_and(|response| response.status == 200) {
                return Some(endpoint.webhook.address());
            }
        }
        None
    }
}
