//! Finds the installed programs, and runs them apart from the user's own settings.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use crate::{stage::REFUSAL, support::*};

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// A path in the folder that the `install` script fills.
pub fn installed(path: &str) -> PathBuf {
    static INSTALL: LazyLock<std::process::Output> = LazyLock::new(|| {
        let mut install = Command::new(format!("{SOURCES}/install"));
        install
            .stderr(Stdio::inherit())
            .output()
            .expect("run tests/clients/install")
    });
    assert!(
        INSTALL.status.success(),
        "tests/clients/install failed; its message is above"
    );
    Path::new(str::from_utf8(&INSTALL.stdout).unwrap().trim()).join(path)
}

/// A command with an empty home, and no variable that could lead it to another cluster or a proxy.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", scratch())
        .env("PATH", std::env::var_os("PATH").unwrap());
    command
}

pub fn with_kubeconfig(program: impl AsRef<OsStr>, kubeconfig: &Path) -> Command {
    let mut command = isolated(program);
    command.env("KUBECONFIG", kubeconfig);
    command
}

/// A command that finds what a pod would, and no kubeconfig: the service variables, and a token and
/// `ca.crt` at their fixed path, which exists only in a mount namespace of its own.
pub fn in_pod(program: &Path, port: u16, ca_file: &Path, account: &Account) -> Command {
    const SCRIPT: &str = r#"
        mount -t tmpfs none /var/run
        mkdir -p /var/run/secrets/kubernetes.io
        ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount
        exec "$@"
    "#;
    let volume = scratch();
    fs::copy(ca_file, volume.join("ca.crt")).unwrap();
    fs::write(volume.join("token"), &account.token).unwrap();
    fs::write(volume.join("namespace"), &account.namespace).unwrap();

    let mut command = isolated("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-ec", SCRIPT])
        .arg(volume)
        .arg(program);
    command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", port.to_string());
    command
}

/// Runs a program until it reports the API server's 403.
pub async fn is_refused(command: &mut Command) {
    Process::spawn(command).printed(REFUSAL).await;
}
