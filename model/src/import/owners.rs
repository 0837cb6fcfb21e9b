//! Which workload each other object belongs to. One that several use belongs to none.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Options,
    draft::hooks,
    json::{self, all, entries, items, text},
    names::{dns_label, first_free},
    notes::Notes,
    selection::Selection,
    source::Source,
};
use crate::{api::Selector, labels, syntax};

/// What becomes one Component.
#[derive(Clone, Debug)]
pub(super) struct Bundle {
    /// The Component's name.
    pub name: String,
    /// A workload, or a Service that is no single workload's.
    pub main: Source,
    pub companions: Vec<Source>,
    /// The Jobs that become its hooks.
    pub hooks: Vec<Source>,
    /// The claims that a StatefulSet's pods have already.
    pub pod_claims: Vec<Source>,
}

/// Indexes into the bundles. An index past the last bundle refers to a bystander.
type Users = BTreeSet<usize>;

pub(super) fn assign(selection: Selection, options: &Options, notes: &mut Notes) -> Vec<Bundle> {
    let Selection { sources, bystanders } = selection;
    let (workloads, mut others): (Vec<Source>, Vec<Source>) = sources.into_iter().partition(Source::is_workload);
    let (jobs, workloads): (Vec<Source>, Vec<Source>) =
        workloads.into_iter().partition(|workload| !workload.hook_events().is_empty());
    let mut bundles: Vec<Bundle> = workloads.into_iter().map(Bundle::new).collect();
    for job in jobs {
        match hooks::owner(&job, &bundles) {
            Ok(owner) => bundles[owner].hooks.push(job),
            Err(reason) => notes.left_out(&job, reason),
        }
    }
    others.retain(|other| {
        let Some(owner) = bundles.iter_mut().find(|bundle| is_claim_of_pod(other, &bundle.main)) else { return true };
        owner.pod_claims.push(other.clone());
        false
    });

    let users = Relations::new(&bundles, &bystanders, &others).users_of_all();
    let imported = bundles.len();
    for (other, users) in others.into_iter().zip(users) {
        if let [owner] = users.iter().copied().collect::<Vec<_>>()[..]
            && owner < imported
        {
            bundles[owner].companions.push(other);
        } else if other.is("Service") {
            bundles.push(Bundle::new(other));
        } else {
            leave_out(&other, &users, options, notes);
        }
    }
    name_components(&mut bundles);
    bundles
}

impl Bundle {
    fn new(main: Source) -> Self {
        Self { name: String::new(), main, companions: Vec::new(), hooks: Vec::new(), pod_claims: Vec::new() }
    }
}

fn leave_out(source: &Source, users: &Users, options: &Options, notes: &mut Notes) {
    let why = if users.len() > 1 { "is shared by several workloads" } else { "belongs to no imported workload" };
    let advice = if options.adopt { "it stays as it is" } else { "keep applying it" };
    notes.left_out(source, format!("{why}; {advice}"));
    let mut selects_by_manager = false;
    json::walk(source.spec(), &mut |key, _| selects_by_manager |= key == labels::MANAGED_BY);
    if selects_by_manager {
        notes.attention(source, format!("selects by {}, whose value will be \"stackgate\"", labels::MANAGED_BY));
    }
}

/// A Component is named like its workload, unless that name is not valid for one, or is taken.
fn name_components(bundles: &mut [Bundle]) {
    let mut taken = BTreeSet::new();
    for bundle in bundles.iter_mut() {
        let main = &bundle.main;
        if syntax::service_name(&main.name).is_ok() && taken.insert((main.namespace.clone(), main.name.clone())) {
            bundle.name.clone_from(&main.name);
        }
    }
    for bundle in bundles.iter_mut().filter(|bundle| bundle.name.is_empty()) {
        let main = &bundle.main;
        let mut wanted = dns_label(&main.name, 44);
        if !wanted.starts_with(char::is_alphabetic) {
            wanted = dns_label(&format!("{} {wanted}", main.kind), 60);
        } else if wanted == main.name {
            wanted = dns_label(&format!("{wanted} {}", main.kind), 60);
        }
        bundle.name = first_free(&wanted, "-", |name| taken.insert((main.namespace.clone(), name.into())));
    }
}

