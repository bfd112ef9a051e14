//! `nsmux rbac`

use serde_json::{Value, json};

use super::{RUN, assert_grants, inputs::*, objects, stream};
use crate::manifests::{Grantee, Grants, Notes, Roles, read, write};

fn roles_for(grantee: Option<&str>, home: Option<&str>, input: &[Value]) -> Vec<Value> {
    let grantee = grantee.map(Grantee::from_user_name);
    let roles = Roles {
        settings: &RUN.settings(),
        home,
        grantee: grantee.as_ref(),
        grants: &Grants::new(),
    };
    let documents = read("in.yaml", &stream(input)).unwrap();
    objects(&write(&roles.for_manifests(documents, &mut Notes::new()).unwrap()).unwrap())
}

#[test]
fn rbac_prints_just_the_roles_that_inject_makes() {
    let input = install(&[rule("*", &["*"], &["get"])]);
    let mut injected = RUN.on(&stream(&input)).objects;
    injected.retain(|object| object["kind"] == "Role" || object["kind"] == "RoleBinding");
    for object in &mut injected {
        object["metadata"].as_object_mut().unwrap().remove("labels");
    }
    assert_eq!(roles_for(None, RUN.home, &input), injected);
}

#[test]
fn rbac_gives_the_roles_to_someone_whom_the_input_does_not_bind() {
    for (user, home) in [
        ("alice", None),
        ("alice", RUN.home),
        ("system:serviceaccount:x:robot", Some("x")),
    ] {
        let roles = roles_for(Some(user), home, &pods());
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
    let roles = roles_for(Some("alice"), RUN.home, &[&pods()[..], &hers].concat());
    assert_grants(&roles, &["a get /services", "b get /services"]);
}

#[test]
fn rbac_withholds_nothing_of_a_role_that_comes_without_an_install() {
    let role = cluster_role("r", &[rule("x.example", &["*"], &["get"])]);
    let roles = roles_for(Some("alice"), None, &[role]);
    assert_grants(&roles, &["a get x.example/*", "b get x.example/*"]);
}
