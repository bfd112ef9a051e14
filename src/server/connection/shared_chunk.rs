//! Sends one large chunk to many plain sockets from the same pages of memory.
//!
//! In a burst, half of nsmux's time would go to the kernel's clearing and filling of pages for each
//! watcher. With `sendfile` from a file in memory, the sockets only refer to its pages. The file is
//! never changed, because they still do so after the call has returned.

use std::{
    cell::RefCell,
    collections::VecDeque,
    fs::File,
    io::{self, IoSlice, Write},
    ptr,
    sync::{Arc, OnceLock, Weak},
};

use bytes::Bytes;
use nix::sys::{
    memfd::{MFdFlags, memfd_create},
    sendfile::sendfile,
};
use tokio::task::yield_now;

use super::shared_io::{SharedIo, Socket};

/// A feed's watchers are woken together, and each then has a few batches at most.
const REMEMBERED: usize = 4;

thread_local! {
    static LATEST: RefCell<VecDeque<Weak<SharedChunk>>> = RefCell::default();
}

struct SharedChunk {
    /// Held, so that no other frames can come to lie at their addresses.
    frames: Vec<Bytes>,
    /// Made by the second sender, so that a lone watcher pays for no file.
    file: OnceLock<io::Result<File>>,
}

/// If other watchers send the same `frames`, sends as much as the socket takes at once, and tells
/// how much that was. `pieces` are the frames and their framing.
pub async fn send<T: Socket>(
    io: &SharedIo<T>,
    frames: &[Bytes],
    pieces: &[IoSlice<'_>],
) -> Option<usize> {
    io.with(|io| io.plain().map(drop))?;
    let chunk = match SharedChunk::find(frames) {
        Some(chunk) => chunk,
        None => {
            let chunk = SharedChunk::offer(frames);
            // It lives only until the other watchers that are awake have had their turn.
            yield_now().await;
            chunk.file.get()?;
            chunk
        }
    };
    let file = chunk.file.get_or_init(|| {
        let mut file = File::from(memfd_create("nsmux-chunk", MFdFlags::MFD_CLOEXEC)?);
        // If this writes only a part, the caller sends the rest.
        file.write_vectored(pieces).map(|_| file)
    });
    let (file, length) = (file.as_ref().ok()?, pieces.iter().map(|it| it.len()).sum());
    io.with(|io| sendfile(io.plain()?, file, Some(&mut 0), length).ok())
}

impl SharedChunk {
    fn find(frames: &[Bytes]) -> Option<Arc<Self>> {
        let is_same = |chunk: &Arc<Self>| {
            chunk.frames.len() == frames.len()
                && (chunk.frames.iter().zip(frames)).all(|(a, b)| ptr::eq::<[u8]>(&**a, &**b))
        };
        LATEST.with_borrow(|latest| latest.iter().filter_map(Weak::upgrade).find(is_same))
    }

    fn offer(frames: &[Bytes]) -> Arc<Self> {
        let chunk = Arc::new(Self {
            frames: frames.to_vec(),
            file: OnceLock::new(),
        });
        LATEST.with_borrow_mut(|latest| {
            latest.truncate(REMEMBERED - 1);
            latest.push_front(Arc::downgrade(&chunk));
        });
        chunk
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    use super::*;

    impl Socket for TcpStream {
        fn plain(&self) -> Option<&TcpStream> {
            Some(self)
        }
    }

    /// Sends the batches together, each on a connection of its own, and gives what arrives there.
    async fn shared_parts(batches: &[&[Bytes]]) -> Vec<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut clients, mut servers) = (Vec::new(), Vec::new());
        for _ in batches {
            clients.push(TcpStream::connect(listener.local_addr().unwrap()).await);
            servers.push(SharedIo::new(listener.accept().await.unwrap().0));
        }
        let sends = servers.iter_mut().zip(batches).map(async |(io, frames)| {
            let pieces = Vec::from_iter(frames.iter().map(|frame| IoSlice::new(frame)));
            let sent = send(io, frames, &pieces).await;
            io.shutdown().await.unwrap();
            sent.unwrap_or(0)
        });
        let mut parts = Vec::new();
        for (client, sent) in clients.into_iter().zip(join_all(sends).await) {
            let part = parts.push_mut(String::new());
            assert_eq!(client.unwrap().read_to_string(part).await.unwrap(), sent);
        }
        parts
    }

    #[tokio::test]
    async fn only_the_very_same_frames_are_shared_and_none_are_kept() {
        let [a, b, c] = ["a", "bb", "cc"].map(|text| Bytes::from(text.to_owned()));
        let (ab, ac) = ([a.clone(), b.clone()], [a.clone(), c]);
        let shorter = [a, b.slice(..1)];
        let parts = shared_parts(&[&ab, &ac, &ab[..1], &ab, &shorter, &ac]).await;
        assert_eq!(parts, ["abb", "acc", "", "abb", "", "acc"]);

        assert_eq!(shared_parts(&[&ab]).await, [""]);
        drop((ab, shorter));
        assert!(b.is_unique());
    }
}
