//! Answers a list: from memory, from a fresh snapshot, or from one at a given revision.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use super::{
    failure::Failure,
    memory::oldest,
    pages::PageKey,
    query::{Query, try_again},
    running::Running,
    snapshot::{Listed, Versioning},
};
use crate::{
    merge::{Key, Ledger, Object, Rv, Snapshot, Ticket},
    wire::{ContinueToken, ListChunks, ListMeta, ListOptions, Match, Status, Version},
};

pub struct ListReply {
    pub chunks: ListChunks<Page>,
    pub warnings: Vec<String>,
}

/// Part of a snapshot.
pub struct Page {
    listed: Arc<Listed>,
    range: Range<usize>,
}

impl AsRef<[Object]> for Page {
    fn as_ref(&self) -> &[Object] {
        self.listed
            .snapshot
            .objects
            .get(self.range.clone())
            .unwrap_or_default()
    }
}

impl Query {
    pub async fn list(self: &Arc<Self>, options: &ListOptions) -> Result<ListReply, Failure> {
        let exact = options.version_match == Some(Match::Exact);
        match (&options.continue_token, options.resource_version) {
            (Some(token), _) => self.next_page(token, options).await,
            // client-go with a page size lists again at the very revision that its watch was refused,
            // and would go round in circles until etcd has compacted it.
            (None, Version::At(rv)) if exact && options.limit.is_some() && self.was_refused(rv) => {
                Err(Status::expired("too old resource version: no watch can follow a list at it; list again without one").into())
            }
            (None, Version::At(rv)) if exact => {
                let (listed, ticket) = self.list_at(rv, None).await?;
                Ok(self.page(listed, &ticket, None, options))
            }
            (None, version) => self.list_current(version, options).await,
        }
    }

    async fn list_current(
        self: &Arc<Self>,
        version: Version,
        options: &ListOptions,
    ) -> Result<ListReply, Failure> {
        // As in the API server, a list from memory is not paged.
        let paged = matches!(version, Version::At(_)) && options.limit.is_some();
        let take =
            |ledger: &mut Ledger| Some((ledger.list_from_store(self.id, oldest(version))?, ()));
        if !paged && let Some(stored) = self.remember(version, take).await? {
            return Ok(self.whole(stored.listed, Some(&stored.running)));
        }
        let (fresh, watchable) = self.fresh_cut(oldest(version)).await?;
        if watchable {
            self.prepare_to_remember(version, &fresh).await;
        }
        Ok(match version {
            Version::Any => self.whole(fresh.listed, None),
            _ => self.page(fresh.listed, &fresh.ticket, None, options),
        })
    }

    fn was_refused(&self, rv: Rv) -> bool {
        let refused = *self.refused.lock();
        Some(rv) <= refused && rv < self.mux.state.lock().ledger.floor_of(self.id)
    }

    pub(super) fn warnings(&self, served_from: Option<&Running>) -> Vec<String> {
        self.mux
            .skip_warning()
            .into_iter()
            .chain(served_from.and_then(Running::warning))
            .collect()
    }

    async fn next_page(
        &self,
        token: &ContinueToken,
        options: &ListOptions,
    ) -> Result<ListReply, Failure> {
        let (listed, ticket) = match token.rv {
            None => self
                .fresh_cut(Rv(0))
                .await
                .map(|(fresh, _)| (fresh.listed, fresh.ticket))?,
            Some(rv) => match self.list_at(rv, Some(token.members)).await {
                Ok((listed, ticket)) if listed.versioning == Versioning::Exact => (listed, ticket),
                Err(failure) if !failure.is_expired() => return Err(failure),
                _ => return Err(too_old(token).into()),
            },
        };
        if self.fingerprint(&ticket) != token.members {
            return Err(Status::expired(
                "the set of namespaces changed since the first page; start the list again",
            )
            .into());
        }
        Ok(self.page(listed, &ticket, Some(&token.after), options))
    }

    async fn list_at(
        &self,
        rv: Rv,
        held_for: Option<u64>,
    ) -> Result<(Arc<Listed>, Ticket), Failure> {
        const TRIES: usize = 5;
        for _ in 0..TRIES {
            let ticket = self.ticket().await?;
            // The floor must not be taken from a revision later than this list.
            if self.mux.state.lock().ledger.needs_revision(rv) {
                self.revision(&ticket).await?;
            }
            let members = held_for.filter(|members| *members == self.fingerprint(&ticket));
            let held = members.and_then(|members| {
                self.mux.context.pages.get(PageKey {
                    query: self.serial,
                    members,
                    rv,
                })
            });
            let listed = match held {
                Some(listed) => listed,
                None => self.read_at(&ticket, rv).await?,
            };
            if listed.rv().is_none_or(|cut| self.force_cut(&ticket, cut)) {
                return Ok((listed, ticket));
            }
        }
        Err(try_again("no steady snapshot could be read, as the set kept changing").into())
    }

    fn whole(&self, listed: Arc<Listed>, served_from: Option<&Running>) -> ListReply {
        let meta = ListMeta {
            rv: listed.rv(),
            ..ListMeta::default()
        };
        let range = 0..listed.snapshot.objects.len();
        let chunks = listed.codec.clone().list(meta, Page { listed, range });
        ListReply {
            chunks,
            warnings: self.warnings(served_from),
        }
    }

    fn page(
        &self,
        listed: Arc<Listed>,
        ticket: &Ticket,
        after: Option<&Key>,
        options: &ListOptions,
    ) -> ListReply {
        let Snapshot { rv, objects } = &listed.snapshot;
        let start = after.map_or(0, |after| {
            objects.partition_point(|object| object.key <= *after)
        });
        // A server may ignore the limit. Without an exact revision there is no going back to a page.
        let limit = options
            .limit
            .filter(|_| listed.versioning == Versioning::Exact);
        let end = limit.map_or(objects.len(), |limit| {
            objects.len().min(start.saturating_add(limit.get()))
        });
        let mut meta = ListMeta {
            rv: listed.rv(),
            ..ListMeta::default()
        };

        let key = || PageKey {
            query: self.serial,
            members: self.fingerprint(ticket),
            rv: *rv,
        };
        let last = objects
            .get(start..end)
            .and_then(<[Object]>::last)
            .filter(|_| end < objects.len());
        if let Some(last) = last {
            let key = key();
            meta.continue_token = Some(ContinueToken {
                rv: Some(*rv),
                after: last.key.clone(),
                members: key.members,
            });
            let unfiltered = options.label_selector.is_empty() && options.field_selector.is_empty();
            meta.remaining = unfiltered.then_some(objects.len() - end);
            self.mux.context.pages.hold(key, listed.clone());
        } else if after.is_some() {
            self.mux.context.pages.release(key());
        }
        let chunks = listed.codec.clone().list(
            meta,
            Page {
                listed,
                range: start..end,
            },
        );
        ListReply {
            chunks,
            warnings: self.warnings(None),
        }
    }

    /// Tells whether two pages cover the same part of the cluster, also across a restart.
    fn fingerprint(&self, ticket: &Ticket) -> u64 {
        let mut hasher = DefaultHasher::new();
        ticket.members.hash(&mut hasher);
        if let Some(scope) = &self.mux.state.lock().scope {
            (&scope.label_selector, &scope.field_selector).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn too_old(token: &ContinueToken) -> Status {
    let mut status = Status::expired(
        "the list that this continue token belongs to can no longer be read; start it again, or use \
         the token in this reply to get the rest as it is now, which may not match the earlier pages",
    );
    status.continue_token = Some(
        ContinueToken {
            rv: None,
            ..token.clone()
        }
        .encode(),
    );
    status
}
