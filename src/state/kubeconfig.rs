//! The kubeconfig that points clients at nsmux.

use base64::prelude::*;
use serde_json::Value;

use crate::upstream::OWN_EXTENSION;

pub struct Kubeconfig<'a> {
    pub url: &'a str,
    pub namespace: &'a str,
    pub sets: Vec<&'a str>,
    pub tls: Option<Tls<'a>>,
}

pub struct Tls<'a> {
    pub ca_pem: &'a str,
    /// Set if the certificate does not cover the URL's host.
    pub server_name: Option<&'a str>,
    pub token: &'a str,
}

impl Kubeconfig<'_> {
    pub fn render(&self) -> String {
        // No set's name has a colon.
        let root = if self.sets.contains(&"nsmux") {
            "nsmux:root"
        } else {
            "nsmux"
        };
        let sets = self.sets.iter();
        let servers: Vec<_> = std::iter::once((root, self.url.to_owned()))
            .chain(sets.map(|&set| (set, format!("{}/sets/{set}", self.url))))
            .map(|(name, url)| (quoted(name), url))
            .collect();

        let mut lines = vec![
            "# Written by nsmux, which overwrites changes.".into(),
            "apiVersion: v1".into(),
            "kind: Config".into(),
            format!("current-context: {}", quoted(root)),
            "clusters:".into(),
        ];
        for (name, url) in &servers {
            lines.push(format!("- name: {name}\n  cluster:\n    server: {url}"));
            lines.extend(self.trust().iter().map(|line| format!("    {line}")));
            lines.push(format!("    extensions:\n    - name: {OWN_EXTENSION}"));
            lines.push(format!(
                "      extension:\n        version: {}",
                quoted(env!("CARGO_PKG_VERSION"))
            ));
        }
        lines.push("contexts:".into());
        for (name, _) in &servers {
            lines.push(format!(
                "- name: {name}\n  context:\n    cluster: {name}\n    user: nsmux"
            ));
            lines.push(format!("    namespace: {}", quoted(self.namespace)));
        }
        lines.push("users:\n- name: nsmux".into());
        lines.push(match &self.tls {
            Some(tls) => format!("  user:\n    token: {}\n", quoted(tls.token)),
            None => "  user: {}\n".into(),
        });
        lines.join("\n")
    }

    fn trust(&self) -> Vec<String> {
        let Some(tls) = &self.tls else {
            // The JavaScript client refuses http:// without this.
            return vec!["insecure-skip-tls-verify: true".into()];
        };
        let ca = format!(
            "certificate-authority-data: {}",
            BASE64_STANDARD.encode(tls.ca_pem)
        );
        let name = tls
            .server_name
            .map(|name| format!("tls-server-name: {}", quoted(name)));
        std::iter::once(ca).chain(name).collect()
    }
}

/// A namespace may be called `123` or `no`, which YAML would not take for strings.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_stay_strings_and_no_set_hides_the_root_context() {
        let text = Kubeconfig {
            url: "http://[::1]:8001",
            namespace: "123",
            sets: vec!["no", "nsmux"],
            tls: None,
        }
        .render();
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        let column = |list: &str, pointer: &str| -> Vec<Value> {
            let entries = config[list].as_array().unwrap().iter();
            entries
                .map(|entry| entry.pointer(pointer).unwrap().clone())
                .collect()
        };
        assert_eq!(config["current-context"], "nsmux:root");
        assert_eq!(column("contexts", "/name"), ["nsmux:root", "no", "nsmux"]);
        assert_eq!(column("contexts", "/context/namespace"), ["123"; 3]);
        assert_eq!(
            column("clusters", "/cluster/server"),
            ["", "/sets/no", "/sets/nsmux"].map(|path| format!("http://[::1]:8001{path}"))
        );
    }
}
