//! A Stack's namespace: created, adopted or merely used.

pub use crate::plan::namespace::{labels, owns, wanted, will_own};
use crate::{
    api::{Stack, Stored},
    labels::STACK,
    observed::Namespace,
};

/// Returns why a Stack with `adoptNamespace` cannot adopt this namespace, if another Stack owns it.
pub fn conflict(stack: &Stack, namespace: &Namespace) -> Option<String> {
    let owner = namespace.owner()?;
    if !stack.spec.adopt_namespace || owner == stack.name() {
        return None;
    }
    Some(format!("namespace {:?} is annotated {STACK}: {owner}; remove that to adopt it", stack.name()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    #[test]
    fn only_a_namespace_that_is_made_owned_or_adopted_is_changed() {
        let (plain, adopting) = ("{namespaceLabels: {a: new}}", "{namespaceLabels: {a: new}, adoptNamespace: true}");
        let theirs = "labels: {a: old, b: old}";
        let owned_by = |owner: &str| {
            let annotations = format!("{{stackgate.dev/stack: {owner}, stackgate.dev/namespace-labels: 'a,c'}}");
            Some(format!("labels: {{a: old, b: old, c: old}}, annotations: {annotations}"))
        };
        let table = [
            (plain, None, Some("shop"), "a=new"),
            (plain, Some(theirs.to_owned()), None, "a=old b=old"),
            (adopting, Some(theirs.to_owned()), Some("shop"), "a=new b=old"),
            (plain, owned_by("shop"), Some("shop"), "a=new b=old"),
            ("{}", owned_by("shop"), Some("shop"), "b=old"),
            (adopting, owned_by("other"), Some("other"), "a=old b=old c=old"),
        ];
        for (spec, metadata, owner, expected) in table {
            let mut world = World::of(&format!("{{kind: Stack, metadata: {{name: shop}}, spec: {spec}}}"));
            if let Some(metadata) = &metadata {
                world = world.with(&format!("{{kind: Namespace, metadata: {{name: shop, {metadata}}}}}"));
            }
            let stack = world.observed().stack("shop").unwrap();
            let after = wanted(&stack, world.observed().namespace("shop").as_deref());
            let shown = after.labels.iter().filter(|(key, _)| key.len() == 1);
            let shown: Vec<_> = shown.map(|(key, value)| format!("{key}={value}")).collect();
            assert_eq!((after.owner(), shown.join(" ").as_str()), (owner, expected), "{spec} {metadata:?}");
            assert_eq!(wanted(&stack, Some(&after)), after);
            assert_eq!(labels("shop", Some(&stack), world.observed()), Some(after.labels));
        }
    }
}
