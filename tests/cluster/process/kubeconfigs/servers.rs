//! Server addresses, and proxies.

use super::*;

#[tokio::test]
async fn server_addresses_mean_what_they_mean_to_kubectl() {
    let cluster = Cluster::shared().await;
    let (address, port) = (cluster.address(), cluster.address().port());
    // Plain HTTP that answers as the administrator, as `kubectl proxy` does, unless given a token.
    let plain = Port::reserve();
    let proxy = ["proxy", "--port", &plain.number().to_string()];
    let proxy = Process::spawn(&mut kubectl(cluster.admin_kubeconfig(), proxy));
    proxy.printed("Starting to serve").await;
    let (plain, other) = (plain.address(), cluster.account().await);
    let (admin, other_name) = (User("admin"), other.user());
    let account = User(&other_name);
    for (server, expected) in [
        (format!("https://{address}/"), account),
        (format!("HTTPS://LOCALHOST:{port}"), account),
        (format!("https://{address}/a/..//?x=1#y"), account),
        (format!("http://{plain}"), admin),
        (format!("{plain}"), admin),
        (format!("localhost:{}", plain.port()), admin),
        (
            format!("{plain}/prefix"),
            Refusal("server: it must be a URL"),
        ),
        (
            format!("https://{address} "),
            Refusal("server: it must be a URL"),
        ),
        (
            "https://127.0.0.1:x".into(),
            Refusal("server: it must be a URL"),
        ),
        (
            format!("ftp://{address}"),
            Refusal("server: it must be a URL"),
        ),
        (format!("{address}"), Refusal("is not https://")),
    ] {
        let config = config(
            &cluster,
            json!({"server": server}),
            json!({"token": other.token}),
        );
        Case::of(&cluster, config).expect(&server, expected).await;
    }
}

#[tokio::test]
async fn proxy_variables_apply_where_they_do_for_kubectl() {
    let cluster = Cluster::shared().await;
    // It reaches this machine, and yet is no loopback address, which would never be proxied.
    let port = cluster.address().port();
    let server =
        json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "localhost"});
    let config = config(&cluster, server, admin(&cluster));
    let on_port = format!("HTTPS_PROXY=http://@ NO_PROXY=0.0.0.0:{port}");
    for (variables, is_proxied) in [
        ("HTTPS_PROXY=http://@", true),
        ("https_proxy=@", true),
        ("HTTPS_PROXY= https_proxy=http://@/", true),
        ("HTTPS_PROXY=http://@ https_proxy=http://127.0.0.1:1", true),
        ("HTTP_PROXY=http://@ ALL_PROXY=http://@", false),
        ("HTTPS_PROXY=http://@ NO_PROXY=*", false),
        ("HTTPS_PROXY=http://@ no_proxy=a,0.0.0.0", false),
        ("HTTPS_PROXY=http://@ NO_PROXY=0.0.0.0/8", false),
        ("HTTPS_PROXY=http://@ NO_PROXY=10.0.0.0/8,.0.0", true),
        ("HTTPS_PROXY=http://@ NO_PROXY=0.0.0.0:1", true),
        (&on_port, false),
    ] {
        for through_nsmux in [false, true] {
            let proxy = Relay::start(cluster.address(), Manner::HttpProxy).await;
            let mut case = Case::of(&cluster, &config);
            for (name, value) in variables.split(' ').filter_map(|pair| pair.split_once('=')) {
                case = case.env(name, value.replace('@', &proxy.address.to_string()));
            }
            let output = match through_nsmux {
                true => case.ask_nsmux().await,
                false => case.ask_kubectl().await,
            };
            assert_eq!(
                (user_in(&output).as_deref(), !proxy.greetings().is_empty()),
                (Some("admin"), is_proxied),
                "{variables}, through nsmux: {through_nsmux}, {output:?}"
            );
        }
    }
}

#[tokio::test]
async fn an_https_proxy_may_be_signed_by_the_clusters_ca() {
    let cluster = Cluster::shared().await;
    let tls = Arc::new(cluster.pki().server_config()).into();
    let proxy = Relay::start(cluster.address(), Manner::HttpsProxy(tls)).await;
    for (url, expected) in [
        (format!("https://{}", proxy.address), User("admin")),
        (
            format!("{}", proxy.address),
            Refusal("proxy-url must begin"),
        ),
    ] {
        let config = config(&cluster, json!({"proxy-url": url}), admin(&cluster));
        let case = Case::of(&cluster, config).env("NO_PROXY", "*");
        case.expect(&url, expected).await;
    }
    assert!(proxy.greetings().matches("CONNECT").count() >= 2);
}
