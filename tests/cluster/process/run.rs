//! `nsmux run`

use std::process::Command;

use tokio::signal::unix::{SignalKind, signal};

use super::*;

/// Sleeps in short steps, since a shell runs its traps only between commands.
const WAIT: &str = "while :; do sleep 0.05; done";

fn nsmux_run(tenant: &Tenant, command: &[&str]) -> Command {
    let mut nsmux = Nsmux::command();
    nsmux
        .args(["run", "--namespaces", &tenant.namespace, "--"])
        .args(command)
        .env("KUBECONFIG", tenant.account.kubeconfig());
    nsmux
}

/// `command` as started by `launcher`, such as `nohup`.
fn launched_by(launcher: &[&str], command: &Command) -> Command {
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    let mut launched = Command::new(launcher[0]);
    launched
        .args(&launcher[1..])
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(variables)
        .env("PATH", std::env::var_os("PATH").unwrap());
    launched
}

#[tokio::test]
async fn the_command_lists_at_cluster_scope_and_has_the_output_to_itself() {
    let tenant = Tenant::new().await;
    tenant
        .cluster
        .admin()
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    let kubectl = tenant.cluster.assets().kubectl.to_str().unwrap();
    let output = run(&mut nsmux_run(
        &tenant,
        &[kubectl, "get", "cm", "-A", "-o", "name"],
    ))
    .await;
    assert_eq!(output.stderr, "");
    assert_eq!(output.ok(), "configmap/x\n");
}

#[tokio::test]
async fn the_kubeconfig_uses_tls_is_private_and_is_removed() {
    let tenant = Tenant::new().await;
    let script = r#"echo "$KUBECONFIG"; ls -ld "${KUBECONFIG%/*}"; cat "$KUBECONFIG" -"#;
    let mut command = nsmux_run(&tenant, &["sh", "-c", script]);
    let output = Process::spawn_with_input(&mut command, "from stdin")
        .output()
        .await
        .ok();
    assert!(output.contains("server: https://127.0.0.1:"), "{output}");
    assert!(output.contains("\ndrwx------"), "{output}");
    assert!(output.ends_with("from stdin"), "{output}");
    assert!(!Path::new(output.lines().next().unwrap()).exists());
}

#[tokio::test]
async fn the_exit_code_is_the_commands_as_a_shell_would_give_it() {
    let tenant = Tenant::new().await;
    let plain = file("plain", "");
    for (command, code) in [
        (&["sh", "-c", "exit 42"][..], 42),
        (&["sh", "-c", "kill -9 $$"], 137),
        (&["nsmux-no-such-command"], 127),
        (&[plain.to_str().unwrap()], 126),
    ] {
        let output = run(&mut nsmux_run(&tenant, command)).await;
        assert_eq!(
            (output.status.code(), output.stdout.as_str()),
            (Some(code), ""),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn when_sigint_killed_the_command_nsmux_tidies_up_and_ends_by_it_too() {
    use std::os::unix::process::ExitStatusExt;

    // A caught signal goes back to its default in a child, even if the tests began with it ignored.
    let _caught = signal(SignalKind::interrupt()).unwrap();
    let tenant = Tenant::new().await;
    let script = r#"echo "$KUBECONFIG"; kill -s INT $$"#;
    let output = run(&mut nsmux_run(&tenant, &["sh", "-c", script])).await;
    assert_eq!(
        output.status.signal(),
        Some(Signal::SIGINT as i32),
        "{output:?}"
    );
    assert!(!Path::new(output.stdout.trim()).exists());

    let handled = run(&mut nsmux_run(&tenant, &["sh", "-c", "exit 130"])).await;
    assert_eq!(handled.status.code(), Some(130));
}

#[tokio::test]
async fn signals_reach_the_command_which_can_still_use_the_api() {
    // Under nohup the shell would inherit an ignored SIGHUP, which it cannot trap. A caught
    // signal goes back to its default in a child.
    let _caught = signal(SignalKind::hangup()).unwrap();
    let tenant = Tenant::new().await;
    let kubectl = tenant.cluster.assets().kubectl.to_str().unwrap();
    let script = format!(
        r#"for s in HUP INT QUIT USR1 USR2; do trap "echo got SIG$s" $s; done
        trap '"$0" create configmap last -n "$1"; exit 7' TERM; echo ready; {WAIT}"#
    );
    let nsmux = Process::spawn(&mut nsmux_run(
        &tenant,
        &["sh", "-c", &script, kubectl, &tenant.namespace],
    ));
    nsmux.printed("ready").await;
    for signal in [
        Signal::SIGINT,
        Signal::SIGHUP,
        Signal::SIGQUIT,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
    ] {
        nsmux.signal(signal);
        nsmux.printed(&format!("got {signal}")).await;
    }
    nsmux.signal(Signal::SIGTERM);
    let output = nsmux.output().await;
    assert_eq!(output.status.code(), Some(7));
    assert!(
        output.stdout.contains("configmap/last created"),
        "{output:?}"
    );
}

#[tokio::test]
async fn under_nohup_the_command_outlives_a_hangup() {
    let tenant = Tenant::new().await;
    let plain = nsmux_run(&tenant, &["sh", "-c", "kill -s HUP $PPID $$; echo alive"]);
    let output = run(&mut launched_by(&["nohup"], &plain)).await;
    assert_eq!(output.ok(), "alive\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_command_has_the_terminal_and_gets_ctrl_c_once() {
    use std::io::Write;

    use nix::{sys::signal::kill, unistd::Pid};

    let tenant = Tenant::new().await;
    let log = file("log", "");
    let script = format!(
        r#"exec >> "$0"; trap 'echo interrupted' INT; trap 'echo done; exit' USR1
        test -t 0 && test -t 2 && read -r line < /dev/tty && echo "read $line"; {WAIT}"#
    );
    let plain = nsmux_run(&tenant, &["sh", "-c", &script, log.to_str().unwrap()]);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = tokio::process::Command::from(launched_by(&["setsid", "--ctty"], &plain));
    command
        .stdin(terminal.slave.try_clone().unwrap())
        .stderr(terminal.slave)
        .kill_on_drop(true);
    let mut nsmux = command.spawn().unwrap();
    let pid = Pid::from_raw(nsmux.id().unwrap().cast_signed());
    let mut keyboard = fs::File::from(terminal.master);
    let logged = async |text: &str| {
        until(text, async || {
            fs::read_to_string(&log).unwrap().contains(text)
        })
        .await
    };
    keyboard.write_all(b"hello\n").unwrap();
    logged("read hello").await;

    // Stopped, so that a second SIGINT would come too late to merge with the first.
    kill(pid, Signal::SIGSTOP).unwrap();
    keyboard.write_all(b"\x03").unwrap();
    logged("interrupted").await;
    kill(pid, Signal::SIGCONT).unwrap();
    kill(pid, Signal::SIGUSR1).unwrap();
    within("nsmux to exit", nsmux.wait()).await.unwrap();
    assert_eq!(
        fs::read_to_string(&log).unwrap(),
        "read hello\ninterrupted\ndone\n"
    );
}
