use serde_json::{Value, json};

use super::{RUN, Run, assert_says, deployment, items, plain, stream, text, variable};
use crate::manifests::{Quantities, Sidecar, workload::SERVICE_ACCOUNT_PATH};

fn names(list: &Value) -> Vec<&str> {
    items(Some(list))
        .iter()
        .map(|one| text(&one["name"]))
        .collect()
}

#[test]
fn every_kind_of_workload_gets_the_sidecar_first() {
    let pod =
        json!({"spec": {"initContainers": [{"name": "init"}], "containers": [{"name": "app"}]}});
    let template = json!({"spec": {"template": pod}});
    let cron = json!({"spec": {"jobTemplate": template}});
    let kinds = [
        ("v1", "Pod", &pod, ""),
        ("v1", "ReplicationController", &template, "/spec/template"),
        ("apps/v1", "DaemonSet", &template, "/spec/template"),
        ("apps/v1", "Deployment", &template, "/spec/template"),
        ("apps/v1", "ReplicaSet", &template, "/spec/template"),
        ("apps/v1", "StatefulSet", &template, "/spec/template"),
        ("batch/v1", "Job", &template, "/spec/template"),
        (
            "batch/v1",
            "CronJob",
            &cron,
            "/spec/jobTemplate/spec/template",
        ),
    ];
    for (version, kind, body, path) in kinds {
        let object = json!({"apiVersion": version, "kind": kind, "spec": body["spec"]});
        let outcome = RUN.on(&stream(&[object]));
        let pod = &outcome.find(kind).pointer(path).unwrap()["spec"];
        assert_eq!(names(&pod["initContainers"]), ["nsmux", "init"], "{kind}");
        assert_eq!(pod["initContainers"][0]["restartPolicy"], "Always");
        for app in [&pod["initContainers"][1], &pod["containers"][0]] {
            assert_eq!(variable(app, "KUBERNETES_SERVICE_PORT"), "8001");
            assert_eq!(names(&app["volumeMounts"]), ["nsmux-token", "nsmux-state"]);
        }
    }
}

#[test]
fn an_annotation_on_the_workload_or_its_pod_opts_out() {
    for path in ["", "/spec/template"] {
        let annotated = |value: Value| {
            let mut workload = deployment(json!({}));
            workload.pointer_mut(path).unwrap()["metadata"]["annotations"] =
                json!({"nsmux/inject": value});
            stream(&[workload])
        };
        assert!(RUN.on(&annotated("false".into())).pod()["initContainers"].is_null());
        assert_says(&RUN.error(&annotated(false.into())), "in quotes");
    }
}

#[test]
fn a_pod_that_was_denied_a_token_gets_none() {
    let account = json!({
        "apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"},
        "automountServiceAccountToken": false,
    });
    let by_pod = plain(json!({"automountServiceAccountToken": false}));
    for input in [by_pod, stream(&[account, deployment(json!({}))])] {
        let outcome = RUN.on(&input);
        assert!(outcome.pod()["volumes"].is_null());
        assert_says(
            &outcome.notes,
            "gets no sidecar: it mounts no service account token",
        );
    }
}

#[test]
fn a_token_that_one_container_mounts_itself_is_shared_with_the_sidecar_only() {
    let mount = json!({"name": "own", "mountPath": SERVICE_ACCOUNT_PATH});
    let outcome = RUN.on(&plain(json!({
        "automountServiceAccountToken": false,
        "containers": [{"name": "app", "volumeMounts": [mount]}, {"name": "untrusted"}],
    })));
    let pod = outcome.pod();
    assert_eq!(pod["initContainers"][0]["volumeMounts"][2], mount);
    let moved = json!({"name": "own", "mountPath": "/var/run/secrets/nsmux/serviceaccount"});
    assert_eq!(pod["containers"][0]["volumeMounts"][0], moved);
    assert_eq!(pod["containers"][1], json!({"name": "untrusted"}));
    assert_eq!(
        names(&pod["volumes"]),
        ["nsmux-state", "nsmux-private", "nsmux-config"]
    );
}

