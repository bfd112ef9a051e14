//! The state folder: what clients read, and what nsmux keeps across restarts.

pub mod authority;
pub mod cluster;
pub mod edits;
pub mod kubeconfig;
pub mod remembered;
pub mod used;

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use http::Uri;
use tempfile::NamedTempFile;

use crate::upstream::is_loopback;

pub const KUBECONFIG: &str = "kubeconfig";
pub const CA_BUNDLE: &str = "ca.crt";
pub const ADMIN_URL: &str = "admin-url";
pub const SERVED: &str = "served.json";
pub const MEMBERS: &str = "members.json";
pub const STATUS_TOKEN: &str = "status-token";
/// The kubeconfig as nsmux made it, which tells what others have changed in the published one.
pub const UNEDITED: &str = "unedited-kubeconfig";

/// A folder of its own, so that a pod can mount a volume there that only the sidecar sees.
const PRIVATE: &str = "private";
const LOCK: &str = "lock";
/// Holds the format's version, and shows that a process has served from this folder.
const MARKER: &str = "format";
const FORMAT: &str = "1";

/// Where `inject` mounts the service account in an app container, whose usual mount it replaces
/// with the state folder.
const MOVED_SERVICE_ACCOUNT: &str = "/var/run/secrets/nsmux/serviceaccount";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    /// Its files outlive a power cut.
    Lasting,
    /// Nothing waits for the disk, which can take longer than a short command does.
    OneProcess,
}

impl Lifetime {
    fn sync(self, file: &File) -> io::Result<()> {
        match self {
            Self::Lasting => file.sync_all(),
            Self::OneProcess => Ok(()),
        }
    }
}

/// Who may read a published file.
#[derive(Clone, Copy)]
pub enum Readers {
    Owner = 0o600,
    /// Whoever may enter the folder.
    All = 0o644,
}

/// A state folder, locked for as long as this lives.
pub struct Folder {
    path: PathBuf,
    lifetime: Lifetime,
    restarted: bool,
    _lock: File,
}

/// A private file for a later process, which must be able to do without it.
pub struct Note {
    folder: PathBuf,
    name: &'static str,
    lifetime: Lifetime,
}

impl Note {
    /// Empty if it is missing.
    pub fn read(&self) -> String {
        fs::read_to_string(self.folder.join(self.name)).unwrap_or_default()
    }

    /// On failure it is removed, since an outdated one would mislead.
    pub fn write(&self, text: &str) {
        if let Err(error) = replace(&self.folder, self.name, text, 0o600, self.lifetime) {
            let path = self.folder.join(self.name);
            tracing::warn!("cannot write {}: {error}", path.display());
            let _ = fs::remove_file(path);
        }
    }
}

