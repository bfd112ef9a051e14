//! The control plane archives that Kubernetes' controller-tools project publishes.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::Deserialize;

use super::pki::crypto;

pub const INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

#[derive(Deserialize)]
struct Index {
    /// By version, then by file name.
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Archive {
    hash: String,
    self_link: String,
}

/// Unpacks into `folder` the newest archive for this platform with the minor version of `version`.
/// Not every patch release has one.
pub async fn download(index_url: &str, version: &str, folder: &Path) -> Result<()> {
    let index = fetch(index_url).await?;
    let index: Index = serde_saphyr::from_str(&String::from_utf8_lossy(&index))
        .with_context(|| format!("{index_url} is not an envtest index"))?;
    let minor = version.rsplit_once('.').map_or(version, |(minor, _)| minor);
    let archive = index
        .newest(minor)
        .with_context(|| format!("{index_url} has no Kubernetes {minor} for {}", platform()))?;

    let bytes = fetch(&archive.self_link).await?;
    ensure!(
        sha512(&bytes) == archive.hash,
        "{} does not have the SHA-512 that the index gives",
        archive.self_link
    );
    unpack(&bytes, folder).with_context(|| format!("cannot unpack {}", archive.self_link))
}

impl Index {
    fn newest(&self, minor: &str) -> Option<&Archive> {
        let candidates = self.releases.iter().filter_map(|(version, archives)| {
            let patch: u32 = version.strip_prefix(&format!("v{minor}."))?.parse().ok()?;
            let archive = archives.get(&format!("envtest-{version}-{}.tar.gz", platform()))?;
            Some((patch, archive))
        });
        Some(candidates.max_by_key(|(patch, _)| *patch)?.1)
    }
}

/// This machine in Go's words, such as `linux-amd64`.
pub fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    };
    format!("{os}-{arch}")
}

pub fn sha512(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, bytes);
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

async fn fetch(url: &str) -> Result<Bytes> {
    // It fails only if there is a default already.
    let _ = crypto().install_default();
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(60))
        .build()?;
    Ok(client
        .get(url)
        .send()
        .await?
        .error_for_status()?
        .bytes()
        .await?)
}

/// Takes the files out of the archive's folders.
fn unpack(archive: &[u8], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) = path.file_name()
            && entry.header().entry_type().is_file()
        {
            entry.unpack(folder.join(name))?;
        }
    }
    Ok(())
}
