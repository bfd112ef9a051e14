use std::{
    fs,
    os::unix::fs::symlink,
    time::{Duration, Instant},
};

use super::{
    settle::{POLL, Settler},
    view::{Directory, View},
};
use crate::{
    config::{
        Fallback,
        tests::{Folder, catalog, config, members, resource},
    },
    object::Namespace,
};

fn view(text: &str) -> View {
    View::new(&config(text).unwrap(), &catalog(), &Directory::new(), "own")
}

#[test]
fn exclusions_from_all_namespaces_join_the_kinds_field_selector() {
    let view = view(
        "sets: {x: {allNamespaces: true, exclude: [b, a], kinds: {pods: {fieldSelector: spec.nodeName=n}}}}",
    );
    let scope = view.scope("x", &resource("pods")).unwrap();
    assert_eq!(*scope.namespaces, [Namespace::all()].into());
    assert_eq!(
        scope.field_selector,
        "metadata.namespace!=a,metadata.namespace!=b,spec.nodeName=n"
    );
    let scope = view.scope("x", &resource("secrets")).unwrap();
    assert_eq!(
        scope.field_selector,
        "metadata.namespace!=a,metadata.namespace!=b"
    );
    assert_eq!(view.scope("y", &resource("pods")), None);
}

#[test]
fn a_view_changes_only_with_the_meaning_of_the_settings() {
    let before = view("sets: {x: {namespaces: [a, b], kinds: {secrets: {namespaces: a}}}}");
    assert_eq!(
        before,
        view("# moved\n\nsets: {x: {namespaces: 'b,a', kinds: {Secret: {namespaces: [a]}}}}")
    );
    assert_ne!(
        before,
        view("sets: {x: {namespaces: [a, b], kinds: {secrets: {namespaces: b}}}}")
    );
}

#[test]
fn confinement_holds_however_the_path_is_spelt() {
    let view = view(
        "confine: true\nsets: {x: {namespaces: [a, b], kinds: {secrets: {namespaces: [a, c]}}}}",
    );
    let is_refused = |path| {
        view.confines("x", path, None)
            .is_some_and(|status| status.code == 403)
    };
    for path in [
        "/api/v1/namespaces/z/pods",
        "/api/v1/namespaces/z",
        "/api/v1/namespaces/z/finalize",
        "/api/v1/watch/namespaces/z/pods/",
        "/api/v1/%6eamespaces%2F%7a/pods",
        "//api/v1//namespaces/z/pods",
        "/api/v1/namespaces/a/../z/pods",
        "/api/v1/namespaces/a/%2e%2e/z/pods",
        "/api/v1/namespaces/z/../a/pods",
        "/version/../api/v1/./namespaces/z/pods",
        "/api/v1/namespaces/b/secrets",
        "/api/v1/namespaces/own/pods",
        "/apis/coordination.k8s.io/v1/namespaces/z/leases/l",
        "/apis/example.com/v1/namespaces/own/leases",
        "/apis/coordination.k8s.io/v1/namespaces/own/leases/../../z/leases",
    ] {
        assert!(is_refused(path), "{path}");
    }
    for path in [
        "/version",
        "/api/v1/pods",
        "/api/v1/namespaces",
        "/api/v1/namespaces/a",
        "/api/v1/namespaces/%62/pods/z/log",
        "/api/v1/namespaces/a/services/s/proxy/api/v1/namespaces/z/pods",
        "/api/v1/namespaces/c/secrets",
        "/apis/coordination.k8s.io/v1/namespaces/own/leases/l",
    ] {
        assert!(!is_refused(path), "{path}");
    }
}

/// Polls in virtual time.
struct Poller {
    settler: Settler,
    now: Instant,
}

impl Poller {
    fn open(folder: &Folder, args: &[&str]) -> Self {
        let (settler, _) = Settler::open(folder.options(args), Fallback::default()).unwrap();
        Self {
            settler,
            now: Instant::now(),
        }
    }

