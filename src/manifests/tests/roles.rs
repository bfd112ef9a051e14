//! `nsmux rbac`

use serde_json::{Value, json};

use super::{RUN, assert_grants, inputs::*, objects, stream};
use crate::manifests::{Grantee, Notes, read, roles_from_manifests, write};

#[test]
fn rbac_prints_just_the_roles_that_inject_makes() {
    let input = stream(&install(&[rule("*", &["*"], &["get"])]));
    let documents = read("in.yaml", &input).unwrap();
    let roles = roles_from_manifests(
        documents,
        None,
        &RUN.settings(),
        RUN.home,
        &mut Notes::new(),
    );
    let mut injected = RUN.on(&input).objects;
    injected.retain(|object| object["kind"] != "Deployment");
    for object in &mut injected {
        object["metadata"].as_object_mut().unwrap().remove("labels");
    }
    assert_eq!(objects(&write(&roles.unwrap()).unwrap()), injected);
}

#[test]
fn rbac_gives_the_roles_to_someone_whom_the_input_does_not_bind() {
    let roles_for = |user: &str, home, input: &[Value]| {
        let documents = read("in.yaml", &stream(input)).unwrap();
        let grantee = Some(Grantee::from_user_name(user));
        let roles =
            roles_from_manifests(documents, grantee, &RUN.settings(), home, &mut Notes::new());
        objects(&write(&roles.unwrap()).unwrap())
    };
    for (user, home) in [
        ("alice", None),
        ("alice", RUN.home),
        ("system:serviceaccount:x:robot", Some("x")),
    ] {
        let roles = roles_for(user, home, &pods());
        assert_grants(&roles, &["a list /pods", "b list /pods"]);
        assert_eq!(
            roles[1]["subjects"],
            json!([Grantee::from_user_name(user).subject()])
        );
    }

    // One whom it binds gets just their own.
    let alice = json!({"kind": "User", "name": "alice"});
    let hers = [
        binding("ClusterRoleBinding", "s", &[alice]),
        cluster_role("s", &[rule("", &["services"], &["get"])]),
    ];
    let roles = roles_for("alice", RUN.home, &[&pods()[..], &hers].concat());
    assert_grants(&roles, &["a get /services", "b get /services"]);
}
