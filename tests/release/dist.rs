//! The files of the release, and the tools that open them.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// Where the tests pretend that the project lives.
pub const REPOSITORY: &str = "Example/nsmux";

pub fn folder() -> PathBuf {
    let folder = Path::new(CHECKOUT).join("target/dist");
    assert!(
        folder.join("SHA256SUMS").is_file(),
        "first run: NSMUX_IMAGE_REPOSITORY=localhost/nsmux release/build"
    );
    folder
}

/// The file `nsmux-VERSION` with this ending.
pub fn file(ending: &str) -> PathBuf {
    folder().join(format!("nsmux-{VERSION}{ending}"))
}

pub fn archive(architecture: &str) -> PathBuf {
    file(&format!("-linux-{architecture}.tar.gz"))
}

pub async fn unpack(archive: &Path) -> PathBuf {
    let folder = scratch();
    let mut tar = Command::new("tar");
    run(tar.arg("-xf").arg(archive).current_dir(&folder))
        .await
        .ok();
    folder
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|it| it.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

/// The name that the image has in its archive.
pub async fn image_name() -> String {
    let index = read_json(unpack(&file("-image.tar")).await.join("index.json"));
    let name = &index["manifests"][0]["annotations"]["org.opencontainers.image.ref.name"];
    name.as_str().unwrap().to_owned()
}

/// Installs it if need be, with no deadline.
pub fn tool(name: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut tools = Command::new(Path::new(CHECKOUT).join("release/tools"));
    let output = tools.arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "cannot install {name}");
    Path::new(str::from_utf8(&output.stdout).unwrap().trim()).join(name)
}

/// A command with an empty home and no variables. Only the system's programs are on its `PATH`, so
/// it cannot come upon another nsmux.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", scratch())
        .env("PATH", "/usr/bin:/bin");
    command
}

/// Gives a command the tools that are installed, and the address `server`/[`REPOSITORY`].
pub fn addressed<'a>(command: &'a mut Command, server: &str) -> &'a mut Command {
    command
        .current_dir(CHECKOUT)
        .env("XDG_CACHE_HOME", assets::cache().parent().unwrap())
        .env("GITHUB_SERVER_URL", server)
        .env("GITHUB_REPOSITORY", REPOSITORY)
}

/// A web server that has the release's files at the path where GitHub would have them.
pub struct Downloads {
    pub server: String,
    pub url: String,
    _process: Process,
    _port: Port,
}

impl Downloads {
    pub async fn start() -> Self {
        let (root, port) = (scratch(), Port::reserve());
        let path = format!("{REPOSITORY}/releases/download/v{VERSION}");
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        symlink(folder(), root.join(&path)).unwrap();
        let process = Process::spawn(
            Command::new("python3")
                .args(["-um", "http.server", "--bind=127.0.0.1", "--directory"])
                .arg(root)
                .arg(port.number().to_string()),
        );
        process.printed("Serving HTTP").await;
        let server = format!("http://{}", port.address());
        Self {
            url: format!("{server}/{path}"),
            server,
            _process: process,
            _port: port,
        }
    }
}

/// This machine's processor, as Go and images call it.
pub fn native() -> &'static str {
    match env::consts::ARCH {
        "aarch64" => "arm64",
        _ => "amd64",
    }
}

/// Under QEMU, if the binary is for the other processor.
pub fn emulated(binary: &Path, architecture: &str) -> Command {
    let mut command = match architecture {
        _ if architecture == native() => return isolated(binary),
        "arm64" => isolated("qemu-aarch64-static"),
        _ => isolated("qemu-x86_64-static"),
    };
    command.arg(binary);
    command
}
