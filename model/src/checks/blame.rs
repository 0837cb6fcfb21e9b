//! Tracing a finding back to the Template's field that it was rendered from, and to the inputs of that field.

use serde_json::Value;

use super::{
    finding::{EACH, Finding, Place},
    pod::Pod,
};
use crate::{CompiledTemplate, Path, problem::Step, template::pod_template::CONFIG};

/// The fields of the first container that a hook may replace.
const HOOK_FIELDS: [&str; 5] = ["image", "command", "args", "resources", "env"];
/// The longest list whose items are traced one by one. A longer list counts as a whole, so that the cost stays linear.
const LONGEST_SEARCHED: usize = 256;

/// The field of the first container that a path is in, if a hook may replace it.
pub(super) fn hook_field(place: &Place) -> Option<&'static str> {
    let Place::Pod(path) = place else { return None };
    let container = Path::new("containers").index(0);
    HOOK_FIELDS.into_iter().find(|field| path.starts_with(&container.field(field)))
}

/// The Template's field that a place was rendered from.
pub(super) fn field(compiled: &CompiledTemplate, pod: &Pod<'_>, place: &Place) -> Path {
    let path = match place {
        Place::Pod(path) | Place::ImageName(path) => path,
        Place::Template(path) | Place::Component(path) => return path.clone(),
    };
    if let Some((hook, field)) = pod.hook.zip(hook_field(place)) {
        let at = Path::new("spec.hooks").index(hook).field("container").field(field);
        // A hook's variables are merged with the container's, so their positions mean nothing in the Template.
        return if field == "env" { at } else { at.join(&path.steps().iter().skip(3).cloned().collect()) };
    }
    match in_template(compiled, pod, path) {
        Ok(path) => Path::new("spec.runtime.pod").join(&path),
        Err(section) => Path::new(section),
    }
}

