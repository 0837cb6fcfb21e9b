//! Which proxy leads to the API server, by kubectl's rules.
//!
//! kube's own choice differs. It sends loopback and plain HTTP to `HTTPS_PROXY`, lets `NO_PROXY` override a
//! kubeconfig's `proxy-url`, and does not take `example.com` in `NO_PROXY` to cover its subdomains.

use std::env;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use http::Uri;
use http::uri::Authority;
use ipnet::IpNet;

/// Returns the proxy for a server. `configured` is the kubeconfig's `proxy-url`, and `variable` reads the environment.
pub fn choose(
    server: &Uri,
    configured: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    if let Some(url) = configured {
        return url.parse().map(Some).context("the kubeconfig's proxy-url is not a URL");
    }
    let is_plain = server.scheme_str() == Some("http");
    let name = if is_plain { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let Some(proxy) = in_either_case(name, &variable) else { return Ok(None) };

    let host = unbracketed(server.host().unwrap_or_default()).to_ascii_lowercase();
    let port = server.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let no_proxy = in_either_case("NO_PROXY", &variable).unwrap_or_default().to_ascii_lowercase();
    if is_loopback || no_proxy.split(',').any(|entry| covers(entry.trim(), &host, port)) {
        return Ok(None);
    }
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The URL may hold a password, so the message does not repeat it.
    url.parse().map(Some).with_context(|| format!("{name} is not a URL"))
}

fn in_either_case(name: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    [name, &name.to_ascii_lowercase()].into_iter().filter_map(variable).find(|value| !value.is_empty())
}

/// Whether one entry of `NO_PROXY` covers a server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    if let Ok(listed) = entry.parse::<IpAddr>() {
        return address == Some(listed);
    }
    let Ok(entry) = entry.parse::<Authority>() else { return false };
    if entry.port_u16().is_some_and(|listed| listed != port) {
        return false;
    }
    let name = unbracketed(entry.host());
    if address.is_some() {
        return address == name.parse().ok();
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// Runs this command again with a tidy `NO_PROXY`, and returns only if there was nothing to tidy.
///
/// `NO_PROXY=$NO_PROXY,host` often leaves an empty entry. kubectl ignores it, but kube then loads no kubeconfig, and a
/// process with threads cannot safely change its own environment.
pub fn restart_without_empty_entries() -> Result<()> {
    let no_proxy = in_either_case("NO_PROXY", |name| env::var(name).ok()).unwrap_or_default();
    let entries: Vec<&str> = no_proxy.split(',').filter(|entry| !entry.trim().is_empty()).collect();
    let tidy = entries.join(",");
    if tidy == no_proxy {
        return Ok(());
    }
    let mut again = Command::new(env::current_exe()?);
    again.args(env::args_os().skip(1)).env("NO_PROXY", tidy).env_remove("no_proxy");
    Err(again.exec()).context("NO_PROXY has an empty entry; remove the stray comma")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, configured: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        let proxy = choose(&server.parse().unwrap(), configured.map(str::to_owned), variable).unwrap();
        proxy.map(|proxy| proxy.to_string())
    }

    #[test]
    fn loopback_and_what_no_proxy_covers_are_reached_directly() {
        for (server, no_proxy, direct) in [
            ("api.corp.example", "", false),
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]:6443", "", true),
            ("192.0.2.1", "other,*", true),
            ("api.corp.example", ", other , CORP.example,", true),
            ("api.corp.example", "orp.example", false),
            ("api.corp.example", "*.corp.example", true),
            ("corp.example", ".corp.example", false),
            ("corp.example", "corp.example:443", true),
            ("corp.example:6443", "corp.example:443", false),
            ("192.0.2.1", "192.0.2.0/24", true),
            ("192.0.2.1", "2.1", false),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]", "2001:db8::/32", true),
        ] {
            let variables = [("HTTPS_PROXY", "http://proxy"), ("no_proxy", no_proxy)];
            assert_eq!(chosen(&format!("https://{server}"), None, &variables).is_none(), direct, "{server} {no_proxy}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable() {
        let variables = [("https_proxy", "secure:3128"), ("HTTP_PROXY", "socks5://plain:1080")];
        assert_eq!(chosen("https://api.example", None, &variables).unwrap(), "http://secure:3128/");
        assert_eq!(chosen("http://api.example", None, &variables).unwrap(), "socks5://plain:1080/");
        assert_eq!(chosen("http://api.example", None, &variables[..1]), None);
    }

    #[test]
    fn the_kubeconfigs_proxy_is_always_used() {
        let variables = [("HTTPS_PROXY", "http://other"), ("NO_PROXY", "*")];
        assert_eq!(chosen("https://localhost", Some("http://own"), &variables).unwrap(), "http://own/");
    }
}
