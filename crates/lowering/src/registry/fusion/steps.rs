//! Writes one region as a fused loop's steps.

use super::nodes::{Extent, Input, Node, layout_of};
use super::regions::Regions;
use std::collections::{BTreeSet, HashMap};
use traxel_fused::{Access, Code, Fused, Layout, Lookup, Step};
use traxel_ir::{Builder, Var};

pub(super) struct Written {
    pub fused: Fused,
    pub operands: Vec<Var>,
    pub results: Vec<Var>,
}

#[derive(Default)]
struct Writer {
    fused: Fused,
    operands: Vec<Var>,
    positions: HashMap<Var, usize>,
    /// The step that gives each input.
    values: HashMap<Input, usize>,
}

impl Writer {
    fn step(&mut self, code: Code, inputs: Vec<usize>) -> usize {
        self.fused.steps.push(Step { code, inputs });
        self.fused.steps.len() - 1
    }

    fn access(&mut self, array: usize, layout: Layout) -> usize {
        self.fused.accesses.push(Access {
            array,
            layout,
            lookups: Vec::new(),
        });
        self.fused.accesses.len() - 1
    }

    /// Adds an access to an operand.
    fn operand(&mut self, x: Var, layout: Layout) -> usize {
        let array = *self.positions.entry(x).or_insert_with(|| {
            self.operands.push(x);
            self.operands.len() - 1
        });
        self.access(array, layout)
    }

    /// The step that reads a gather's table at its indices.
    fn gathered(&mut self, node: &Node) -> usize {
        let access = |input: &Input| match input {
            Input::Stored(x, layout) => self.operand(*x, layout.clone()),
            Input::Node(_) | Input::Constant(_) => unreachable!("a gather reads memory"),
        };
        let accesses = Vec::from_iter(node.inputs.iter().map(access));
        let lookups = accesses[1..].iter().zip(&node.lookups);
        let lookup = |(&access, &[last, stride]): (&usize, &[usize; 2])| Lookup {
            access,
            last,
            stride,
        };
        self.fused.accesses[accesses[0]].lookups = lookups.map(lookup).collect();
        self.step(Code::Load(accesses[0]), Vec::new())
    }

    fn value(&mut self, input: Input) -> usize {
        if let Some(&value) = self.values.get(&input) {
            return value;
        }
        let code = match input.clone() {
            Input::Node(_) => unreachable!("a node comes after those that it takes"),
            Input::Constant(bits) => Code::Constant(bits),
            Input::Stored(x, layout) => Code::Load(self.operand(x, layout)),
        };
        let value = self.step(code, Vec::new());
        self.values.insert(input, value);
        value
    }
}

/// The loop that gives a region's stored values.
pub(super) fn write(b: &Builder, regions: &Regions, results: Vec<Var>) -> Written {
    let node = |x: Var| regions.nodes.get(x).expect("a region is made of nodes");
    let level = regions.levels[results[0].index()];
    let resolved = |input: &Input| match *input {
        Input::Node(x) if regions.is_stored[x.index()] && regions.levels[x.index()] < level => {
            Input::Stored(x, layout_of(b, x, node(x).gives))
        }
        _ => input.clone(),
    };
    let mut all = BTreeSet::new();
    let mut pending = results.clone();
    while let Some(x) = pending.pop() {
        if !all.insert(x) {
            continue;
        }
        for input in &node(x).inputs {
            if let Input::Node(x) = resolved(input) {
                pending.push(x);
            }
        }
    }

    let mut writer = Writer::default();
    [writer.fused.rows, writer.fused.width] = node(results[0]).shape;
    let mut writes = Vec::new();
    for y in all {
        let own = node(y);
        let mut values = match own.lookups.is_empty() {
            true => Vec::from_iter(own.inputs.iter().map(|it| writer.value(resolved(it)))),
            false => vec![writer.gathered(own)],
        };
        for &code in &own.codes {
            values = vec![writer.step(code, values)];
        }
        writer.values.insert(Input::Node(y), values[0]);
        let Ok(result) = results.binary_search(&y) else {
            continue;
        };
        for (value, layout) in values.into_iter().zip(&own.outputs) {
            let access = writer.access(result, layout.clone());
            let code = match own.gives {
                Extent::Totals(combine) => Code::Total(combine, access),
                Extent::Matrix | Extent::Column | Extent::Joined => Code::Store(access),
            };
            writer.step(code, vec![value]);
            writes.push(access);
        }
    }
    for access in writes {
        writer.fused.accesses[access].array += writer.operands.len();
    }
    Written {
        fused: writer.fused,
        operands: writer.operands,
        results,
    }
}
