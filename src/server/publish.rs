//! Keeps the files in the state folder true while sets, certificates and tokens change.

use std::{fs, sync::Arc, time::Duration};

use super::guard::Secured;
use crate::{
    sets::{Sets, WriteGate},
    state::{
        self, Folder, Readers,
        edits::Edits,
        kubeconfig::{Kubeconfig, Tls},
    },
    upstream::{Upstream, certificate_pem},
};

/// Mounted files change by a swap of symlinks, which only polling sees.
const POLL: Duration = Duration::from_secs(2);

pub struct Publisher {
    pub folder: Folder,
    pub url: String,
    pub upstream: Upstream,
    pub sets: Sets,
    /// With nsmux's own token.
    pub tls: Option<(Secured, String)>,
    /// The folder stands in for the service account's, in containers that may have other UIDs.
    pub is_shared_with_pod: bool,
}

impl Publisher {
    /// The kubeconfig comes last, so that whoever waits for it finds the rest.
    pub fn publish(&self) -> anyhow::Result<()> {
        let tls = self.tls.as_ref();
        let certificate = tls.map(|(secured, _)| secured.certificates.current());
        if let Some(((secured, _), certificate)) = tls.zip(certificate.as_ref()) {
            secured.tokens.remember(&self.folder)?;
            let mut bundle = certificate.ca_pem.clone();
            let authorities = self.upstream.authorities();
            bundle.extend(authorities.iter().map(|der| certificate_pem(der)));
            self.folder
                .publish(state::CA_BUNDLE, &bundle, Readers::All)?;
        }
        self.remember_members()?;
        let view = self.sets.current();
        let kubeconfig = Kubeconfig {
            url: &self.url,
            namespace: self.upstream.namespace(),
            upstream: self.upstream.context(),
            is_overridden: self.upstream.is_overridden(),
            taken: self.upstream.names_in_use(),
            sets: view.set_names().collect(),
            default_set: view.default_set(),
            tls: tls
                .zip(certificate.as_ref())
                .map(|((_, token), certificate)| Tls {
                    ca_pem: &certificate.ca_pem,
                    server_name: certificate.server_name.as_deref(),
                    token,
                }),
        };
        self.publish_kubeconfig(&kubeconfig)
    }

    /// The file is left alone until nsmux has something new to say, so that edits to it last.
    fn publish_kubeconfig(&self, kubeconfig: &Kubeconfig) -> anyhow::Result<()> {
        let readers = match self.tls.is_some() && !self.is_shared_with_pod {
            true => Readers::Owner,
            false => Readers::All,
        };
        let (folder, unedited) = (&self.folder, kubeconfig.render(&Edits::default()));
        let is_there = folder.published(state::KUBECONFIG, readers).is_some();
        if is_there && folder.read_private(state::UNEDITED)?.as_ref() == Some(&unedited) {
            return Ok(());
        }
        let edits = self.edits()?;
        if edits.has_others {
            let path = folder.path().join(state::KUBECONFIG);
            tracing::warn!(
                "writing {} anew; of the changes made to it, only the current context and the namespaces are kept",
                path.display()
            );
        }
        folder.publish(state::KUBECONFIG, &kubeconfig.render(&edits), readers)?;
        folder.write_private(state::UNEDITED, &unedited)
    }

    /// What others have changed in the kubeconfig.
    pub fn edits(&self) -> anyhow::Result<Edits> {
        let present = fs::read_to_string(self.folder.path().join(state::KUBECONFIG)).ok();
        let both = self.folder.read_private(state::UNEDITED)?.zip(present);
        Ok(both
            .map(|(unedited, present)| Edits::between(&unedited, &present))
            .unwrap_or_default())
    }

    /// A sidecar can restart beside an app that goes on, so it must know who has left meanwhile.
    /// Elsewhere a new start with fewer namespaces is a new choice.
    fn lasting_gate(&self) -> Option<&WriteGate> {
        self.sets.write_gate().filter(|_| self.is_shared_with_pod)
    }

    pub fn recall_members(&self) -> anyhow::Result<()> {
        if let Some(gate) = self.lasting_gate()
            && let Some(text) = self.folder.read_private(state::MEMBERS)?
        {
            gate.recall(serde_json::from_str(&text).unwrap_or_default());
        }
        Ok(())
    }

    fn remember_members(&self) -> anyhow::Result<()> {
        let Some(gate) = self.lasting_gate() else {
            return Ok(());
        };
        let text = serde_json::to_string(&gate.history())?;
        if self.folder.read_private(state::MEMBERS)?.as_ref() != Some(&text) {
            self.folder.write_private(state::MEMBERS, &text)?;
        }
        Ok(())
    }

    fn refresh(&self) -> anyhow::Result<()> {
        let tls = self.tls.as_ref();
        let reloaded = tls.map_or(Ok(()), |(secured, _)| secured.certificates.reload());
        self.publish().and(reloaded)
    }

    pub async fn keep_publishing(self: Arc<Self>) {
        let mut views = self.sets.subscribe();
        let mut logged = None;
        loop {
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = tokio::time::sleep(POLL) => {}
            }
            self.upstream.follow_login().await;
            let this = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || this.refresh()).await else {
                return;
            };
            let problem = outcome.err().map(|error| format!("{error:#}"));
            if let Some(new) = problem.as_ref().filter(|_| problem != logged) {
                tracing::warn!("{new}");
            }
            logged = problem;
        }
    }
}