#[test]
fn the_sidecar_avoids_declared_ports() {
    let ports = json!([{"containerPort": 8001}, {"containerPort": 8003}]);
    let outcome = RUN.on(&plain(
        json!({"containers": [{"name": "app", "ports": ports}]}),
    ));
    let pod = outcome.pod();
    assert_eq!(
        variable(&pod["containers"][0], "KUBERNETES_SERVICE_PORT"),
        "8002"
    );
    assert_eq!(
        pod["initContainers"][0]["startupProbe"]["httpGet"]["port"],
        8004
    );
}

#[test]
fn an_apps_own_kubeconfig_stays_and_its_api_address_passes_to_the_sidecar() {
    let env = json!([
        {"name": "KUBECONFIG", "value": "/other"},
        {"name": "KUBERNETES_SERVICE_HOST", "value": "api.example"},
    ]);
    let outcome = RUN.on(&plain(json!({"containers": [{"name": "app", "env": env}]})));
    let (app, sidecar) = (
        &outcome.pod()["containers"][0],
        &outcome.pod()["initContainers"][0],
    );
    assert_eq!(variable(app, "KUBECONFIG"), "/other");
    assert_eq!(variable(app, "KUBERNETES_SERVICE_HOST"), "127.0.0.1");
    assert_eq!(variable(sidecar, "KUBERNETES_SERVICE_HOST"), "api.example");
    assert_says(&outcome.notes, "sets KUBECONFIG itself");
}

#[test]
fn an_ordinary_container_leaves_init_containers_and_jobs_alone() {
    let run = Run {
        native: false,
        ..RUN
    };
    let mut job = deployment(json!({}));
    (job["apiVersion"], job["kind"]) = ("batch/v1".into(), "Job".into());
    let init = json!([{"name": "init"}]);
    let outcome = run.on(&stream(&[
        deployment(json!({"initContainers": init})),
        job.clone(),
    ]));
    assert_eq!(outcome.pod()["initContainers"], init);
    assert_eq!(names(&outcome.pod()["containers"]), ["nsmux", "app"]);
    assert_says(
        &outcome.yaml,
        "kubectl.kubernetes.io/default-container: app",
    );
    assert_eq!(outcome.find("Job")["spec"], job["spec"]);
    assert_says(&outcome.notes, "Job operator gets no sidecar");
}

#[test]
fn the_config_file_travels_in_a_config_map() {
    let config = "sets: {default: {namespaces: [a]}}\n";
    let run = Run {
        flags: "",
        config: Some(config),
        ..RUN
    };
    let outcome = run.on(&plain(json!({})));
    assert_eq!(outcome.objects[0]["metadata"]["name"], "operator-nsmux");
    assert_eq!(
        outcome.find("ConfigMap")["data"],
        json!({"nsmux.yaml": config})
    );
    assert_eq!(
        outcome.pod()["initContainers"][0]["args"][5],
        "--config=/etc/nsmux/nsmux.yaml"
    );
}

#[test]
fn a_second_run_with_another_set_is_refused() {
    let once = RUN.on(&plain(json!({}))).yaml;
    let wider = Run {
        flags: "--namespaces a,b,c",
        ..RUN
    };
    assert_says(&wider.error(&once), "run inject on the original manifests");

    let with = |config| Run {
        flags: "",
        config: Some(config),
        ..RUN
    };
    let once = with("sets: {default: {namespaces: [a]}}")
        .on(&plain(json!({})))
        .yaml;
    let error = with("sets: {default: {namespaces: [b]}}").error(&once);
    assert_says(&error, "run inject on the original manifests");
}