impl Folder {
    /// The user's own folder for the nsmux that listens on `port`.
    pub fn default_path(port: u16) -> anyhow::Result<PathBuf> {
        let base = user_folder("XDG_STATE_HOME", ".local/state")
            .context("there is no home folder to keep state in: pass --state-dir")?;
        let path = base.join("nsmux").join(port.to_string());
        create(&path)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o700)))
            .with_context(|| unusable(&path))?;
        Ok(path)
    }

    /// Locks the folder and marks it, durably: a later process must know of this one, whose
    /// resourceVersions it cannot explain.
    pub fn open(path: &Path, lifetime: Lifetime) -> anyhow::Result<Self> {
        Self::try_open(path, lifetime).with_context(|| unusable(path))
    }

    fn try_open(path: &Path, lifetime: Lifetime) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let private = path.join(PRIVATE);
        create(&private)?;
        make_private(&private)?;

        let lock = File::create(private.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another nsmux is using it"),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        let mut folder = Self {
            path,
            lifetime,
            restarted: false,
            _lock: lock,
        };
        match folder.read_private(MARKER)? {
            Some(format) => {
                ensure!(
                    format.trim() == FORMAT,
                    "its format is {:?}, and this nsmux reads format {FORMAT}",
                    format.trim()
                );
                folder.restarted = true;
            }
            None => {
                folder.write_private(MARKER, &format!("{FORMAT}\n"))?;
                for parent in folder.path.ancestors().take(2) {
                    // A parent may be unreadable, and then it is not one that nsmux made.
                    let _ = File::open(parent).and_then(|parent| lifetime.sync(&parent));
                }
            }
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether an earlier process used this folder.
    pub fn restarted(&self) -> bool {
        self.restarted
    }

    /// Whether it is a volume of its own, as one is that a pod's containers share.
    pub fn is_mounted(&self) -> bool {
        let device = |path: &Path| fs::metadata(path).map(|folder| folder.dev()).ok();
        device(&self.path) != device(&self.path.join(".."))
    }

    /// `None` if the file is missing, is not text, or has other readers.
    pub fn published(&self, name: &str, readers: Readers) -> Option<String> {
        let path = self.path.join(name);
        let has_mode = fs::metadata(&path).ok()?.mode() & 0o777 == readers as u32;
        fs::read_to_string(path).ok().filter(|_| has_mode)
    }

    /// Writes a file for clients, unless it is up to date.
    pub fn publish(&self, name: &str, text: &str, readers: Readers) -> anyhow::Result<()> {
        if self.published(name, readers).as_deref() == Some(text) {
            return Ok(());
        }
        replace(&self.path, name, text, readers as u32, self.lifetime)
            .with_context(|| format!("cannot write {}", self.path.join(name).display()))
    }

    /// Removes a published file that an earlier process may have left.
    pub fn withdraw(&self, name: &str) {
        let _ = fs::remove_file(self.path.join(name));
    }

    pub fn read_private(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.private_path(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text
                .map(Some)
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn write_private(&self, name: &str, text: &str) -> anyhow::Result<()> {
        replace(&self.path.join(PRIVATE), name, text, 0o600, self.lifetime)
            .with_context(|| format!("cannot write {}", self.private_path(name).display()))
    }

    pub fn remove_private(&self, name: &str) -> anyhow::Result<()> {
        let path = self.private_path(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    pub fn note(&self, name: &'static str) -> Note {
        let folder = self.path.join(PRIVATE);
        Note {
            folder,
            name,
            lifetime: self.lifetime,
        }
    }

    fn private_path(&self, name: &str) -> PathBuf {
        self.path.join(PRIVATE).join(name)
    }

    /// Lets the folder stand in for the service account's: `ca.crt` is nsmux's, the rest is real.
    /// `token` is the real one, as this process sees it.
    pub fn link_service_account(&self, token: &Path) -> anyhow::Result<()> {
        let of_openshift =
            Some("service-ca.crt").filter(|name| token.with_file_name(name).exists());
        for name in ["token", "namespace"].into_iter().chain(of_openshift) {
            let link = self.path.join(name);
            if link.symlink_metadata().is_err() {
                std::os::unix::fs::symlink(Path::new(MOVED_SERVICE_ACCOUNT).join(name), &link)
                    .with_context(|| format!("cannot write {}", link.display()))?;
            }
        }
        Ok(())
    }
}

/// The token for `/status` of the nsmux that has this folder, if that is the one at `server`.
pub fn status_token(folder: &Path, server: &Uri) -> io::Result<String> {
    let own = fs::read_to_string(folder.join(ADMIN_URL))?;
    let own: Uri = own.trim().parse().map_err(io::Error::other)?;
    let is_local = |url: &Uri| is_loopback(url.host().unwrap_or_default().trim_matches(['[', ']']));
    let is_same_host = own.host() == server.host() || (is_local(&own) && is_local(server));
    if !is_same_host || own.port_u16() != server.port_u16() {
        return Err(io::Error::other(format!("its nsmux listens on {own}")));
    }
    fs::read_to_string(folder.join(PRIVATE).join(STATUS_TOKEN))
}

/// As the XDG specification has it.
fn user_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let given = env::var_os(variable).map(PathBuf::from);
    (given.filter(|path| path.is_absolute())).or_else(|| Some(env::home_dir()?.join(in_home)))
}

fn unusable(path: &Path) -> String {
    format!(
        "cannot use the state folder {} (see --state-dir)",
        path.display()
    )
}

fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Refuses a folder in which another user could have planted a token. A volume belongs to root,
/// and its mode cannot be changed.
fn make_private(path: &Path) -> anyhow::Result<()> {
    let own_user = tempfile::tempfile_in(path)?.metadata()?.uid();
    match fs::metadata(path)?.uid() {
        owner if owner == own_user => Ok(fs::set_permissions(path, Permissions::from_mode(0o700))?),
        0 => Ok(()),
        _ => bail!("{} belongs to another user", path.display()),
    }
}

/// Readers see the old file or the new, whole.
fn replace(folder: &Path, name: &str, text: &str, mode: u32, lifetime: Lifetime) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    lifetime.sync(file.as_file())?;
    file.persist(folder.join(name))?;
    lifetime.sync(&File::open(folder)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_process_counts_as_restarted() {
        let scratch = tempfile::tempdir().unwrap();
        assert!(
            !Folder::open(scratch.path(), Lifetime::Lasting)
                .unwrap()
                .restarted()
        );
        assert!(
            Folder::open(scratch.path(), Lifetime::Lasting)
                .unwrap()
                .restarted()
        );
    }

    #[test]
    fn the_service_ca_of_openshift_is_linked_only_if_the_pod_has_one() {
        let (state, real) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let folder = Folder::open(state.path(), Lifetime::Lasting).unwrap();
        let link = || {
            folder
                .link_service_account(&real.path().join("token"))
                .unwrap();
            fs::read_link(state.path().join("service-ca.crt")).ok()
        };
        assert_eq!(link(), None);
        fs::write(real.path().join("service-ca.crt"), "").unwrap();
        assert_eq!(
            link(),
            Some(Path::new(MOVED_SERVICE_ACCOUNT).join("service-ca.crt"))
        );
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::open(scratch.path(), Lifetime::Lasting).unwrap();
        folder.write_private(MARKER, "2\n").unwrap();
        let marker = folder.private_path(MARKER);
        drop(folder);

        let error = Folder::open(scratch.path(), Lifetime::Lasting)
            .err()
            .unwrap();
        assert!(
            format!("{error:#}").contains("its format is \"2\""),
            "{error:#}"
        );
        assert_eq!(fs::read_to_string(marker).unwrap(), "2\n");
    }
}