/// Translates a path in the rendered pod to the path in the Template's pod. For a field that Stackgate has added, the
/// error names the section of the Template that asks for it.
fn in_template(compiled: &CompiledTemplate, pod: &Pod<'_>, path: &Path) -> Result<Path, &'static str> {
    let (Some(runtime), Some(first)) = (&compiled.template.spec.runtime, pod.spec.containers.first()) else {
        return Ok(path.clone());
    };
    let section = |volume: Option<&String>| {
        if volume.is_some_and(|name| name == CONFIG) { "spec.config" } else { "spec.storage" }
    };
    let mut steps = path.steps().to_vec();
    match &mut steps[..] {
        [Step::Field(list), Step::Index(index), ..]
            if list == "volumes"
                && *index != EACH
                && length(&runtime.pod["volumes"]).is_some_and(|written| *index >= written) =>
        {
            return Err(section(pod.spec.volumes.iter().flatten().nth(*index).map(|volume| &volume.name)));
        }
        [Step::Field(containers), Step::Index(0), Step::Field(list), Step::Index(index), ..]
            if containers == "containers" && *index != EACH && runtime.pod["containers"][0].is_object() =>
        {
            let Some(written) = length(&runtime.pod["containers"][0][list.as_str()]) else { return Ok(path.clone()) };
            let shift = |rendered: Option<usize>| rendered.unwrap_or_default().saturating_sub(written);
            match list.as_str() {
                "env" => *index = index.checked_sub(shift(first.env.as_ref().map(Vec::len))).ok_or("spec.keys")?,
                "envFrom" => {
                    *index = index.checked_sub(shift(first.env_from.as_ref().map(Vec::len))).ok_or("spec.config")?;
                }
                "volumeMounts" if *index >= written => {
                    return Err(section(first.volume_mounts.iter().flatten().nth(*index).map(|mount| &mount.name)));
                }
                _ => {}
            }
        }
        _ => {}
    }
    Ok(steps.into_iter().collect())
}

/// How many items the Template writes in a list, unless a template string gives the whole list.
fn length(list: &Value) -> Option<usize> {
    if list.is_null() { Some(0) } else { list.as_array().map(Vec::len) }
}

/// Returns the inputs that a finding's fields read, such as `["Variables", "memory"]`. If there are none, the finding
/// applies to every Component.
pub(super) fn inputs(compiled: &CompiledTemplate, pod: &Pod<'_>, finding: &Finding) -> Vec<Vec<String>> {
    let mut inputs = Vec::new();
    for place in &finding.depends_on {
        match place {
            Place::Pod(path) => inputs.extend(inputs_in_pod(compiled, pod, path)),
            // An image's repository is usually fixed text, even if its tag is a template.
            Place::ImageName(container) => {
                let image = container.field("image");
                let written =
                    compiled.template.spec.runtime.as_ref().and_then(|runtime| at(&runtime.pod, &image).as_str());
                let has_fixed_name =
                    written.is_some_and(|image| image.split("{{").next().is_some_and(|text| text.ends_with(':')));
                if !has_fixed_name || pod.hook.is_some() {
                    inputs.extend(inputs_in_pod(compiled, pod, &image));
                }
            }
            Place::Template(path) => inputs.extend(reads(compiled, path)),
            Place::Component(_) => {}
        }
    }
    through_ports(compiled, inputs)
}

fn reads(compiled: &CompiledTemplate, at: &Path) -> Vec<Vec<String>> {
    compiled.reads.iter().filter(|(field, _)| field.starts_with(at)).map(|(_, input)| input.clone()).collect()
}

/// Replaces `.TargetPort` and `.Port` with what they are made from.
pub(super) fn through_ports(compiled: &CompiledTemplate, mut inputs: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let has_target = compiled.template.spec.runtime.as_ref().is_some_and(|runtime| runtime.target_port.is_some());
    let target = if has_target { "spec.runtime.targetPort" } else { "spec.runtime.port" };
    for (name, field) in [("TargetPort", target), ("Port", "spec.runtime.port")] {
        if inputs.iter().any(|input| input == &[name]) {
            inputs.retain(|input| input != &[name]);
            inputs.extend(reads(compiled, &Path::new(field)));
        }
    }
    inputs
}

fn inputs_in_pod(compiled: &CompiledTemplate, pod: &Pod<'_>, path: &Path) -> Vec<Vec<String>> {
    let (Some(runtime), Some(declared)) = (compiled.runtime(), &compiled.template.spec.runtime) else {
        return Vec::new();
    };
    let mut inputs = Vec::new();
    let mut path = path.clone();
    if let Some((hook, field)) = pod.hook.zip(hook_field(&Place::Pod(path.clone())))
        && let Some(hook) = runtime.hooks.get(hook)
    {
        let whole = Path::new("containers").index(0).field(field);
        if field == "env" {
            path = whole;
        }
        inputs = hook.container.inputs_at(&path);
        let container = serde_json::to_value(&hook.declared.container).unwrap_or_default();
        if field != "env" && !container[field].is_null() {
            return inputs;
        }
    }
    if let Ok(path) = in_template(compiled, pod, &path) {
        for path in each_item(&declared.pod, &path) {
            inputs.extend(runtime.pod.iter().flat_map(|pod| pod.spec.inputs_at(&path)));
        }
    }
    inputs
}

/// Spells out a path that has [`EACH`] in it, for the lists that the Template writes.
fn each_item(pod: &Value, path: &Path) -> Vec<Path> {
    let steps = path.steps();
    let Some(position) = steps.iter().position(|step| *step == Step::Index(EACH)) else { return vec![path.clone()] };
    let list: Path = steps[..position].iter().cloned().collect();
    let rest: Path = steps[position + 1..].iter().cloned().collect();
    match at(pod, &list).as_array().map(Vec::len) {
        Some(length @ ..=LONGEST_SEARCHED) => {
            (0..length).flat_map(|index| each_item(pod, &list.index(index).join(&rest))).collect()
        }
        _ => vec![list],
    }
}

fn at<'a>(pod: &'a Value, path: &Path) -> &'a Value {
    path.steps().iter().fold(pod, |value, step| match step {
        Step::Field(name) => &value[name.as_str()],
        Step::Index(index) => &value[*index],
    })
}
