//! Files that change, for better or worse.

use std::os::unix::fs::symlink;

use super::*;

async fn until_failures(nsmux: &Nsmux, count: usize) {
    until_metric(
        nsmux,
        "nsmux_config_reloads_total",
        &[("result", "failure")],
        count as f64,
    )
    .await;
    assert_eq!(nsmux.metric("nsmux_config_valid", &[]).await, 0.0);
}

#[tokio::test]
async fn a_configmap_mount_is_followed_through_its_symlink_swap() {
    let (_cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let mount = scratch();
    let project = |version: &str, names: String| {
        fs::create_dir(mount.join(version)).unwrap();
        fs::write(
            mount.join(version).join("c.yaml"),
            "\u{feff}sets:\r\n  x: {namespacesFile: names}\r\n",
        )
        .unwrap();
        fs::write(mount.join(version).join("names"), names).unwrap();
        symlink(version, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    project("..1", a.clone());
    for name in ["c.yaml", "names"] {
        symlink(format!("..data/{name}"), mount.join(name)).unwrap();
    }
    let nsmux = serve(
        &account,
        &["--config", mount.join("c.yaml").to_str().unwrap()],
    )
    .await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    project("..2", format!("\u{feff}# moved\r\n {b} ,\r\n"));
    fs::remove_dir_all(mount.join("..1")).unwrap();
    expect(
        &mut watch,
        [format!("DELETED {a}/x"), format!("ADDED {b}/x")],
    )
    .await;
}

#[tokio::test]
async fn a_bad_namespaces_file_keeps_the_last_good_set() {
    let (cluster, account, [a, b, c]) = seeded(["a", "b", "c"]).await;
    let names = File::new("names", format!("{a},{b}"));
    let nsmux = serve(&account, &["--namespaces-file", names.path()]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    assert_eq!(nsmux.metric("nsmux_config_valid", &[]).await, 1.0);

    let bad = [
        (Some(String::new()), "is empty"),
        (Some(format!("{a}\nB_")), "names:2"),
        (None, "cannot read"),
    ];
    for (count, (contents, reason)) in (1..).zip(bad) {
        match contents {
            Some(text) => names.write(text),
            None => fs::remove_file(names.path()).unwrap(),
        }
        until_failures(&nsmux, count).await;
        nsmux.logged(reason).await;
        assert_eq!(listed(&nsmux.client(), CONFIGMAPS).await, seeds([&a, &b]));
        expect_live(&cluster, &mut watch, &b).await;
    }
    nsmux.ready().await;

    names.write(format!("{a},{b},{c}"));
    expect(&mut watch, [format!("ADDED {c}/x")]).await;
    until_metric(&nsmux, "nsmux_config_valid", &[], 1.0).await;
}

#[tokio::test]
async fn no_part_of_a_bad_config_is_applied() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let config = File::config(json!({"sets": {"x": {"namespaces": [a]}}}));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;
    for (count, (rest, reason)) in (1..).zip([
        ("confin: true", "did you mean confine?"),
        ("clusterKinds: {pods: {}}", "pods is namespaced"),
    ]) {
        config.write(format!("sets: {{x: {{namespaces: [{b}]}}}}\n{rest}\n"));
        until_failures(&nsmux, count).await;
        nsmux.logged(reason).await;
        expect_live(&cluster, &mut watch, &a).await;
    }
}

#[tokio::test]
async fn a_reload_to_a_selector_waits_for_the_right_to_follow_namespaces() {
    let (cluster, account, [a, b]) = seeded(["a", "b"]).await;
    let key = unique("member");
    label(&cluster, &b, &key, true).await;
    let config = File::config(json!({"sets": {"x": {"namespaces": [a]}}}));
    let nsmux = serve(&account, &["--config", config.path()]).await;
    let (_, mut watch) = list_and_watch(&nsmux.client(), CONFIGMAPS).await;

    config.write(json!({"sets": {"x": {"namespaceSelector": key}}}));
    until_failures(&nsmux, 1).await;
    nsmux
        .logged("needs the right to list and watch namespaces")
        .await;
    expect_live(&cluster, &mut watch, &a).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    expect(
        &mut watch,
        [format!("DELETED {a}/x"), format!("ADDED {b}/x")],
    )
    .await;
    until_metric(&nsmux, "nsmux_config_valid", &[], 1.0).await;
}
