//! From a file's names to a graph of numbered values, with every function inlined.

use crate::file::{
    self, AttributeValue, Function, Opsets, Plain, Stored, bad_file, damaged, shown,
};
use crate::graph::{Attribute, Graph, Id, Node};
use crate::ops::{self, NEWEST_OPSET, Op};
use crate::refusals::Refusals;
use crate::stabilise::stabilise;
use std::collections::HashMap;
use traxel_base::Result;

/// The most nodes, operands and attributes once functions are inlined, which can multiply them.
const MOST_PARTS: usize = 1 << 22;

/// How deep functions and subgraphs may nest. A function that calls itself ends here.
const MOST_DEPTH: usize = 32;

/// The attributes that name the element type of an op's result.
const ELEMENT_TYPES: [&str; 4] = ["to", "dtype", "output_dtype", "output_datatype"];

/// A model's graph, and what is still to be read from its file.
pub struct Linked<'file> {
    pub graph: Graph,
    /// How many values there are.
    pub count: usize,
    pub tensors: Vec<StoredValue<'file>>,
    pub refusals: Refusals,
}

pub struct StoredValue<'file> {
    pub id: Id,
    pub stored: &'file Stored,
    /// If not, it is an attribute.
    pub is_initializer: bool,
}

/// What the nodes of one function, or of the model, can refer to.
struct Scope<'file> {
    /// The values of each enclosing graph, outermost first. `None` is an operand that is left out.
    names: Vec<HashMap<&'file str, Option<Id>>>,
    opsets: &'file Opsets,
    /// The attributes that the function was called with.
    attributes: HashMap<&'file str, &'file AttributeValue>,
    /// The name of the node that called the function.
    caller: Option<String>,
}

impl<'file> Scope<'file> {
    fn find(&self, name: &str) -> Result<Option<Id>> {
        if name.is_empty() {
            return Ok(None);
        }
        let found = self.names.iter().rev().find_map(|names| names.get(name));
        found.copied().ok_or_else(|| {
            damaged(format!(
                "`{}` is used before any node makes it",
                shown(name)
            ))
        })
    }

    fn define(&mut self, name: &'file str, value: Option<Id>) {
        if let Some(innermost) = self.names.last_mut() {
            innermost.insert(name, value);
        }
    }

    /// An attribute's value, unless it refers to one that the caller left out.
    fn resolve(&self, value: &'file AttributeValue) -> Option<&'file AttributeValue> {
        match value {
            AttributeValue::Reference(name) => self.attributes.get(&**name).copied(),
            _ => Some(value),
        }
    }

    /// A node with no name goes by its first output.
    fn name_of(&self, node: &file::Node) -> String {
        let mut names = std::iter::once(&node.name).chain(&node.outputs);
        let name = shown(names.find(|name| !name.is_empty()).unwrap_or(&node.op));
        match &self.caller {
            Some(caller) => shown(&format!("{caller}/{name}")),
            None => name,
        }
    }
}

struct Linker<'file> {
    /// By domain, name and overload.
    functions: HashMap<[&'file str; 3], &'file Function>,
    count: usize,
    parts: usize,
    depth: usize,
    tensors: Vec<StoredValue<'file>>,
    refusals: Refusals,
}

pub fn link<'file>(model: &'file file::Model, graph: &'file file::Graph) -> Result<Linked<'file>> {
    let keyed = |it: &'file Function| ([&*it.domain, &it.name, &it.overload], it);
    let mut linker = Linker {
        functions: model.functions.iter().map(keyed).collect(),
        count: 0,
        parts: 0,
        depth: 0,
        tensors: Vec::new(),
        refusals: Refusals::default(),
    };
    let mut scope = Scope {
        names: Vec::new(),
        opsets: &model.opsets,
        attributes: HashMap::new(),
        caller: None,
    };
    Ok(Linked {
        graph: linker.graph(graph, &mut scope)?,
        count: linker.count,
        tensors: linker.tensors,
        refusals: linker.refusals,
    })
}

/// The inputs that a caller gives. Old files list their initializers as inputs too.
pub fn inputs_of(graph: &file::Graph) -> Vec<&file::Declared> {
    let names = graph.initializers.iter().map(|it| &*it.name);
    let stored: std::collections::HashSet<_> = names.collect();
    let is_given = |input: &&file::Declared| !stored.contains(&*input.name);
    graph.inputs.iter().filter(is_given).collect()
}

impl<'file> Linker<'file> {
    fn fresh(&mut self) -> Id {
        self.count += 1;
        self.count - 1
    }

    fn spend(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts <= MOST_PARTS {
            return Ok(());
        }
        let title = format!("the model has more than {MOST_PARTS} nodes, operands and attributes");
        Err(bad_file(title).help("export it with loops that are not unrolled"))
    }

    fn graph(&mut self, graph: &'file file::Graph, scope: &mut Scope<'file>) -> Result<Graph> {
        self.spend(graph.inputs.len() + graph.initializers.len() + graph.outputs.len())?;
        if graph.has_sparse_initializers {
            self.refusals.add("sparse tensors".into(), "initializers");
        }
        scope.names.push(HashMap::new());
        let mut inputs = Vec::new();
        for input in inputs_of(graph) {
            let id = self.fresh();
            scope.define(&input.name, Some(id));
            inputs.push(id);
        }
        for stored in &graph.initializers {
            let id = self.stored(stored, &shown(&stored.name), true);
            scope.define(&stored.name, Some(id));
        }
        let mut nodes = Vec::new();
        self.nodes(&graph.nodes, scope, &mut nodes)?;
        stabilise(&mut nodes);
        let mut outputs = Vec::new();
        for output in &graph.outputs {
            let id = scope.find(&output.name)?;
            outputs.push(id.ok_or_else(|| damaged("an output has no value"))?);
        }
        scope.names.pop();
        Ok(Graph {
            inputs,
            nodes,
            outputs,
        })
    }