fn is_claim_of_pod(claim: &Source, workload: &Source) -> bool {
    if !claim.is("PersistentVolumeClaim") || claim.namespace != workload.namespace {
        return false;
    }
    let volumes = items(&workload.spec()["volumeClaimTemplates"]);
    volumes.iter().any(|volume| is_claim_from(claim, text(&volume["metadata"]["name"]), workload))
}

/// Whether a StatefulSet has made this claim from its claim template of that name.
pub(super) fn is_claim_from(claim: &Source, volume: &str, workload: &Source) -> bool {
    let ordinal = claim.name.strip_prefix(&format!("{volume}-{}-", workload.name));
    ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
}

/// Whether an object scales this workload.
pub(super) fn scales(scaler: &Source, workload: &Source) -> bool {
    is_target(&scaler.spec()["scaleTargetRef"], workload)
}

fn is_target(target: &Value, workload: &Source) -> bool {
    target["name"] == workload.name && target["kind"].as_str().unwrap_or("Deployment") == workload.kind
}

/// The names of the Services that an Ingress or a route sends requests to.
fn backends(route: &Source) -> Vec<&str> {
    let paths = [
        "spec.rules.http.paths.backend.service.name",
        "spec.defaultBackend.service.name",
        "spec.rules.backendRefs.name",
    ];
    paths.into_iter().flat_map(|path| all(&route.object, path)).map(text).collect()
}

struct Relations<'a> {
    workloads: Vec<&'a Source>,
    others: &'a [Source],
    /// The workloads that use an object, by its kind, namespace and name. It grows as more becomes known.
    users: BTreeMap<(&'a str, &'a str, &'a str), Users>,
}

impl<'a> Relations<'a> {
    /// Creates the index, starting with the objects that the pods refer to.
    fn new(bundles: &'a [Bundle], bystanders: &'a [Source], others: &'a [Source]) -> Self {
        let workloads: Vec<&Source> = bundles.iter().map(|bundle| &bundle.main).chain(bystanders).collect();
        let mut users: BTreeMap<_, Users> = BTreeMap::new();
        for (index, workload) in workloads.iter().enumerate() {
            let hooks = bundles.get(index).into_iter().flat_map(|bundle| &bundle.hooks);
            for pod in [workload.pod()].into_iter().chain(hooks.map(Source::pod)) {
                json::walk(pod, &mut |key, value| {
                    let (kind, name) = match key {
                        "configMap" | "configMapRef" | "configMapKeyRef" => ("ConfigMap", &value["name"]),
                        "persistentVolumeClaim" => ("PersistentVolumeClaim", &value["claimName"]),
                        "serviceAccountName" => ("ServiceAccount", value),
                        _ => return,
                    };
                    users.entry((kind, workload.namespace.as_str(), text(name))).or_default().insert(index);
                });
            }
        }
        Self { workloads, others, users }
    }

    /// The users of each of the other objects, in their order.
    fn users_of_all(mut self) -> Vec<Users> {
        // A route goes with its Services, and a role with its bindings, so those are settled first.
        let round = |source: &Source| match source.kind.as_str() {
            "Service" => 0,
            "Role" | "ClusterRole" => 2,
            _ => 1,
        };
        let mut order: Vec<usize> = (0..self.others.len()).collect();
        order.sort_by_key(|index| round(&self.others[*index]));
        let mut all_users = vec![Users::new(); self.others.len()];
        for index in order {
            let other = &self.others[index];
            all_users[index] = self.users_of(other, &all_users);
            if other.is("Service") {
                self.users.insert(("Service", &other.namespace, &other.name), all_users[index].clone());
            }
        }
        all_users
    }