#[test]
fn a_pod_template_in_another_kind_gets_the_sidecar_or_a_note() {
    let of_kind = |version: &str, kind: &str| {
        let mut workload = deployment(json!({"containers": [{"name": "app", "image": "app"}]}));
        (workload["apiVersion"], workload["kind"]) = (version.into(), kind.into());
        workload
    };
    let has_sidecar = |workload: &Value| {
        let outcome = RUN.on(&stream(std::slice::from_ref(workload)));
        (outcome.yaml.contains("nsmux:test"), outcome.notes)
    };
    assert!(has_sidecar(&of_kind("argoproj.io/v1alpha1", "Rollout")).0);

    let mut unknown = of_kind("x.example/v1", "Runner");
    let (has, notes) = has_sidecar(&unknown);
    assert!(!has);
    assert_says(
        &notes,
        "Runner operator describes a pod that gets no sidecar",
    );
    unknown["metadata"]["annotations"] = json!({"nsmux/inject": "true"});
    assert!(has_sidecar(&unknown).0);
}

#[test]
fn the_sidecar_has_a_limit_where_every_container_has_one() {
    let resources = |sidecar, first: Value, second: Value| {
        let app = |name, limits| json!({"name": name, "resources": {"limits": limits, "requests": {"cpu": "1m"}}});
        let pod =
            json!({"initContainers": [app("init", first)], "containers": [app("app", second)]});
        let outcome = Run { sidecar, ..RUN }.attempt(&plain(pod));
        outcome.map(|outcome| outcome.pod()["initContainers"][0]["resources"].clone())
    };
    let small = || json!({"cpu": "50m", "memory": "1Gi"});
    let requests = json!({"cpu": "10m", "memory": "32Mi"});
    assert_eq!(
        resources(|_| {}, small(), json!({"cpu": 2, "memory": "900M"})).unwrap(),
        json!({"requests": requests, "limits": {"cpu": "2", "memory": "1Gi"}})
    );
    let limits = &resources(|_| {}, small(), json!({"cpu": "20m"})).unwrap()["limits"];
    assert_eq!(*limits, json!({"cpu": "100m"}));
    let none = |sidecar: &mut Sidecar| sidecar.resources.limits = "none".parse().ok();
    assert_eq!(
        resources(none, small(), small()).unwrap(),
        json!({"requests": requests})
    );

    let low = |sidecar: &mut Sidecar| sidecar.resources.limits = "memory=20Mi".parse().ok();
    assert_eq!(
        resources(low, json!({}), small()).unwrap()["requests"]["memory"],
        "20Mi"
    );
    let high = |sidecar: &mut Sidecar| sidecar.resources.requests = "cpu=1".parse().ok();
    assert_eq!(
        resources(high, small(), small()).unwrap()["limits"]["cpu"],
        "1"
    );
    let crossed = |sidecar: &mut Sidecar| {
        sidecar.resources.requests = "cpu=1".parse().ok();
        sidecar.resources.limits = "cpu=500m".parse().ok();
    };
    assert_says(
        &resources(crossed, small(), small())
            .unwrap_err()
            .to_string(),
        "above the limit",
    );
    for slip in [
        "",
        "cpu",
        "cpus=1",
        "memory=64",
        "memory=64m",
        "memory=64MB",
        "cpu=-1",
        "cpu=1,cpu=2",
    ] {
        assert!(slip.parse::<Quantities>().is_err(), "{slip}");
    }
}

#[test]
fn on_openshift_the_sidecar_fixes_no_uid_or_profile_and_keeps_the_service_ca() {
    let input = plain(json!({"securityContext": {"runAsUser": 0}}));
    assert_says(&RUN.on(&input).yaml, "runAsUser: 65532");
    let sidecar = |sidecar: &mut Sidecar| sidecar.openshift = true;
    let outcome = Run { sidecar, ..RUN }.on(&input);
    let context = &outcome.pod()["initContainers"][0]["securityContext"];
    for key in ["runAsUser", "runAsNonRoot", "seccompProfile"] {
        assert!(context[key].is_null(), "{context}");
    }
    let sources = &outcome.pod()["volumes"][2]["projected"]["sources"];
    assert_eq!(
        sources[3]["configMap"]["items"][0]["path"],
        "service-ca.crt"
    );
}

