//! What must hold for any bytes at all. A property test and a fuzz target share this.

use crate::yaml::{Budget, HIDDEN_BREAKS, print, read};

/// An error names a line of the input. What is read means the same when it is written again,
/// whether as it was or from its meaning, and kubectl finds the same lines in it.
pub fn yaml(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace(['\r', '\0'], "\n");
    for document in read(&text, &mut Budget::default()) {
        let meaning = document.and_then(|document| Ok((document.root.to_json()?, document.source)));
        match meaning {
            Err(error) => assert!((1..=text.lines().count()).contains(&error.line)),
            Ok((value, source)) if value.is_object() => {
                let printed = print(&value).unwrap();
                for written in source.into_iter().chain([printed.as_str()]) {
                    assert!(!written.contains(HIDDEN_BREAKS), "{written:?}");
                    let written = format!("---\n{written}");
                    let again = read(&written, &mut Budget::default()).remove(0).unwrap();
                    assert_eq!(again.root.to_json().unwrap(), value, "{written:?}");
                }
            }
            Ok(_) => {}
        }
    }
}
