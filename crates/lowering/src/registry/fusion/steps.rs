//! Writes one region as the fused kernel's steps.

use super::nodes::{Extent, Input, Node, source_of};
use super::regions::Regions;
use std::collections::BTreeMap;
use traxel_ir::{Builder, Var};
use traxel_kernels::{Assembler, Code, Fused, Value};

pub(super) struct Written {
    pub kernel: Fused,
    pub tables: [Vec<u64>; 2],
    pub operands: Vec<Var>,
    pub results: Vec<Var>,
}

/// The stage in which a node's result is ready, if it is computed in this one.
fn ready(node: &Node, stage: usize) -> usize {
    stage + usize::from(node.gives == Extent::Column && node.takes == Extent::Matrix)
}

/// The call that gives a region's stored values.
pub(super) fn write(b: &Builder, regions: &Regions, results: Vec<Var>) -> Written {
    let node = |x: Var| regions.nodes.get(x).expect("a region is made of nodes");
    let shape = node(results[0]).shape;
    let level = regions.levels[results[0].index()];
    let resolved = |input: &Input| match *input {
        Input::Node(x) if regions.is_stored[x.index()] && regions.levels[x.index()] < level => {
            Input::Stored(x, source_of(b, x, node(x).gives))
        }
        input => input,
    };
    let inner = |x: Var| {
        let inputs = node(x).inputs.iter().map(resolved);
        inputs.filter_map(|input| {
            if let Input::Node(x) = input {
                Some(x)
            } else {
                None
            }
        })
    };

    let mut stages = BTreeMap::new();
    let mut pending = results.clone();
    while let Some(x) = pending.pop() {
        if stages.insert(x, 0).is_none() {
            pending.extend(inner(x));
        }
    }
    // Results and reductions come as early as they can, and other values as late, so that few are
    // kept.
    let all: Vec<_> = stages.keys().copied().collect();
    for &y in &all {
        let earliest = inner(y)
            .map(|x| ready(node(x), stages[&x]))
            .max()
            .unwrap_or(0);
        stages.insert(y, earliest | usize::from(node(y).takes == Extent::Matrix));
    }
    let mut latest = BTreeMap::<Var, usize>::new();
    for &y in all.iter().rev() {
        if node(y).takes == Extent::Matrix
            && node(y).gives == Extent::Matrix
            && !results.contains(&y)
        {
            stages.insert(y, latest[&y]);
        }
        for x in inner(y) {
            let stage = latest.entry(x).or_insert(stages[&y]);
            *stage = stages[&y].min(*stage);
        }
    }

    let group = results.iter().find_map(|&y| node(y).group());
    let mut assembler = Assembler::new(shape, group.unwrap_or(shape[0]));
    let mut values = BTreeMap::<Var, Value>::new();
    let mut fetched = Vec::new();
    let mut operands = Vec::new();
    let mut by_rows = Vec::new();
    let mut totals = Vec::new();
    for y in all {
        let own = node(y);
        let stage = stages[&y];
        let mut value = |input: Input| {
            if let Some(&(_, value)) = fetched.iter().find(|(key, _)| *key == (stage, input)) {
                return value;
            }
            let value = match input {
                Input::Node(x) if node(x).gives == own.takes => return values[&x],
                Input::Node(x) => assembler.apply(stage, Code::Spread, &[values[&x]]),
                Input::Constant(bits) => assembler.constant(stage, bits),
                Input::Stored(x, source) => {
                    operands.push(x);
                    assembler.load(stage, source)
                }
            };
            fetched.push(((stage, input), value));
            value
        };
        let mut so_far: Vec<_> = own
            .inputs
            .iter()
            .map(|input| value(resolved(input)))
            .collect();
        for &code in &own.codes {
            so_far = vec![assembler.apply(stage, code, &so_far)];
        }
        values.insert(y, so_far[0]);
        if let Extent::Totals(_) = own.gives {
            totals.push(y);
        } else if results.contains(&y) {
            assembler.apply(ready(own, stage), Code::Store, &so_far);
            by_rows.push(y);
        }
    }
    let (kernel, tables) = assembler.finish();
    Written {
        kernel,
        tables,
        operands,
        results: [by_rows, totals].concat(),
    }
}
