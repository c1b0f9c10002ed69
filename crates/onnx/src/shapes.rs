//! Which values decide a shape.
//!
//! A compiled program has fixed shapes, so those values must be known while tracing. An input among
//! them is static, and an initializer among them is a constant. If one comes from the model's data,
//! the model is refused.

use crate::Input;
use crate::graph::{Attribute, Graph, Id, Node};
use crate::link::StoredValue;
use crate::ops::Operand;
use crate::refusals::Refusals;
use traxel_base::DType;

/// A float initializer with more elements is a weight, and no list of scales.
const MOST_SCALES: u64 = 64;

/// Which values' elements are computed from which others'.
struct Flow {
    sources: Vec<Vec<Id>>,
    uses: Vec<Vec<Id>>,
}

impl Flow {
    fn of(nodes: &[&Node], count: usize) -> Flow {
        // Each node is a value too, between its inputs and its outputs.
        let edges = vec![Vec::new(); count + nodes.len()];
        let mut flow = Flow {
            sources: edges.clone(),
            uses: edges,
        };
        for (middle, node) in (count..).zip(nodes) {
            flow.add(node, middle);
        }
        flow
    }

    fn edge(&mut self, from: Id, to: Id) {
        self.uses[from].push(to);
        self.sources[to].push(from);
    }

    fn add(&mut self, node: &Node, middle: Id) {
        // A loop's carried values reach its outputs through its body alone.
        let is_loop = node.op.name == "Loop";
        let direct = if is_loop { 2 } else { usize::MAX };
        for (position, operand, input) in operands(node) {
            if operand != Operand::TypeOnly && position < direct {
                self.edge(input, middle);
            }
        }
        for (_, attribute) in &node.attributes {
            if let Attribute::Tensor(id) = attribute {
                self.edge(*id, middle);
            }
        }
        for &output in node.outputs.iter().flatten() {
            self.edge(middle, output);
        }
        for graph in node.subgraphs() {
            // Both lists are aligned at their ends, past a loop's condition.
            for (&inner, outer) in graph.outputs.iter().rev().zip(node.outputs.iter().rev()) {
                outer.inspect(|&outer| self.edge(inner, outer));
            }
            let skipped = if is_loop { 2 } else { 0 };
            for (&inner, outer) in graph.inputs.iter().zip(&node.inputs).skip(skipped) {
                outer.inspect(|&outer| self.edge(outer, inner));
            }
        }
    }
}

/// Whether each value can be reached from one of `starts`.
fn reached(edges: &[Vec<Id>], starts: impl IntoIterator<Item = Id>) -> Vec<bool> {
    let mut is_reached = vec![false; edges.len()];
    let mut pending = Vec::from_iter(starts);
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_reached[id], true) {
            pending.extend(&edges[id]);
        }
    }
    is_reached
}

/// The inputs that a node has, each with its position and what its op needs of it.
fn operands(node: &Node) -> impl Iterator<Item = (usize, Operand, Id)> {
    let inputs = node.inputs.iter().enumerate();
    inputs.filter_map(|(position, input)| {
        let operand = node.op.operand(position)?;
        // A loop that stacks its results has as many rows as turns.
        let stacks = node.op.name == "Loop" && node.outputs.len() + 2 > node.inputs.len();
        let is_length = stacks && position < 2;
        let operand = if is_length { Operand::Static } else { operand };
        Some((position, operand, (*input)?))
    })
}

/// Whether each value decides a shape, which is also noted in `inputs`. A node whose shape depends
/// on data is added to `refusals`.
pub fn static_values(
    graph: &Graph,
    count: usize,
    inputs: &mut [Input],
    tensors: &[StoredValue],
    refusals: &mut Refusals,
) -> Vec<bool> {
    let nodes = graph.all_nodes();
    let flow = Flow::of(&nodes, count);

    let mut data = Vec::new();
    for (input, &id) in inputs.iter().zip(&graph.inputs) {
        let rank = input.shape.as_ref().map_or(0, Vec::len);
        if input.dtype.is_inexact() && rank > 1 {
            data.push(id);
        }
    }
    for tensor in tensors.iter().filter(|it| it.is_initializer) {
        let is_float = tensor.stored.dtype().is_some_and(|it| it.is_inexact());
        if is_float && tensor.stored.count() > MOST_SCALES {
            data.push(tensor.id);
        }
    }
    let is_data = reached(&flow.uses, data);
    let is_from_input = reached(&flow.uses, graph.inputs.iter().copied());

    let mut deciding = Vec::new();
    for node in &nodes {
        let mut is_refused = false;
        for (_, operand, id) in operands(node) {
            if matches!(operand, Operand::Static | Operand::Constant) {
                is_refused |= is_data[id] || (operand == Operand::Constant && is_from_input[id]);
                deciding.push(id);
            }
        }
        if is_refused {
            let reason = format!("{}, whose shape depends on its data", node.op.name);
            refusals.add(reason, &node.name);
        }
    }
    let is_static = reached(&flow.sources, deciding);

    let steering = |op, count| {
        let nodes = nodes.iter().filter(|node| node.op.name == op);
        let operands = nodes.flat_map(|node| node.inputs.iter().take(count).flatten());
        reached(&flow.sources, operands.copied().filter(|&id| !is_data[id]))
    };
    let steers_branch = steering("If", 1);
    let steers_loop = steering("Loop", 2);
    for (input, &id) in inputs.iter_mut().zip(&graph.inputs) {
        input.is_static = is_static[id];
        // A position may steer a branch too, and must not cause a compilation for each value.
        input.steers = match input.dtype {
            DType::Bool => steers_branch[id] || steers_loop[id],
            dtype => dtype.is_integer() && steers_loop[id],
        };
    }
    is_static
}
