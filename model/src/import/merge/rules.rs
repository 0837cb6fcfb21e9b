//! How each field of a Template may differ among its Components.

use serde_json::Value;

use crate::api::VariableType;

/// The kinds of resources that a variable may switch on. None of them is used by the pods, or decides who may do what.
pub(super) const OPTIONAL_KINDS: [&str; 8] = [
    "HTTPRoute",
    "HorizontalPodAutoscaler",
    "Ingress",
    "PodDisruptionBudget",
    "PodMonitor",
    "ScaledObject",
    "ServiceMonitor",
    "VerticalPodAutoscaler",
];

/// A field of a Template's `spec`.
#[derive(Clone, Debug, Default)]
pub(super) struct Place<'a> {
    /// The path without the positions in lists.
    pub fields: Vec<&'a str>,
    /// The kind of the resource that it is in.
    pub resource: &'a str,
    /// The container, resource or volume that it is in. It is empty for the first container.
    pub owner: &'a str,
    /// The name of the innermost list item, such as an environment variable, or the flag before an argument.
    pub item: &'a str,
    /// Whether it is an item of a list, and not the list itself.
    pub is_item: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    /// The field cannot be a template, so it must be the same for all Components.
    Verbatim,
    /// The field decides what the pods may do. It must be the same for all Components, unless it names one of the
    /// Component's own objects.
    Security,
    /// The field may be derived from the Component's name, namespace, version and ports, but is never a variable.
    Derived,
    /// A map such as `labels`, which counts as empty where it is absent.
    Entries,
    Image,
    /// The field may become a variable.
    Scalar(Scalar),
    /// A list or map. It becomes one variable with this name, unless its differences fit in the given number of smaller
    /// variables.
    Whole(String, usize),
}

#[derive(Clone, Debug)]
pub(super) struct Scalar {
    pub name: String,
    /// The variable's type, or `None` to infer it from the values.
    pub type_: Option<VariableType>,
    /// The value to use for a workload that lacks the field. If this is `None`, every workload must have the field.
    pub if_absent: Option<Value>,
}

fn required(name: impl Into<String>) -> Rule {
    Rule::Scalar(Scalar { name: name.into(), type_: None, if_absent: None })
}

fn optional(name: impl Into<String>) -> Rule {
    Rule::Scalar(Scalar { name: name.into(), type_: None, if_absent: Some("".into()) })
}

