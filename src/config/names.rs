//! Lists of namespaces and of patterns, as people write them.

use wildmatch::WildMatch;

use super::{
    problems::{Place, Placed, quote},
    text::trim,
};

/// One item of a list, not yet checked.
pub type Entry = Placed<String>;

const MAX_LENGTH: usize = 63;

/// Splits at commas and line ends. Empty entries are dropped, so they can never mean "all".
pub fn split(text: &str, place: &Place) -> Vec<Entry> {
    text.split([',', '\n'])
        .map(|entry| unquote(trim(entry)))
        .filter(|entry| !entry.is_empty())
        .map(|entry| place.holds(entry.to_owned()))
        .collect()
}

/// The entries of a namespaces file, each with its line.
pub fn split_file(text: &str, file: &Place) -> Vec<Entry> {
    let entries = |(line, number): (&str, usize)| {
        let code = line.split_once('#').map_or(line, |(code, _)| code);
        split(code, &file.at(number))
    };
    text.lines().zip(1..).flat_map(entries).collect()
}

fn unquote(text: &str) -> &str {
    let inside = |mark| text.strip_prefix(mark)?.strip_suffix(mark);
    inside('"').or_else(|| inside('\'')).map_or(text, trim)
}

/// Kinds differ in the names that they allow. These fit no path, or no field selector.
pub fn check_object(name: &str) -> Result<(), String> {
    let is_unfit = |c: char| !c.is_ascii_graphic() || r"/%=\*".contains(c);
    if matches!(name, "" | "." | "..") || name.contains(is_unfit) {
        return Err(format!("{} is not the name of one object", quote(name)));
    }
    Ok(())
}

fn is_name_char(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '-')
}

fn is_namespace(name: &str) -> bool {
    (1..=MAX_LENGTH).contains(&name.len())
        && name.chars().all(is_name_char)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

pub fn check_namespace(name: &str) -> Result<(), String> {
    if is_namespace(name) {
        return Ok(());
    }
    let bare = name
        .trim_start_matches("namespace/")
        .trim_start_matches("- ");
    let lower = bare.to_lowercase();
    let advice = if is_namespace(&lower) {
        format!("did you mean {lower}?")
    } else if is_glob(name) {
        "a glob belongs in --namespace-pattern or namespacePattern".into()
    } else if name.contains(|c: char| c.is_whitespace() || matches!(c, ';' | '|')) {
        "separate names with commas".into()
    } else {
        format!(
            "a name has up to {MAX_LENGTH} lower-case letters, digits and dashes, with no dash at either end"
        )
    };
    Err(format!("{} is not a namespace name; {advice}", quote(name)))
}

/// A name, or a pattern with `*` and `?`.
pub fn glob(text: &str) -> Result<WildMatch, String> {
    if !is_glob(text) && !text.contains('[') {
        check_namespace(text)?;
    } else if !text
        .chars()
        .all(|c| is_name_char(c) || matches!(c, '*' | '?'))
    {
        return Err(format!(
            "{} can match no namespace; a pattern has lower-case letters, digits, dashes, * and ?",
            quote(text)
        ));
    }
    Ok(WildMatch::new(text))
}

/// A set's name is a path segment and the name of a kubeconfig context.
pub fn check_set(name: &str) -> Result<(), String> {
    let is_set_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if name.len() <= MAX_LENGTH
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_set_char)
    {
        return Ok(());
    }
    Err(format!(
        "{} cannot name a set; use up to {MAX_LENGTH} letters, digits, '-', '_' and '.', starting with a letter or digit",
        quote(name)
    ))
}

/// The reverse of [`split`].
pub fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}
