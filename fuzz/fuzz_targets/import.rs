//! `stackgate import`: any manifests give faults that point at one of them, or objects that admission accepts.

#![no_main]

use serde_json::Value;
use stackgate_model::{
    Kind, Observed, Snapshot,
    admission::judge_object,
    import::{Options, import, to_yaml},
};

#[path = "../../src/files/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the binary uses the rest")]
mod files;

fn read(yaml: &[u8]) -> Vec<Value> {
    files::parse(yaml).documents.iter().map(files::Node::to_json).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut documents = read(input);
    documents.retain(|document| document["apiVersion"].is_string() && document["kind"].is_string());
    let objects = match import(&documents, &Options::default(), &mut |done, steps| assert!(done <= steps)) {
        Ok(imported) => imported.objects,
        Err(faults) => return assert!(faults.iter().all(|fault| fault.document < documents.len())),
    };

    let mut cluster = Snapshot::default();
    for object in &objects {
        let yaml = to_yaml(object).unwrap();
        assert_eq!(read(yaml.as_bytes()), [object.clone()], "kubectl would read something else from:\n{yaml}");

        let name = object["metadata"]["name"].as_str().unwrap();
        let id = match object["kind"].as_str().unwrap() {
            "Template" => Kind::Template.named(name),
            _ => Kind::Component.id(object["metadata"]["namespace"].as_str().unwrap_or("default"), name),
        };
        let mut stored = object.clone();
        if id.kind == Kind::Component {
            stored["metadata"]["namespace"] = id.namespace.to_string().into();
        }
        assert!(cluster.get(&id).is_none(), "{id} is there twice");
        cluster.read(id.clone(), &stored.to_string()).unwrap();
        let problems = judge_object(&cluster.get(&id).unwrap(), None, &cluster).problems;
        assert!(!problems.refuses(), "{problems:?}\n{yaml}");
    }
});
