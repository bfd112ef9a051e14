//! Which proxy a server is reached through, by the rules of Go's `httpproxy`.

use std::net::IpAddr;

use anyhow::Context;
use http::{Uri, uri::Scheme};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

const DEFAULT_PORTS: [(&str, u16); 4] = [
    ("http", 80),
    ("https", 443),
    ("socks5", 1080),
    ("socks5h", 1080),
];

pub fn is_url(text: &str) -> bool {
    text.parse().is_ok_and(|url| port(&url).is_some())
}

/// `proxy_url` always applies. The variables spare loopback and NO_PROXY.
pub fn choose(server: &Uri, proxy_url: Option<&str>) -> anyhow::Result<Option<Intercept>> {
    let variable = |name: &str| {
        let mut values = [name.into(), name.to_lowercase()]
            .into_iter()
            .map(std::env::var);
        values.find_map(|value| value.ok().filter(|value| !value.is_empty()))
    };
    let name = match server.scheme() == Some(&Scheme::HTTPS) {
        true => "HTTPS_PROXY",
        false => "HTTP_PROXY",
    };
    let is_spared = || is_spared(server, &variable("NO_PROXY").unwrap_or_default());
    let url = match (proxy_url, variable(name)) {
        (Some(url), _) => url.into(),
        (None, None) => return Ok(None),
        (None, Some(_)) if is_spared() => return Ok(None),
        (None, Some(url)) if url.contains("://") => url,
        (None, Some(address)) => format!("http://{address}"),
    };
    let intercept = url.parse::<Uri>().ok().and_then(|url| {
        let (scheme, authority) = (url.scheme_str()?.to_lowercase(), url.authority()?);
        let port = port(&url)?;
        let url = match url.port() {
            Some(_) => format!("{scheme}://{authority}"),
            None => format!("{scheme}://{authority}:{port}"),
        };
        Matcher::builder().all(url).build().intercept(server)
    });
    let wrong = || format!("{name} must be a URL that begins with http://, https:// or socks5://");
    intercept.map(Some).with_context(wrong)
}

fn is_spared(server: &Uri, no_proxy: &str) -> bool {
    let host = bare_host(server).to_lowercase();
    let address = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let matches = |entry: &str| {
        if let Ok(range) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| range.contains(&address));
        }
        let name = match entry.rsplit_once(':') {
            Some((name, given)) if entry.parse::<IpAddr>().is_err() => {
                if given.parse().ok() != port(server) {
                    return false;
                }
                name.trim_matches(['[', ']'])
            }
            _ => entry,
        };
        match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
            (None, None) => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let no_proxy = no_proxy.to_lowercase();
    let mut entries = no_proxy.split(',').map(str::trim).filter(|e| !e.is_empty());
    is_loopback(&host) || entries.any(|entry| entry == "*" || matches(entry))
}

/// `None` for a scheme that nsmux does not speak.
pub fn port(url: &Uri) -> Option<u16> {
    let scheme = url.scheme_str()?;
    let mut known = DEFAULT_PORTS.into_iter();
    let (_, default) = known.find(|(known, _)| known.eq_ignore_ascii_case(scheme))?;
    Some(url.port_u16().unwrap_or(default))
}

/// The host, without the brackets of an IPv6 address.
pub fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whether a host, without port or brackets, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, spared) in [
            ("api.example.com", "example.com", true),
            ("example.com", "a, EXAMPLE.com ,b", true),
            ("example.com", ".example.com", false),
            ("example.com", "*.example.com", false),
            ("api.example.com", "*.example.com", true),
            ("notexample.com", "example.com", false),
            ("example.com", "example.com:443", true),
            ("example.com:6443", "example.com:443", false),
            ("example.com", "a,*", true),
            ("example.com", ",", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "2.3", false),
            ("[fd00::1]:6443", "fd00::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:443", false),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_spared(&url, no_proxy), spared, "{server} in {no_proxy}");
        }
    }
}
