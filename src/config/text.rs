//! Text as editors and shells save it.

/// Decodes UTF-8 or UTF-16, drops a byte-order mark, and ends every line with `\n`.
///
/// Bytes that are not valid become U+FFFD. That does no harm in a comment, and fits no name.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // A YAML parser takes NUL for the end, and would silently drop what follows.
    if text.contains('\0') {
        return Err("this is not UTF-8 or UTF-16 text: it holds NUL bytes".into());
    }
    // Old Windows tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, []) = bytes.as_chunks() else {
        return Err("this UTF-16 text ends in the middle of a character".into());
    };
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    Ok(String::from_utf16_lossy(&units))
}

/// Trims spaces, and the invisible characters that come along with pasted text.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    })
}
