//! The one judge of what an install may give a tenant: what the built-in `admin` role in their
//! namespaces does, the install's own namespaced kinds there, and a short list of harmless things.
//!
//! It knows only what is harmless. All else is an [`Excess`], so that nobody has to foresee it.

mod admin;

use std::collections::HashSet;

use indexmap::IndexSet;
use serde_json::Value;

use super::{
    document::Document,
    kinds::{self, CA_BUNDLE_KINDS, DEFINITIONS, Kinds},
    rbac::{self, AUTHENTICATION_MAP, Grantee, Right, Target, WRITES, aggregate},
    tenancy::Tenancy,
};

/// The subresources of a custom kind.
pub const SUBRESOURCES: [&str; 3] = ["status", "scale", "finalizers"];

/// These store nothing, and only answer a question.
const REVIEWS: [(&str, &str); 5] = [
    ("authentication.k8s.io", "tokenreviews"),
    ("authentication.k8s.io", "selfsubjectreviews"),
    ("authorization.k8s.io", "subjectaccessreviews"),
    ("authorization.k8s.io", "selfsubjectaccessreviews"),
    ("authorization.k8s.io", "selfsubjectrulesreviews"),
];

/// Every service account holds these roles already.
const PUBLIC_ROLES: [&str; 4] = [
    "system:basic-user",
    "system:discovery",
    "system:public-info-viewer",
    "system:service-account-issuer-discovery",
];
/// What `system:discovery` lets everybody read.
const PUBLIC_URLS: &str =
    "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/";

/// Something beyond the promise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Excess {
    /// The name by which `--grant` approves it. None for what has no bounds, such as a wildcard.
    pub grant: Option<String>,
    /// Completes "it lets the tenant".
    pub allows: String,
}

impl Excess {
    pub fn named(grant: String, allows: String) -> Self {
        let grant = Some(grant).filter(|grant| !grant.contains('*'));
        Self { grant, allows }
    }

    pub fn unbounded(allows: impl Into<String>) -> Self {
        let (grant, allows) = (None, allows.into());
        Self { grant, allows }
    }
}

/// Where a right takes effect.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place<'a> {
    /// In namespaces of the tenant's.
    Tenant,
    /// In somebody else's namespace.
    Foreign(&'a str),
    Cluster,
    /// Wherever anybody holds a role that this one becomes part of, which may be for viewers.
    Aggregated {
        for_viewers: bool,
    },
}

pub struct Promise<'a> {
    pub tenancy: &'a Tenancy,
    pub kinds: &'a Kinds,
    /// The install's webhook configurations, CRDs and APIServices, as resource and name.
    own_objects: IndexSet<(Target, String)>,
    own_cluster_roles: HashSet<String>,
}

impl<'a> Promise<'a> {
    pub fn new(tenancy: &'a Tenancy, kinds: &'a Kinds, documents: &[Document]) -> Self {
        let own_object = |document: &Document| {
            let kind = kinds.of(document)?;
            let target = Target::resource(&kind.group, &kind.plural);
            holds_ca_bundles(&target).then(|| (target, document.name().to_owned()))
        };
        let cluster_roles = documents.iter().filter(|one| rbac::is_cluster_role(one));
        Self {
            tenancy,
            kinds,
            own_objects: documents.iter().filter_map(own_object).collect(),
            own_cluster_roles: cluster_roles.map(|role| role.name().into()).collect(),
        }
    }

    /// The names of the install's objects of a kind that holds a `caBundle`.
    pub fn own_names(&self, target: &Target) -> Vec<String> {
        let own = self.own_objects.iter().filter(|(of, _)| of == target);
        own.map(|(_, name)| name.clone()).collect()
    }