/// Returns a key without its prefix, such as `version` for `app.kubernetes.io/version`.
fn last_part(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

impl Place<'_> {
    pub fn rule(&self) -> Rule {
        let rule = match self.fields[..] {
            ["runtime", "pod", ref rest @ ..] => self.in_pod(rest),
            ["runtime", ref rest @ ..] => self.in_runtime(rest),
            ["hooks", "container", ref rest @ ..] => self.in_container(rest),
            ["storage", "storageClassName"] => optional("storageClass"),
            ["resources", "object", ref rest @ ..] => self.in_resource(rest),
            _ => Rule::Verbatim,
        };
        if self.is_item && matches!(rule, Rule::Whole(..)) { Rule::Derived } else { rule }
    }

    /// Whether Kubernetes expands `$(X)` here, which it does not do for what comes from a variable.
    pub fn is_expanded(&self) -> bool {
        self.fields.iter().any(|field| ["env", "args", "command"].contains(field) || field.ends_with("Probe"))
    }

    /// Whether its value is a label's.
    pub fn is_label(&self) -> bool {
        let [.., parent, _] = self.fields[..] else { return false };
        ["labels", "serviceLabels", "matchLabels", "selector"].contains(&parent)
    }

    /// Returns the kinds of object that this field's value can name. For most fields there are none.
    pub fn named_kinds(&self) -> Vec<&str> {
        match self.fields[..] {
            [.., "serviceAccountName"] | [.., "subjects", "name"] => vec!["ServiceAccount"],
            [.., "serviceName"] | [.., "service" | "backendRefs", "name"] => vec!["Service"],
            [.., "claimName"] => vec!["PersistentVolumeClaim"],
            [.., "configMap" | "configMapKeyRef" | "configMapRef", "name"] => vec!["ConfigMap"],
            [.., "roleRef", "name"] => vec!["Role", "ClusterRole"],
            [.., "scaleTargetRef" | "targetRef", "name"] => vec!["Deployment", "StatefulSet", "DaemonSet"],
            ["resources", "object", "metadata", "name"] => vec![self.resource],
            _ => Vec::new(),
        }
    }

    /// Prefixes a variable's name with the container, resource or volume that it belongs to. The first container adds
    /// no prefix.
    pub fn owned(&self, name: &str) -> String {
        format!("{} {name}", self.owner)
    }

    /// Returns the description for a variable that is read at this field.
    pub fn description(&self) -> String {
        let container = if self.owner.is_empty() { "the container".to_owned() } else { self.owner.to_owned() };
        match self.fields[..] {
            ["runtime", "port"] => "The port of the Service.".to_owned(),
            ["runtime", "targetPort"] => "The pods' port behind the Service.".to_owned(),
            ["runtime", "extraPorts", field] => format!("The {field} of the Service's port {}.", self.item),
            [.., "env", "value"] => format!("The environment variable {}.", self.item),
            [.., "labels" | "serviceLabels" | "selector" | "matchLabels", key] => format!("The label {key}."),
            [.., "annotations" | "serviceAnnotations", key] => format!("The annotation {key}."),
            ["runtime", "pod", "containers" | "initContainers", ref rest @ ..]
            | ["hooks", "container", ref rest @ ..] => {
                format!("The {} of {container}.", rest.join("."))
            }
            ["runtime", "pod", ref rest @ ..] => format!("The {} of the pod.", rest.join(".")),
            ["resources", "object", ref rest @ ..] => format!("The {} of the {}.", rest.join("."), self.resource),
            _ => format!("The {} of the Template.", self.fields.join(".")),
        }
    }

    fn in_runtime(&self, fields: &[&str]) -> Rule {
        match *fields {
            [field @ ("port" | "targetPort" | "schedule" | "serviceName")] => required(field),
            [field @ ("appProtocol" | "timeZone")] => optional(field),
            ["extraPorts", field @ ("port" | "targetPort")] => required(format!("{} {field}", self.item)),
            ["labels" | "annotations" | "serviceLabels" | "serviceAnnotations"] => Rule::Entries,
            ["labels" | "serviceLabels", key] if !key.contains("security") => {
                optional(format!("{} label", last_part(key)))
            }
            // Only these annotations may differ. Others may choose a cloud role, a security profile, or who can reach a
            // load balancer.
            ["annotations" | "serviceAnnotations", key]
                if key.starts_with("prometheus.io/") || key.starts_with("checksum/") =>
            {
                optional(key.replace(".io/", " "))
            }
            ["labels" | "serviceLabels" | "annotations" | "serviceAnnotations" | "ingressAnnotations", _]
            | ["extraPorts", "appProtocol"] => Rule::Derived,
            ["serviceAccount", "annotations", _] => Rule::Security,
            _ => Rule::Verbatim,
        }
    }

    fn in_pod(&self, fields: &[&str]) -> Rule {
        match *fields {
            ["containers" | "initContainers", ref rest @ ..] => self.in_container(rest),
            ["terminationGracePeriodSeconds"] => Rule::Scalar(Scalar {
                name: "terminationGracePeriodSeconds".to_owned(),
                type_: None,
                if_absent: Some(30.into()),
            }),
            ["nodeSelector"] => Rule::Whole("nodeSelector".to_owned(), 0),
            ["volumes", "configMap", "name"] => required("configMapName"),
            ["volumes", "emptyDir", "sizeLimit"] => quantity(format!("{} size", self.item)),
            ["volumes", "name" | "secret" | "configMap" | "persistentVolumeClaim", ..]
            | ["affinity" | "topologySpreadConstraints" | "hostname" | "subdomain", ..] => Rule::Derived,
            _ => Rule::Security,
        }
    }

    fn in_container(&self, fields: &[&str]) -> Rule {
        match *fields {
            ["image"] => Rule::Image,
            ["name"] => required(self.owned("containerName")),
            [field @ ("imagePullPolicy" | "workingDir")] => optional(self.owned(field)),
            ["env"] => Rule::Whole(self.owned("env"), 6),
            ["env", "value"] => optional(self.item),
            [field @ ("command" | "args")] => Rule::Whole(self.owned(field), 0),
            ["envFrom"] => Rule::Whole(self.owned("envFrom"), 0),
            ["resources"] => Rule::Whole(self.owned("resources"), 4),
            ["resources", "requests", name] => quantity(self.owned(&format!("{} request", last_part(name)))),
            ["resources", "limits", name] => quantity(self.owned(&format!("{} limit", last_part(name)))),
            ["ports", "containerPort"] => required(self.owned("containerPort")),
            ["ports", "name"] => optional(self.owned("containerPortName")),
            [probe] if probe.ends_with("Probe") => Rule::Whole(self.owned(probe), 2),
            [probe, _, "port"] if probe.ends_with("Probe") => required(self.owned("containerPort")),
            [probe, "httpGet", field @ "path"] | [probe, field] if probe.ends_with("Probe") => {
                required(self.owned(&format!("{} {field}", probe.trim_end_matches("Probe"))))
            }
            ["securityContext", ..] | ["ports", "hostPort" | "hostIP"] => Rule::Security,
            _ => Rule::Derived,
        }
    }

    fn in_resource(&self, fields: &[&str]) -> Rule {
        let is_about_access =
            ["Role", "Binding", "Policy", "ServiceAccount"].iter().any(|word| self.resource.contains(word));
        match *fields {
            ["apiVersion" | "kind"] => Rule::Verbatim,
            ["metadata", "labels", key] => optional(format!("{} label", last_part(key))),
            ["spec", "template", "spec", ref rest @ ..]
            | ["spec", "jobTemplate", "spec", "template", "spec", ref rest @ ..] => self.in_pod(rest),
            _ if is_about_access => Rule::Security,
            ["metadata", "name"] => required(format!("{} name", self.resource)),
            [.., "service" | "backendRefs", "name"] => required("serviceName"),
            ["data"] if self.resource == "ConfigMap" => Rule::Whole(self.owned("data"), 6),
            ["data", key] if self.resource == "ConfigMap" => required(key),
            [.., "selector" | "matchLabels", key] if self.resource == "Service" => {
                required(format!("{} label", last_part(key)))
            }
            [
                ..,
                field @ ("minReplicas" | "maxReplicas" | "averageUtilization" | "nodePort" | "targetPort" | "port"),
            ] => required(field),
            [.., "targetCPUUtilizationPercentage"] => required("averageUtilization"),
            [.., "port", "number"] => required("port"),
            [.., "host" | "hosts" | "hostnames"] => required("host"),
            _ => Rule::Derived,
        }
    }
}

fn quantity(name: String) -> Rule {
    Rule::Scalar(Scalar { name, type_: Some(VariableType::Quantity), if_absent: None })
}
