use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Budget, Error, laws, print, read};

fn parse_all(text: &str) -> Result<Vec<Value>, Error> {
    let documents = read(text, &mut Budget::default()).into_iter();
    documents.map(|document| document?.root.to_json()).collect()
}

/// The meaning of the only document.
pub fn parse(text: &str) -> Result<Value, Error> {
    let [document] = parse_all(text)?.try_into().unwrap();
    Ok(document)
}

#[track_caller]
fn assert_too_large(text: &str, limit: &str) {
    let last = read(text, &mut Budget::default()).pop().unwrap();
    let message = last.map(drop).unwrap_err().message;
    assert!(message.ends_with(limit), "{message}");
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let yaml = r#"[0755, "0755", 0o17, 0x1F, 1_000, 089, 1e3, 1.5, no, "no", On, ~, 1.2.3, 1:30, 2001-01-01, !!str 5, .]"#;
    let meaning = json!([
        493,
        "0755",
        15,
        31,
        1000,
        89,
        1000,
        1.5,
        false,
        "no",
        true,
        null,
        "1.2.3",
        "1:30",
        "2001-01-01",
        "5",
        "."
    ]);
    assert_eq!(parse(yaml).unwrap(), meaning);
}

#[test]
fn aliases_and_merge_keys_are_expanded() {
    let yaml = "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3, '<<': 4}";
    assert_eq!(
        parse(yaml).unwrap()["c"],
        json!({"x": 1, "w": 2, "z": 3, "<<": 4})
    );
}

#[test]
fn what_only_kubectl_takes_means_what_it_does_there() {
    for (text, meaning) in [
        ("[apply, -f, -]", json!(["apply", "-f", "-"])),
        (
            "{a: -, b: [-,-], c: '-]'}",
            json!({"a": "-", "b": ["-", "-"], "c": "-]"}),
        ),
        (
            "- 'a'#c\n- [b,#c\n ]#c\n- |#c\n d\n- e]#f",
            json!(["a", ["b"], "d\n", "e]#f"]),
        ),
        (r#"["é\\'\"\'", 'a\']"#, json!(["é\\'\"'", "a\\"])),
        (
            "[host:, it's:, {a: b:, c: d:}]",
            json!(["host:", "it's:", {"a": "b:", "c": "d:"}]),
        ),
        ("a: &a x\n*a: {*a: b}", json!({"a": "x", "x": {"x": "b"}})),
    ] {
        assert_eq!(parse(text).unwrap(), meaning, "{text}");
    }
}

#[test]
fn a_key_in_braces_needs_no_value() {
    assert_eq!(parse("{a:, b:}").unwrap(), json!({"a": null, "b": null}));
}

#[test]
fn documents_are_found_however_they_are_set_apart() {
    for text in [
        "a: 1\n---\nb: 2",
        "--- {a: 1}\n---# note\nb: 2\n---\n",
        "%YAML 1.1\n---\na: 1\n...\n%YAML 1.1\n# note\n---\nb: 2\n...\n",
        "a: 1\n...\nb: 2",
        "a: 1\n\u{feff}---\nb: 2",
        "{\"a\": 1}{\"b\": 2}",
        "{\"a\": 1} # note\n---\nb: 2",
    ] {
        let expected = [json!({"a": 1}), json!({"b": 2})];
        assert_eq!(parse_all(text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_long_scalar_cannot_be_aliased_without_end() {
    let (text, aliases) = ("x".repeat(20_000), "*a,".repeat(100_000));
    assert_too_large(&format!("a: &a {text}\nb: [{aliases}]"), "64 MiB of text");
    let keys = "{*a : 1},".repeat(100_000);
    assert_too_large(&format!("a: &a {text}\nb: [{keys}]"), "64 MiB of text");
}

/// Stands for somewhat more than `10^levels` values.
fn tenfold(levels: usize) -> String {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n}, ").repeat(10));
    format!("a0: &a0 x\n{}", (0..levels).map(level).collect::<String>())
}

#[test]
fn aliases_count_as_all_that_they_stand_for_in_all_documents() {
    assert_too_large(&tenfold(12), "1000000 keys and values");
    let document = format!("---\n{}", tenfold(5));
    assert!(parse(&document).is_ok());
    assert_too_large(&document.repeat(100), "1000000 keys and values");
}

#[test]
fn anchors_around_an_alias_do_not_copy_it() {
    let anchors: String = (0..50).map(|n| format!("&n{n} [")).collect();
    let text = format!("{}b: {anchors}*a5{}", tenfold(5), "]".repeat(50));
    let value = parse(&text).unwrap();
    let inner = (0..50).fold(&value["b"], |outer, _| &outer[0]);
    assert_eq!(inner, &value["a5"]);
}

#[test]
fn nesting_is_limited_also_through_aliases() {
    let nest = |inner: &str| format!("{}{inner}{}", "[".repeat(150), "]".repeat(150));
    assert!(parse(&nest("x")).is_ok());
    let aliased = format!("a: &a {}\nb: {}", nest("x"), nest("*a"));
    for text in [aliased, "- ".repeat(100_000), "[".repeat(100_000)] {
        assert_too_large(&text, "200 levels of nesting");
    }
}

proptest! {
    #[test]
    fn any_string_survives_being_written_and_read(
        text in r#"[-0-9a-fnoxyEN_+.:~#&*!|>'"%@<=,?\[\]{}\\ \t\r\n\u{85}\u{2028}\u{feff}é]{0,12}"#,
        repeats in prop_oneof![Just(1), Just(30)],
    ) {
        let value: Value = json!({text.clone(): [text.repeat(repeats)], "last": text});
        prop_assert_eq!(parse(&print(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn json_means_what_it_means_to_a_json_parser(
        text in r"(?s)[\x00-\xa0\u{2028}\u{feff}\u{ffff}\u{1f600}]{0,12}",
        repeats in prop_oneof![Just(1), Just(300)],
        number: i64,
    ) {
        let value = json!({text.repeat(repeats): [text, number, 0.5, null, true, {}]});
        prop_assert_eq!(&parse(&value.to_string()).unwrap(), &value);
        prop_assert_eq!(&parse(&format!("{value:#}")).unwrap(), &value);
    }

    #[test]
    fn any_text_keeps_the_laws(text in r#"([-a1:,&*!|>'"?%\\\[\]{} \t\n#é\u{85}\u{2028}]|<<|---|\.\.\.){0,40}"#) {
        laws::yaml(text.as_bytes());
    }
}
