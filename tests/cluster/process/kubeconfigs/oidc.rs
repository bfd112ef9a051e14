//! `auth-provider: oidc`, with an issuer whose refresh tokens work once.

use std::collections::HashMap;

use futures::future::join_all;
use parking_lot::Mutex;

use super::*;

/// Its `exp` is 1.
const EXPIRED: &str = "e30.eyJleHAiOjF9.c2ln";

/// Its ID tokens are a service account's, which the API server takes without knowing the issuer.
struct Issuer {
    url: String,
    account: Account,
    /// How many refresh tokens were spent. The next is `refresh-` and this number.
    spent: Arc<Mutex<usize>>,
    _server: AbortOnDropHandle<()>,
}

impl Issuer {
    async fn start(cluster: &Cluster, takes_basic_auth: bool) -> Self {
        let (account, spent) = (cluster.account().await, Arc::new(Mutex::new(0)));
        let (id_token, count) = (account.token.clone(), spent.clone());
        let answer = move |request: Request<Bytes>| {
            let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap());
            let form: HashMap<_, _> = form_urlencoded::parse(request.body()).collect();
            let field = |name: &str| form.get(name).map_or("", |value| value);
            let is_client = match takes_basic_auth {
                true => header("authorization") == Some(&format!("Basic {}", base64("app:a%2Bb"))),
                false => (field("client_id"), field("client_secret")) == ("app", "a+b"),
            };
            let mut count = count.lock();
            let (status, body) = match request.uri().path() {
                "/.well-known/openid-configuration" => (302, json!({})),
                "/moved" => {
                    let host = header("host").unwrap();
                    (
                        200,
                        json!({"token_endpoint": format!("https://{host}/token")}),
                    )
                }
                _ if !is_client => (401, json!({"error": "invalid_client"})),
                _ if field("refresh_token") != format!("refresh-{count}") => (
                    400,
                    json!({"error": "invalid_grant", "error_description": SECRET}),
                ),
                _ => {
                    *count += 1;
                    let next = format!("refresh-{count}");
                    (
                        200,
                        json!({"access_token": "x", "id_token": id_token, "refresh_token": next}),
                    )
                }
            };
            let response = Response::builder()
                .status(status)
                .header("location", "/moved");
            let response = response.header("content-type", "application/json");
            response.body(body.to_string()).unwrap()
        };
        let (url, _server) = serve(cluster.pki().server_config(), answer).await;
        Self {
            url,
            account,
            spent,
            _server,
        }
    }

    fn users(&self, cluster: &Cluster, id_token: &str, refresh_token: &str) -> String {
        format!(
            "# Keep this remark.
users:
- name: test
  user:
    auth-provider:
      name: oidc
      config:
        idp-issuer-url: {}/
        idp-certificate-authority: {}
        client-id: app
        client-secret: a+b
        id-token: {id_token}   # and this
        refresh-token: '{refresh_token}'
- {{name: other, user: {{token: untouched}}}}
",
            self.url,
            cluster.pki().ca_file.display()
        )
    }

    /// The user is in the second of two files, behind a symlink.
    fn case(&self, cluster: &Cluster, id_token: &str, refresh_token: &str) -> Case {
        let mut first = config(cluster, json!({}), json!({}));
        first["users"] = json!([]);
        let case = Case::new(cluster)
            .env("KUBECONFIG", "first:link")
            .file("first", first.to_string())
            .file("real/users", self.users(cluster, id_token, refresh_token));
        std::os::unix::fs::symlink("real/users", case.home.join("link")).unwrap();
        case
    }

    #[track_caller]
    fn assert_user(&self, output: &Output) {
        assert_eq!(user_in(output), Some(self.account.user()), "{output:?}");
    }
}

