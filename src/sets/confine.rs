//! The ways in which a path can be read, for `--confine` to judge them all.

use percent_encoding::percent_decode_str;

use crate::wire::Path;

/// The path as the API server reads it, and as it would after a gateway in front of it, or a
/// redirect, has resolved `..`, `.` and `//`.
pub fn readings(raw_path: &str) -> impl Iterator<Item = Path> {
    let decoded = percent_decode_str(raw_path).decode_utf8_lossy();
    [
        Path::parse(raw_path),
        Path::parse(&clean(raw_path)),
        Path::parse(&clean(&decoded)),
    ]
    .into_iter()
    .flatten()
}

fn clean(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}
