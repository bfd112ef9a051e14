use super::*;

async fn install_and_upgrade(helm: &str, version: &str, steps: &[Step]) {
    let tenant = Tenant::shared().await;
    let folder = tenant.checkout();
    let plain = "helm version --short; helm install operator ./chart -n operators --skip-crds";
    let mut plain = shell(&tenant.cluster, helm, &folder, &tenant.adopt(plain));
    let plain = run(plain.env("KUBECONFIG", tenant.user.kubeconfig())).await;
    assert!(
        plain.stdout.starts_with(version) && plain.stderr.contains("at the cluster scope"),
        "{plain:?}"
    );

    tenant.follow(steps, helm, &folder).await;
    // The second time, the last command upgrades.
    tenant
        .follow(&steps[steps.len() - 1..], helm, &folder)
        .await;
    tenant.assert_the_sidecar_serves_the_set().await;
}

#[tokio::test]
async fn helm_3_installs_through_the_post_renderer() {
    let mut steps = steps(PAGE, "Helm");
    steps.retain(|step| !step.command.starts_with("helm plugin"));
    for step in &mut steps {
        step.command = step.command.replace("={", "={inject,");
    }
    install_and_upgrade(HELM_3, "v3.", &steps).await;
}

#[tokio::test]
async fn helm_4_installs_through_the_plugin() {
    install_and_upgrade(HELM_4, "v4.", &steps(PAGE, "Helm")).await;
}
