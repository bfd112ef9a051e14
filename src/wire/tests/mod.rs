//! `replies/` holds what kube-apiserver 1.34.3 sent for two objects in each encoding.

mod codec;
mod list_decoder;
mod properties;
mod request;

use super::laws;

fn reply(name: &str) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wire/tests/replies");
    std::fs::read(format!("{folder}/{name}")).unwrap()
}
