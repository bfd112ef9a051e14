//! What a right means to the administrator who grants it, and to the program that lacks it.

use super::{
    GROUP,
    rights::{Right, Rights, Target},
};

pub const ADMISSION: &str = "admissionregistration.k8s.io";
const CERTIFICATES: &str = "certificates.k8s.io";
const CHANGES: &[&str] = &["create", "update", "patch", "delete", "deletecollection"];

/// The kinds whose objects make the API server call out, and so hold a `caBundle`.
pub const CA_BUNDLE_KINDS: [(&str, &str); 4] = [
    (ADMISSION, "mutatingwebhookconfigurations"),
    (ADMISSION, "validatingwebhookconfigurations"),
    ("apiextensions.k8s.io", "customresourcedefinitions"),
    ("apiregistration.k8s.io", "apiservices"),
];

/// A group, some of its resources, verbs, and what to say about them.
type Entry = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
    &'static str,
);

/// At cluster scope these amount to much more than they seem to.
#[rustfmt::skip]
const DANGERS: &[Entry] = &[
    (GROUP, &["clusterroles", "roles"], &["escalate", "bind"], "can make itself the cluster's administrator"),
    ("", &["users", "groups", "serviceaccounts"], &["impersonate"], "can act as others, with all their rights"),
    (GROUP, &["clusterroles", "clusterrolebindings", "roles", "rolebindings"], CHANGES, "writes RBAC, so it can pass its rights on and take away anybody's"),
    (ADMISSION, &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"], CHANGES, "can have every tenant's writes, Secrets too, sent to a server of its own"),
    (ADMISSION, &["mutatingadmissionpolicies", "mutatingadmissionpolicybindings", "validatingadmissionpolicies", "validatingadmissionpolicybindings"], CHANGES, "can change or block every tenant's writes"),
    ("apiextensions.k8s.io", &["customresourcedefinitions"], CHANGES, "can read or destroy every tenant's objects of those kinds"),
    ("apiregistration.k8s.io", &["apiservices"], CHANGES, "can take over an API for the whole cluster"),
    ("", &["secrets"], &["get", "list", "watch"], "reads Secrets, and so other accounts' tokens"),
    ("", &["pods", "pods/exec", "serviceaccounts/token"], &["create"], "can act as other accounts"),
    ("apps", &["daemonsets", "deployments", "statefulsets"], &["create", "update", "patch"], "can act as other accounts"),
    ("", &["nodes/proxy"], &["get", "create"], "can run commands in every pod"),
    ("", &["nodes", "nodes/status"], CHANGES, "can move or stop every tenant's pods"),
    ("", &["persistentvolumes"], CHANGES, "can mount a node's files or another tenant's volume"),
    ("", &["namespaces", "namespaces/status", "namespaces/finalize"], CHANGES, "changes namespaces, whose labels govern Pod Security, webhooks and network policies"),
    (CERTIFICATES, &["certificatesigningrequests/approval"], CHANGES, "can approve certificates, which may be for any user"),
    ("coordination.k8s.io", &["leases"], CHANGES, "can hold the Lease that another tenant's copy waits for; let it elect its leader in its own namespace"),
    ("storage.k8s.io", &["storageclasses", "csidrivers", "volumeattachments"], CHANGES, "changes every tenant's storage"),
];

/// The same for rights within the tenant's own namespaces.
#[rustfmt::skip]
const LOCAL_DANGERS: &[Entry] = &[
    (GROUP, &["roles", "clusterroles"], &["escalate", "bind"], "can give itself any right there, over quotas and the Namespace's labels too"),
    ("", &["resourcequotas", "limitranges"], CHANGES, "can lift the quotas there"),
    (GROUP, &["roles", "rolebindings"], CHANGES, "writes RBAC there, so it can pass its rights on"),
];

/// A program that asks for these does not work without them.
#[rustfmt::skip]
const NEEDS: &[Entry] = &[
    ("authentication.k8s.io", &["tokenreviews"], &["create"], "to learn who calls it"),
    ("authorization.k8s.io", &["subjectaccessreviews"], &["create"], "to learn what its callers may do"),
    ("cert-manager.io", &["signers"], &["approve"], "or no certificate is issued"),
];

fn look_up(table: &[Entry], right: &Right) -> Option<&'static str> {
    let applies = |(group, resources, verbs, _): &&Entry| {
        (resources.iter()).any(|resource| right.target.covers(group, resource))
            && verbs.iter().any(|verb| right.allows(verb))
    };
    table.iter().find(applies).map(|entry| entry.3)
}

pub fn danger(right: &Right) -> Option<&'static str> {
    let reaches_debugging = |url: &str| {
        let prefix = url.strip_suffix('*');
        let covers = |path: &str| prefix.is_some_and(|prefix| path.starts_with(prefix));
        (["/debug/", "/logs/"].iter()).any(|path| covers(path) || url.starts_with(path))
    };
    match &right.target {
        Target::Url(url) if reaches_debugging(url) => {
            Some("reaches the API server's logs and debugging endpoints")
        }
        _ => look_up(DANGERS, right),
    }
}

pub fn changes_objects(right: &Right) -> bool {
    let is_stored = |(_, plural, _): (&str, &str, &str)| !plural.ends_with("reviews");
    right.target.parts().is_some_and(is_stored) && CHANGES.iter().any(|verb| right.allows(verb))
}

pub fn local_danger(right: &Right) -> Option<&'static str> {
    look_up(LOCAL_DANGERS, right)
}

/// Why the holder of `all` cannot do without this one of them.
pub fn need(right: &Right, all: &Rights) -> Option<String> {
    if right
        .target
        .parts()
        .is_some_and(|(_, plural, _)| plural == "*")
    {
        return None;
    }
    if let Some(why) = look_up(NEEDS, right) {
        return Some(format!("REQUIRED, {why}"));
    }
    let (group, plural, _) = right.target.parts().filter(|_| right.lists())?;
    let option = match (group, plural) {
        _ if all.on(group, plural).all(|right| right.only_reads()) => "--stand-ins",
        ("", "namespaces") => "--virtual-namespaces",
        _ => "--empty or --static",
    };
    Some(format!(
        "REQUIRED by a program that watches these, unless {option} answers for them"
    ))
}

pub fn holds_ca_bundles(right: &Right) -> bool {
    let parts = right.target.parts();
    parts.is_some_and(|(group, plural, _)| CA_BUNDLE_KINDS.contains(&(group, plural)))
}
