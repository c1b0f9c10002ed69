//! Finds the sets of nodes that are connected, and leaves to XLA those that it does better.
//!
//! A family is taken whole or not at all: a value that XLA computed again could differ in its last
//! bit, and then no longer equal its row's largest.

use super::nodes::{Extent, Input, Nodes, fuses_operands};
use super::{LEAST_ELEMENTS, calls_kernel};
use std::collections::{HashMap, HashSet};
use traxel_ir::{Builder, Op, Program, Var};

/// The representative of a set.
fn head(links: &mut [usize], mut index: usize) -> usize {
    while links[index] != index {
        links[index] = links[links[index]];
        index = links[index];
    }
    index
}

/// For each value, the number of its family.
pub(super) fn find(program: &Program, nodes: &Nodes) -> Vec<usize> {
    let mut links = Vec::from_iter(0..program.var_count());
    let mut readers = HashMap::new();
    for (y, node) in nodes.each(program) {
        for input in &node.inputs {
            let other = match *input {
                Input::Node(x) => x,
                // Those that read the same matrix can read it together.
                Input::Stored(x, _) if program.ty(x).count() >= node.shape[0] * node.shape[1] => {
                    *readers.entry((x, node.shape)).or_insert(y)
                }
                _ => continue,
            };
            let [first, second] = [other, y].map(|x| head(&mut links, x.index()));
            links[second] = first;
        }
    }
    (0..links.len())
        .map(|index| head(&mut links, index))
        .collect()
}

/// Removes each family of small matrices, unless it reduces rows beside a kernel.
pub(super) fn prune_small(program: &Program, nodes: &mut Nodes, families: &[usize]) {
    let mut spared = HashSet::new();
    if calls_kernel(program) {
        let columns = nodes
            .each(program)
            .filter(|it| it.1.gives == Extent::Column);
        spared.extend(columns.map(|(y, _)| families[y.index()]));
    }
    let small = nodes.each(program).filter(|(y, node)| {
        node.shape[0] * node.shape[1] < LEAST_ELEMENTS && !spared.contains(&families[y.index()])
    });
    for y in Vec::from_iter(small.map(|(y, _)| y)) {
        nodes.remove(y);
    }
}

/// How a value is used from outside its own loop.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Use {
    None,
    /// Only by loops.
    Inner,
    /// By an op of XLA's that could compute it as it goes.
    Fusible,
    /// By something that reads it from memory.
    Stored,
}

/// Removes each family that reduces nothing, and that would store arrays which XLA would not: any
/// result, since that could be far larger than all that the program needs, or as many operands as
/// it has results.
pub(super) fn prune(
    program: &Program,
    b: &Builder,
    nodes: &mut Nodes,
    families: &[usize],
    is_needed: &[bool],
) {
    let mut uses = vec![Use::None; program.var_count()];
    for y in program.results() {
        uses[y.index()] = Use::Stored;
    }
    let mut results = vec![0; uses.len()];
    // For each family: the operands that it would have stored, and the elements that it reads.
    let mut added = HashMap::<_, HashMap<_, usize>>::new();
    let mut seen = HashSet::new();
    let mut reduces = vec![false; uses.len()];
    let mut stores_more = vec![false; uses.len()];
    for instruction in program.instructions().iter().rev() {
        let all = instruction.results.iter().map(|y| uses[y.index()]);
        let own = all.fold(Use::None, |x, y| if y > x { y } else { x });
        if own == Use::None && !instruction.op.has_effects() {
            continue;
        }
        let mut note = |x: usize, how: Use| {
            if how > uses[x] {
                uses[x] = how;
            }
        };
        let first = instruction.results.first();
        let Some((y, node)) = first.and_then(|&y| Some((y, nodes.get(y)?))) else {
            let how = match fuses_operands(&instruction.op) {
                _ if matches!(instruction.op, Op::Reshape(_)) => own,
                // A copy that XLA makes of the whole array is no smaller than the array.
                _ if matches!(
                    instruction.op,
                    Op::Transpose(_) | Op::Pad(_) | Op::Concat(_)
                ) =>
                {
                    own
                }
                true => Use::Fusible,
                false => Use::Stored,
            };
            instruction.args.iter().for_each(|x| note(x.index(), how));
            continue;
        };
        let family = families[y.index()];
        reduces[family] |= matches!(node.gives, Extent::Column | Extent::Totals(_));
        stores_more[family] |= own == Use::Fusible;
        results[family] += usize::from(own == Use::Stored);
        for input in &node.inputs {
            if let &Input::Stored(x, _) = input
                && nodes.get(x).is_none()
                && !is_needed[x.index()]
                && program.ty(x).count() >= program.ty(y).count()
                && b.origin(x).is_some_and(|(op, _)| fuses_operands(op))
                && seen.insert((family, input))
            {
                *added.entry(family).or_default().entry(x).or_default() += program.ty(y).count();
            }
            match input {
                Input::Node(x) => note(x.index(), Use::Inner),
                Input::Stored(x, _) => note(x.index(), Use::Stored),
                Input::Constant(_) => {}
            }
        }
    }
    let is_declined = |family: usize| {
        // XLA would compute an operand again for each reading, as it would a pool's padded one.
        let is_read_once = |&(&x, &reads): &(&Var, &usize)| reads < 2 * program.ty(x).count();
        let reads_more = added.get(&family).is_some_and(|operands| {
            operands.iter().filter(is_read_once).count() >= results[family].max(1)
        });
        (stores_more[family] || reads_more) && !reduces[family]
    };
    let mut verdicts = HashMap::new();
    for y in Vec::from_iter(nodes.each(program).map(|(y, _)| y)) {
        let family = families[y.index()];
        if *verdicts
            .entry(family)
            .or_insert_with(|| is_declined(family))
        {
            nodes.remove(y);
        }
    }
}
