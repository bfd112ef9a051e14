//! Child processes and scratch folders that never outlive this process, even if it is killed.
//!
//! Each has a guard: a shell that blocks reading a pipe from us and cleans up when the pipe closes.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::wait::{eventually, until};

/// A new, empty folder, removed when this process ends.
pub fn scratch() -> PathBuf {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = tempfile::TempDir::with_prefix("nsmux-test-");
        let root = root.expect("create a temporary folder").keep();
        // The pause lets the other guards kill whatever still writes there.
        let guard = guard(r#"sleep 1; rm -rf "$1""#).arg(&root).spawn();
        (root, guard.expect("start sh"))
    });
    let folder = ROOT
        .0
        .join(NEXT.fetch_add(1, Ordering::Relaxed).to_string());
    fs::create_dir(&folder).expect("create a scratch folder");
    folder
}

/// A shell, in a process group of its own, that runs `script` once our end of its input closes.
fn guard(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &format!("read -r _; {script}"), "guard"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    command
}

/// Runs `command` to its end.
pub async fn run(command: &mut Command) -> Output {
    Process::spawn(command).output().await
}

/// A child whose output goes to files. Dropping it kills the child and its descendants.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    guard: Child,
    folder: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, [])
    }

    pub fn spawn_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let program = Path::new(command.get_program()).to_owned();
        let folder = scratch();
        let create = |name| File::create(folder.join(name)).expect("create an output file");
        fs::write(folder.join("stdin"), input).expect("write the input file");
        // The child is born into its guard's group, so it is never unguarded.
        let guard = guard("kill -s KILL 0").spawn().expect("start sh");
        let child = command
            .stdin(File::open(folder.join("stdin")).expect("open the input file"))
            .stdout(create("stdout"))
            .stderr(create("stderr"))
            .process_group(guard.id().cast_signed())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {}: {error}", program.display()));
        Self {
            name: program
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
            child: Mutex::new(child),
            guard,
            folder,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Signals the child alone, which must still run.
    pub fn signal(&self, signal: Signal) {
        self.assert_running();
        signal::kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("send a signal");
    }

    /// `kill -9`, for the child alone. It is gone on return.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().expect("kill a child");
        child.wait().expect("wait for a child");
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    pub fn assert_running(&self) {
        if let Some(report) = self.end_report() {
            panic!("{report}");
        }
    }

    /// How it ended and its last output, unless it still runs.
    pub fn end_report(&self) -> Option<String> {
        let (name, status) = (&self.name, self.status()?);
        Some(format!("{name} ended with {status}:\n{}", self.last_logs()))
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Standard output, then standard error.
    pub fn logs(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// As much of the logs as suits a failure message.
    pub fn last_logs(&self) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }

    /// Waits until `text` is in the output.
    pub async fn printed(&self, text: &str) {
        until(&format!("{} to print {text:?}", self.name), async || {
            let running = self.is_running();
            let found = self.logs().contains(text);
            assert!(found || running, "{} ended without {text:?}", self.name);
            found
        })
        .await;
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually(&format!("{} to end", self.name), async || self.status()).await
    }

    pub async fn output(&self) -> Output {
        Output {
            status: self.exited().await,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- last output of {}\n{}", self.name, self.last_logs());
        }
        // The guard is not reaped yet, so the group's number is still ours.
        let _ = signal::killpg(
            Pid::from_raw(self.guard.id().cast_signed()),
            Signal::SIGKILL,
        );
        let child = self.child.get_mut();
        // It may have left the group.
        let _ = child.kill();
        let _ = child.wait();
        let _ = self.guard.wait();
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        let Self {
            status,
            stdout,
            stderr,
        } = self;
        assert!(status.success(), "{status}:\n{stdout}{stderr}");
        stdout
    }
}