#[test]
fn the_sidecar_gets_what_operators_need_unless_the_user_says_otherwise() {
    let args = |sidecar| {
        let outcome = Run { sidecar, ..RUN }.on(&plain(json!({})));
        let args = items(outcome.pod()["initContainers"][0].get("args"));
        json!(args[6..args.len() - 2])
    };
    assert_eq!(
        args(|_| {}),
        json!(["--on-leave=read-only", "--reviews=all-verbs"])
    );
    let allow =
        |sidecar: &mut Sidecar| sidecar.serve_args = vec!["--on-leave".into(), "allow".into()];
    assert_eq!(
        args(allow),
        json!(["--on-leave", "allow", "--reviews=all-verbs"])
    );
}

#[test]
fn the_pod_stays_valid_and_in_its_class() {
    let fitted = |run: Run, app: Value, shared: Value, more: &[Value]| {
        let pod = json!({"containers": [{"name": "app", "resources": app}], "resources": shared});
        let outcome = run.attempt(&stream(&[&[deployment(pod)], more].concat()));
        outcome.map(|outcome| outcome.pod()["initContainers"][0]["resources"].clone())
    };
    let resources = |app, shared| fitted(RUN, app, shared, &[]).unwrap();
    let both = || json!({"cpu": "1", "memory": "256Mi"});
    assert_eq!(resources(json!({}), Value::Null), Value::Null);
    let reserved = json!({"cpu": "200m", "memory": "256Mi"});
    for guaranteed in [
        json!({"limits": both()}),
        json!({"limits": both(), "requests": both()}),
    ] {
        assert_eq!(
            resources(guaranteed, Value::Null),
            json!({"requests": reserved, "limits": reserved})
        );
    }
    let full = || json!({"requests": both()});
    assert_eq!(resources(full(), full()), Value::Null);
    assert_eq!(resources(full(), json!({"limits": both()})), Value::Null);
    let sidecar = |sidecar: &mut Sidecar| sidecar.resources.requests = "cpu=1m".parse().ok();
    let refused = fitted(Run { sidecar, ..RUN }, full(), full(), &[]).unwrap_err();
    assert_says(&refused.to_string(), "leave no room for the sidecar's cpu");

    let bounds = json!({"type": "Container", "min": {"cpu": "50m"}, "max": {"memory": "100Mi"}, "maxLimitRequestRatio": {"memory": 2}});
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [bounds]}});
    let app = json!({"limits": {"memory": "64Mi", "ephemeral-storage": "1Gi"}});
    let expected = json!({
        "requests": {"cpu": "50m", "memory": "100Mi", "ephemeral-storage": "1Mi"},
        "limits": {"memory": "100Mi", "ephemeral-storage": "1Gi"},
    });
    assert_eq!(fitted(RUN, app, Value::Null, &[range]).unwrap(), expected);
}

#[test]
fn a_change_of_the_set_leaves_the_pod_as_it_is() {
    let input = stream(&super::inputs::install(&[super::inputs::rule(
        "",
        &["*"],
        &["*"],
    )]));
    let wider = Run {
        flags: "--namespaces c,a,ops",
        ..RUN
    };
    let (before, after) = (RUN.on(&input), wider.on(&input));
    assert_eq!(before.user.last(), after.user.last());
    assert_eq!(before.user.last().unwrap()["kind"], "Deployment");
    assert_eq!(after.find("ConfigMap")["data"]["namespaces"], "c\na\nops\n");
    assert_says(
        &super::sidecar_args(&after.user),
        "--granted-only --include-namespaces=ops",
    );
}

#[test]
fn a_new_workload_beside_an_earlier_runs_output_gets_the_sidecar() {
    let mut rollout = deployment(json!({}));
    (rollout["apiVersion"], rollout["kind"]) = ("argoproj.io/v1alpha1".into(), "Rollout".into());
    let outcome = RUN.on(&(RUN.on(&plain(json!({}))).yaml + &stream(&[rollout])));
    let pod = &outcome.find("Rollout")["spec"]["template"]["spec"];
    assert_eq!(names(&pod["initContainers"]), ["nsmux"]);
}