#[tokio::test]
async fn a_refreshed_login_is_saved_so_that_kubectl_can_go_on() {
    let cluster = Cluster::shared().await;
    for takes_basic_auth in [true, false] {
        let issuer = Issuer::start(&cluster, takes_basic_auth).await;
        let case = issuer.case(&cluster, EXPIRED, "refresh-0");
        let (real, first) = (case.home.join("real/users"), case.home.join("first"));
        let read = |path: &Path| fs::read_to_string(path).unwrap();
        let expire = || fs::write(&real, read(&real).replace(&issuer.account.token, EXPIRED));
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        let first_before = read(&first);

        issuer.assert_user(&case.ask_nsmux().await);
        assert_eq!(
            read(&real),
            issuer.users(&cluster, &issuer.account.token, "refresh-1")
        );
        assert_eq!((mode(&real), read(&first)), (0o640, first_before));
        assert!(case.home.join("link").is_symlink() && !case.home.join("link.lock").exists());

        // Each takes over from the other, and neither refreshes a token that is good.
        expire().unwrap();
        issuer.assert_user(&case.ask_kubectl().await);
        issuer.assert_user(&case.ask_nsmux().await);
        expire().unwrap();
        issuer.assert_user(&case.ask_nsmux().await);
        issuer.assert_user(&case.ask_kubectl().await);
        assert_eq!(*issuer.spent.lock(), 3);
    }
}

#[tokio::test]
async fn serve_refreshes_with_the_token_that_is_in_the_file_by_then() {
    let cluster = Cluster::shared().await;
    let issuer = Issuer::start(&cluster, true).await;
    let end = jiff::Timestamp::now().as_second() + 3600;
    let claims = json!({"exp": end, "sub": issuer.account.user()}).to_string();
    let claims = base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, claims);
    // The API server refuses this token, and nsmux sees no reason to refresh it.
    let case = issuer.case(&cluster, &format!("e30.{claims}.c2ln"), "stale");
    let mut serve = case.command(Nsmux::binary());
    let nsmux = Process::spawn(serve.args(["serve", "--free-ports", "--state-dir=state"]));
    nsmux.printed("401").await;

    let users = case.home.join("real/users");
    replace(&users, issuer.users(&cluster, EXPIRED, "refresh-0"));
    until("the new login to work", async || {
        let whoami = run(&mut kubectl(case.home.join("state/kubeconfig"), WHOAMI)).await;
        user_in(&whoami) == Some(issuer.account.user())
    })
    .await;
    assert!(fs::read_to_string(users).unwrap().contains("refresh-1"));
}

#[tokio::test]
async fn runs_that_start_together_spend_one_refresh_token() {
    let cluster = Cluster::shared().await;
    let issuer = Issuer::start(&cluster, true).await;
    let case = issuer.case(&cluster, "", "refresh-0");
    for output in join_all((0..6).map(|_| case.ask_nsmux())).await {
        issuer.assert_user(&output);
    }
    assert_eq!(*issuer.spent.lock(), 1);
    issuer.assert_user(&case.ask_kubectl().await);
}

#[tokio::test]
async fn no_refresh_token_is_spent_while_another_program_holds_the_lock() {
    let cluster = Cluster::shared().await;
    let issuer = Issuer::start(&cluster, true).await;
    let case = issuer
        .case(&cluster, EXPIRED, "refresh-0")
        .file("link.lock", "");
    let output = case.ask_nsmux().await;
    assert!(output.stderr.contains("link.lock exists"), "{output:?}");
    assert!(case.home.join("link.lock").exists());
    assert_eq!(*issuer.spent.lock(), 0);
}

#[tokio::test]
async fn a_login_that_cannot_be_refreshed_fails_as_in_kubectl() {
    let cluster = Cluster::shared().await;
    let issuer = Issuer::start(&cluster, false).await;
    for (id_token, refresh_token, words) in [
        (EXPIRED, "spent", "invalid_grant; log in again"),
        (EXPIRED, "", "there is no refresh-token"),
        (SECRET, "refresh-0", "not a JWT"),
    ] {
        let case = issuer.case(&cluster, id_token, refresh_token);
        case.expect(words, Refusal(words)).await;
    }
}
