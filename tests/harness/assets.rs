use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::support::assets::Search;
use crate::support::envtest::{platform, sha512};
use crate::support::*;

const PROGRAMS: [&str; 3] = ["kube-apiserver", "etcd", "kubectl"];

/// An archive laid out as envtest's, whose programs print their name.
fn archive() -> Vec<u8> {
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    for name in PROGRAMS {
        let script = format!("#!/bin/sh\necho {name}\n");
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        header.set_mode(0o755);
        let path = format!("controller-tools/envtest/{name}");
        tar.append_data(&mut header, path, script.as_bytes())
            .unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// Serves an index that gives `hash` for every release, and only the archive of 1.34.10.
async fn publish(hash: &str) -> (String, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut index = String::from("releases:\n");
    for version in [
        "v1.34.0",
        "v1.34.10",
        "v1.34.9",
        "v1.34.11-alpha.1",
        "v1.35.0",
    ] {
        index += &format!("  {version}:\n");
        for platform in [platform(), "windows-amd64".into()] {
            index += &format!(
                "    envtest-{version}-{platform}.tar.gz:\n      hash: {hash}\n      selfLink: {url}/{version}/{platform}\n"
            );
        }
    }
    let answer = move |request: Request<_>| {
        let (status, body) = match request.uri().path() {
            "/index" => (200, Bytes::from(index.clone())),
            path if path == format!("/v1.34.10/{}", platform()) => (200, archive().into()),
            _ => (404, Bytes::new()),
        };
        let response = Response::builder().status(status).body(Full::new(body));
        async { Ok::<_, Infallible>(response.unwrap()) }
    };
    let server = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = hyper::service::service_fn(answer.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    (format!("{url}/index"), server)
}

/// A search on a machine that has nothing but the index.
fn search(envtest_index: &str) -> Search {
    Search {
        kubebuilder_assets: None,
        cache: scratch(),
        conda_programs: vec![scratch().join("micromamba")],
        envtest_index: envtest_index.into(),
        version: "1.34.3".into(),
    }
}

async fn failure(search: &Search) -> String {
    format!("{:#}", search.run().await.unwrap_err())
}

/// A shell writes it: a file that we hold open for writing while another test forks cannot be run.
async fn script(name: &str, body: &str) -> PathBuf {
    let path = scratch().join(name);
    let mut write = Command::new("sh");
    write
        .args(["-c", r#"cat >"$0" && chmod +x "$0""#])
        .arg(&path);
    Process::spawn_with_input(&mut write, format!("#!/bin/sh\n{body}\n"))
        .output()
        .await
        .ok();
    path
}

async fn output_of(program: &Path) -> String {
    run(Command::new("sh")
        .args(["-c", r#"test -x "$0" && . "$0""#])
        .arg(program))
    .await
    .ok()
}

#[tokio::test]
async fn without_conda_the_newest_patch_archive_is_downloaded_once() {
    let (index, server) = publish(&sha512(&archive())).await;
    let search = search(&index);
    let assets = search.run().await.unwrap();
    assert_eq!(output_of(&assets.kube_apiserver).await, "kube-apiserver\n");
    assert_eq!(output_of(&assets.etcd).await, "etcd\n");

    server.abort();
    server.await.unwrap_err();
    assert_eq!(search.run().await.unwrap().kubectl, assets.kubectl);
}

#[tokio::test]
async fn an_archive_with_another_checksum_is_not_unpacked_and_the_failure_says_what_to_do() {
    let (index, _server) = publish(&sha512(b"something else")).await;
    let search = search(&index);
    let failure = failure(&search).await;
    for expected in [
        "SHA-512",
        "micromamba: cannot be started",
        "Set KUBEBUILDER_ASSETS",
    ] {
        assert!(failure.contains(expected), "{failure}");
    }
    assert!(!search.cache.join("envtest-1.34.3").exists());
}

#[tokio::test]
async fn a_version_that_the_index_lacks_is_named() {
    let (index, _server) = publish(&sha512(&archive())).await;
    let failure = failure(&Search {
        version: "1.3.4".into(),
        ..search(&index)
    })
    .await;
    assert!(failure.contains("has no Kubernetes 1.3 for"), "{failure}");
}

#[tokio::test]
async fn the_first_conda_that_works_is_preferred_to_the_archive() {
    let (index, _server) = publish(&sha512(&archive())).await;
    let mut search = search(&index);
    let create = r#"[ "$1" = create ] || exit 0; mkdir -p "$5/bin"; cd "$5/bin""#;
    let broken = script("mamba", &format!("{create}; touch half; exit 1")).await;
    let working = script("conda", &format!("{create}; touch {}", PROGRAMS.join(" "))).await;
    search.conda_programs.extend([broken, working]);

    let assets = search.run().await.unwrap();
    assert_eq!(assets.etcd, search.cache.join("conda-1.34.3/bin/etcd"));
    assert!(!assets.etcd.with_file_name("half").exists());
}

#[tokio::test]
async fn kubebuilder_assets_wins_and_is_never_silently_replaced() {
    let (index, _server) = publish(&sha512(&archive())).await;
    let folder = scratch();
    let search = Search {
        kubebuilder_assets: Some(folder.clone()),
        ..search(&index)
    };
    let failure = failure(&search).await;
    assert!(
        failure.contains("KUBEBUILDER_ASSETS is not usable: there is no kube-apiserver"),
        "{failure}"
    );

    for name in PROGRAMS {
        fs::write(folder.join(name), "").unwrap();
    }
    assert_eq!(search.run().await.unwrap().etcd, folder.join("etcd"));
}
