//! What `inject` withholds, and what `--grant` puts back.

use serde_json::{Value, json};

use super::{RUN, Run, assert_says, cluster_rules, grants, inputs::*, of_kind, outline, stream};
use crate::manifests::Part;

fn with(objects: &[Value]) -> String {
    stream(&[&pods(), objects].concat())
}

#[test]
fn a_wildcard_is_spelt_out_as_admin_and_the_installs_own_kinds() {
    let everything = [rule("*", &["*"], &["*"])];
    let cluster_admin = binding(
        "ClusterRoleBinding",
        "cluster-admin",
        &[account("ops", "operator")],
    );
    for input in [
        stream(&[install(&everything), vec![widgets()]].concat()),
        with(&[&role_in("a", &everything)[..], &[widgets()]].concat()),
        with(&[cluster_admin, widgets()]),
    ] {
        let outcome = RUN.on(&input);
        let grants = grants(&outcome.objects);
        for right in [
            "delete apps/deployments",
            "patch x.example/widgets/status",
            "get /namespaces",
        ] {
            assert!(grants.contains(&format!("a {right}")), "{right}");
        }
        for right in [
            "patch /namespaces",
            "update /resourcequotas",
            "patch /pods/status",
            "escalate",
            "bind ",
            "*",
        ] {
            assert!(!grants.iter().any(|one| one.contains(right)), "{right}");
        }
        assert_says(&outcome.report, "what else the wildcard *.* covers");
    }
}

#[test]
fn a_grant_puts_back_one_named_thing_also_from_under_a_wildcard() {
    let input = stream(&install(&[rule("*", &["*"], &["patch"])]));
    let before = grants(&RUN.on(&input).objects);
    let run = Run {
        flags: "--namespaces a,b",
        grants: &["write:namespaces", "write:things.y.example"],
        ..RUN
    };
    let outcome = run.on(&input);
    let more = &grants(&outcome.objects) - &before;
    let in_a = Vec::from_iter(more.iter().filter_map(|it| it.strip_prefix("a patch ")));
    let things =
        ["", "/finalizers", "/scale", "/status"].map(|part| format!("y.example/things{part}"));
    assert_eq!(
        (in_a[0], &in_a[1..]),
        ("/namespaces", &things.each_ref().map(String::as_str)[..])
    );
    assert_eq!(cluster_rules(&outcome.admin), [""; 0]);
    assert_says(
        &outcome.report,
        "only its grants beyond the built-in admin role",
    );
    assert_says(
        &outcome.report,
        "Grants: write:namespaces lets it write namespaces in its namespaces",
    );

    let slip = Run {
        grants: &["write:node"],
        ..RUN
    };
    let error = slip.error(&stream(&install(&[rule(
        "",
        &["nodes", "pods"],
        &["patch"],
    )])));
    assert_says(&error, "no use for write:node; did you mean write:nodes?");
}

#[test]
fn rights_that_are_not_known_to_be_harmless_are_withheld_by_name() {
    for (asked, grant) in [
        (rule("", &["namespaces"], &["patch"]), "write:namespaces"),
        (
            rule("x.example", &["globes/status"], &["update"]),
            "write:globes.x.example",
        ),
        (
            rule("", &["persistentvolumes"], &["create"]),
            "write:persistentvolumes",
        ),
        (rule("", &["nodes/proxy"], &["get"]), "read:nodes/proxy"),
        (
            rule("", &["services/status"], &["patch"]),
            "write:services/status",
        ),
        (rule("", &["endpoints"], &["update"]), "write:endpoints"),
        (rule("", &["users"], &["impersonate"]), "impersonate:users"),
        (
            rule(RBAC, &["clusterrolebindings"], &["delete"]),
            "write:clusterrolebindings",
        ),
        (rule(RBAC, &["roles"], &["escalate"]), "escalate:roles"),
        (
            rule(RBAC, &["clusterroles"], &["bind"]),
            "bind:clusterroles",
        ),
        (
            rule("y.example", &["things"], &["create"]),
            "write:things.y.example",
        ),
        (
            json!({"nonResourceURLs": ["/debug/flags/v"], "verbs": ["put"]}),
            "write:/debug/flags/v",
        ),
    ] {
        let mut input = install(&[asked, rule("", &["pods"], &["list"])]);
        input.push(crd("globes", "Globe", "Cluster"));
        let outcome = RUN.on(&stream(&input));
        assert_eq!(grants(&outcome.objects).len(), 3, "{grant}");
        assert_eq!(cluster_rules(&outcome.admin), [""; 0], "{grant}");
        assert_says(&outcome.report, &format!("(--grant {grant})"));
    }
}

#[test]
fn objects_that_are_not_known_to_be_harmless_are_withheld_by_name() {
    for (object, grant) in [
        (object("v1", "Namespace", "ops"), "namespace/ops"),
        (
            object("networking.k8s.io/v1", "IngressClass", "c"),
            "ingressclass/c",
        ),
        (object("v1", "PersistentVolume", "v"), "persistentvolume/v"),
        (object("v1", "ResourceQuota", "q"), "resourcequota/q"),
        (
            within("kube-system", object("v1", "Service", "s")),
            "service/s@kube-system",
        ),
        (
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingAdmissionPolicy",
                "p",
            ),
            "validatingadmissionpolicy/p",
        ),
    ] {
        let outcome = RUN.on(&with(&[object]));
        assert_eq!(outcome.objects, RUN.on(&with(&[])).objects);
        assert_says(&outcome.report, &format!("(--grant {grant})"));
    }
}

