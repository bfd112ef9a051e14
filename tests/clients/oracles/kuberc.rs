//! nsmux runs a credential plugin only where kuberc lets kubectl run it.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::json;

use crate::{programs::*, support::*};

const HEAD: &str = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n";
const DENY: &str = "credentialPluginPolicy: DenyAll";

/// `@` stands for the home folder, which has the plugin as `bin/login` and as `other/login`.
#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    /// Of the kubeconfig's user.
    command: &'a str,
    /// In the home folder, which is also the working folder.
    file: &'a str,
    text: &'a str,
    /// A flag, or `VARIABLE=value`.
    settings: &'a [&'a str],
}

impl Case<'_> {
    /// Whether the plugin runs under the program, which succeeds exactly if it does.
    async fn runs_under(&self, cluster: &Cluster, program: &Path, args: &[&str]) -> bool {
        let home = scratch();
        let write = |name: &str, text: &str| {
            let path = home.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text.replace('@', home.to_str().unwrap())).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        };
        let version = "client.authentication.k8s.io/v1beta1";
        let status = json!({"token": cluster.admin_token()});
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        for name in ["bin/login", "other/login"] {
            write(
                name,
                &format!("#!/bin/sh\ntouch @/ran\necho '{credential}'"),
            );
        }
        let user = json!({"exec": {"apiVersion": version, "command": self.command}});
        let kubeconfig = cluster.kubeconfig(cluster.url(), user, "default");
        write(".kube/config", &fs::read_to_string(kubeconfig).unwrap());
        write(self.file, self.text);

        let mut command = isolated(program);
        command.current_dir(&home).env("HOME", &home).args(args);
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", home.display()));
        for setting in self.settings {
            match setting
                .split_once('=')
                .filter(|_| !setting.starts_with('-'))
            {
                Some((name, value)) => command.env(name, value),
                None => command.arg(setting),
            };
        }
        let (output, ran) = (run(&mut command).await, home.join("ran").exists());
        assert_eq!(output.status.success(), ran, "{self:?}: {output:?}");
        ran
    }

    /// Under kubectl, and under nsmux.
    async fn runs(&self, cluster: &Cluster) -> (bool, bool) {
        let kubectl = installed("oracles/kubectl");
        tokio::join!(
            self.runs_under(cluster, &kubectl, &["auth", "whoami"]),
            self.runs_under(cluster, Nsmux::binary(), &["check", "--namespaces=default"]),
        )
    }
}

fn at_home(text: &str) -> Case<'_> {
    Case {
        command: "login",
        file: ".kube/kuberc",
        text,
        settings: &[],
    }
}

#[tokio::test]
async fn the_kuberc_in_force_is_kubectls() {
    let (cluster, deny) = (Cluster::shared().await, format!("{HEAD}{DENY}"));
    let rows: [(&str, &[&str], bool); 11] = [
        (".kube/kuberc", &[], false),
        (".kube/kuberc", &["KUBERC="], false),
        (".kube/kuberc", &["KUBERC=off"], true),
        (".kube/kuberc", &["KUBECTL_KUBERC=FALSE"], true),
        (".kube/kuberc", &["KUBERC=/dev/null"], true),
        ("elsewhere", &[], true),
        ("elsewhere", &["KUBERC=elsewhere"], false),
        ("elsewhere", &["KUBERC=absent"], false),
        (
            "elsewhere",
            &["KUBERC=/dev/null", "--kuberc=elsewhere"],
            false,
        ),
        (
            "elsewhere",
            &["KUBERC=elsewhere", "--kuberc=/dev/null"],
            true,
        ),
        ("elsewhere", &["KUBERC=off", "--kuberc=/dev/null"], false),
    ];
    for (file, settings, runs) in rows {
        let case = Case {
            file,
            settings,
            ..at_home(&deny)
        };
        assert_eq!(case.runs(&cluster).await, (runs, runs), "{case:?}");
    }
}

#[tokio::test]
async fn a_policy_means_what_it_does_to_kubectl() {
    let cluster = Cluster::shared().await;
    let list = |entries: &str| {
        format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{entries}]")
    };
    for (command, policy, runs) in [
        ("login", "aliases: []".into(), true),
        ("login", "credentialPluginPolicy: AllowAll".into(), true),
        ("login", "credentialPluginPolicy: denyall".into(), false),
        ("login", "credentialPluginPolicy: Allowlist".into(), false),
        (
            "login",
            "credentialPluginAllowlist: [{name: login}]".into(),
            false,
        ),
        ("login", format!("{DENY}\nunknown: field\r\n"), false),
        ("login", list(""), false),
        ("login", list("{command: login}"), true),
        ("login", list("{name: login}"), true),
        (
            "login",
            list("{command: sh}, {command: '@/bin/login'}"),
            true,
        ),
        ("login", list("{command: '@/other/login'}"), false),
        ("login", list("{command: bin/login}"), false),
        ("login", list("{command: '@/bin/../bin/login'}"), false),
        ("login", list("{command: 'log*'}"), false),
        ("login", list("{command: login}, {}"), false),
        ("@/bin/login", list("{command: login}"), true),
        ("../bin/login", list("{command: login}"), true),
        ("@/other/login", list("{command: login}"), false),
        ("@/other/login", list("{command: '@/other/login'}"), true),
    ] {
        let text = format!("{HEAD}{policy}");
        let case = Case {
            command,
            ..at_home(&text)
        };
        assert_eq!(case.runs(&cluster).await, (runs, runs), "{case:?}");
    }
}

#[tokio::test]
async fn a_policy_that_kubectl_overlooks_still_binds_nsmux() {
    let cluster = Cluster::shared().await;
    for text in [
        format!("{HEAD}{DENY}\naliases: ["),
        format!("{HEAD}---\n{HEAD}{DENY}"),
        DENY.into(),
    ] {
        assert_eq!(at_home(&text).runs(&cluster).await, (true, false), "{text}");
    }
}
