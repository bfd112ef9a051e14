//! What clients expect of any API server. The programs that need other toolchains are in `tests/clients`.

mod chunking;
mod follow;
mod kube_rs;
mod stage;
mod watches;
