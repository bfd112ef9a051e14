use serde_json::json;

use super::*;

/// The administrator's and the tenant's.
fn applications(tenant: &Tenant) -> Vec<Value> {
    serde_saphyr::from_multiple(&tenant.adopt(&read("deploy/argocd/applications.yaml"))).unwrap()
}

/// Runs the plugin's command in the source's folder, with the variables that the repo server sets.
async fn generate(tenant: &Tenant, application: &Value, folder: &Path) -> Output {
    let plugin: Value = serde_saphyr::from_str(&read("deploy/argocd/plugin.yaml")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let source = &application["spec"]["source"];
    assert_eq!(source["plugin"]["name"], plugin["metadata"]["name"]);
    let words = plugin["spec"]["generate"]["command"].as_array().unwrap();
    let mut command = shell(&tenant.cluster, HELM_3, folder, r#"exec "$0" "$@""#);
    let parameters = &source["plugin"]["parameters"];
    command.args(words.iter().map(text)).envs([
        ("ARGOCD_APP_NAME", text(&application["metadata"]["name"])),
        (
            "ARGOCD_APP_NAMESPACE",
            text(&application["spec"]["destination"]["namespace"]),
        ),
        ("ARGOCD_APP_PARAMETERS", parameters.to_string()),
        ("KUBE_VERSION", "1.31.4".into()),
        ("KUBE_API_VERSIONS", "v1,apps/v1,apps/v1/Deployment".into()),
    ]);
    for parameter in parameters.as_array().unwrap() {
        let name = format!(
            "PARAM_{}",
            text(&parameter["name"]).to_uppercase().replace('-', "_")
        );
        command.envs(parameter["string"].as_str().map(|value| (&name, value)));
        let array = parameter["array"].as_array().into_iter().flatten();
        command.envs(
            (0..)
                .zip(array)
                .map(|(index, value)| (format!("{name}_{index}"), text(value))),
        );
    }
    run(&mut command).await
}

/// Returns the tenant's part.
async fn sync(tenant: &Tenant, folder: &Path) -> String {
    let applications = applications(tenant);
    let for_admin = generate(tenant, &applications[0], folder).await.ok();
    let for_tenant = generate(tenant, &applications[1], folder).await.ok();
    tenant.apply_parts(&for_admin, &for_tenant).await;
    for_tenant
}

fn plain(tenant: &Tenant) -> PathBuf {
    let folder = scratch();
    write(
        &folder,
        "vendor.yml",
        &tenant.adopt(&read("deploy/plain/cluster-wide.yaml")),
    );
    write(&folder, ".argocd-source.yaml", "plugin: {name: nsmux}");
    folder
}

fn with_parameter(mut application: Value, parameter: Value) -> Value {
    let parameters = application["spec"]["source"]["plugin"]["parameters"].as_array_mut();
    parameters.unwrap().push(parameter);
    application
}

#[tokio::test]
async fn the_plugin_installs_plain_manifests() {
    let tenant = Tenant::shared().await;
    sync(&tenant, &plain(&tenant)).await;
}

#[tokio::test]
async fn the_plugin_installs_a_kustomization() {
    let tenant = Tenant::shared().await;
    sync(&tenant, &tenant.copy("deploy/plain", scratch())).await;
}

#[tokio::test]
async fn the_plugin_installs_a_chart_that_depends_on_the_vendors() {
    let tenant = Tenant::shared().await;
    let folder = scratch();
    tenant.copy("tests/clients/chart", folder.join("vendor"));
    let dependency = json!({"name": "gadgets", "version": "1.0.0", "repository": "file://vendor"});
    let chart = json!({"apiVersion": "v2", "name": "ours", "version": "1.0.0", "dependencies": [dependency]});
    write(&folder, "Chart.yaml", &chart.to_string());
    let for_tenant = sync(&tenant, &folder).await;
    assert!(
        for_tenant.contains("serviceAccountName: ours\n"),
        "{for_tenant}"
    );
    assert!(for_tenant.contains(r#"KUBERNETES: "31""#), "{for_tenant}");

    let release = json!({"name": "release", "string": "mine"});
    let named = with_parameter(applications(&tenant).remove(1), release);
    assert!(
        generate(&tenant, &named, &folder)
            .await
            .ok()
            .contains("serviceAccountName: mine\n")
    );
}

/// Argo CD prunes whatever a run that succeeds leaves out.
#[tokio::test]
async fn a_bad_parameter_or_source_fails_with_no_output() {
    let tenant = Tenant::shared().await;
    let (application, folder) = (applications(&tenant).remove(1), plain(&tenant));
    for (name, value, expected) in [
        ("config", "vendor.yml", "unknown parameter config"),
        (
            "admin-output",
            "admin.yaml",
            "unknown parameter admin-output",
        ),
        ("strict", "maybe", "takes true or false"),
        (
            "namespaces",
            "a --strict",
            r#""a --strict" is not a namespace name"#,
        ),
    ] {
        let bad = with_parameter(application.clone(), json!({"name": name, "string": value}));
        assert_fails_saying(&generate(&tenant, &bad, &folder).await, expected);
    }
    let mut bare = application.clone();
    bare["spec"]["source"]["plugin"]["parameters"] = json!([]);
    assert_fails_saying(
        &generate(&tenant, &bare, &folder).await,
        "namespaces is missing",
    );

    let folder = scratch();
    assert_fails_saying(
        &generate(&tenant, &application, &folder).await,
        "has no objects",
    );
    write(&folder, "kustomization.yaml", "resources: [absent.yaml]");
    assert_fails_saying(
        &generate(&tenant, &application, &folder).await,
        "absent.yaml",
    );
}

#[tokio::test]
async fn the_plugin_takes_each_flag_of_inject_that_names_no_file() {
    // The destination gives the first, and inject refuses a set that only a cluster knows.
    const LEFT_OUT: [&str; 5] = [
        "namespace",
        "namespace-pattern",
        "all-namespaces",
        "discover-namespaces",
        "help",
    ];
    let (help, script) = (
        nsmux("inject --help", "").await.ok(),
        read("deploy/argocd/nsmux-generate"),
    );
    let patterns = script
        .lines()
        .filter(|line| line.contains(" | ") && !line.contains("nsmux"));
    let taken: Vec<&str> = patterns.flat_map(|line| line.split([' ', ')'])).collect();
    let flags = help
        .lines()
        .take_while(|line| *line != "Example:")
        .filter(|line| line.trim_start().starts_with('-'));
    let flags = Vec::from_iter(flags.filter_map(|line| Some(line.split_once("--")?.1)));
    assert!(flags.len() > 20, "{help}");
    for flag in flags {
        let name = flag.split([' ', '[']).next().unwrap();
        let is_expected = !flag.contains("<FILE>") && !LEFT_OUT.contains(&name);
        assert_eq!(taken.contains(&name), is_expected, "--{flag}");
    }
}

#[tokio::test]
async fn the_api_server_accepts_the_patched_repo_server() {
    let tenant = Tenant::shared().await;
    let folder = tenant.copy("deploy/argocd", scratch());
    let volumes = ["var-files", "plugins"].map(|name| json!({"name": name, "emptyDir": {}}));
    let pod =
        json!({"containers": [{"name": "repo-server", "image": "argocd"}], "volumes": volumes});
    let original = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "argocd-repo-server"},
        "spec": {"selector": {"matchLabels": {"app": "repo"}}, "template": {"metadata": {"labels": {"app": "repo"}}, "spec": pod}},
    });
    write(&folder, "original.json", &original.to_string());
    let patch = "kubectl create -n operators -f original.json -o name &&
        kubectl patch -n operators deployment argocd-repo-server --patch-file repo-server.yaml \
          -o 'jsonpath={.spec.template.spec.containers[*].name}'";
    let mut command = shell(&tenant.cluster, HELM_3, &folder, &tenant.adopt(patch));
    let patched = run(command.env("KUBECONFIG", tenant.user.kubeconfig()))
        .await
        .ok();
    assert!(patched.ends_with("nsmux-plugin repo-server"), "{patched}");
}
