//! Points one container's variables and arguments at the sidecar.

use serde_json::{Value, json};

use crate::manifests::{
    document::{Document, Mapping, has, items, list},
    workload::{SERVICE_ACCOUNT_PATH, Workload},
};

pub const HOST: &str = "KUBERNETES_SERVICE_HOST";
pub const PORT: &str = "KUBERNETES_SERVICE_PORT";
const LEGACY_HOST: &str = "KUBERNETES_PORT_443_TCP_ADDR";

const PROXIES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// Every variable in which the kubelet gives the API server's address.
fn addresses(port: u16) -> [(&'static str, String); 7] {
    let (host, url) = ("127.0.0.1", format!("tcp://127.0.0.1:{port}"));
    [
        (HOST, host.into()),
        (PORT, port.to_string()),
        ("KUBERNETES_SERVICE_PORT_HTTPS", port.to_string()),
        ("KUBERNETES_PORT", url.clone()),
        ("KUBERNETES_PORT_443_TCP", url),
        (LEGACY_HOST, host.into()),
        ("KUBERNETES_PORT_443_TCP_PORT", port.to_string()),
    ]
}

/// `imported` are the names of the variables that it is known to get through `envFrom`.
pub fn redirect(app: &mut Mapping, imported: &[String], port: u16) -> Result<(), String> {
    for key in ["command", "args"] {
        let words = app.get_mut(key).and_then(Value::as_array_mut);
        words
            .into_iter()
            .flatten()
            .for_each(|word| add_port(word, port));
    }
    let env = list(app, "env")?;
    let addresses = addresses(port);
    env.retain(|known| !addresses.iter().any(|(name, _)| has(known, "name", name)));
    let values = env.iter_mut().filter_map(|known| known.get_mut("value"));
    values.for_each(|value| add_port(value, port));
    spare_loopback(env, imported);

    let is_set = |name| env.iter().any(|known| has(known, "name", name));
    let has_kubeconfig = is_set("KUBECONFIG") || imported.iter().any(|name| name == "KUBECONFIG");
    let kubeconfig = ("KUBECONFIG", format!("{SERVICE_ACCOUNT_PATH}/kubeconfig"));
    let ours = (!has_kubeconfig)
        .then_some(kubeconfig)
        .into_iter()
        .chain(addresses);
    // `$(NAME)` takes the value of an earlier variable, and else the kubelet's.
    env.splice(..0, ours.map(|(name, value)| variable(name, &value)));
    Ok(())
}

/// A URL made of the host's variable alone, or with `:443`, would miss the sidecar's port.
fn add_port(value: &mut Value, port: u16) {
    let Value::String(text) = value else {
        return;
    };
    for host in host_references() {
        let url = format!("https://{host}");
        let mut parts = text.split(&url);
        let mut mended = parts.next().unwrap_or_default().to_owned();
        for rest in parts {
            let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let after_443 = rest
                .strip_prefix(":443")
                .filter(|rest| !rest.starts_with(is_word));
            mended += &match after_443.unwrap_or(rest) {
                rest if rest.starts_with(':') || rest.starts_with(is_word) => {
                    format!("{url}{rest}")
                }
                rest => format!("{url}:{port}{rest}"),
            };
        }
        *text = mended;
    }
}

/// The ways in which Kubernetes and a shell refer to the host's variables.
pub fn host_references() -> impl Iterator<Item = String> {
    let forms = |name| {
        [
            format!("$({name})"),
            format!("${{{name}}}"),
            format!("${name}"),
        ]
    };
    [HOST, LEGACY_HOST].into_iter().flat_map(forms)
}

/// Go never sends loopback through a proxy, but curl, Python and Java do unless told.
fn spare_loopback(env: &mut Vec<Value>, imported: &[String]) {
    let is_set = |env: &[Value], name: &str| {
        env.iter().any(|known| has(known, "name", name))
            || imported.iter().any(|known| known == name)
    };
    if !NO_PROXY.iter().any(|name| is_set(env, name)) {
        if PROXIES.iter().any(|name| is_set(env, name)) {
            env.extend(NO_PROXY.map(|name| variable(name, "127.0.0.1")));
        }
        return;
    }
    for name in NO_PROXY {
        let at = env.iter().rposition(|known| has(known, "name", name));
        let Some((at, known)) = at.and_then(|at| Some((at, env.get_mut(at)?.as_object_mut()?)))
        else {
            if is_set(env, name) {
                env.push(variable(name, &format!("$({name}),127.0.0.1")));
            }
            continue;
        };
        if known
            .get("valueFrom")
            .is_some_and(|source| !source.is_null())
        {
            let original = format!("ORIGINAL_{name}");
            known.insert("name".into(), original.as_str().into());
            env.insert(at + 1, variable(name, &format!("$({original}),127.0.0.1")));
            continue;
        }
        let hosts = known
            .get("value")
            .and_then(Value::as_str)
            .unwrap_or_default();
        // Some programs take `*` only when it stands alone.
        if !hosts
            .split(',')
            .any(|host| matches!(host.trim(), "127.0.0.1" | "*"))
        {
            let hosts = format!("{hosts},127.0.0.1");
            known.insert("value".into(), hosts.trim_start_matches(',').into());
        }
    }
}

/// An app that was told where the API server is hands that on to the sidecar, with its proxy and
/// the variables that these refer to.
pub fn for_sidecar(workload: &Workload) -> Vec<Value> {
    let mut envs = workload.containers().map(|app| items(app.get("env")));
    let is_address = |known: &Value| has(known, "name", HOST) || has(known, "name", PORT);
    let env = envs
        .find(|env| env.iter().any(is_address))
        .unwrap_or_default();
    let mut handed: Vec<Value> = Vec::new();
    for known in env.iter().rev() {
        let name = known
            .get("name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let reference = format!("$({name})");
        let mut values = handed
            .iter()
            .filter_map(|later| later.get("value")?.as_str());
        if is_address(known)
            || PROXIES.contains(&name)
            || NO_PROXY.contains(&name)
            || values.any(|value| value.contains(&reference))
        {
            handed.push(known.clone());
        }
    }
    handed.reverse();
    handed
}

/// The sources of a container's `envFrom`: each one's name, and its variables if it is in the input.
pub fn imports<'a>(
    app: &Value,
    workload: &Workload<'a>,
    input: &'a [Document],
) -> Vec<(String, Option<Vec<String>>)> {
    let import = |source: &Value| {
        let (kind, reference) = (source.get("configMapRef").map(|one| ("ConfigMap", one)))
            .or_else(|| Some(("Secret", source.get("secretRef")?)))?;
        let name = reference.get("name")?.as_str()?;
        let prefix = source
            .get("prefix")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let variables = workload.neighbour(kind, name, input).map(|found| {
            let fields = ["data", "stringData"].map(|key| found.get(&[key])?.as_object());
            let keys = fields.into_iter().flatten().flat_map(Mapping::keys);
            keys.map(|key| format!("{prefix}{key}")).collect()
        });
        Some((format!("{kind} {name}"), variables))
    };
    items(app.get("envFrom"))
        .iter()
        .filter_map(import)
        .collect()
}

pub fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}
