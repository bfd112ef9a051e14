//! `--empty` and `--static`: objects from the configuration, for a kind that may not be listed.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    item::{Item, Selector},
    objects::Objects,
    present::joined,
};
use crate::{
    cache::{
        ApiServer, At, Backing, Events, ListerWatcher, Pieces, QuerySpec, Reading, Scope,
        in_one_piece, may,
    },
    object::{Rv, Source},
    sets::{Sets, View, WhenForbidden},
    wire::{Resource, Status},
};

pub struct Configured {
    api_server: Arc<ApiServer>,
    sets: Sets,
    objects: Arc<Objects>,
}

/// Whether `--empty` or `--static` answers when upstream refuses this verb.
pub fn has_stand_in(view: &View, resource: &Resource, verb: &str) -> bool {
    let kind = view.cluster_kind(resource);
    resource.supports(verb) && kind.is_some_and(|kind| kind.when_forbidden != WhenForbidden::Fail)
}

impl Configured {
    pub fn backing(api_server: Arc<ApiServer>, sets: Sets, resource: &Arc<Resource>) -> Backing {
        let objects = Arc::new(Objects::new(["metadata.name", "metadata.namespace"]));
        let resource = resource.clone();
        Backing {
            upstream: Arc::new(Self {
                api_server,
                sets: sets.clone(),
                objects,
            }),
            scope: Box::new(move || {
                has_stand_in(&sets.current(), &resource, "list").then(Scope::whole_cluster)
            }),
            is_stand_in: true,
        }
    }
}

impl ListerWatcher for Configured {
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        _: &'a Source,
        at: At<'a>,
        _limit: Option<usize>,
    ) -> Pieces<'a> {
        if at == At::Latest {
            load(&self.objects, &self.sets, &spec.resource);
        }
        in_one_piece(std::future::ready(self.objects.list(spec, at)))
    }

    fn watch<'a>(
        &'a self,
        spec: &'a QuerySpec,
        all: &'a Source,
        from: Rv,
        timeout: Duration,
    ) -> Reading<'a, Events> {
        let (objects, sets, resource) = (
            self.objects.clone(),
            self.sets.clone(),
            spec.resource.clone(),
        );
        let upkeep = async move {
            let mut views = sets.subscribe();
            loop {
                load(&objects, &sets, &resource);
                if views.changed().await.is_err() {
                    return Status::unavailable("nsmux is shutting down").into();
                }
            }
        };
        Box::pin(async move {
            let events = self.objects.watch(spec, from, timeout, upkeep)?;
            // Asked at each renewal, so that a right that is granted later takes effect.
            match may(
                &*self.api_server,
                "list",
                &QuerySpec::everything(spec.resource.clone()),
                all,
            )
            .await
            {
                Ok(true) => Err(Status::expired("the real objects may be listed now").into()),
                Ok(false) | Err(_) => Ok(events),
            }
        })
    }

    fn advance_to(&self, rv: Rv) {
        self.objects.advance_to(rv);
    }
}

fn load(objects: &Objects, sets: &Sets, resource: &Resource) {
    // The view is read under the objects' lock, so that an older one never follows a newer.
    objects.edit(|state| {
        let view = sets.current();
        let given = match view.cluster_kind(resource).map(|kind| kind.when_forbidden) {
            None | Some(WhenForbidden::Fail) => return,
            Some(WhenForbidden::Empty) => Arc::default(),
            Some(WhenForbidden::Static(objects)) => objects,
        };
        // In this order the codec takes them for custom resources, and lists keep their type.
        let type_meta = json!({"apiVersion": resource.api_version(), "kind": resource.kind});
        let items = given
            .iter()
            .map(|object| Item::made_up(joined([type_meta.clone(), object.clone()])));
        let selector = Selector::configured(&view, resource);
        state.replace(items.filter(|item| selector.admits(item)).collect());
    });
}