#[test]
fn an_object_of_an_unknown_kind_is_the_tenants_to_apply_and_nobody_elses() {
    let input = with(&[object("y.example/v1", "Thing", "t")]);
    let outcome = RUN.on(&input);
    assert_eq!(outline(&outcome.user).last().unwrap(), "Thing ops/t");
    assert_says(
        &outcome.report,
        "rights to other projects' kinds, for Thing t",
    );
    let all = Run {
        part: Some(Part::All),
        ..RUN
    };
    assert_says(
        &all.error(&input),
        "thing.y.example/t lets it set Thing t, whose kind may be cluster-scoped",
    );
}

#[test]
fn a_pod_does_not_name_a_class_that_is_withheld() {
    let mut input = pods();
    input[2]["spec"]["template"]["spec"]["priorityClassName"] = "high".into();
    input.push(object("scheduling.k8s.io/v1", "PriorityClass", "high"));
    assert!(RUN.on(&stream(&input)).pod()["priorityClassName"].is_null());
    let granted = Run {
        grants: &["priorityclass/high"],
        ..RUN
    }
    .on(&stream(&input));
    assert_eq!(granted.pod()["priorityClassName"], "high");
}

#[test]
fn what_a_program_cannot_run_without_fails_the_run_with_every_remedy_at_once() {
    let mut converted = widgets();
    converted["spec"]["conversion"] = json!({"strategy": "Webhook"});
    let mut input = install(&[rule("y.example", &["things"], &["list", "watch"])]);
    input.extend([
        converted,
        object("apiregistration.k8s.io/v1", "APIService", "v1.z.example"),
    ]);
    input.extend(role_in(
        "kube-system",
        &[rule("coordination.k8s.io", &["leases"], &["create"])],
    ));
    const NEEDED: [&str; 4] = [
        "conversion/widgets.x.example",
        "apiservice/v1.z.example",
        "read:things.y.example",
        "write:leases@kube-system",
    ];
    let error = RUN.error(&stream(&input));
    assert!(
        error.ends_with(&NEEDED.map(|it| format!("--grant={it}")).join(" ")),
        "{error}"
    );
    for said in [
        "every tenant's widgets",
        "block the deletion of every namespace",
        "elects its leader",
        "vendor's settings",
    ] {
        assert_says(&error, said);
    }
    let outcome = Run {
        grants: &NEEDED,
        ..RUN
    }
    .on(&stream(&input));
    assert!(outline(&outcome.admin).contains(&"Role kube-system/local.ops".into()));
}

#[test]
fn a_watch_of_another_projects_kind_stays_withheld_if_the_user_says_that_it_is_optional() {
    let input = stream(&install(&[
        rule("y.example", &["things"], &["watch"]),
        rule("", &["pods"], &["list"]),
    ]));
    assert_says(&RUN.error(&input), "add --assume-optional");
    let outcome = Run {
        assumes_optional: true,
        ..RUN
    }
    .on(&input);
    assert_eq!(grants(&outcome.objects).len(), 3);
    assert_says(&outcome.report, "(--grant read:things.y.example)");
}

#[test]
fn a_role_that_adds_to_the_clusters_keeps_only_the_installs_namespaced_kinds() {
    let kept = |label: &str| {
        let rules = [
            rule("x.example", &["*"], &["get", "create"]),
            rule("", &["secrets"], &["get"]),
        ];
        let mut role = cluster_role("admin", &rules);
        role["metadata"]["labels"] = json!({format!("{RBAC}/aggregate-to-{label}"): "true"});
        let outcome = RUN.on(&with(&[role, widgets(), crd("globes", "Globe", "Cluster")]));
        let role = of_kind(&outcome.admin, "ClusterRole");
        assert_eq!(role["metadata"]["name"], "admin.ops");
        let [rule] = &role["rules"].as_array().unwrap()[..] else {
            panic!("{role}")
        };
        assert!(
            rule["resources"]
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it.to_string().contains("widgets"))
        );
        rule["verbs"].clone()
    };
    assert_eq!(kept("edit"), json!(["get", "create"]));
    assert_eq!(kept("view"), json!(["get"]));
}

#[test]
fn a_crd_cannot_pass_off_another_kind_as_the_installs_own() {
    let mut built_in = crd("clusterrolebindings", "Mine", "Namespaced");
    built_in["spec"]["group"] = RBAC.into();
    assert_says(&RUN.error(&with(&[built_in])), "is Kubernetes' own group");
    let mut misnamed = widgets();
    misnamed["metadata"]["name"] = "others.x.example".into();
    assert_says(
        &RUN.error(&with(&[misnamed])),
        "its name must be widgets.x.example",
    );
    let twice = [crd("widgets", "Widget", "Cluster"), widgets()];
    assert_says(&RUN.error(&with(&twice)), "with two scopes");
}

#[test]
fn an_earlier_runs_output_is_judged_before_it_passes_through() {
    let more = role_in("a", &[rule("", &["namespaces"], &["patch"])]);
    let error = RUN.error(&(RUN.on(&with(&[])).yaml + &stream(&more)));
    assert_says(&error, "write:namespaces lets it");
    assert_says(&error, "run inject on the original manifests");
}

#[test]
fn rules_that_multiply_out_to_millions_are_refused() {
    let words = Vec::from_iter((0..200).map(|n| n.to_string()));
    let rule = json!({"apiGroups": words, "resources": words, "verbs": words});
    assert_says(
        &RUN.error(&stream(&install(&[rule]))),
        "combinations of group, resource, name and verb",
    );
}
