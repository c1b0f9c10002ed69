//! Which of a file's tensors are weights, and which of those are trained.
//!
//! ONNX has one kind of initializer for parameters, buffers and constants. PyTorch's newer exporter
//! leaves notes that tell them apart, and otherwise their types and uses do.

use crate::file::{self, ModelFile};
use crate::graph::{Graph, Id};
use crate::link::StoredValue;
use crate::ops::Operand;
use crate::refusals::Refusals;
use std::collections::{HashMap, HashSet};
use traxel_base::{Error, ErrorKind, Result, memory, show_bytes};
use traxel_tracer::Tensor;

/// An integer initializer with no more elements is a constant, such as a list of axes.
const MOST_INDICES: u64 = 64;

/// A leaf of the model's tree.
#[derive(Debug)]
pub struct Weight {
    pub id: Id,
    pub name: String,
    /// Its path in the source model, or else that of the node that first uses it.
    pub origin: Option<String>,
    pub is_trained: bool,
}

/// What PyTorch's notes say of a graph's initializers.
struct Torch<'file> {
    parameters: HashSet<&'file str>,
    notes: HashMap<&'file str, &'file file::Declared>,
}

impl<'file> Torch<'file> {
    fn of(graph: &'file file::Graph) -> Self {
        let signature = note(&graph.notes, "ExportedProgram.graph_signature");
        let targets = signature.unwrap_or("").split("PARAMETER target='").skip(1);
        let declared = graph.others.iter().chain(&graph.inputs);
        Torch {
            parameters: targets.filter_map(|it| it.split('\'').next()).collect(),
            notes: declared.map(|it| (&*it.name, it)).collect(),
        }
    }

    /// Whether an initializer is a parameter or is made from one, and which. `None` if unknown.
    fn parameter(&self, name: &'file str) -> Option<Option<&'file str>> {
        let notes = &self.notes.get(name)?.notes;
        if let Some(kind) = note(notes, "InputSpec.kind") {
            return Some((kind == "PARAMETER").then_some(name));
        }
        let sources = note(notes, "optimizer.folded_from").filter(|_| !self.parameters.is_empty());
        Some(sources?.split('\'').find(|it| self.parameters.contains(it)))
    }
}

fn note<'file>(notes: &'file [(String, String)], suffix: &str) -> Option<&'file str> {
    let (_, value) = notes.iter().find(|(key, _)| key.ends_with(suffix))?;
    Some(value)
}

/// The tensors that are leaves of the model's tree, in the file's order.
pub fn weights(
    file: &file::Graph,
    graph: &Graph,
    tensors: &[StoredValue],
    is_static: &[bool],
) -> Vec<Weight> {
    let mut first_users = HashMap::new();
    let mut statistics = HashSet::new();
    for node in graph.all_nodes() {
        for (position, input) in node.inputs.iter().enumerate() {
            let Some(id) = *input else { continue };
            first_users.entry(id).or_insert(&node.name);
            if node.op.operand(position) == Some(Operand::Frozen) {
                statistics.insert(id);
            }
        }
    }

    let torch = Torch::of(file);
    let mut names = HashSet::new();
    let mut weights = Vec::new();
    for tensor in tensors.iter().filter(|it| it.is_initializer) {
        let StoredValue { id, stored, .. } = *tensor;
        let parameter = torch.parameter(&stored.name);
        let is_float = stored.dtype().is_some_and(|it| it.is_inexact());
        let is_constant = match is_float {
            true => stored.dims.is_empty() && parameter.flatten().is_none(),
            false => stored.count() <= MOST_INDICES,
        };
        if is_constant || is_static[id] {
            continue;
        }
        // Two subgraphs can each have an initializer of one name.
        let mut name = stored.name.clone();
        if !names.insert(&stored.name) {
            name += &format!("#{id}");
        }
        // The older exporter names a node by its module, as `/encoder/layer.0/query/MatMul`.
        let user = first_users.get(&id).and_then(|it| it.strip_prefix('/'));
        let module = user.and_then(|it| Some(it.rsplit_once('/')?.0));
        let origin = match parameter.flatten() {
            Some(parameter) => Some(parameter.into()),
            None if name.starts_with("onnx::") => module.map(|it| it.replace('/', ".") + ".weight"),
            None => None,
        };
        weights.push(Weight {
            id,
            name,
            origin,
            is_trained: parameter != Some(None) && !statistics.contains(&id),
        });
    }
    weights
}

/// Refuses any use of a 4-bit tensor but to dequantise it, since it is read as 8 bits.
pub fn check_packed(graph: &Graph, tensors: &[StoredValue], refusals: &mut Refusals) {
    let packed = tensors
        .iter()
        .filter(|it| file::is_packed(it.stored.element));
    let packed: HashSet<_> = packed
        .filter(|it| it.is_initializer)
        .map(|it| it.id)
        .collect();
    for node in graph.all_nodes() {
        let mut inputs = node.inputs.iter().flatten();
        if node.op.name != "DequantizeLinear" && inputs.any(|id| packed.contains(id)) {
            refusals.add(format!("{} of 4-bit integers", node.op.name), &node.name);
        }
    }
    for tensor in tensors.iter().filter(|it| !it.is_initializer) {
        if file::is_packed(tensor.stored.element) {
            let place = file::shown(&tensor.stored.name);
            refusals.add("4-bit integers in an attribute".into(), &place);
        }
    }
}

/// Reads every tensor, once it is sure that all are there and fit in memory.
pub fn read(file: &mut ModelFile, tensors: &[StoredValue]) -> Result<HashMap<Id, Tensor>> {
    let mut needed: u64 = 0;
    for tensor in tensors {
        file.check(tensor.stored)?;
        needed = needed.saturating_add(tensor.stored.bytes());
    }
    if let Some(free) = memory::available().filter(|&free| free < needed) {
        let title = format!("the model's tensors need {}", show_bytes(needed));
        return Err(Error::new(ErrorKind::Memory, title)
            .note(format!("this process can have {} more", show_bytes(free)))
            .help("use a machine with more memory, or export the model in 16 bits"));
    }
    let mut values = HashMap::new();
    for tensor in tensors {
        values.insert(tensor.id, file.read(tensor.stored)?);
    }
    Ok(values)
}
