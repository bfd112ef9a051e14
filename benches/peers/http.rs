//! An HTTP client that does as little as it can, so that the servers are what is measured.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::{
    CipherSuite, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{io::BufReader, net::TcpStream};
use tokio_rustls::TlsConnector;

use crate::raw::{RawConnection, Socket};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// rustls reads 4 KiB at a time, which would make the client the slowest part of a large list.
const LIST_BUFFER: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    /// With TLS only to the API server.
    Http1,
    /// Always with TLS.
    Http2,
}

impl Transport {
    /// For the end of a row's name.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Http1 => "",
            Self::Http2 => " over TLS and HTTP/2",
        }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    transport: Transport,
    /// With the Authorization header that goes with it.
    tls: Option<(TlsConnector, String)>,
}

pub struct Connection {
    sender: Sender,
    endpoint: Endpoint,
}

enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(RawConnection),
}

impl Endpoint {
    pub fn plain(address: SocketAddr) -> Self {
        Self {
            address,
            transport: Transport::Http1,
            tls: None,
        }
    }

    pub fn secure(address: SocketAddr, transport: Transport, ca_pem: &str, token: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        // Go's client puts it first, and the API server takes it whatever the order.
        let mut crypto = crate::support::crypto();
        let suites = &mut crypto.cipher_suites;
        suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto));
        let builder = builder
            .with_safe_default_protocol_versions()
            .expect("TLS versions");
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        if transport == Transport::Http2 {
            config.alpn_protocols = vec![b"h2".to_vec()];
        }
        Self {
            address,
            transport,
            tls: Some((Arc::new(config).into(), format!("Bearer {token}"))),
        }
    }

    pub async fn connect(&self) -> Connection {
        let socket = self.dial().await;
        let sender = match self.transport {
            Transport::Http1 => {
                let socket = TokioIo::new(self.with_tls(socket).await);
                let (sender, connection) = http1::handshake(socket).await.expect("HTTP/1.1");
                tokio::spawn(connection);
                Sender::Http1(sender)
            }
            Transport::Http2 => {
                let socket = BufReader::with_capacity(LIST_BUFFER, socket);
                Sender::Http2(RawConnection::http2(self.with_tls(socket).await))
            }
        };
        Connection {
            sender,
            endpoint: self.clone(),
        }
    }

    /// In JSON, on a connection of its own. No event may be due yet.
    pub async fn watch(&self, path: &str) -> RawConnection {
        let socket = self.with_tls(self.dial().await).await;
        if self.transport == Transport::Http2 {
            let mut connection = RawConnection::http2(socket);
            let too_early = |_: &[u8]| panic!("an event came before any write");
            self.request(&mut connection, path, JSON, too_early).await;
            return connection;
        }
        let mut request = format!("GET {path} HTTP/1.1\r\nHost: {}\r\n", self.address);
        if let Some((_, authorization)) = &self.tls {
            request += &format!("Authorization: {authorization}\r\n");
        }
        request += &format!("Accept: {JSON}\r\n\r\n");
        RawConnection::http1(socket, &request).await
    }

    async fn request(
        &self,
        http2: &mut RawConnection,
        path: &str,
        accept: &str,
        take: impl FnMut(&[u8]),
    ) {
        let (_, authorization) = self.tls.as_ref().expect("TLS");
        let fields = [
            (":method", "GET"),
            (":scheme", "https"),
            (":authority", &self.address.to_string()),
            (":path", path),
            ("authorization", authorization),
            ("accept", accept),
        ];
        http2.request(&fields, take).await;
    }

    async fn dial(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).await.expect("connect");
        socket.set_nodelay(true).expect("set TCP_NODELAY");
        socket
    }

    async fn with_tls(&self, socket: impl Socket + 'static) -> Box<dyn Socket> {
        let Some((tls, _)) = &self.tls else {
            return Box::new(socket);
        };
        let secured = tls.connect(self.address.ip().into(), socket);
        Box::new(secured.await.expect("TLS"))
    }
}

impl Connection {
    /// For HTTP/1.1 only.
    pub async fn open(&mut self, path: &str, accept: &str) -> Incoming {
        let Sender::Http1(sender) = &mut self.sender else {
            panic!("not an HTTP/1.1 connection");
        };
        let mut request = Request::get(path)
            .header(header::HOST, self.endpoint.address.to_string())
            .header(header::ACCEPT, accept);
        if let Some((_, authorization)) = &self.endpoint.tls {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        sender.ready().await.expect("an open connection");
        let response = sender.send_request(request.body(Empty::new()).expect("a request"));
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
        let mut length = 0;
        let mut count = |piece: &[u8]| length += piece.len();
        if let Sender::Http2(http2) = &mut self.sender {
            self.endpoint.request(http2, path, accept, &mut count).await;
            while !http2.has_ended() {
                http2.read(&mut count).await;
            }
        } else {
            let mut body = self.open(path, accept).await;
            while let Some(chunk) = next_chunk(&mut body).await {
                count(&chunk);
            }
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
