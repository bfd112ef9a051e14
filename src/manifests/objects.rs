//! Withholds the objects that are not known to be harmless.

use super::{
    Notes,
    document::Document,
    gate::Gate,
    guard,
    kinds::{self, is_webhook_configuration},
    promise::Promise,
    rbac, webhooks,
    workload::Workload,
};
use crate::wire::Resource;

/// Whether the tenant applies it, so that the cluster's RBAC is its judge. An install cannot do
/// without such objects as another project's Certificate.
pub fn is_left_to_rbac(document: &Document, promise: &Promise) -> bool {
    let (kinds, tenancy) = (promise.kinds, promise.tenancy);
    let is_built_in = |kind: &Resource| kinds.is_built_in(&kind.group, &kind.plural);
    let is_within = (document.namespace()).is_none_or(|namespace| tenancy.holds(namespace));
    is_within
        && !kinds.is_cluster_scoped(document)
        && (document.namespace().is_none()
            || !kinds.of(document).is_some_and(is_built_in)
            || promise.object(document).is_none())
}

/// What passes the gate, with webhooks narrowed. RBAC objects pass as they are.
pub fn withhold(
    input: Vec<Document>,
    gate: &mut Gate,
    notes: &mut Notes,
) -> anyhow::Result<Vec<Document>> {
    let (mut kept, mut withheld) = (Vec::new(), Vec::new());
    for mut document in input.into_iter().filter(|one| !guard::has_guards_name(one)) {
        let is_judged_in_parts = rbac::is_role(&document)
            || rbac::is_binding(&document)
            || is_webhook_configuration(&document);
        let excess = (gate.promise.object(&document))
            .filter(|_| !is_judged_in_parts && !is_left_to_rbac(&document, &gate.promise));
        match excess.filter(|excess| !gate.is_granted(excess)) {
            None => {
                webhooks::narrow(&mut document, gate)?;
                kept.push(document);
            }
            Some(excess) if kinds::converts(&document) => gate.require(
                excess,
                "Its CRDs have conversion webhooks, which no selector limits to a tenant.".into(),
                "Or switch off conversion, or the older versions, in the vendor's settings.",
            ),
            Some(excess) if kinds::is_api_service(&document) => gate.require(
                excess,
                format!("It serves an API of its own, through {document}."),
                "Or switch that API off in the vendor's settings.",
            ),
            Some(excess) => {
                gate.withhold(excess, &document);
                withheld.push(document);
            }
        }
    }
    for document in &mut kept {
        mend_classes(document, &withheld, gate, notes)?;
    }
    Ok(kept)
}

/// The API server refuses a pod that names a class which does not exist.
fn mend_classes(
    document: &mut Document,
    withheld: &[Document],
    gate: &mut Gate,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let Some(workload) = Workload::of(document) else {
        return Ok(());
    };
    let class = |kind, key| {
        let name = workload.text(&["spec", key])?;
        (withheld.iter()).find(|one| one.kind() == kind && one.name() == name)
    };
    if let Some(class) = class("RuntimeClass", "runtimeClassName")
        && let Some(excess) = gate.promise.object(class)
    {
        let remedy = "Or name one of the cluster's classes in the vendor's settings.";
        gate.require(excess, format!("{document} runs in {class}."), remedy);
    }
    if let Some(class) = class("PriorityClass", "priorityClassName") {
        notes.insert(format!(
            "{document} runs without its {class}, which is withheld"
        ));
        let path = workload.path(&["spec", "priorityClassName"]);
        document.remove(&path);
    }
    Ok(())
}
