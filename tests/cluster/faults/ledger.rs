//! What must never happen: a key changes, retained data goes, or someone else's object is touched.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stackgate_harness::Cluster;

const OURS: &str = "app.kubernetes.io/managed-by=stackgate";

/// Someone else's objects carry this label, which is only for listing them.
pub const FOREIGN: &str = "foreign";

#[derive(Default)]
pub struct Ledger {
    /// Each retained volume's uid and each key's value, as first seen.
    data: BTreeMap<Name, Value>,
    /// Each foreign object's version, as its owner left it.
    foreign: BTreeMap<Name, Value>,
    /// The namespaces whose Stack is being deleted with the policy `Delete`.
    erasing: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    kind: String,
    namespace: String,
    object: String,
}

impl Name {
    fn of(kind: &str, object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
        Self { kind: kind.to_owned(), namespace: text("namespace"), object: text("name") }
    }
}

fn live(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_null()
}

impl Ledger {
    /// Notes the answer to a write of a foreign object.
    pub fn written(&mut self, object: &Value) {
        let name = Name::of(object["kind"].as_str().unwrap(), object);
        self.foreign.insert(name, object["metadata"]["resourceVersion"].clone());
    }

    pub fn removed(&mut self, kind: &str, object: &str) {
        self.foreign.retain(|name, _| name.kind != kind || name.object != object);
    }

    /// Lets the claims and keys in a namespace go, until its Stack has.
    pub fn allow_erasing(&mut self, namespace: &str) {
        self.erasing.insert(namespace.to_owned());
        self.data.retain(|name, _| name.namespace != namespace);
    }

    /// Whether the key of the `hostPath` Component in a namespace has its copy, and so can be restored.
    pub fn has_copy(&self, namespace: &str) -> bool {
        self.data.keys().any(|name| name.object == copy_of(namespace))
    }

    pub fn check(&mut self, cluster: &Cluster) {
        self.erasing.retain(|name| cluster.find(&format!("stack/{name}")).is_some_and(|stack| !live(&stack)));
        let mut now = BTreeMap::new();
        for kind in ["Secret", "PersistentVolumeClaim", "PersistentVolume"] {
            for object in cluster.list_everywhere(kind, OURS).iter().filter(|object| live(object)) {
                let name = Name::of(kind, object);
                match name.object.rsplit(['-', '.']).next() {
                    Some("admin") => now.insert(name, object["data"].clone()),
                    Some("data") => now.insert(name, object["metadata"]["uid"].clone()),
                    _ if name.object.starts_with("data-store-") => now.insert(name, object["metadata"]["uid"].clone()),
                    _ => None,
                };
            }
        }
        // This key may be deleted, since it comes back from its copy. So the copy is what it has to equal.
        for (name, value) in now.extract_if(.., |name, _| name.object == "vault-admin") {
            let copy = self.data.iter().find(|(copy, _)| copy.object == copy_of(&name.namespace));
            assert!(copy.is_none_or(|(_, copy)| *copy == value), "{name:?} differs from its copy");
        }
        for (name, first) in &self.data {
            assert_eq!(now.get(name), Some(first), "{name:?} has changed or gone");
        }
        now.retain(|name, _| !self.erasing.contains(&name.namespace));
        self.data = now;
    }

    /// A version never comes back, so this need not be asked often.
    pub fn check_foreign(&self, cluster: &Cluster) {
        let kinds: BTreeSet<&str> = self.foreign.keys().map(|name| name.kind.as_str()).collect();
        let versions = kinds.into_iter().flat_map(|kind| {
            let objects = cluster.list_everywhere(kind, FOREIGN).into_iter();
            objects.map(move |object| (Name::of(kind, &object), object["metadata"]["resourceVersion"].clone()))
        });
        assert_eq!(versions.collect::<BTreeMap<_, _>>(), self.foreign, "a foreign object was touched");
    }

    /// How many volumes and keys are being watched over.
    pub fn guarded(&self) -> usize {
        self.data.len()
    }
}

fn copy_of(namespace: &str) -> String {
    format!("key.{namespace}.vault.admin")
}