    fn stored(&mut self, stored: &'file Stored, place: &str, is_initializer: bool) -> Id {
        if stored.dtype().is_none() {
            let reason = format!("tensors of {}", file::type_name(stored.element));
            self.refusals.add(reason, place);
        }
        let id = self.fresh();
        self.tensors.push(StoredValue {
            id,
            stored,
            is_initializer,
        });
        id
    }

    fn nodes(
        &mut self,
        nodes: &'file [file::Node],
        scope: &mut Scope<'file>,
        linked: &mut Vec<Node>,
    ) -> Result<()> {
        if self.depth == MOST_DEPTH {
            return Err(damaged("its functions call themselves, or nest too deeply"));
        }
        self.depth += 1;
        for node in nodes {
            self.spend(1 + node.inputs.len() + node.outputs.len() + node.attributes.len())?;
            let inputs = node.inputs.iter().map(|name| scope.find(name));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let key = [&*node.domain, &node.op, &node.overload];
            let outputs = match self.functions.get(&key) {
                Some(function) => self.inline(function, node, &inputs, scope, linked)?,
                None => self.node(node, inputs, scope, linked)?,
            };
            for (name, value) in node.outputs.iter().zip(outputs) {
                scope.define(name, value);
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Adds the nodes of a function that `node` calls, and gives its outputs.
    fn inline(
        &mut self,
        function: &'file Function,
        node: &'file file::Node,
        inputs: &[Option<Id>],
        outer: &Scope<'file>,
        linked: &mut Vec<Node>,
    ) -> Result<Vec<Option<Id>>> {
        self.spend(function.inputs.len() + function.outputs.len() + function.defaults.len())?;
        let name = outer.name_of(node);
        let mut attributes = HashMap::new();
        for attribute in function.defaults.iter().chain(&node.attributes) {
            if let AttributeValue::Graph(_) = attribute.value {
                self.refusals
                    .add("a graph passed to a function".into(), &name);
                return Ok(self.outputs(node));
            }
            if let Some(value) = outer.resolve(&attribute.value) {
                attributes.insert(&*attribute.name, value);
            }
        }
        let mut scope = Scope {
            names: vec![HashMap::new()],
            opsets: &function.opsets,
            attributes,
            caller: Some(name),
        };
        for (position, name) in function.inputs.iter().enumerate() {
            scope.define(name, inputs.get(position).copied().flatten());
        }
        self.nodes(&function.nodes, &mut scope, linked)?;
        function.outputs.iter().map(|it| scope.find(it)).collect()
    }

    fn outputs(&mut self, node: &file::Node) -> Vec<Option<Id>> {
        let output = |name: &String| (!name.is_empty()).then(|| self.fresh());
        node.outputs.iter().map(output).collect()
    }

    /// Adds a node, or else the reason why it cannot run, and gives its outputs.
    fn node(
        &mut self,
        node: &'file file::Node,
        inputs: Vec<Option<Id>>,
        scope: &mut Scope<'file>,
        linked: &mut Vec<Node>,
    ) -> Result<Vec<Option<Id>>> {
        let name = scope.name_of(node);
        let outputs = self.outputs(node);
        let op = match ops::find(&node.domain, &node.op) {
            Ok(op) => op,
            Err(reason) => {
                self.refusals.add(reason, &name);
                return Ok(outputs);
            }
        };
        let opset = scope.opsets.iter().find(|it| it.0 == node.domain);
        let (_, opset) = opset.ok_or_else(|| damaged(format!("{} has no opset", op.name)))?;
        if *opset > NEWEST_OPSET {
            let reason = format!("opset {opset}, which is newer than {NEWEST_OPSET}");
            self.refusals.add(reason, &name);
        }
        for (position, input) in inputs.iter().enumerate() {
            if input.is_some() && op.operand(position).is_none() {
                let reason = format!("{} with its input {}", op.name, position + 1);
                self.refusals.add(reason, &name);
            }
        }
        linked.push(Node {
            attributes: self.attributes(node, op, &name, scope)?,
            name: name.into(),
            op,
            opset: *opset,
            inputs,
            outputs: outputs.clone(),
        });
        Ok(outputs)
    }

    fn attributes(
        &mut self,
        node: &'file file::Node,
        op: &Op,
        place: &str,
        scope: &mut Scope<'file>,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut attributes = Vec::new();
        for attribute in &node.attributes {
            let Some(value) = scope.resolve(&attribute.value) else {
                continue;
            };
            if let AttributeValue::Plain(Plain::Ints(ints)) = value
                && let [element @ (1..)] = **ints
                && ELEMENT_TYPES.contains(&&*attribute.name)
                && file::dtype(element).is_none()
            {
                let reason = format!("{} to {}", op.name, file::type_name(element));
                self.refusals.add(reason, place);
            }
            let value = match value {
                AttributeValue::Plain(plain) => Some(Attribute::Plain(plain.clone())),
                AttributeValue::Tensor(it) => {
                    Some(Attribute::Tensor(self.stored(it, place, false)))
                }
                AttributeValue::Graph(graph) => Some(Attribute::Graph(self.graph(graph, scope)?)),
                AttributeValue::Reference(_) | AttributeValue::Other => None,
            };
            // An attribute that a rule ignored could change the answer.
            match op.attribute(&attribute.name).zip(value) {
                Some(known) => attributes.push(known),
                None => {
                    let reason = format!("{} with `{}`", op.name, shown(&attribute.name));
                    self.refusals.add(reason, place);
                }
            }
        }
        Ok(attributes)
    }
}
