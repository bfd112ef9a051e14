//! A TCP relay that can pose as a proxy, or go silent.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone)]
pub enum Manner {
    Plain,
    HttpProxy,
    HttpsProxy(TlsAcceptor),
    SocksProxy,
}

/// Whatever a client asks for, it gets the one target.
pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    greetings: Mutex<Vec<String>>,
    silence: Mutex<CancellationToken>,
}

impl Relay {
    pub async fn start(target: SocketAddr, manner: Manner) -> Self {
        Self::on(
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            target,
            manner,
        )
    }

    pub fn on(listener: TcpListener, target: SocketAddr, manner: Manner) -> Self {
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let accept = {
            let shared = shared.clone();
            async move {
                let mut connections = JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    let (shared, manner) = (shared.clone(), manner.clone());
                    connections.spawn(async move {
                        match &manner {
                            Manner::HttpsProxy(tls) => {
                                shared
                                    .relay(tls.accept(client).await?, target, &manner)
                                    .await
                            }
                            _ => shared.relay(client, target, &manner).await,
                        }
                    });
                }
            }
        };
        let _task = AbortOnDropHandle::new(tokio::spawn(accept));
        Self {
            address,
            shared,
            _task,
        }
    }

    /// What the clients have said to the proxy.
    pub fn greetings(&self) -> String {
        self.shared.greetings.lock().concat()
    }

    /// The open connections stay open and carry nothing more. New ones work.
    pub fn go_silent(&self) {
        std::mem::take(&mut *self.shared.silence.lock()).cancel();
    }
}

impl Shared {
    async fn relay(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        target: SocketAddr,
        manner: &Manner,
    ) -> std::io::Result<()> {
        let mut greeting = Vec::new();
        match manner {
            Manner::Plain => {}
            Manner::HttpProxy | Manner::HttpsProxy(_) => {
                while !greeting.ends_with(b"\r\n\r\n") {
                    greeting.push(client.read_u8().await?);
                }
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            }
            Manner::SocksProxy => {
                // Version and methods; then user and password; then a CONNECT to a name.
                for (skipped, fields, trailing, answer) in [
                    (1, 1, 0, &[5, 2][..]),
                    (1, 2, 0, &[1, 0]),
                    (4, 1, 2, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
                ] {
                    client.read_exact(&mut vec![0; skipped]).await?;
                    for _ in 0..fields {
                        let mut field = vec![0; client.read_u8().await?.into()];
                        client.read_exact(&mut field).await?;
                        greeting.extend(field.into_iter().chain([b' ']));
                    }
                    client.read_exact(&mut vec![0; trailing]).await?;
                    client.write_all(answer).await?;
                }
            }
        }
        self.greetings
            .lock()
            .push(String::from_utf8_lossy(&greeting).into());

        let silence = self.silence.lock().clone();
        let mut server = TcpStream::connect(target).await?;
        match silence
            .run_until_cancelled(copy_bidirectional(&mut client, &mut server))
            .await
        {
            Some(end) => end.map(drop),
            None => std::future::pending().await,
        }
    }
}
