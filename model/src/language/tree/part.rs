//! Rendering a tree as far as that is possible without some of its inputs.

use serde_json::{Value as Json, json};

use super::{Budget, Node, Render, Scope, Slot, Tree};

impl Tree {
    /// Renders the strings whose inputs `can_read` accepts, and leaves out the others. An item of a list that is left
    /// out becomes an empty one, so that those after it keep their positions.
    pub fn render_part(&self, scope: &Scope, can_read: &dyn Fn(&[Vec<String>]) -> bool) -> Option<Json> {
        let root = without_unreadable(&self.root, &self.slots, can_read)?;
        let mut render = Render { slots: &self.slots, scope, budget: &mut Budget::default(), failures: Vec::new() };
        let json = render.node(&root);
        if render.failures.is_empty() { json } else { None }
    }
}

fn without_unreadable(node: &Node, slots: &[Slot], can_read: &dyn Fn(&[Vec<String>]) -> bool) -> Option<Node> {
    let part = |node| without_unreadable(node, slots, can_read);
    let empty = |item: &Node| match item {
        Node::Slot(index) if slots[*index].of.is_string() => Node::Fixed(json!("")),
        Node::Slot(index) if slots[*index].of.is_scalar() => Node::Fixed(json!(0)),
        _ => Node::Fixed(json!({})),
    };
    match node {
        Node::Slot(index) if slots[*index].text.reads_everything() => None,
        Node::Slot(index) if !can_read(slots[*index].text.inputs()) => None,
        Node::Slot(_) | Node::Fixed(_) => Some(node.clone()),
        Node::List(items) => {
            Some(Node::List(items.iter().map(|item| part(item).unwrap_or_else(|| empty(item))).collect()))
        }
        Node::Map(entries) => {
            Some(Node::Map(entries.iter().filter_map(|(key, item)| Some((key.clone(), part(item)?))).collect()))
        }
    }
}
