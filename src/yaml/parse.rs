//! Builds the tree from the parser's events.

use std::{borrow::Cow, collections::HashMap, rc::Rc};

use serde_saphyr::granit_parser::{
    self, ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput,
};

use super::{
    Error, HIDDEN_BREAKS, NO_BREAK_SPACE, NOT_A_COMMENT, Node, Scalar, Value,
    budget::{self, Budget, Size},
    lenient::{self, Edit},
    split::Part,
};

pub fn documents(part: &Part, budget: &mut Budget) -> Result<Vec<Node>, Error> {
    let mut text = if part.is_json {
        lenient::escape_unprintable(part.text).into()
    } else {
        refuse_hidden_breaks(part)?;
        Cow::Borrowed(part.text)
    };
    let before = budget.spent();
    loop {
        let options = granit_parser::options! {
            emit_comments: false,
            // YAML allows a key 1,024 characters, but JSON has no such limit.
            simple_key_max_lookahead: 256 << 10,
        };
        let mut builder = Builder {
            parser: Parser::new_from_str_with_options(&text, options),
            text: &text,
            first_line: part.first_line,
            budget,
            anchors: HashMap::new(),
        };
        let Stop { error, edit } = match builder.siblings(0, false) {
            Ok((documents, _)) => return Ok(documents),
            Err(stop) => stop,
        };
        drop(builder);
        let edit = edit.filter(|_| budget.start_over(before, text.len()));
        text = edit.and_then(|edit| edit.apply(&text)).ok_or(error)?.into();
    }
}

/// YAML 1.1 ends a line at these, and 1.2 and most editors do not. So what looks like the rest of
/// a comment would be fields to kubectl.
fn refuse_hidden_breaks(part: &Part) -> Result<(), Error> {
    for (line, text) in (part.first_line..).zip(part.text.lines()) {
        if let Some(found) = text.chars().find(|c| HIDDEN_BREAKS.contains(c)) {
            let code = u32::from(found);
            let message = format!(
                "the invisible character U+{code:04X} ends a line for kubectl; \
                 remove it, or write it as \\u{code:04X} in double quotes"
            );
            return Err(Error { line, message });
        }
    }
    Ok(())
}

/// Why a parse ended early, and the edit after which another would get further.
struct Stop {
    error: Error,
    edit: Option<Edit>,
}

impl Stop {
    fn new(line: usize, message: impl Into<String>, edit: Option<Edit>) -> Self {
        let message = message.into();
        let error = Error { line, message };
        Self { error, edit }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    first_line: usize,
    budget: &'a mut Budget,
    anchors: HashMap<usize, Anchor>,
}

#[derive(Clone)]
struct Anchor {
    value: Value,
    size: Size,
    /// How many levels lie below it.
    height: usize,
}

impl Builder<'_> {
    /// The nodes up to the end of the enclosing collection or of the text, and how many levels
    /// they take up.
    fn siblings(&mut self, depth: usize, in_braces: bool) -> Result<(Vec<Node>, usize), Stop> {
        let (mut nodes, mut levels) = (Vec::new(), 0);
        while let Some(next) = self.parser.next() {
            let (event, span) = next.map_err(|error| self.syntax_error(&error))?;
            let line = self.line(&span.start);
            let (anchor, before) = (event.anchor_id(), self.budget.spent());
            let (value, height) = match event {
                Event::Scalar(text, style, _, tag) => {
                    self.spend(line, Size::of_one(&text), depth)?;
                    // Nobody who writes `{key:}` means the key `key:`.
                    let is_key = in_braces && nodes.len() % 2 == 0;
                    if style == ScalarStyle::Plain
                        && !is_key
                        && let edit @ Some(_) = lenient::edit_for_colon(&span, &text, self.text)
                    {
                        return Err(Stop::new(line, "put text that ends with : in quotes", edit));
                    }
                    let scalar = Scalar::new(text.into(), style, tag.as_deref());
                    (Value::Scalar(Rc::new(scalar)), 0)
                }
                Event::SequenceStart(..) => {
                    self.spend(line, Size::of_one(""), depth)?;
                    let (items, height) = self.siblings(depth + 1, false)?;
                    (Value::List(items.into()), height)
                }
                Event::MappingStart(..) => {
                    self.spend(line, Size::of_one(""), depth)?;
                    let in_braces = span
                        .slice(self.text)
                        .is_some_and(|text| text.starts_with('{'));
                    let (children, height) = self.siblings(depth + 1, in_braces)?;
                    let mut children = children.into_iter();
                    let entries = std::iter::from_fn(|| children.next().zip(children.next()));
                    (Value::Map(entries.collect()), height)
                }
                Event::Alias(id) => {
                    let target = self.anchors.get(&id).cloned().ok_or_else(|| {
                        Stop::new(line, "an alias cannot stand inside its own anchor", None)
                    })?;
                    self.spend(line, target.size, depth + target.height)?;
                    (target.value, target.height)
                }
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => continue,
            };
            if let Some(id) = anchor {
                let (value, size) = (value.clone(), self.budget.spent() - before);
                self.anchors.insert(
                    id,
                    Anchor {
                        value,
                        size,
                        height,
                    },
                );
            }
            levels = levels.max(height + 1);
            nodes.push(Node { line, value });
        }
        Ok((nodes, levels))
    }

    fn spend(&mut self, line: usize, size: Size, depth: usize) -> Result<(), Stop> {
        let spent = self.budget.spend(size, depth);
        spent.map_err(|message| Stop::new(line, message, None))
    }

    /// The parser may point just past the end.
    fn line(&self, mark: &Marker) -> usize {
        let at_end = mark.byte_offset() == Some(self.text.len()) && mark.col() == 0;
        self.first_line + mark.line().saturating_sub(1 + usize::from(at_end))
    }

    /// The parser stumbles a line after some slips, and then blames something else.
    fn syntax_error(&self, error: &ScanError) -> Stop {
        let line = self.line(error.marker());
        // The parser looks ahead, and may reach its own limit before we reach ours.
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return Stop::new(line, budget::too_deep(), None);
        }
        let slip = |(text, number): (&str, usize)| {
            if text.contains(NO_BREAK_SPACE) {
                Some((number, "replace the no-break space with a plain one"))
            } else if text.trim_start().starts_with("//") {
                Some((number, NOT_A_COMMENT))
            } else {
                None
            }
        };
        let lines = self.text.lines().zip(self.first_line..=line);
        let mut nearby = lines.filter(|(_, number)| number + 1 >= line);
        let info = error.info();
        let (line, why) = nearby.find_map(slip).unwrap_or((line, &info));
        let message = format!("this is not valid YAML or JSON: {why}");
        Stop::new(line, message, lenient::edit_for(error, self.text))
    }
}
