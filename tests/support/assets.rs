//! Finding kube-apiserver, etcd and kubectl, and installing them if need be.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::envtest;

const KUBERNETES: &str = "1.34.3";

/// Left in a folder once its install is complete.
const MARKER: &str = "installed";

#[derive(Clone, Debug)]
pub struct Assets {
    pub kube_apiserver: PathBuf,
    pub etcd: PathBuf,
    pub kubectl: PathBuf,
}

impl Assets {
    /// The programs that this machine's environment leads to.
    pub async fn find() -> Self {
        let assets = Search::from_env().run().await;
        assets.unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Another program of the same release. conda-forge has them all, envtest's archive no more.
    pub fn sibling(&self, name: &str) -> PathBuf {
        let path = self.kube_apiserver.with_file_name(name);
        assert!(
            path.is_file(),
            "{} is missing: set KUBEBUILDER_ASSETS to the folder that `.ci/control-plane {KUBERNETES} 3.5` prints",
            path.display()
        );
        path
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let program = |name| {
            let path = std::path::absolute(folder.join(name))?;
            ensure!(path.is_file(), "there is no {name} in {}", folder.display());
            Ok(path)
        };
        Ok(Self {
            kube_apiserver: program("kube-apiserver")?,
            etcd: program("etcd")?,
            kubectl: program("kubectl")?,
        })
    }
}

/// The per-user folder for downloaded programs.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().map(|home| home.join(".cache"));
    let base = variable("XDG_CACHE_HOME").or_else(home);
    base.expect("neither XDG_CACHE_HOME nor HOME is set")
        .join("nsmux")
}

/// The places to look in, in order.
pub struct Search {
    pub kubebuilder_assets: Option<PathBuf>,
    pub cache: PathBuf,
    pub conda_programs: Vec<PathBuf>,
    pub envtest_index: String,
    pub version: String,
}

impl Search {
    fn from_env() -> Self {
        Self {
            kubebuilder_assets: variable("KUBEBUILDER_ASSETS"),
            cache: cache(),
            conda_programs: ["micromamba", "mamba", "conda"].map(PathBuf::from).into(),
            envtest_index: envtest::INDEX.into(),
            version: KUBERNETES.into(),
        }
    }

    pub async fn run(&self) -> Result<Assets> {
        // Whoever names a folder wants that version, so a wrong one is no reason to look further.
        if let Some(folder) = &self.kubebuilder_assets {
            return Assets::in_folder(folder).context("KUBEBUILDER_ASSETS is not usable");
        }

        // Other tests, in this process or another, may be installing right now.
        let _lock = self.lock().await?;
        let conda = self.cache.join(format!("conda-{}", self.version));
        let archive = self.cache.join(format!("envtest-{}", self.version));
        for folder in [&conda, &archive] {
            if folder.join(MARKER).exists() {
                return Assets::in_folder(&folder.join("bin"));
            }
        }

        let mut failures = String::new();
        for program in &self.conda_programs {
            match install(&conda, async || self.create_environment(program, &conda)).await {
                Ok(assets) => return Ok(assets),
                Err(error) => failures += &format!("  {}: {error:#}\n", program.display()),
            }
        }
        let bin = archive.join("bin");
        let download = async || {
            announce(&format!(
                "Downloading envtest's control plane into {}",
                archive.display()
            ));
            envtest::download(&self.envtest_index, &self.version, &bin).await
        };
        match install(&archive, download).await {
            Ok(assets) => Ok(assets),
            Err(error) => bail!(
                "cannot get a Kubernetes control plane:\n{failures}  the envtest archive: {error:#}\n\
                 Set KUBEBUILDER_ASSETS to a folder with kube-apiserver, etcd and kubectl, or install \
                 micromamba, or allow access to github.com."
            ),
        }
    }

    async fn lock(&self) -> Result<File> {
        let cache = self.cache.clone();
        let locking = tokio::task::spawn_blocking(move || {
            fs::create_dir_all(&cache)?;
            let file = File::create(cache.join("lock"))?;
            file.lock().map(|()| file)
        });
        locking
            .await?
            .with_context(|| format!("cannot use {} as a cache", self.cache.display()))
    }

    fn create_environment(&self, program: &Path, prefix: &Path) -> Result<()> {
        Command::new(program)
            .arg("--version")
            .output()
            .context("cannot be started")?;
        let version = &self.version;
        announce(&format!(
            "Installing Kubernetes {version} from conda-forge into {}",
            prefix.display()
        ));
        let output = Command::new(program)
            .args(["create", "--quiet", "--yes", "--prefix"])
            .arg(prefix)
            .args(["--override-channels", "--channel", "conda-forge", "etcd"])
            .args(["server", "client"].map(|part| format!("kubernetes-{part}={version}")))
            .output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{}: {}",
            output.status,
            stderr.trim()
        );
        Ok(())
    }
}

/// Has `fill` put the programs into `folder/bin`, in place of what an interrupted install left.
async fn install(folder: &Path, fill: impl AsyncFnOnce() -> Result<()>) -> Result<Assets> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fill().await?;
    let assets = Assets::in_folder(&folder.join("bin"))?;
    File::create(folder.join(MARKER))?;
    Ok(assets)
}

/// Unlike `eprintln!`, this is not captured by the test runner, so a long first run explains itself.
fn announce(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
