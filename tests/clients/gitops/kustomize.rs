use super::*;

const BUILD: &str = "kustomize build --enable-alpha-plugins --enable-exec --enable-helm";

#[tokio::test]
async fn the_two_parts_of_the_example_make_a_working_install() {
    let tenant = Tenant::shared().await;
    tenant
        .follow(&steps(PAGE, "kustomize"), HELM_3, &tenant.checkout())
        .await;
    tenant.assert_the_sidecar_serves_the_set().await;
}

/// kustomize renames objects before the function runs, and mends references only after it.
#[tokio::test]
async fn a_renamed_chart_comes_out_as_it_does_from_inject() {
    for helm in [HELM_3, HELM_4] {
        let tenant = Tenant::shared().await;
        let folder = scratch();
        tenant.copy("tests/clients/chart", folder.join("charts/gadgets"));
        let sh = async |line: &str| {
            run(&mut shell(&tenant.cluster, helm, &folder, line))
                .await
                .ok()
        };
        let write = |file: &str, text: &str| write(&folder, file, &tenant.adopt(text));
        let rename = "namespace: operators\nnamePrefix: our-";
        let chart =
            "{name: gadgets, releaseName: gadgets, namespace: operators, includeCRDs: true}";
        write(
            "kustomization.yaml",
            &format!("{rename}\nhelmCharts: [{chart}]\ntransformers: [nsmux.yaml]"),
        );
        let template = "helm template gadgets charts/gadgets -n default --include-crds";
        write("piped/chart.yaml", &sh(template).await);
        write(
            "piped/kustomization.yaml",
            &format!("{rename}\nresources: [chart.yaml]"),
        );
        let mut parts = Vec::new();
        for part in ["admin", "tenant"] {
            let function = read("deploy/krm/function/nsmux.yaml");
            write(
                "nsmux.yaml",
                &function.replace(
                    "part: tenant",
                    &format!("part: {part}\n  namespace: operators"),
                ),
            );
            let built = sh(BUILD).await;
            let inject = "nsmux inject --image registry.example/nsmux:0.2.0 --namespace operators \
                          --namespaces team-a,team-b --part";
            let piped = sh(&tenant.adopt(&format!("{BUILD} piped | {inject} {part}"))).await;
            assert_eq!(tenant.objects(&built).await, tenant.objects(&piped).await);
            parts.push(built);
        }
        assert!(
            parts[0].contains("kind: CustomResourceDefinition"),
            "{}",
            parts[0]
        );
        tenant.apply_parts(&parts[0], &parts[1]).await;
    }
}

#[tokio::test]
async fn two_copies_of_a_base_keep_their_own_accounts_and_roles() {
    let tenant = Tenant::shared().await;
    let deploy = tenant.copy("deploy", scratch());
    let sh = async |line: &str| {
        run(&mut shell(&tenant.cluster, HELM_3, &deploy, line))
            .await
            .ok()
    };
    for copy in ["one", "two"] {
        let overlay = format!("namespace: {copy}\nnameSuffix: -{copy}\nresources: [../plain]");
        write(&deploy, &format!("{copy}/kustomization.yaml"), &overlay);
    }
    write(
        &deploy,
        "both/kustomization.yaml",
        "resources: [../one, ../two]",
    );
    write(
        &deploy,
        "top/kustomization.yaml",
        "resources: [../both]\ntransformers: [../krm/admin/function]",
    );
    let inject = "nsmux inject --image IMAGE --namespaces team-a,team-b --part admin";
    let piped = sh(&tenant.adopt(&format!("{BUILD} both | {inject}"))).await;
    let built = tenant.objects(&sh(&format!("{BUILD} top")).await).await;
    assert_eq!(built.len(), 12);
    assert_eq!(built, tenant.objects(&piped).await);
}

#[tokio::test]
async fn a_file_is_found_beside_the_kustomization_and_travels_with_the_sidecar() {
    let tenant = Tenant::shared().await;
    let folder = tenant.checkout().join("deploy/krm");
    let function = read("deploy/krm/function/nsmux.yaml");
    write(
        &folder,
        "function/nsmux.yaml",
        &function.replace("namespaces: team-a,team-b", "namespaces-file: set.txt"),
    );
    write(&folder, "tenant/set.txt", "one,two");
    let built = run(&mut shell(
        &tenant.cluster,
        HELM_3,
        &folder,
        &format!("{BUILD} tenant"),
    ))
    .await;
    let namespaces = format!("one, {}, two", tenant.home);
    assert!(unwrapped(&built.stderr).contains(&namespaces), "{built:?}");
    assert!(built.ok().contains("set.txt: one,two"));
}

#[tokio::test]
async fn a_mistake_fails_the_build_and_is_named() {
    let cluster = Cluster::shared().await;
    let function = read("deploy/krm/function/nsmux.yaml");
    for (list, function, expected) in [
        (
            "transformers",
            function.replace("part: tenant", "standIns: 'false'"),
            "did you mean stand-ins?",
        ),
        (
            "generators",
            function,
            "list the function under transformers",
        ),
    ] {
        let folder = scratch();
        write(
            &folder,
            "vendor.yaml",
            &read("deploy/plain/cluster-wide.yaml"),
        );
        write(&folder, "nsmux.yaml", &function);
        write(
            &folder,
            "kustomization.yaml",
            &format!("resources: [vendor.yaml]\n{list}: [nsmux.yaml]"),
        );
        assert_fails_saying(
            &run(&mut shell(&cluster, HELM_3, &folder, BUILD)).await,
            expected,
        );
    }
}
