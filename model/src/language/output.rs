//! What a template prints, as far as its syntax tells. That decides whether its result is text or a value.

use std::collections::BTreeMap;

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, PipeNode, SmolStr};

use super::MAX_DEPTH;

const TO_JSON: [&str; 6] = ["toJson", "mustToJson", "toRawJson", "mustToRawJson", "toPrettyJson", "mustToPrettyJson"];

/// What a body prints, ignoring white space. The variants are ordered from the most specific to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Output {
    Nothing,
    /// One `toJson` action, with only declarations around it.
    PlainJson,
    /// At most one `toJson` action, whichever branches and loops run.
    Json,
    Text,
}

/// Finds the output of bodies, and of the `define`s and helpers that they call.
pub(super) struct Outputs<'a> {
    bodies: &'a BTreeMap<SmolStr, ListNode>,
    /// The outputs of the names that have no body here.
    others: &'a BTreeMap<SmolStr, Output>,
    found: BTreeMap<SmolStr, Output>,
    depth: usize,
}

impl<'a> Outputs<'a> {
    pub fn new(bodies: &'a BTreeMap<SmolStr, ListNode>, others: &'a BTreeMap<SmolStr, Output>) -> Self {
        Self { bodies, others, found: BTreeMap::new(), depth: 0 }
    }

    pub fn of_call(&mut self, name: &str) -> Output {
        if let Some(output) = self.found.get(name).or(self.others.get(name)) {
            return *output;
        }
        let Some(body) = self.bodies.get(name) else { return Output::Text };
        // A body that calls itself finds this entry, which ends the recursion.
        self.found.insert(name.into(), Output::Text);
        let output = self.of_list(body);
        self.found.insert(name.into(), output);
        output
    }

    pub fn of_list(&mut self, list: &ListNode) -> Output {
        if self.depth > MAX_DEPTH {
            return Output::Text;
        }
        self.depth += 1;
        let mut whole = Output::Nothing;
        let mut is_plain = true;
        for node in &list.nodes {
            let output = self.of_node(node);
            is_plain &= match node {
                Node::Text(_) => true,
                Node::Action(action) => output != Output::Nothing || !action.pipe.decl.is_empty(),
                // A `template` call of a `define` never counts as plain JSON, so its result stays text in a field that
                // takes text.
                Node::Template(template) => self.others.contains_key(&template.name),
                _ => false,
            };
            whole = if whole.min(output) == Output::Nothing { whole.max(output) } else { Output::Text };
        }
        self.depth -= 1;
        if whole == Output::PlainJson && !is_plain { Output::Json } else { whole }
    }

    fn of_node(&mut self, node: &Node) -> Output {
        match node {
            Node::Text(text) if !text.text.trim_ascii().is_empty() => Output::Text,
            Node::Action(action) if action.pipe.decl.is_empty() => self.of_pipe(&action.pipe),
            Node::If(branch) | Node::With(branch) => self.of_list(&branch.body).max(self.of_else(branch)),
            Node::Range(branch) if self.of_list(&branch.body) == Output::Nothing => self.of_else(branch),
            Node::Range(_) => Output::Text,
            Node::Template(template) => self.of_call(&template.name),
            Node::List(list) => self.of_list(list),
            _ => Output::Nothing,
        }
    }

    fn of_else(&mut self, branch: &BranchNode) -> Output {
        branch.else_body.as_ref().map_or(Output::Nothing, |body| self.of_list(body))
    }

    fn of_pipe(&mut self, pipe: &PipeNode) -> Output {
        match pipe.commands.last().map(|command| command.args.as_slice()) {
            Some([Expr::Identifier(_, name), ..]) if TO_JSON.contains(&name.as_str()) => Output::PlainJson,
            Some([Expr::Identifier(_, name), ..]) if name == "fail" => Output::Nothing,
            Some([Expr::Identifier(_, name), Expr::String(_, called), ..]) if name == "include" => self.of_call(called),
            Some([Expr::Pipe(_, inner)]) => self.of_pipe(inner),
            _ => Output::Text,
        }
    }
}
