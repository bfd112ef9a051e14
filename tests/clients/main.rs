//! Real programs, unmodified, through nsmux: `cargo test --test clients`.
//!
//! Each is first refused by the API server, then does its job on the same Role-only account, and
//! never learns of a namespace outside the set. The `install` script beside this file fetches them.

#[path = "../cluster/manifests/commands.rs"]
mod commands;
#[path = "../cluster/compat/follow.rs"]
mod follow;
#[path = "../cluster/compat/stage.rs"]
mod stage;
#[path = "../support/mod.rs"]
mod support;
#[expect(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/manifests/tenant.rs"]
mod tenant;

mod command_line;
mod controller_manager;
mod controller_runtime;
mod gitops;
mod guides;
mod informers;
mod java_operator;
mod monitoring;
mod oracles;
mod page;
mod programs;
mod promise;
mod servers;
mod widgets;