    /// Of a Role's or a binding's rights, or of those of a ClusterRole that nothing binds.
    pub fn place_of<'d>(&self, document: &'d Document) -> Place<'d> {
        let labels = aggregate::labels(document);
        let is_for_writers = |label: &&str| {
            let role = label.strip_prefix(aggregate::LABEL_PREFIX);
            matches!(role, Some("admin" | "edit"))
        };
        match (document.kind(), document.namespace()) {
            ("ClusterRoleBinding", _) => Place::Cluster,
            ("ClusterRole", _) if labels.is_empty() => Place::Tenant,
            ("ClusterRole", _) => Place::Aggregated {
                for_viewers: !labels.iter().all(is_for_writers),
            },
            (_, Some(namespace)) if !self.tenancy.holds(namespace) => Place::Foreign(namespace),
            _ => Place::Tenant,
        }
    }

    /// Whether a Role can grant it. The API server counts a Namespace as lying in itself, and asks
    /// about `bind` where the RoleBinding is made.
    pub fn is_local(&self, right: &Right) -> bool {
        match right.target.parts() {
            Some(("", "namespaces", _)) => true,
            Some((rbac::GROUP, "clusterroles", "")) => right.verb == "bind",
            Some((group, plural, _)) => self.kinds.by_plural(group, plural).namespaced,
            None => !matches!(right.target, Target::Url(_)),
        }
    }

    /// `is_guarded` says whether nsmux's admission policy limits this holder's use of it.
    pub fn right(&self, right: &Right, place: Place, is_guarded: bool) -> Option<Excess> {
        if right.target.is_wildcard() {
            let target = &right.target;
            let allows = format!("reach {target}, whatever that covers now or later");
            return Some(Excess::unbounded(allows));
        }
        let (group, plural, _) = right.target.parts().unwrap_or_default();
        let is_own = self.kinds.is_own_namespaced(group, plural);
        let is_harmless = match place {
            Place::Tenant => {
                is_own
                    || admin::is_harmless(&right.verb, &right.target)
                    || is_absent_role(right, &["admin", "edit", "view"])
            }
            Place::Aggregated { for_viewers } => is_own && (right.reads() || !for_viewers),
            Place::Foreign(namespace) => {
                (namespace, group, plural) == ("kube-system", "", "configmaps")
                    && right.reads()
                    && right.names == [AUTHENTICATION_MAP]
            }
            Place::Cluster => self.is_harmless_everywhere(right, is_guarded),
        };
        (!is_harmless && !is_public(right)).then(|| self.name(right, place))
    }

    fn is_harmless_everywhere(&self, right: &Right, is_guarded: bool) -> bool {
        let Some((group, plural, subresource)) = right.target.parts() else {
            return false;
        };
        let is_named = !right.names.is_empty();
        match (group, plural, subresource) {
            (_, _, "") if REVIEWS.contains(&(group, plural)) => right.verb == "create",
            // The OpenAPI document shows everybody as much.
            (_, _, "") if (group, plural) == DEFINITIONS && right.reads() => is_named,
            _ if self.names_own_objects(right) => right.reads() || (right.updates() && is_guarded),
            ("", "namespaces", "") => right.reads() && self.tenancy.selector.is_some(),
            // This only lets an object name the Namespace as an owner that blocks deletion.
            ("", "namespaces", "finalizers") => {
                is_named && right.names.iter().all(|name| self.tenancy.holds(name))
            }
            // cert-manager asks for this besides the right to the request's status.
            ("cert-manager.io", "signers", "") => {
                right.verb == "approve"
                    && self.kinds.is_own_namespaced(group, "certificaterequests")
            }
            _ => false,
        }
    }

    fn names_own_objects(&self, right: &Right) -> bool {
        let is_own =
            |name: &String| (self.own_objects).contains(&(right.target.clone(), name.clone()));
        !right.names.is_empty() && right.names.iter().all(is_own)
    }

    /// Gives a right that is not harmless its name, such as `write:leases@kube-system`.
    fn name(&self, right: &Right, place: Place) -> Excess {
        let resource = self.short_name(&right.target);
        if right.verb == "bind"
            && matches!(
                place,
                Place::Tenant | Place::Aggregated { for_viewers: false }
            )
            && right.target == Target::resource(rbac::GROUP, "clusterroles")
            && !right.names.is_empty()
            && (right.names.iter()).all(|name| self.own_cluster_roles.contains(name))
        {
            let allows = "bind the install's ClusterRoles in namespaces that it holds";
            return Excess::named("bind".into(), allows.into());
        }
        if place == Place::Cluster && right.updates() && self.names_own_objects(right) {
            let allows = format!("aim its own {resource} at anything, as no policy guards them");
            return Excess::named(format!("unguarded:{resource}"), allows);
        }
        let (at, there) = match place {
            Place::Tenant => (String::new(), "in its namespaces".into()),
            Place::Foreign(namespace) => (format!("@{namespace}"), format!("in {namespace}")),
            Place::Cluster if self.is_local(right) => ("@ALL".into(), "in all namespaces".into()),
            Place::Cluster => (String::new(), String::from("in the whole cluster")),
            Place::Aggregated { .. } => {
                return Excess::unbounded(format!(
                    "add rights on {resource} to the cluster's roles"
                ));
            }
        };
        let verb = match (right.verb.as_str(), &right.target) {
            (_, Target::AbsentRole { kind, name }) => {
                let grant = format!("{}/{name}{at}", kind.to_lowercase());
                return Excess::named(grant, format!("hold whatever {resource} allows {there}"));
            }
            _ if right.reads() => "read",
            (verb, _) if WRITES.contains(&verb) => "write",
            (_, Target::Url(_)) => "write",
            // These would pass for the classes above.
            ("read" | "write" | "unguarded" | "webhook", _) => "*",
            (verb, _) => verb,
        };
        let allows = match right.target {
            Target::Url(_) => format!("{verb} the API server's URL {resource}"),
            _ => format!("{verb} {resource} {there}"),
        };
        Excess::named(format!("{verb}:{resource}{at}"), allows)
    }

    /// Kubernetes' own kinds go without their group, and a custom kind stands for its subresources.
    pub fn short_name(&self, target: &Target) -> String {
        match target.parts() {
            Some((group, plural, subresource)) if self.kinds.is_built_in(group, plural) => {
                let slash = if subresource.is_empty() { "" } else { "/" };
                format!("{plural}{slash}{subresource}")
            }
            Some((group, plural, part)) if !group.is_empty() && SUBRESOURCES.contains(&part) => {
                format!("{plural}.{group}")
            }
            _ => target.to_string(),
        }
    }

    /// For a holder of rights outside the tenant's namespaces.
    pub fn subject(&self, subject: &Grantee) -> Option<Excess> {
        let grant = match subject {
            Grantee::Account { .. } => format!("account:{subject}"),
            Grantee::User(name) => format!("user:{name}"),
            Grantee::Group(name) => format!("group:{name}"),
        };
        let allows = format!("give rights to {subject}, which is not its own");
        (!self.tenancy.controls(subject)).then(|| Excess::named(grant, allows))
    }

    /// For a resource in a webhook's rules. The webhook could rewrite an administrator's next
    /// write there, so it may see only what the tenant may write anyway, and no RBAC.
    pub fn webhook_resource(&self, target: &Target) -> Option<Excess> {
        let (group, plural, subresource) = target.parts().unwrap_or_default();
        let is_harmless = match (group, plural, subresource) {
            _ if self.kinds.is_own_namespaced(group, plural) => true,
            (rbac::GROUP | "authorization.k8s.io", ..) => false,
            // These have no subresources.
            ("", "configmaps" | "secrets", "*") => true,
            _ => admin::allows("create", target),
        };
        let resource = self.short_name(target);
        let allows = format!("see and refuse or change writes to {resource}, by anybody");
        (!is_harmless).then(|| Excess::named(format!("webhook:{resource}"), allows))
    }

    /// For the server that a webhook of this configuration calls.
    pub fn webhook_server(&self, configuration: &Document, webhook: &Value) -> Option<Excess> {
        let namespace = webhook.pointer("/clientConfig/service/namespace");
        let is_ours = (namespace.and_then(Value::as_str)).is_some_and(|it| self.tenancy.holds(it));
        let server = match webhook.pointer("/clientConfig/url").and_then(Value::as_str) {
            Some(url) => url,
            None if is_ours => return None,
            None => namespace.and_then(Value::as_str).unwrap_or_default(),
        };
        let allows = format!("have the API server call {server} for {configuration}");
        Some(Excess::named(format!("webhook-server:{server}"), allows))
    }

    /// For an object that is neither of RBAC nor a webhook configuration.
    pub fn object(&self, document: &Document) -> Option<Excess> {
        let name = document.name();
        if kinds::is_definition(document) {
            let allows = format!("read and rewrite every tenant's {name}");
            let excess = Excess::named(format!("conversion/{name}"), allows);
            return kinds::converts(document).then_some(excess);
        }
        let (kind, group) = (self.kinds.of(document), document.group());
        let mut grant = document.kind().to_lowercase();
        if !kind.is_some_and(|kind| self.kinds.is_built_in(group, &kind.plural)) {
            grant = format!("{grant}.{group}");
        }
        let (at, allows) = match (kind, document.namespace()) {
            _ if kinds::is_api_service(document) => {
                let allows = format!(
                    "answer for {name} to everybody, and block the deletion of every namespace"
                );
                (String::new(), allows)
            }
            (Some(kind), _) if !kind.namespaced => (
                String::new(),
                format!("set {document} for the whole cluster"),
            ),
            (None, _) => {
                let allows = format!("set {document}, whose kind may be cluster-scoped");
                let foreign = document.namespace().filter(|it| !self.tenancy.holds(it));
                (foreign.map_or(String::new(), |it| format!("@{it}")), allows)
            }
            (_, None) => return Some(Self::homeless()),
            (Some(kind), Some(namespace)) if self.tenancy.holds(namespace) => {
                if self.kinds.is_own_namespaced(group, &kind.plural)
                    || admin::allows("create", &Target::resource(group, &kind.plural))
                {
                    return None;
                }
                (String::new(), format!("set {document} in its namespaces"))
            }
            (_, Some(namespace)) => (
                format!("@{namespace}"),
                format!("set {document} in {namespace}"),
            ),
        };
        Some(Excess::named(format!("{grant}/{name}{at}"), allows))
    }

    pub fn homeless() -> Excess {
        Excess::unbounded("put an object into whichever namespace kubectl defaults to")
    }

    /// Every resource that a wildcard could usefully be spelt out as.
    pub fn known_resources(&self) -> IndexSet<Target> {
        let served =
            admin::resources().filter(|it| !matches!(it.parts(), Some(("extensions", ..))));
        let kinds = (self.kinds.in_group("*")).filter(|kind| kind.group != "extensions");
        let kinds = kinds.map(|kind| Target::resource(&kind.group, &kind.plural));
        let own = self.kinds.own.iter().flat_map(|kind| {
            SUBRESOURCES
                .map(|part| Target::resource(&kind.group, &format!("{}/{part}", kind.plural)))
        });
        served.cloned().chain(kinds).chain(own).collect()
    }
}

pub fn holds_ca_bundles(target: &Target) -> bool {
    let is_one = |(group, plural, part): (&str, &str, &str)| {
        part.is_empty() && CA_BUNDLE_KINDS.contains(&(group, plural))
    };
    target.parts().is_some_and(is_one)
}

/// Whether every account has this right in any case.
pub fn is_public(right: &Right) -> bool {
    match (&right.target, right.target.parts()) {
        (Target::Url(url), _) => right.verb == "get" && PUBLIC_URLS.split(' ').any(|it| it == url),
        (_, Some((group, plural, ""))) => {
            REVIEWS.contains(&(group, plural)) && plural.starts_with("selfsubject")
        }
        _ => is_absent_role(right, &PUBLIC_ROLES),
    }
}

fn is_absent_role(right: &Right, names: &[&str]) -> bool {
    matches!(&right.target, Target::AbsentRole { kind, name }
        if kind == "ClusterRole" && names.contains(&name.as_str()))
}
