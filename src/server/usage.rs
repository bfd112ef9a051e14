//! Notes the namespaces where a request has succeeded, for discovery to try.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::state::used;

/// Clients choose the names, so their number is bounded.
const MAX_NAMES: usize = 100;

pub struct Usage {
    server: String,
    noted: Mutex<BTreeSet<String>>,
}

impl Usage {
    pub fn new(server: &str) -> Self {
        Self {
            server: server.into(),
            noted: Mutex::default(),
        }
    }

    /// Returns once the note is written, since a short command's process ends with its reply.
    pub async fn note(&self, namespace: &str) {
        let is_new = {
            let mut noted = self.noted.lock();
            noted.len() < MAX_NAMES && noted.insert(namespace.into())
        };
        if is_new {
            let (server, namespace) = (self.server.clone(), namespace.to_owned());
            let _ = tokio::task::spawn_blocking(move || used::note(&server, &namespace)).await;
        }
    }
}
