use super::*;

/// What the settings come to, without the places that they came from.
fn meaning(settings: &Settings) -> String {
    let sets = settings.sets.iter().map(|(name, set)| {
        let kinds: Vec<_> = set
            .kinds
            .iter()
            .map(|kind| (kind.name.to_string(), &kind.selection, &kind.filter))
            .collect();
        (name, &set.selection, set.skip_forbidden, kinds)
    });
    let cluster = crate::config::ClusterKinds::new(settings, &catalog());
    let switches = (settings.confine, settings.virtual_namespaces);
    format!(
        "{:?}",
        (
            &settings.default_set,
            sets.collect::<Vec<_>>(),
            cluster,
            switches
        )
    )
}

fn unpack(settings: &Settings) -> Settings {
    let mount = Folder::new();
    let bundle = settings.bundle(mount.path());
    for (key, text) in &bundle.files {
        mount.write(key, text);
    }
    mount
        .load(&bundle.args.iter().map(String::as_str).collect::<Vec<_>>())
        .unwrap()
}

#[test]
fn a_sidecar_resolves_the_same_settings_from_a_bundle() {
    let folder = Folder::new();
    let config = "\
defaultSet: x
sets:
  x: {kinds: {secrets: {namespacesFile: one/ns}}}
  y: {namespacesFile: two/ns, exclude: 007}
static: my node.yaml
confine: true
";
    folder
        .write("c.yaml", config)
        .write("one/ns", "a")
        .write("two/ns", utf16("\u{feff}b\r\n007\r\n", u16::to_le_bytes))
        .write(
            "my node.yaml",
            "{apiVersion: v1, kind: Node, metadata: {name: a}}",
        );
    let fallback = Fallback {
        watch_namespace: Some("w, x".into()),
        remembered: Vec::new(),
        own_namespace: None,
    };
    for args in [
        &["--config=$/c.yaml"][..],
        &[
            "--config=$/c.yaml",
            "--namespaces-file=$/two/ns",
            "--exclude-namespaces=b",
            "--confine=false",
        ],
        &[
            "--namespaces=a, b",
            "--on-forbidden=skip",
            "--virtual-namespaces",
            "--empty=no",
            "--static=$/my node.yaml",
        ],
        &[
            "--namespace-selector=a in (b, c)",
            "--namespace-pattern=x-*",
        ],
        &["--all-namespaces"],
    ] {
        let settings = folder.load_with(args, &fallback).unwrap();
        assert_eq!(meaning(&unpack(&settings)), meaning(&settings), "{args:?}");
    }
}

#[test]
fn a_config_file_travels_with_its_comments_where_it_can() {
    let text = "# ours\nsets: {x: {namespacesFile: ns.txt}}\n";
    let bundle = Folder::new()
        .write("ns.txt", "a")
        .config(text)
        .unwrap()
        .bundle("/etc/nsmux");
    assert_eq!(bundle.args, ["--config=/etc/nsmux/c.yaml"]);
    assert_eq!(
        bundle.files,
        [
            ("c.yaml".into(), text.into()),
            ("ns.txt".into(), "a".into())
        ]
        .into()
    );
}
