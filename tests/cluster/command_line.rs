//! The command line beside a real cluster: rights, proxies and what it prints.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::{Value, json};
use stackgate_harness::{Cluster, Output, Sandbox, Tool, eventually, unique};

use crate::fixtures::Web;
use crate::stacks::{new_stack, wait_all_ready};
use crate::{STACKGATE, private, setup, shared};

fn stackgate(cluster: &Cluster, args: &[&str]) -> Output {
    Output::of(cluster.command(STACKGATE).args(args).env("NO_COLOR", "1"), "")
}

#[test]
fn a_role_in_one_namespace_is_enough_to_read_templates_and_see_the_status() {
    let ns = new_stack(shared(), "team", "{}");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "front", "{}");
    for role in ["view", "edit"] {
        let name = unique(role);
        ns.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user", &name]);
        let user = ns.as_user(&name);
        let status = eventually("the role to count", || stackgate(&user, &["status", ns.name()]), Output::success);
        let first = status.stdout.lines().next().unwrap();
        assert!(first.starts_with(&format!("Stack {ns} ")) && first.contains(" Ready "), "{status}");
        assert!(first.contains("may not read it") && !first.contains("Standalone"), "{status}");

        assert!(user.kubectl(&["get", "templates"]).contains(&web.name));
        assert!(stackgate(&user, &["explain", &web.name]).succeeded().stdout.contains("workers"));
        let deleted = user.try_kubectl(&["delete", "template", &web.name, "--dry-run=server"], "");
        assert!(deleted.stderr.contains("Forbidden"), "{deleted}");
    }
}

#[test]
fn the_chart_can_narrow_who_may_read_templates() {
    let sandbox = Sandbox::create();
    let args = ["template", "stackgate", "manifests/chart", "--set=templateReaders={developers}"];
    let rendered = Output::of(sandbox.command(Tool::Helm.path()).args(args), "").succeeded().stdout;
    assert!(rendered.contains("kind: Group\n  name: developers"), "{rendered}");
    assert!(!rendered.contains("system:authenticated"), "{rendered}");
}

#[test]
fn status_is_pending_after_an_edit_of_the_template_that_stackgate_has_not_seen() {
    let cluster = private();
    let ns = new_stack(&cluster, "stale", "{}");
    let web = Web::applied(&ns, "{}");
    web.run(&ns, "front", "{}");
    wait_all_ready(&ns, 1);
    cluster.stackgate.stop();
    cluster.kubectl(&["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "stackgate"]);
    let edit = || ns.apply(&web.template("{version: '1.28'}"), &[]);
    eventually("the webhooks to be forgotten", edit, Output::success);

    let status = stackgate(&ns, &["status", ns.name()]).succeeded();
    assert_eq!(status.stdout.matches(": Stackgate has not seen").count(), 2, "{status}");
}

/// An HTTP and SOCKS5 proxy on loopback. Whatever host is asked for, it connects to one API server.
struct Tunnel {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl Tunnel {
    fn to(cluster: &Cluster) -> Self {
        let server: SocketAddr = cluster.url().trim_start_matches("https://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tunnel = Self { address: listener.local_addr().unwrap(), connections: Arc::default() };
        let connections = Arc::clone(&tunnel.connections);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || relay(client, server));
            }
        });
        tunnel
    }

    /// Whether a client has connected since the last call.
    fn was_used(&self) -> bool {
        self.connections.swap(0, Ordering::SeqCst) > 0
    }
}

fn relay(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut request = take(&mut client, 2)?;
    if let [5, methods] = request[..] {
        take(&mut client, methods.into())?;
        client.write_all(&[5, 0])?;
        let is_host_name = take(&mut client, 4)?[3] == 3;
        let address_length = if is_host_name { take(&mut client, 1)?[0].into() } else { 4 };
        take(&mut client, address_length + 2)?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    } else {
        while !request.ends_with(b"\r\n\r\n") {
            request.extend(take(&mut client, 1)?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let mut server = TcpStream::connect(server)?;
    let mut from_server = server.try_clone()?;
    let mut to_client = client.try_clone()?;
    thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    io::copy(&mut client, &mut server)?;
    server.shutdown(Shutdown::Both)
}

fn take(stream: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn kubeconfig(cluster: &Cluster) -> Value {
    serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap()
}

/// Environment variables, as names and values.
type Variables<'a> = &'a [(&'a str, &'a str)];

#[test]
fn the_proxy_is_chosen_as_kubectl_chooses_it() {
    let ns = shared().namespace("proxy");
    let web = Web::applied(&ns, "{}");
    let tunnel = Tunnel::to(&ns);
    let bare = tunnel.address.to_string();
    let http = format!("http://{bare}");
    let socks = format!("socks5://{bare}");
    // Only the tunnel can reach a server of this name.
    let remote = json!({"server": "https://api.invalid", "tls-server-name": "127.0.0.1"});
    let cases: [(Value, Variables, bool); 8] = [
        (json!({}), &[("HTTPS_PROXY", &http)], false),
        (json!({}), &[("HTTPS_PROXY", &http), ("NO_PROXY", ",127.0.0.1,")], false),
        (remote.clone(), &[("HTTPS_PROXY", &http)], true),
        (remote.clone(), &[("https_proxy", &bare), ("no_proxy", "other.invalid,")], true),
        (remote, &[("HTTPS_PROXY", &socks)], true),
        (json!({"proxy-url": http}), &[], true),
        (json!({"proxy-url": http}), &[("NO_PROXY", "*")], true),
        (json!({"proxy-url": socks}), &[], true),
    ];
    for (fields, variables, proxied) in cases {
        let mut config = kubeconfig(&ns);
        json_patch::merge(&mut config["clusters"][0]["cluster"], &fields);
        let file = ns.sandbox().write(&unique("kubeconfig"), config.to_string());
        let kubectl = (Tool::Kubectl.path(), ["get", "--raw=/version"]);
        for (program, args) in [kubectl, (STACKGATE.into(), ["explain", &web.name])] {
            let mut command = ns.command(&program);
            command.args(args).env("KUBECONFIG", &file).env_remove("NO_PROXY").env_remove("no_proxy");
            let output = Output::of(command.envs(variables.iter().copied()), "");
            assert!(output.success(), "{fields} {variables:?}: {output}");
            assert_eq!(tunnel.was_used(), proxied, "{} {fields} {variables:?}", program.display());
        }
    }
}

#[test]
fn serve_reaches_a_cluster_on_loopback_without_the_proxy() {
    let tunnel = Tunnel::to(shared());
    let cluster = setup().env("HTTPS_PROXY", &format!("http://{}", tunnel.address)).env("NO_PROXY", "other.invalid,");
    let cluster = cluster.without_controllers().start();
    Web::applied(&cluster, "{}");
    assert!(!tunnel.was_used());
}

#[test]
fn the_id_token_of_an_oidc_user_is_sent() {
    let ns = shared().namespace("oidc");
    let web = Web::applied(&ns, "{}");
    // A ServiceAccount's token is a JWT that this API server trusts.
    let mut config = kubeconfig(&ns.as_service_account("default"));
    let token = config["users"][0]["user"]["token"].take();
    config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {"id-token": token}}});
    let file = ns.sandbox().write(&unique("kubeconfig"), config.to_string());
    let explained = stackgate(&ns, &["explain", &web.name, "--kubeconfig", file.to_str().unwrap()]);
    assert!(explained.succeeded().stdout.contains("workers"));
}