    /// The default set, or `refused`, for each reading handed out in this time.
    fn during(&mut self, time: Duration) -> Vec<String> {
        let end = self.now + time;
        let mut readings = Vec::new();
        while self.now < end {
            self.now += POLL;
            readings.extend(self.settler.poll(self.now).map(|reading| match reading {
                Ok(settings) => members(Ok(settings)),
                Err(_) => "refused".into(),
            }));
        }
        readings
    }
}

const PROMISED: Duration = Duration::from_secs(2);

#[test]
fn a_file_is_not_used_while_it_is_being_written() {
    let folder = Folder::new();
    let mut poller = Poller::open(folder.write("ns", "a\nb\nc\n"), &["--namespaces-file=$/ns"]);
    for part in ["", "a\n", "a\nb\n", "a\nb\nc\n"] {
        folder.write("ns", part);
        assert_eq!(poller.during(POLL * 3), [""; 0], "{part:?}");
    }
    folder.write("ns", "a\nb\nc\nd\n");
    assert_eq!(poller.during(PROMISED), ["a,b,c,d"]);
    assert_eq!(poller.during(PROMISED), [""; 0]);
}

#[test]
fn a_swapped_symlink_is_followed() {
    let folder = Folder::new();
    let path = |name: &str| format!("{}/{name}", folder.path());
    folder.write("one/ns", "a").write("two/ns", "b");
    symlink("one", path("..data")).unwrap();
    symlink("..data/ns", path("ns")).unwrap();
    let mut poller = Poller::open(&folder, &["--namespaces-file=$/ns"]);
    symlink("two", path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    assert_eq!(poller.during(PROMISED), ["b"]);
}

#[test]
fn a_file_that_a_bad_config_waits_for_is_polled_too() {
    let folder = Folder::new();
    let mut poller = Poller::open(
        folder.write("c.yaml", "sets: {x: {namespaces: a}}"),
        &["--config=$/c.yaml"],
    );
    folder.write("c.yaml", "sets: {x: {namespacesFile: later}}");
    assert_eq!(poller.during(PROMISED * 2), ["refused"]);
    folder.write("later", "b");
    assert_eq!(poller.during(PROMISED), ["b"]);
}

#[test]
fn a_file_that_is_renamed_into_place_faster_than_it_could_rest_is_read() {
    let folder = Folder::new();
    let path = |name: &str| format!("{}/{name}", folder.path());
    let mut poller = Poller::open(folder.write("ns", "a"), &["--namespaces-file=$/ns"]);
    let mut readings = Vec::new();
    for names in ["b", "c", "d"] {
        folder.write("new", names);
        fs::rename(path("new"), path("ns")).unwrap();
        readings.extend(poller.during(POLL * 2));
    }
    assert_eq!(readings, ["b", "c"]);
    assert_eq!(poller.during(PROMISED), ["d"]);
}

#[test]
fn a_new_file_that_grew_before_it_was_replaced_is_not_used_in_part() {
    let folder = Folder::new();
    let path = format!("{}/ns", folder.path());
    let mut poller = Poller::open(folder.write("ns", "a,b,c"), &["--namespaces-file=$/ns"]);
    for _ in 0..3 {
        for part in ["a", "a,b"] {
            fs::remove_file(&path).unwrap();
            folder.write("ns", part);
            assert_eq!(poller.during(POLL), [""; 0], "{part}");
            folder.write("ns", "a,b,c,d");
        }
    }
    assert_eq!(poller.during(PROMISED), ["a,b,c,d"]);
}

#[test]
fn an_included_namespace_is_in_the_set_unless_it_is_excluded() {
    let args = [
        "--namespace-selector=x",
        "--include-namespaces=home,old-home",
        "--exclude-namespaces=old-*",
    ];
    let view = View::new(
        &Folder::new().load(&args).unwrap(),
        &catalog(),
        &Directory::new(),
        "own",
    );
    assert_eq!(view.members("default").unwrap().to_string(), "home");
}
