//! The parsers of nsmux and the laws that they must keep, for the targets in `fuzz_targets`.
//!
//! `.fuzz/run` runs them.

#[path = "../../src/wire/tests/laws.rs"]
pub mod laws;
#[expect(dead_code, reason = "the parsers need only some of it")]
#[path = "../../src/object.rs"]
mod object;
#[expect(dead_code, unused_imports, reason = "the server uses the rest")]
#[path = "../../src/wire/mod.rs"]
mod wire;
#[expect(dead_code, reason = "the settings use the rest")]
#[path = "../../src/yaml/mod.rs"]
mod yaml;
#[path = "../../src/yaml/tests/laws.rs"]
pub mod yaml_laws;
