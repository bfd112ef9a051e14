//! YAML and JSON as kubectl reads them, for the config file, static files and manifests.
//!
//! kubectl and Helm read YAML 1.1 with go-yaml's quirks, where `0755` is octal and `no` is false.
//! So we take only the syntax from the parser. In the tree, scalars keep their spelling and an
//! alias shares the value of its anchor. [`Node::to_json`] gives the meaning.

mod budget;
mod json;
#[cfg(any(test, feature = "fuzzing"))]
#[allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a law reports that it was broken"
)]
pub mod laws;
mod lenient;
mod parse;
mod print;
mod scalar;
mod split;
#[cfg(test)]
pub mod tests;

use std::rc::Rc;

pub use budget::Budget;
pub use print::print;
pub use scalar::Scalar;

/// Text copied from a web page has these in place of spaces. YAML takes them for letters.
pub const NO_BREAK_SPACE: char = '\u{a0}';

const HIDDEN_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

pub const NOT_A_COMMENT: &str = "a comment starts with #, not //";

#[derive(Debug)]
pub struct Document<'a> {
    pub root: Node,
    /// Its text with its comments, if that can stand alone after a `---` line.
    pub source: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Counted from 1.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Scalar(Rc<Scalar>),
    List(Rc<[Node]>),
    /// As written, with repeated keys and `<<`.
    Map(Rc<[(Node, Node)]>),
}

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar(scalar) if scalar.is_null())
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error {
            line: self.line,
            message: message.into(),
        }
    }
}

/// The documents that are not empty, up to the first error.
///
/// All files of one input share a budget. Whatever it admits may be expanded without further care.
pub fn read<'a>(text: &'a str, budget: &mut Budget) -> Vec<Result<Document<'a>, Error>> {
    let mut documents = Vec::new();
    for part in split::parts(text) {
        match parse::documents(&part, budget) {
            Ok(roots) => {
                let source = (part.stands_alone && roots.len() == 1).then_some(part.text);
                let roots = roots.into_iter().filter(|root| !root.is_null());
                documents.extend(roots.map(|root| Ok(Document { root, source })));
            }
            Err(error) => {
                documents.push(Err(error));
                break;
            }
        }
    }
    documents
}
