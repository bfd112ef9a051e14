//! What a stand-in's list shows can be read by name.

use std::sync::Arc;

use serde_json::Value;

use super::{
    item::{Item, Selector},
    namespaces::{GET_TIMEOUT, in_time, minimal, real},
    present::Presenter,
};
use crate::{
    cache::{ApiServer, At, ListerWatcher, QuerySpec, ReadError, join_pieces, may},
    object::{Namespace, Source},
    sets::{Members, View, WhenForbidden},
    wire::{Format, Offer, Resource, Shape, Status},
};

/// Whether something stands in for the kind, and would not show an object of this name.
pub fn lacks_name(view: &View, set: &str, resource: &Resource, name: &str) -> bool {
    if view.virtual_namespaces() && resource.is_namespaces() {
        return !view
            .members(set)
            .is_some_and(|members| members.contains(name));
    }
    match view.cluster_kind(resource).map(|kind| kind.when_forbidden) {
        None | Some(WhenForbidden::Fail) => false,
        Some(WhenForbidden::Empty) => true,
        Some(WhenForbidden::Static(objects)) => named(&objects, name).is_none(),
    }
}

fn named<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    (objects.iter()).find(|object| {
        object
            .pointer("/metadata/name")
            .is_some_and(|own| own == name)
    })
}

/// The reply in JSON, or `None` if upstream's 403 stands. It never becomes a 404, which would have
/// the garbage collector delete what the object owns.
pub async fn read_by_name(
    api_server: &ApiServer,
    view: &View,
    set: &str,
    resource: &Arc<Resource>,
    name: &str,
    offers: &[Offer],
) -> Result<Option<Value>, Status> {
    let mut encodings = offers.iter().map(|offer| offer.encoding);
    let Some(encoding) = encodings.clone().find(|one| one.format == Format::Json) else {
        return Ok(None);
    };
    let spec = QuerySpec::everything(resource.clone());
    let item = if view.virtual_namespaces() && resource.is_namespaces() {
        namespace(api_server, &spec, view.members(set), name).await?
    } else {
        static_object(api_server, &spec, view, name).await?
    };
    // The collector reads an owner's metadata, and takes another UID to mean that it is gone. It
    // would also accept the whole object. A UID in a static file may be out of date.
    let needs_real_uid = encodings.any(|one| matches!(one.shape, Shape::Metadata(_)));
    let item = item.filter(|item| item.real_rv.is_some() || !needs_real_uid);
    let item = item.filter(|item| Selector::configured(view, resource).admits(item));
    let presenter = Presenter::new(resource, encoding)?;
    Ok(item.map(|item| presenter.reply(&item)))
}

async fn namespace(
    api_server: &ApiServer,
    spec: &QuerySpec,
    members: Option<Members>,
    name: &str,
) -> Result<Option<Item>, Status> {
    let Some(members) = members.filter(|members| members.contains(name)) else {
        return Ok(None);
    };
    let source = Source::Name(name.into());
    let list = in_time(
        GET_TIMEOUT,
        join_pieces(api_server.list(spec, &source, At::Latest, None)),
    )
    .await;
    match list.and_then(|list| list.objects.first().map(real).transpose()) {
        Ok(item) => Ok(item),
        Err(ReadError::Rejected(Status { code: 403, .. })) => {
            Ok(matches!(members, Members::Named(_)).then(|| minimal(&Namespace::new(name))))
        }
        Err(ReadError::Rejected(status) | ReadError::Lost(status)) => Err(status),
        Err(ReadError::OverBudget(full)) => Err(full.into()),
        Err(ReadError::Unreadable(why)) => Err(Status::bad_gateway(format!(
            "nsmux cannot read the namespace {name}: {why}"
        ))),
    }
}

async fn static_object(
    api_server: &ApiServer,
    spec: &QuerySpec,
    view: &View,
    name: &str,
) -> Result<Option<Item>, Status> {
    let kind = view.cluster_kind(&spec.resource);
    let Some(WhenForbidden::Static(objects)) = kind.map(|kind| kind.when_forbidden) else {
        return Ok(None);
    };
    let Some(object) = named(&objects, name) else {
        return Ok(None);
    };
    // Where the real objects may be listed, nothing stands in for them.
    let is_shown = !may(api_server, "list", spec, &Source::all()).await?;
    Ok(is_shown.then(|| Item::made_up(object.clone())))
}
