//! `inject` as a KRM function. Its settings become `inject`'s command line, so the two cannot differ.

use std::any::TypeId;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{
    Arg, ArgAction, Args, Command, FromArgMatches,
    builder::{BoolishValueParser, TypedValueParser},
};
use serde_json::{Map, Value};

use super::{inject::Inject, input, output};
use crate::{
    config::{near_miss, text::trim},
    manifests::{Next, ResourceList, Severity},
};

pub fn run(root: Command) -> anyhow::Result<()> {
    let mut list = ResourceList::default();
    let outcome = transform(&mut list, root);
    if let Err(error) = &outcome {
        list.report(Severity::Error, &format!("{error:#}"));
    }
    output::print(list.write()?)?;
    outcome
}

/// After an error the items are as they came.
fn transform(list: &mut ResourceList, root: Command) -> anyhow::Result<()> {
    let text = input::stdin("pipe in a ResourceList, or let kustomize run this command")?;
    *list = ResourceList::read("stdin", &text)?;
    let inject = settings(&list.function_config).context("functionConfig")?;
    let injected = inject.inject(root, || list.objects())?;

    let next = inject.part.map_or(Next::ChoosePart, |_| Next::ApplyPart);
    for section in injected.report.sections(next, inject.verbose) {
        list.report(section.severity, &section.text);
    }
    // kustomize shows this, and not the results.
    output::print_report(&injected.report.text(next, inject.verbose));
    inject.enforce_strict(&injected)?;
    let (chosen, left_out) = injected.choose(inject.part);
    list.replace(chosen, left_out)
}

fn settings(function_config: &Map<String, Value>) -> anyhow::Result<Inject> {
    let command = Inject::augment_args(Command::new("krm").no_binary_name(true));
    let (mut args, mut mistakes) = (Vec::new(), Vec::new());
    for (key, value) in entries(function_config)? {
        match flag(&command, key).and_then(|flag| words(flag, key, value)) {
            Ok(words) => args.extend(words),
            Err(mistake) => mistakes.push(mistake.to_string()),
        }
    }
    ensure!(mistakes.is_empty(), mistakes.join("\n  "));
    let matches = command.try_get_matches_from(args);
    (matches.and_then(|matches| Inject::from_arg_matches(&matches)))
        .map_err(|error| anyhow!(output::reason(&error)))
}

/// A ConfigMap has them under `data`, and a kind of the user's own under `spec`.
fn entries(function_config: &Map<String, Value>) -> anyhow::Result<&Map<String, Value>> {
    let is_config_map = (function_config.get("kind")).is_none_or(|kind| kind == "ConfigMap");
    let field = if is_config_map { "data" } else { "spec" };
    let known = ["apiVersion", "kind", "metadata", "immutable", field];
    if let Some(key) = (function_config.keys()).find(|key| !known.contains(&key.as_str())) {
        bail!("unknown field {key:?}; the settings go under {field}");
    }
    let entries = function_config.get(field).and_then(Value::as_object);
    entries.with_context(|| format!("it needs settings under {field}, such as namespaces: a,b"))
}

fn flag<'a>(command: &'a Command, key: &str) -> anyhow::Result<&'a Arg> {
    ensure!(
        !key.ends_with("-output"),
        "{key}: a function has one output; build once with part: admin, and once with part: tenant"
    );
    let flags = || command.get_arguments();
    let named = flags().find(|flag| flag.get_long() == Some(key));
    named.ok_or_else(|| match near_miss(key, flags().filter_map(Arg::get_long)) {
        Some(meant) => anyhow!("unknown key {key:?}; did you mean {meant}?"),
        None => anyhow!("unknown key {key:?}; the keys are the flags of nsmux inject --help"),
    })
}

/// A flag that may be repeated takes a list, or a value on each line.
fn words(flag: &Arg, key: &str, value: &Value) -> anyhow::Result<Vec<String>> {
    let mut texts = Vec::new();
    for value in (value.as_array()).map_or(std::slice::from_ref(value), Vec::as_slice) {
        let lines = text(flag, value).with_context(|| {
            format!("{key} takes text, not {value}; if that is what you mean, put it in quotes")
        })?;
        let lines = lines.lines().map(trim).filter(|line| !line.is_empty());
        texts.extend(lines.map(String::from));
    }
    match (flag.get_action(), texts.as_slice()) {
        (_, []) => bail!("{key} has no value"),
        (ArgAction::Append, _) | (ArgAction::Set, [_]) => {
            Ok(texts.iter().map(|text| format!("--{key}={text}")).collect())
        }
        (ArgAction::SetTrue, [text]) => {
            let is_on =
                BoolishValueParser::new().parse_ref(&Command::default(), None, text.as_ref());
            let is_on = is_on.map_err(|_| anyhow!("{key} takes true or false, not {text:?}"))?;
            Ok(Vec::from_iter(is_on.then(|| format!("--{key}"))))
        }
        _ => bail!("{key} takes one value"),
    }
}

/// YAML has made a number of a name like `007`, and false of `no`, and the spelling is lost.
fn text(flag: &Arg, value: &Value) -> Option<String> {
    let takes = flag.get_value_parser().type_id();
    let is_switch =
        matches!(flag.get_action(), ArgAction::SetTrue) || takes == TypeId::of::<bool>();
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) if is_switch || takes == TypeId::of::<u16>() => {
            Some(value.to_string())
        }
        _ => None,
    }
}
