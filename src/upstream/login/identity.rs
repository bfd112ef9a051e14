//! Whom requests run as, as far as the credentials show it without asking the API server.

use std::env;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use serde_json::json;

use super::credentials::Credentials;
use crate::upstream::{source::Source, token};

/// The clouds' plugins give tokens that name no user, and choose the account by these.
const ACCOUNT_VARIABLES: [&str; 7] = [
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AZURE_CLIENT_ID",
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
    "CLOUDSDK_CORE_ACCOUNT",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

/// Whose credentials these are, in words that hold no secret; `None` if there are none.
/// If it differs, the user does too.
pub fn holder(credentials: &Credentials) -> Option<String> {
    let certificate = credentials.certificate.as_ref();
    let certificate = certificate.map(|it| format!("a certificate for {:?}", it.user));
    let header = match (credentials.bearer_token(), basic_user(credentials)) {
        (Some(token), _) => Some(match token::subject(token) {
            Some(subject) => format!("a token for {subject:?}"),
            None => "a token that names no user".into(),
        }),
        (None, user) => user.map(|user| format!("a password for {user:?}")),
    };
    // The API server prefers the certificate, but a gateway may take that and pass the token on.
    (certificate.into_iter().chain(header)).reduce(|first, second| first + " and " + &second)
}

/// See [`crate::upstream::Upstream::identity`].
pub fn fingerprint(source: &Source, credentials: &Credentials) -> String {
    let (cluster, user) = (&source.cluster, &source.user);
    // Nothing but the token itself tells one unnamed user from another, unless a login issues it.
    let token = credentials.bearer_token();
    let unnamed = token.filter(|token| !user.is_issued() && token::subject(token).is_none());
    let impersonation =
        (user.impersonation.iter()).map(|(name, to)| (name.as_str(), to.as_bytes()));
    let mut impersonation = Vec::from_iter(impersonation);
    impersonation.sort_unstable();
    let plugin = user.plugin.as_ref().map(|plugin| {
        let account = ACCOUNT_VARIABLES.map(|name| env::var(name).ok());
        (
            plugin.command.to_string_lossy(),
            &plugin.args,
            &plugin.env,
            account,
        )
    });
    let proxy = cluster.proxy_url.as_ref();
    let facts = json!([
        cluster.base,
        cluster.server_name,
        proxy.and_then(|url| url.rsplit('@').next()),
        user.defined.as_ref().map(|(name, _)| name),
        holder(credentials),
        credentials.certificate.as_ref().map(|it| &it.groups),
        token.and_then(token::issuer),
        unnamed,
        impersonation,
        plugin,
    ]);
    let digest = digest(&SHA256, facts.to_string().as_bytes());
    String::from_iter(digest.as_ref().iter().map(|byte| format!("{byte:02x}")))
}

fn basic_user(credentials: &Credentials) -> Option<String> {
    let header = credentials.authorization.as_ref()?.as_bytes();
    let pair = BASE64_STANDARD
        .decode(header.strip_prefix(b"Basic ")?)
        .ok()?;
    Some(String::from_utf8_lossy(&pair).split(':').next()?.into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rcgen::{CertificateParams, DnType, KeyPair};
    use serde_json::Value;

    use super::*;
    use crate::upstream::{Options, login::credentials::bearer};

    fn jwt(claims: Value) -> String {
        format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    fn certificate(user: &str, group: &str) -> Value {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, user);
        (params.distinguished_name).push(DnType::OrganizationName, group);
        json!({
            "client-certificate-data": BASE64_STANDARD.encode(params.self_signed(&key).unwrap().pem()),
            "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
        })
    }

    /// `issued` is a key of these tests: the token that the plugin gives.
    fn plugin(argument: &str, profile: &str, issued: &str) -> Value {
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "login",
            "args": [argument], "env": [{"name": "PROFILE", "value": profile}]});
        json!({"exec": exec, "issued": issued})
    }

    fn identity(cluster: Value, name: &str, user: Value) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = json!({
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "x", "user": name}}],
            "clusters": [{"name": "x", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        });
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let options = Options {
            kubeconfig: Some(file.path().into()),
            ..Options::default()
        };
        let source = Source::load(&options).unwrap();
        let mut credentials = Credentials::read(&source.user).unwrap();
        if let Some(token) = user["issued"].as_str() {
            credentials.authorization = Some(bearer(token).unwrap());
        }
        fingerprint(&source, &credentials)
    }

    fn of_user(user: Value) -> String {
        identity(json!({"server": "https://a"}), "me", user)
    }

    #[test]
    fn a_renewal_keeps_the_identity() {
        let token = |exp| jwt(json!({"iss": "i", "sub": "carol", "exp": exp}));
        let password = |password| json!({"username": "carol", "password": password});
        for (old, new) in [
            (json!({"token": token(1)}), json!({"token": token(2)})),
            (certificate("carol", "a"), certificate("carol", "a")),
            (plugin("a", "p", "first"), plugin("a", "p", "second")),
            (plugin("a", "p", &token(1)), plugin("a", "p", &token(2))),
            (password("first"), password("second")),
        ] {
            assert_eq!(of_user(old.clone()), of_user(new), "{old}");
        }
    }

    #[test]
    fn another_server_or_user_is_another_identity() {
        let token = |iss, sub| jwt(json!({"iss": iss, "sub": sub}));
        let users = [
            json!({}),
            json!({"token": "opaque"}),
            json!({"token": "another"}),
            json!({"token": "opaque", "as": "carol"}),
            json!({"token": "opaque", "as": "carol", "as-groups": ["a"]}),
            json!({"token": token("i", "carol")}),
            json!({"token": token("i", "dave")}),
            json!({"token": token("j", "carol")}),
            json!({"username": "carol"}),
            json!({"username": "dave"}),
            certificate("carol", "a"),
            certificate("carol", "b"),
            certificate("dave", "a"),
            plugin("a", "p", "opaque"),
            plugin("b", "p", "opaque"),
            plugin("a", "q", "opaque"),
            plugin("a", "p", &token("i", "carol")),
            plugin("a", "p", &token("i", "dave")),
        ];
        let others = [
            (json!({"server": "https://a"}), "you"),
            (json!({"server": "https://b"}), "me"),
            (json!({"server": "https://a/prefix"}), "me"),
            (json!({"server": "https://a", "tls-server-name": "b"}), "me"),
            (
                json!({"server": "https://a", "proxy-url": "http://p"}),
                "me",
            ),
        ];
        let others = others.map(|(cluster, name)| identity(cluster, name, json!({})));
        let all = Vec::from_iter(users.map(of_user).into_iter().chain(others));
        assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "{all:#?}");
    }
}
