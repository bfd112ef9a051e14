//! Writes refreshed OIDC tokens into the kubeconfig that defines their user.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use serde_json::Value;

use crate::{config::text::document, yaml};

const LOCK_PATIENCE: Duration = Duration::from_secs(15);
/// Each place where the old token stands costs a parse of the file.
const MAX_PLACES: usize = 32;

/// kubectl's lock: a file beside the kubeconfig.
pub struct Locked {
    file: PathBuf,
    lock: PathBuf,
}

impl Locked {
    pub async fn acquire(file: &Path) -> anyhow::Result<Self> {
        let (lock, began) = (file.with_added_extension("lock"), Instant::now());
        while let Err(error) = File::create_new(&lock) {
            let lock = lock.display();
            if error.kind() != io::ErrorKind::AlreadyExists {
                bail!("cannot create {lock}, so new tokens could not be saved: {error}");
            }
            if began.elapsed() > LOCK_PATIENCE {
                bail!("{lock} exists; remove it if no kubectl is running");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let file = file.into();
        Ok(Self { file, lock })
    }

    /// Ask before a refresh token is spent: it may work only once.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        let opened = File::options().write(true).open(&self.file);
        opened.map(drop).context("new tokens could not be saved")
    }

    /// Sets keys of the user's `auth-provider.config`.
    pub fn save(&self, user: &str, tokens: &[(&str, String)]) -> anyhow::Result<()> {
        let mut bytes = fs::read(&self.file)?;
        let old_length = bytes.len();
        for (key, token) in tokens {
            bytes = edit(&bytes, user, key, token)?;
        }
        // In place, as kubectl does, so that links, owner and mode stay. The file grows first, so
        // that a full disk leaves it whole.
        let file = File::options().write(true).open(&self.file)?;
        let padding = vec![b'\n'; bytes.len().saturating_sub(old_length)];
        file.write_all_at(&padding, old_length as u64)?;
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        Ok(file.sync_all()?)
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.lock);
    }
}

/// Swaps the token's text, to keep comments and layout. If no swap means the right thing, as when
/// the key is new, the file is printed afresh, as kubectl always does.
fn edit(bytes: &[u8], user: &str, key: &str, token: &str) -> anyhow::Result<Vec<u8>> {
    let mut wanted = document(bytes)?;
    let users = wanted.get_mut("users").and_then(Value::as_array_mut);
    let config = (users.into_iter().flatten())
        .find(|entry| entry.get("name").is_some_and(|name| name == user))
        .and_then(|entry| entry.pointer_mut("/user/auth-provider/config"))
        .and_then(Value::as_object_mut);
    let config = config.context("the user has left the file")?;
    let old = config.insert(key.into(), token.into());
    let old = old.as_ref().and_then(Value::as_str);

    let swapped = old.filter(|old| !old.is_empty()).and_then(|old| {
        let places = memchr::memmem::find_iter(bytes, old).take(MAX_PLACES);
        let mut swaps = places.filter_map(|at| {
            Some(
                [
                    bytes.get(..at)?,
                    token.as_bytes(),
                    bytes.get(at + old.len()..)?,
                ]
                .concat(),
            )
        });
        swaps.find(|swapped| document(swapped).is_ok_and(|meaning| meaning == wanted))
    });
    Ok(match swapped {
        Some(swapped) => swapped,
        None if bytes.trim_ascii_start().starts_with(b"{") => format!("{wanted:#}\n").into(),
        None => yaml::print(&wanted)?.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(mine: &str) -> String {
        let user = |name: &str, token: &str| {
            format!(
                "- name: {name}\r\n  user: {{auth-provider: {{config: {{{token}}}}}}} # old\r\n"
            )
        };
        let (other, me) = (user("other", "id-token: old"), user("me", mine));
        format!("# old\r\nusers:\r\n{other}{me}")
    }

    #[test]
    fn only_the_users_own_token_changes() {
        let edited = edit(
            kubeconfig("id-token: 'old'").as_bytes(),
            "me",
            "id-token",
            "new",
        );
        assert_eq!(edited.unwrap(), kubeconfig("id-token: 'new'").as_bytes());
    }

    #[test]
    fn a_new_key_and_an_odd_token_stay_text() {
        for (before, token) in [
            ("", "new"),
            ("id-token: old", "a, b: #c"),
            ("id-token: old", "1"),
        ] {
            let edited = edit(kubeconfig(before).as_bytes(), "me", "id-token", token).unwrap();
            let wanted = kubeconfig(&format!("id-token: '{token}'"));
            assert_eq!(
                document(&edited).unwrap(),
                document(wanted.as_bytes()).unwrap()
            );
        }
    }
}
