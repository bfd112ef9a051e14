//! The image of two platforms. `tests/pod` runs it under a kubelet.

use std::fs;

use serde_json::{Value, json};

use crate::dist::*;

#[tokio::test]
async fn each_platform_has_the_files_of_its_archive_in_at_most_15_mb_and_is_not_root() {
    let layout = unpack(&file("-image.tar")).await;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap();
        layout.join("blobs").join(digest.replace(':', "/"))
    };
    let index = read_json(blob(&read_json(layout.join("index.json"))["manifests"][0]));
    let manifests = index["manifests"].as_array().unwrap();
    assert_eq!(manifests.len(), 2, "{index}");

    for architecture in ["amd64", "arm64"] {
        let mut matching = manifests.iter();
        let entry = matching.find(|entry| entry["platform"]["architecture"] == architecture);
        let manifest = read_json(blob(entry.unwrap()));
        let config = read_json(blob(&manifest["config"]));
        assert_eq!(config["architecture"], architecture);
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Entrypoint"], json!(["/nsmux"]));
        let labels = &config["config"]["Labels"];
        assert_eq!(labels["org.opencontainers.image.version"], VERSION);

        let [layer] = manifest["layers"].as_array().unwrap().as_slice() else {
            panic!("not one layer: {manifest}");
        };
        let root = unpack(&blob(layer)).await;
        let expected = unpack(&archive(architecture)).await;
        assert_eq!(names_in(&root), names_in(&expected));
        let mut bytes = 0;
        for name in names_in(&root) {
            let [found, wanted] = [&root, &expected].map(|folder| folder.join(&name));
            let mode = |path| fs::metadata(path).unwrap().permissions();
            assert_eq!(mode(&found), mode(&wanted), "{name}");
            let content = fs::read(&found).unwrap();
            assert!(content == fs::read(&wanted).unwrap(), "{name} differs");
            bytes += content.len();
        }
        assert!(bytes <= 15_000_000, "{architecture} has {bytes} bytes");
    }
}
