//! Gets a set for a context that has none: from discovery if that is complete, or from the user.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader, Write},
};

use nix::unistd::{getpgrp, tcgetpgrp};

use crate::{
    config::{self, Mode, names},
    sets::discover::{Survey, misspellings},
    state::remembered::Remembered,
    upstream::{Discovery, Upstream},
};

/// If this gets none, reads at cluster scope get a 403 that says how to choose one.
///
/// A shell's completions are only suggestions, so for those a guess will do.
pub async fn a_set(
    options: &mut config::Options,
    upstream: &Upstream,
    is_completion: bool,
) -> anyhow::Result<()> {
    let (terminal, is_plugin) = (terminal(), options.mode == Mode::Plugin);
    if terminal.is_none() && !is_plugin {
        return Ok(());
    }
    let survey = match Survey::of_cluster(upstream, &Discovery::new(upstream.clone())).await {
        Ok(survey) => survey,
        Err(status) => {
            tracing::warn!("cannot look for your namespaces: {}", status.message);
            return Ok(());
        }
    };
    let found = BTreeSet::from_iter(survey.names().iter().map(ToString::to_string));
    if is_completion || (is_plugin && survey.gaps.is_empty() && !found.is_empty()) {
        options.discovered = Vec::from_iter(found);
        return Ok(());
    }
    let Some(terminal) = terminal else {
        return Ok(());
    };
    let (at, mut screen) = (upstream.whereabouts(), terminal.try_clone()?);
    let context = at.context.as_deref().unwrap_or_default();
    writeln!(
        screen,
        "Which namespaces should nsmux cover in the context {context}?"
    )?;
    match found.is_empty() {
        true => writeln!(screen, "It found none where you have rights.")?,
        false => writeln!(screen, "It found: {}", names::join(&found))?,
    }
    for gap in &survey.gaps {
        writeln!(screen, "There may be more: {gap}.")?;
    }
    let Some(added) = tokio::task::spawn_blocking(move || ask(&terminal)).await?? else {
        return Ok(());
    };
    for remark in misspellings(upstream, &added).await.unwrap_or_default() {
        writeln!(screen, "Note: {remark}")?;
    }
    let set = BTreeSet::from_iter(found.into_iter().chain(added));
    if !set.is_empty() {
        Remembered::remember(&at, Vec::from_iter(set.iter().cloned()))?;
        writeln!(
            screen,
            "The context {context} uses {}. To change that, run `nsmux use`.",
            names::join(&set)
        )?;
    }
    Ok(())
}

/// Standard input is the command's. A job in the background would be stopped for reading.
fn terminal() -> Option<File> {
    let terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/tty")
        .ok()?;
    (tcgetpgrp(&terminal) == Ok(getpgrp())).then_some(terminal)
}

/// The names to add. `None` after Ctrl-D.
fn ask(mut terminal: &File) -> io::Result<Option<Vec<String>>> {
    // One byte at a time, so that what is typed ahead stays for the command.
    let mut keyboard = BufReader::with_capacity(1, terminal);
    loop {
        write!(terminal, "Type any others, with commas, and press Enter: ")?;
        let mut line = Vec::new();
        keyboard.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return writeln!(terminal).map(|()| None);
        }
        let typed = names::split(&String::from_utf8_lossy(&line), &"the terminal".into());
        let typed = Vec::from_iter(typed.into_iter().map(|entry| entry.value));
        match typed
            .iter()
            .try_for_each(|name| names::check_namespace(name))
        {
            Ok(()) => return Ok(Some(typed)),
            Err(why) => writeln!(terminal, "{why}")?,
        }
    }
}
