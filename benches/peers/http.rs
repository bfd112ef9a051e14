//! An HTTP/1.1 client that does as little as it can, so that the servers are what is measured.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::watch::{Socket, Watch};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    /// With the Authorization header that goes with it.
    tls: Option<(TlsConnector, String)>,
}

pub struct Connection {
    sender: http1::SendRequest<Empty<Bytes>>,
    endpoint: Endpoint,
}

impl Endpoint {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    pub fn secure(address: SocketAddr, ca_pem: &str, token: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        let builder = ClientConfig::builder_with_provider(Arc::new(crate::support::crypto()));
        let builder = builder
            .with_safe_default_protocol_versions()
            .expect("TLS versions");
        let config = builder.with_root_certificates(roots).with_no_client_auth();
        Self {
            address,
            tls: Some((Arc::new(config).into(), format!("Bearer {token}"))),
        }
    }

    pub async fn connect(&self) -> Connection {
        let socket = TokioIo::new(self.dial().await);
        let (sender, connection) = http1::handshake(socket).await.expect("HTTP/1.1");
        tokio::spawn(connection);
        Connection {
            sender,
            endpoint: self.clone(),
        }
    }

    /// In JSON, on a connection of its own.
    pub async fn watch(&self, path: &str) -> Watch {
        let mut request = format!("GET {path} HTTP/1.1\r\nHost: {}\r\n", self.address);
        if let Some((_, authorization)) = &self.tls {
            request += &format!("Authorization: {authorization}\r\n");
        }
        request += &format!("Accept: {JSON}\r\n\r\n");
        Watch::open(self.dial().await, &request).await
    }

    async fn dial(&self) -> Box<dyn Socket> {
        let socket = TcpStream::connect(self.address).await.expect("connect");
        socket.set_nodelay(true).expect("set TCP_NODELAY");
        let Some((tls, _)) = &self.tls else {
            return Box::new(socket);
        };
        let secured = tls.connect(self.address.ip().into(), socket);
        Box::new(secured.await.expect("TLS"))
    }
}

impl Connection {
    pub async fn open(&mut self, path: &str, accept: &str) -> Incoming {
        let mut request = Request::get(path)
            .header(header::HOST, self.endpoint.address.to_string())
            .header(header::ACCEPT, accept);
        if let Some((_, authorization)) = &self.endpoint.tls {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        self.sender.ready().await.expect("an open connection");
        let response = self
            .sender
            .send_request(request.body(Empty::new()).expect("a request"));
        let response = response.await.expect("a reply");
        assert_eq!(
            response.status(),
            200,
            "{path}: {:?}",
            response.collect().await.map(|body| body.to_bytes())
        );
        response.into_body()
    }

    /// Reads a reply to its end, and gives its length.
    pub async fn fetch(&mut self, path: &str, accept: &str) -> usize {
        let mut body = self.open(path, accept).await;
        let mut length = 0;
        while let Some(chunk) = next_chunk(&mut body).await {
            length += chunk.len();
        }
        length
    }
}

pub async fn next_chunk(body: &mut Incoming) -> Option<Bytes> {
    Some(
        body.frame()
            .await?
            .expect("a whole reply")
            .into_data()
            .unwrap_or_default(),
    )
}