    fn users_of(&self, other: &Source, known: &[Users]) -> Users {
        let spec = other.spec();
        let backends = backends(other);
        if !backends.is_empty() {
            return together(backends.into_iter().map(|name| self.named("Service", &other.namespace, name)));
        }
        match other.kind.as_str() {
            "ConfigMap" | "PersistentVolumeClaim" | "ServiceAccount" => {
                self.named(&other.kind, &other.namespace, &other.name)
            }
            "Service" | "PodDisruptionBudget" | "PodMonitor" => self.selected(other, &spec["selector"]),
            "NetworkPolicy" if other.is("NetworkPolicy") => self.selected(other, &spec["podSelector"]),
            "ServiceMonitor" => {
                let services = self.others.iter().filter(|service| service.is("Service"));
                let selector = selector(&spec["selector"]);
                let watched = services.filter(|service| service.namespace == other.namespace);
                let watched = watched.filter(|service| selects(selector.as_ref(), service.labels()));
                together(watched.map(|service| self.named("Service", &service.namespace, &service.name)))
            }
            "RoleBinding" | "ClusterRoleBinding" => self.bound(other),
            "Role" | "ClusterRole" => {
                let binds_it = |(binding, _): &(&Source, &Users)| {
                    let role = &binding.object["roleRef"];
                    let is_in_reach = other.kind == "ClusterRole" || binding.namespace == other.namespace;
                    role["kind"] == other.kind && role["name"] == other.name && is_in_reach
                };
                together(self.others.iter().zip(known).filter(binds_it).map(|(_, users)| users.clone()))
            }
            _ if !spec["scaleTargetRef"].is_null() => self.workloads(other, |workload| scales(other, workload)),
            "VerticalPodAutoscaler" => self.workloads(other, |workload| is_target(&spec["targetRef"], workload)),
            _ => self.workloads(other, |workload| {
                let selector = selector(&workload.spec()["selector"]);
                workload.name == other.name || selects(selector.as_ref(), other.labels())
            }),
        }
    }

    fn named(&self, kind: &str, namespace: &str, name: &str) -> Users {
        self.users.get(&(kind, namespace, name)).cloned().unwrap_or_default()
    }

    /// The workloads in an object's namespace that meet a condition.
    fn workloads(&self, other: &Source, condition: impl Fn(&Source) -> bool) -> Users {
        let near = self.workloads.iter().enumerate().filter(|(_, workload)| workload.namespace == other.namespace);
        near.filter(|(_, workload)| condition(workload)).map(|(index, _)| index).collect()
    }

    fn selected(&self, other: &Source, pods: &Value) -> Users {
        let selector = selector(pods);
        let mut selected = self.workloads(other, |workload| selects(selector.as_ref(), workload.pod_labels()));
        // Charts often give a Job the labels of the application, but its pods are not meant to serve.
        let serves = |index: &usize| !self.workloads[*index].is_batch();
        if other.is_any(&["Service", "PodDisruptionBudget"]) && selected.iter().any(serves) {
            selected.retain(serves);
        }
        selected
    }

    /// A binding belongs to a workload if it grants to that one's own ServiceAccount alone.
    fn bound(&self, binding: &Source) -> Users {
        together(items(&binding.object["subjects"]).iter().map(|subject| {
            let namespace = subject["namespace"].as_str().unwrap_or(&binding.namespace);
            let is_in_reach = binding.kind == "ClusterRoleBinding" || namespace == binding.namespace;
            if !is_in_reach || subject["name"] == "default" {
                return Users::new();
            }
            self.named(text(&subject["kind"]), namespace, text(&subject["name"]))
        }))
    }
}

/// Returns the union of the parts' users. It is empty if any part has no user, since the object then also serves
/// something else.
fn together(parts: impl Iterator<Item = Users>) -> Users {
    let mut all = Users::new();
    for part in parts {
        if part.is_empty() {
            return Users::new();
        }
        all.extend(part);
    }
    all
}

/// Parses a selector. Returns `None` if it is absent or empty, since it then selects no workload in particular.
fn selector(value: &Value) -> Option<Selector> {
    let mut value = value.clone();
    if let Some(pairs) = value.as_object_mut() {
        // The StatefulSet controller gives each pod this label.
        pairs.remove("statefulset.kubernetes.io/pod-name");
    }
    entries(&value).next()?;
    Selector::deserialize(&value).ok().filter(|selector| !selector.is_empty())
}

fn selects(selector: Option<&Selector>, labels: &Value) -> bool {
    selector.is_some_and(|selector| selector.matches(|key| labels[key].as_str()))
}
