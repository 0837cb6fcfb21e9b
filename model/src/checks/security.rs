//! Security settings that the API server accepts, but that fail in the kubelet or the program.

use k8s_openapi::api::core::v1::Container;

use super::{
    Code,
    finding::{Finding, Findings, Place},
    images::official_name,
    pod::{Pod, items},
};
use crate::{
    Path,
    wording::{nearest, quoted},
};

/// Docker's official images that name no user.
const RUN_AS_ROOT: &str = "alpine busybox debian golang httpd mariadb mongo mysql nginx node php postgres python rabbitmq redis ruby ubuntu wordpress";
const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE \
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN \
    NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE \
    SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG SYSLOG WAKE_ALARM";
/// The sysctls that every kubelet allows. All but the first are written without their prefix `net.ipv4.`.
const SAFE_SYSCTLS: &str = "kernel.shm_rmid_forced ip_local_port_range ip_local_reserved_ports ip_unprivileged_port_start \
    ping_group_range tcp_fin_timeout tcp_keepalive_intvl tcp_keepalive_probes tcp_keepalive_time tcp_rmem tcp_syncookies tcp_wmem";
/// The prefixes of namespaced sysctls, which are the only ones that a pod can set.
const NAMESPACED_SYSCTLS: [&str; 5] = ["net.", "kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];

pub(super) fn check(pod: &Pod<'_>, findings: &mut Findings) {
    for (at, container) in pod.containers() {
        check_user(pod, &at, container, findings);
        check_capabilities(&at, container, findings);
        check_writable(pod, &at, container, findings);
    }
    let sysctls = pod.spec.security_context.as_ref().and_then(|context| context.sysctls.as_ref());
    for (at, sysctl) in items(&Path::new("securityContext"), "sysctls", sysctls) {
        let name = sysctl.name.replace('/', ".");
        if SAFE_SYSCTLS.split(' ').any(|safe| name.strip_prefix("net.ipv4.").unwrap_or(&name) == safe) {
            continue;
        }
        let fix = if NAMESPACED_SYSCTLS.iter().any(|start| name.starts_with(start)) {
            "unless it is started with --allowed-unsafe-sysctls; allow it there, or remove it"
        } else {
            "since it holds for the whole node; set it there, or in a privileged init container"
        };
        findings.add(
            Code::Sysctl,
            at.field("name"),
            format!("the kubelet refuses a pod that sets {}, {fix}", quoted(&name)),
        );
    }
}

/// Makes a finding depend on the `securityContext` of the container at `at` and on that of its pod.
pub(super) fn and_security(finding: &mut Finding, at: &Path) {
    finding.and(at.field("securityContext")).and(Path::new("securityContext"));
}

fn check_user(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let own = container.security_context.as_ref();
    let of_pod = pod.spec.security_context.as_ref().and_then(|context| context.run_as_non_root);
    if own.and_then(|context| context.run_as_non_root).or(of_pod) != Some(true) {
        return;
    }
    let name = &container.name;
    let image = official_name(container.image.as_deref().unwrap_or_default());
    let finding = match (pod.user_of(container), image) {
        (Some(0), _) => {
            let context = if own.is_some_and(|own| own.run_as_user.is_some()) { at } else { &Path::default() };
            let message = format!(
                "the container {name:?} runs as root under runAsNonRoot, so the kubelet will not start it; use another \
                 user, or set runAsNonRoot: false on that container"
            );
            findings.add(Code::RunAsRoot, context.field("securityContext").field("runAsUser"), message)
        }
        (None, Some(image)) if RUN_AS_ROOT.split(' ').any(|known| known == image) => {
            let message = format!(
                "the image {image} runs as root, which runAsNonRoot forbids; set runAsUser, or use an image that does not"
            );
            findings.add(Code::RootImage, at.field("image"), message).only(Place::ImageName(at.clone()))
        }
        _ => return,
    };
    and_security(finding, at);
}

fn check_capabilities(at: &Path, container: &Container, findings: &mut Findings) {
    let Some(capabilities) = container.security_context.as_ref().and_then(|own| own.capabilities.as_ref()) else {
        return;
    };
    let at = at.field("securityContext").field("capabilities");
    for (at, name) in items(&at, "add", capabilities.add.as_ref()).chain(items(&at, "drop", capabilities.drop.as_ref()))
    {
        if CAPABILITIES.split(' ').any(|known| known.eq_ignore_ascii_case(name)) {
            continue;
        }
        let fix = match nearest(name.trim_start_matches("CAP_"), CAPABILITIES.split(' ')) {
            Some(likely) => format!("write {likely}"),
            None => "use a name from capabilities(7), without CAP_".to_owned(),
        };
        findings.add(
            Code::Capability,
            at,
            format!("{} is not a capability as Kubernetes names them; {fix}", quoted(name)),
        );
    }
}

/// The official nginx image writes to its cache folder as it starts, unless it is given another configuration.
fn check_writable(pod: &Pod<'_>, at: &Path, container: &Container, findings: &mut Findings) {
    let is_read_only =
        container.security_context.as_ref().is_some_and(|own| own.read_only_root_filesystem == Some(true));
    let mut mounts = container.volume_mounts.iter().flatten();
    let is_prepared =
        mounts.any(|mount| ["/var", "/etc/nginx", "/tmp"].iter().any(|start| mount.mount_path.starts_with(start)));
    let runs_nginx = official_name(container.image.as_deref().unwrap_or_default()) == Some("nginx")
        && container.command.is_none()
        && container.args.is_none();
    if is_read_only && runs_nginx && !is_prepared && pod.hook.is_none() {
        let message = "nginx cannot start without writing to /var/cache/nginx and /var/run; mount an emptyDir at each";
        findings
            .add(Code::ReadOnlyRoot, at.field("securityContext").field("readOnlyRootFilesystem"), message)
            .and(Place::ImageName(at.clone()))
            .and(at.field("volumeMounts"))
            .and(at.field("command"))
            .and(at.field("args"));
    }
}
