//! Divides the nodes among calls, and decides which values are stored and which computed again.
//!
//! A level counts the times that a value's operands have had to leave a loop. A region is a
//! family's nodes of one level, so no region waits for itself.

use super::families;
use super::nodes::{Extent, Input, Nodes};
use traxel_fused::Code;
use traxel_ir::{Builder, Instruction, Program, Var};

/// The most ops that a later region does again, if that saves storing a matrix.
const MOST_REPEATED: usize = 24;

pub(super) struct Regions {
    pub nodes: Nodes,
    /// Each instruction's level, and each value's.
    order: Vec<usize>,
    pub levels: Vec<usize>,
    families: Vec<usize>,
    /// For each value, whether it is in memory.
    pub is_stored: Vec<bool>,
}

fn is_live(instruction: &Instruction, is_stored: &[bool]) -> bool {
    instruction.op.has_effects() || instruction.results.iter().any(|y| is_stored[y.index()])
}

impl Regions {
    /// Whether an instruction has a result in memory, or an effect.
    pub fn is_live(&self, instruction: &Instruction) -> bool {
        is_live(instruction, &self.is_stored)
    }

    pub fn of(program: &Program, b: &Builder, is_needed: &[bool]) -> Regions {
        let count = program.var_count();
        let mut nodes = Nodes::of(program, b, is_needed);
        let families = families::find(program, &nodes);
        families::prune_small(program, &mut nodes, &families);
        families::prune(program, b, &mut nodes, &families, is_needed);
        let mut regions = Regions {
            nodes,
            order: Vec::new(),
            levels: vec![0; count],
            families,
            is_stored: vec![false; count],
        };
        regions.find_levels(program);
        // What is stored decides what is costly to repeat, and that in turn what is stored.
        regions.choose_stored(program, &vec![false; count]);
        let mut is_repeated = Vec::new();
        for _ in 0..2 {
            is_repeated = regions.choose_stored(program, &regions.costly(program));
        }
        regions.choose_stored(
            program,
            &regions.with_long_chains_cut(program, &is_repeated),
        );
        regions
    }

    /// For each instruction: its level, and its family if it is a node.
    pub fn keys(&self, program: &Program) -> impl Iterator<Item = (usize, Option<usize>)> {
        let family = |y: &Var| self.nodes.get(*y).map(|_| self.families[y.index()]);
        let families = program
            .instructions()
            .iter()
            .map(move |it| family(it.results.first()?));
        self.order.iter().copied().zip(families)
    }

    fn find_levels(&mut self, program: &Program) {
        let mut last_effect = 0;
        for instruction in program.instructions() {
            let after = |x: Var| self.levels[x.index()] + usize::from(self.nodes.get(x).is_some());
            let of_input = |input: &Input| match *input {
                Input::Node(x) => self.levels[x.index()],
                Input::Stored(x, _) => after(x),
                Input::Constant(_) => 0,
            };
            let level = match instruction.results.first().and_then(|&y| self.nodes.get(y)) {
                None => instruction.args.iter().map(|&x| after(x)).max(),
                Some(node) => node.inputs.iter().map(of_input).max(),
            };
            let mut level = level.unwrap_or(0);
            if instruction.op.has_effects() {
                level = level.max(last_effect);
                last_effect = level;
            }
            for y in instruction.results.iter() {
                self.levels[y.index()] = level;
            }
            self.order.push(level);
        }
    }

    /// A node is computed at its own level if it is stored, and else at the level of each that uses
    /// it. Gives, for each node, whether that is more than one level.
    fn choose_stored(&mut self, program: &Program, is_costly: &[bool]) -> Vec<bool> {
        let mut is_stored = vec![false; program.var_count()];
        let mut is_repeated = is_stored.clone();
        for y in program.results().iter() {
            is_stored[y.index()] = true;
        }
        // The first and the last level at which each node is wanted.
        let mut wanted = vec![None; program.var_count()];
        for instruction in program.instructions().iter().rev() {
            let is_live = is_live(instruction, &is_stored);
            let Some((y, node)) = instruction
                .results
                .first()
                .and_then(|&y| Some((y.index(), self.nodes.get(y)?)))
            else {
                for x in instruction.args.iter() {
                    is_stored[x.index()] |= is_live;
                }
                continue;
            };
            let own = self.levels[y];
            let Some([first, last]) = wanted[y].or(is_live.then_some([own; 2])) else {
                continue;
            };
            is_stored[y] |= if node.gives == Extent::Matrix {
                first < last && is_costly[y]
            } else {
                own < last
            };
            let [first, last] = if is_stored[y] {
                [own; 2]
            } else {
                [first, last]
            };
            is_repeated[y] = first < last;
            for input in &node.inputs {
                match *input {
                    Input::Node(x) => {
                        let [from, to] = wanted[x.index()].unwrap_or([first, last]);
                        wanted[x.index()] = Some([from.min(first), to.max(last)]);
                    }
                    Input::Stored(x, _) => is_stored[x.index()] = true,
                    Input::Constant(_) => {}
                }
            }
        }
        self.is_stored = is_stored;
        is_repeated
    }

    /// The nodes that are stored, and enough others that no chain of repeated ones is long. The
    /// rounds of choosing need not agree, and a chain that every level repeats from its start would
    /// cost the square of its length.
    fn with_long_chains_cut(&self, program: &Program, is_repeated: &[bool]) -> Vec<bool> {
        let mut is_stored = self.is_stored.clone();
        let mut lengths = vec![0; program.var_count()];
        for (y, node) in self
            .nodes
            .each(program)
            .filter(|it| is_repeated[it.0.index()])
        {
            let before = node.inputs.iter().map(|input| match input {
                Input::Node(x) => lengths[x.index()],
                Input::Stored(..) | Input::Constant(_) => 0,
            });
            match before.max().unwrap_or(0) + 1 {
                length @ ..MOST_REPEATED => lengths[y.index()] = length,
                _ => is_stored[y.index()] = true,
            }
        }
        is_stored
    }

    /// For each node, whether computing it again would read more than one matrix, or take long.
    fn costly(&self, program: &Program) -> Vec<bool> {
        // The one matrix that it reads, and its work.
        let mut costs = vec![(None, 0); program.var_count()];
        for (y, node) in self
            .nodes
            .each(program)
            .filter(|it| it.1.gives == Extent::Matrix)
        {
            let is_slow = |code: &Code| {
                matches!(
                    code,
                    Code::Exp | Code::Log | Code::Tanh | Code::Logistic | Code::Erf
                )
            };
            let mut matrix = None;
            let mut work = 1 + 4 * node.codes.iter().filter(|it| is_slow(it)).count();
            for input in &node.inputs {
                let (read, more) = match *input {
                    Input::Node(x) if !self.is_stored[x.index()] => costs[x.index()],
                    Input::Node(x) | Input::Stored(x, _) => (
                        (program.ty(x).count() == program.ty(y).count()).then_some(x),
                        0,
                    ),
                    Input::Constant(_) => continue,
                };
                let is_second = matrix
                    .zip(read)
                    .is_some_and(|(first, second)| first != second);
                matrix = matrix.or(read);
                work = if is_second {
                    MOST_REPEATED
                } else {
                    (work + more).min(MOST_REPEATED)
                };
            }
            costs[y.index()] = (matrix, work);
        }
        costs
            .into_iter()
            .map(|(_, work)| work >= MOST_REPEATED)
            .collect()
    }
}
