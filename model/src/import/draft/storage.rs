//! Claims and a StatefulSet's claim templates as `storage`. Each claim keeps its name, and so its data.

use serde_json::{Value, json};

use super::{Draft, workload::is_autoscaled};
use crate::{
    import::{
        json::{self, has_only, items, printed, push, put, text},
        owners::{Bundle, is_claim_from},
        source::Source,
    },
    quantity::Amount,
};

impl Draft {
    pub(super) fn add_claim_templates(&mut self, bundle: &Bundle) -> Result<(), String> {
        for template in items(&bundle.main.spec()["volumeClaimTemplates"]) {
            let name = text(&template["metadata"]["name"]);
            let Some(mut volume) = volume(name, template) else {
                return Err(format!("`storage` cannot say all that its claim template {name:?} does"));
            };
            // A claim that was grown by hand cannot shrink again.
            for claim in bundle.pod_claims.iter().filter(|claim| is_claim_from(claim, name, &bundle.main)) {
                if amount(size(&claim.object)) > amount(&volume["size"]) {
                    volume["size"] = size(&claim.object).clone();
                }
            }
            self.add_volume(volume);
        }
        Ok(())
    }

    pub(super) fn add_claim(&mut self, claim: &Source, bundle: &Bundle) -> bool {
        let workload = &bundle.main;
        let volumes = items(&self.spec["runtime"]["pod"]["volumes"]);
        let uses_it = |volume: &&Value| volume["persistentVolumeClaim"]["claimName"] == claim.name;
        let [used] = volumes.iter().filter(uses_it).collect::<Vec<_>>()[..] else { return false };
        let name = text(&used["name"]).to_owned();
        let Some(volume) = volume(&name, &claim.object) else { return false };
        let is_for_one_node = !items(&claim.spec()["accessModes"]).iter().any(|mode| text(mode).ends_with("Many"));
        // In a StatefulSet `storage` would give each pod a claim of its own.
        let fits = !workload.is("StatefulSet")
            && has_only(&used["persistentVolumeClaim"], &["claimName"])
            && !(is_for_one_node && is_autoscaled(bundle));
        if !fits {
            return false;
        }

        if let Some(volumes) = self.spec["runtime"]["pod"]["volumes"].as_array_mut() {
            volumes.retain(|volume| volume["name"] != name);
        }
        json::remove_if(&mut self.spec, "runtime.pod.volumes", json::is_blank);
        if is_for_one_node {
            // Stackgate then uses `Recreate`, so that there are never two writers.
            json::remove(&mut self.spec, "runtime.strategy");
        }
        if claim.name != format!("{}-{name}", self.name) {
            self.component["storage"][&name]["claimName"] = claim.name.as_str().into();
        }
        self.add_volume(volume);
        true
    }

    fn add_volume(&mut self, mut volume: Value) {
        // Stackgate adds a `mountPath` after the container's own mounts, so only the last can become one.
        let is_first = !items(&self.spec["storage"]).iter().any(|earlier| earlier["mountPath"].is_string());
        let container = &mut self.spec["runtime"]["pod"]["containers"][0];
        if is_first
            && let Some(Value::Array(mounts)) = container.get_mut("volumeMounts")
            && let Some(last) = mounts.last()
            && last["name"] == volume["name"]
            && has_only(last, &["name", "mountPath"])
        {
            volume["mountPath"] = last["mountPath"].clone();
            mounts.pop();
        }
        json::remove_if(&mut self.spec, "runtime.pod.containers.volumeMounts", json::is_blank);
        push(&mut self.spec, "storage", volume);
        if !["Job", "CronJob"].contains(&self.kind.as_str()) {
            self.spec["role"] = "Resource".into();
        }
    }
}

/// Converts a claim to an entry of `storage`. Returns `None` if an entry cannot express the whole claim.
fn volume(name: &str, claim: &Value) -> Option<Value> {
    let spec = &claim["spec"];
    // An empty class means none at all to Kubernetes, and the default one to Stackgate.
    let fits = has_only(spec, &["accessModes", "resources", "storageClassName"])
        && has_only(&spec["resources"], &["requests"])
        && spec["storageClassName"] != "";
    if !fits {
        return None;
    }
    let mut volume = json!({"name": name, "size": size(claim)});
    put(&mut volume, "storageClassName", &spec["storageClassName"]);
    put(&mut volume, "storageClassName", &claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"]);
    if spec["accessModes"] != json!(["ReadWriteOnce"]) {
        put(&mut volume, "accessModes", &spec["accessModes"]);
    }
    Some(volume)
}

fn size(claim: &Value) -> &Value {
    &claim["spec"]["resources"]["requests"]["storage"]
}

fn amount(size: &Value) -> Option<Amount> {
    Amount::parse(&printed(size)?).ok()
}
