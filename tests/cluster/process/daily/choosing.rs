//! Nobody gets a set that they did not choose, unless discovery is complete.

use super::*;

#[tokio::test]
async fn without_a_terminal_an_incomplete_discovery_gives_no_set() {
    let person = Person::new().await;
    for line in [NAMES, "get namespaces"] {
        let output = person
            .fails(&format!("kubectl nsmux {line}"), "nsmux use")
            .await;
        assert_eq!(output.stdout, "");
    }
    // Standard input is the command's, whatever it holds.
    let line = "echo $c | kubectl nsmux -- sh -c 'cat; kubectl get configmap a -o name'; nsmux use";
    let expected = [
        "c",
        "configmap/a",
        "No set is remembered for the context test.",
    ];
    assert_eq!(person.lines(line).await, expected);
}

/// Runs a line in the foreground of a terminal, on which `typed` waits. Also gives the screen.
#[cfg(target_os = "linux")]
async fn on_a_terminal(person: &Person, line: &str, typed: &str) -> (Output, String) {
    use std::io::{Read, Write};

    let terminal = nix::pty::openpty(None, None).unwrap();
    let path = nix::unistd::ttyname(&terminal.slave).unwrap();
    let mut user = fs::File::from(terminal.master);
    user.write_all(typed.as_bytes()).unwrap();
    let mut shell = person.command("exec setsid --ctty --wait sh -c \"$LINE\" < $TERMINAL");
    shell.env("LINE", format!("exec < /dev/null; {line}"));
    let output = run(shell.env("TERMINAL", path)).await;

    fs::File::from(terminal.slave).write_all(b"\0").unwrap();
    let screen = std::io::BufReader::new(user).bytes().map(Result::unwrap);
    let screen = screen.take_while(|byte| *byte != 0).collect();
    (output, String::from_utf8(screen).unwrap())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_terminal_it_shows_what_it_found_takes_more_and_asks_only_once() {
    let person = Person::new().await;
    let [a, b, c, _] = &person.namespaces;
    let (output, screen) =
        on_a_terminal(&person, "kubectl nsmux get configmap a -o name", "").await;
    assert_eq!(
        (output.ok().as_str(), screen.as_str()),
        ("configmap/a\n", "")
    );

    let get = format!("kubectl nsmux {NAMES}");
    let (declined, _) = on_a_terminal(&person, &get, "\x04").await;
    assert!(declined.stderr.contains("nsmux use"), "{declined:?}");

    let (output, screen) = on_a_terminal(&person, &get, &format!("Team-C\n {c},\n")).await;
    assert_eq!(output.ok(), "a b c");
    for words in [
        &format!("It found: {a},{b}"),
        "There may be more",
        "did you mean team-c?",
    ] {
        assert!(screen.contains(words), "no {words:?} in {screen}");
    }
    let (output, screen) = on_a_terminal(&person, &get, "").await;
    assert_eq!((output.ok().as_str(), screen.as_str()), ("a b c", ""));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn run_asks_even_if_discovery_is_complete() {
    let person = Person::new().await;
    person.account.grant_cluster(&[NAMESPACES], &["list"]).await;
    let (output, screen) =
        on_a_terminal(&person, &format!("nsmux run -- kubectl {NAMES}"), "\n").await;
    assert_eq!(output.ok(), "a b c");
    assert!(
        screen.contains("It found") && !screen.contains("may be more"),
        "{screen}"
    );
    assert_eq!(
        person.lines("nsmux use").await,
        ["The context test uses a,b,c."]
    );
}
