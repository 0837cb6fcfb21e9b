//! What `manifests` and `serve` must agree on: the names in an install, and the webhook's address.

use std::collections::BTreeMap;
use std::str::FromStr;

use http::Uri;
use stackgate_model::syntax;

/// The name of the ServiceAccount, its roles, the Deployment, the Service, the Lease and both webhook configurations.
pub const NAME: &str = "stackgate";
pub const DEFAULT_NAMESPACE: &str = "stackgate-system";
pub const CA_SECRET: &str = "stackgate-ca";
pub const WEBHOOK_PORT: u16 = 9443;
pub const OPS_PORT: u16 = 8080;

/// Returns the labels of every object of an install. They do not include `managed-by`, which marks the children of
/// Components.
pub fn labels() -> BTreeMap<String, String> {
    [("app.kubernetes.io/name".to_owned(), NAME.to_owned())].into()
}

pub fn parse_namespace(text: &str) -> Result<String, String> {
    syntax::dns_label(text).map(|()| text.to_owned())
}

pub fn parse_host_path_root(text: &str) -> Result<String, String> {
    let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    // Under `/` itself, a namespace named `etc` would reach the node's own files.
    if !text.starts_with('/') || parts.is_empty() || parts.contains(&"..") {
        return Err("it must be an absolute path below /, without ..".to_owned());
    }
    Ok(format!("/{}", parts.join("/")))
}

/// The names that the serving certificate needs.
pub fn hosts(namespace: &str, url: Option<&Url>) -> Vec<String> {
    url.map(|url| url.host.clone()).into_iter().chain([format!("{NAME}.{namespace}.svc")]).collect()
}

/// Where the API server reaches a Stackgate that runs outside the cluster.
#[derive(Clone, Debug)]
pub struct Url {
    base: String,
    host: String,
}

impl Url {
    pub fn join(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: &str| format!("{why}; write it like https://192.0.2.1:{WEBHOOK_PORT}");
        let uri: Uri = text.parse().map_err(|_| wrong("it is not a URL"))?;
        let (Some("https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(wrong("the API server calls only https"));
        };
        if uri.path() != "/" || text.contains(['?', '#', '@']) {
            return Err(wrong("it must have no user, path or query"));
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
            return Err(wrong("its port must be from 1 to 65535"));
        }
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        if host.parse::<std::net::IpAddr>().is_err() && syntax::subdomain(&host).is_err() {
            return Err(wrong("its host must be a DNS name or an IP address"));
        }
        Ok(Self { base: format!("https://{authority}"), host })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_path_root_is_a_clean_path_below_the_root() {
        assert_eq!(parse_host_path_root("/srv//./data/").unwrap(), "/srv/data");
        for wrong in ["", "/", "/.", "data", "/srv/.."] {
            assert_eq!(parse_host_path_root(wrong).unwrap_err(), "it must be an absolute path below /, without ..");
        }
    }

    #[test]
    fn a_url_gives_the_host_for_the_certificate_and_the_address_of_each_route() {
        for (text, host, route) in [
            ("https://127.0.0.1:9443", "127.0.0.1", "https://127.0.0.1:9443/mutate"),
            ("https://[::1]:9443/", "::1", "https://[::1]:9443/mutate"),
            ("https://Gate.example", "gate.example", "https://Gate.example/mutate"),
        ] {
            let url: Url = text.parse().unwrap();
            assert_eq!(hosts("ops", Some(&url)), [host, "stackgate.ops.svc"]);
            assert_eq!(url.join("/mutate"), route);
        }
    }

    #[test]
    fn a_url_that_the_api_server_could_not_call_is_refused_with_the_reason() {
        for (text, reason) in [
            ("a b", "not a URL"),
            ("http://gate.example", "only https"),
            ("gate.example:9443", "only https"),
            ("https://gate.example/hooks", "no user, path or query"),
            ("https://me@gate.example", "no user, path or query"),
            ("https://gate.example:70000", "port must be"),
            ("https://gate_way.example", "host must be"),
        ] {
            let error = text.parse::<Url>().unwrap_err();
            assert!(error.contains(reason), "{text}: {error}");
        }
    }
}
