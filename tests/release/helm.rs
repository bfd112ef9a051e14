//! The post-renderer with its binary inside, installed by Helm 4.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{dist::*, job, stage::Stage, support::*};

struct Helm {
    data: PathBuf,
}

impl Helm {
    async fn with_plugin(source: &str) -> Self {
        // With a space, as in many a home folder.
        let helm = Self {
            data: scratch().join("helm data"),
        };
        let mut install = helm.command();
        run(install.args(["plugin", "install", "--verify=false", source]))
            .await
            .ok();
        helm
    }

    fn command(&self) -> Command {
        let mut helm = isolated(tool("helm"));
        helm.env("HELM_DATA_HOME", &self.data);
        helm
    }

    /// A vendor's chart, which asks for a ClusterRole, through the plugin.
    fn render(&self, verb: &str, home: &str, set: &str) -> Command {
        let chart = scratch();
        let metadata = "{apiVersion: v2, name: operator, version: 1.0.0}";
        fs::write(chart.join("Chart.yaml"), metadata).unwrap();
        fs::create_dir(chart.join("templates")).unwrap();
        let install = include_str!("../../deploy/plain/cluster-wide.yaml");
        let install = install.replace("namespace: operators", &format!("namespace: {home}"));
        fs::write(chart.join("templates/all.yaml"), install).unwrap();

        let mut helm = self.command();
        helm.args([verb, "operator", "--namespace", home])
            .arg(chart)
            .args(["--post-renderer", "nsmux", "--post-renderer-args"])
            .arg(format!("--namespaces={set}"));
        helm
    }
}

#[tokio::test]
async fn a_chart_is_installed_with_roles_on_which_the_plugins_binary_does_the_main_job() {
    let helm = Helm::with_plugin(file(".tgz").to_str().unwrap()).await;
    let cluster = Cluster::shared().await;
    let [home, a, b, outside] = cluster.namespaces(["home", "a", "b", "outside"]).await;
    let mut install = helm.render("install", &home, &format!("{a},{b}"));
    run(install.env("KUBECONFIG", cluster.admin_kubeconfig()))
        .await
        .ok();

    let path = DEPLOYMENTS.object(&home, "operator");
    let deployment = cluster.admin().get(&path).await.ok();
    let sidecar = &deployment["spec"]["template"]["spec"]["initContainers"][0];
    assert_eq!(sidecar["image"], image_name().await);

    let account = Account::existing(&cluster, &home, "operator").await;
    for namespace in [&a, &b] {
        let (client, path) = (account.client(), CONFIGMAPS.within(namespace));
        until("the Roles to take effect", async || {
            client.answers(&path).await
        })
        .await;
    }
    let stage = Stage {
        cluster,
        account,
        a,
        b,
        outside,
    };
    let binary = format!("plugins/nsmux/linux-{}/nsmux", native());
    job::is_done_on(&stage, isolated(helm.data.join(binary))).await;
}

#[tokio::test]
async fn it_installs_from_a_url_and_has_this_version() {
    let downloads = Downloads::start().await;
    let helm = Helm::with_plugin(&format!("{}/nsmux-{VERSION}.tgz", downloads.url)).await;
    let listed = run(helm.command().args(["plugin", "list"])).await.ok();
    assert!(listed.contains(&format!("\t{VERSION}")), "{listed}");
    let rendered = run(&mut helm.render("template", "home", "a")).await.ok();
    assert!(rendered.contains(&image_name().await), "{rendered}");
}

#[test]
fn the_plugin_in_the_checkout_has_this_version() {
    let plugin = fs::read_to_string(Path::new(CHECKOUT).join("deploy/helm/plugin.yaml")).unwrap();
    assert!(plugin.contains(&format!("\nversion: {VERSION}\n")));
}
