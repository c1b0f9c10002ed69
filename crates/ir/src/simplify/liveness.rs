//! Which values and instructions are needed, at every depth at once.
//!
//! A loop's carries need each other. Finding them by a fixed point for each loop would take time
//! exponential in the nesting, so this is one search in one graph over all the nested programs.

use crate::{Control, Instruction, Op, Program, Scan, Var, While};

/// Where the nodes of one program, and of those nested in it, lie in the graph.
pub(super) struct Frame<'a> {
    pub(super) program: &'a Program,
    /// The first node. A node for each value comes first, then one for each instruction.
    base: usize,
    /// For each instruction, the frames of its programs.
    pub(super) nested: Vec<Vec<Frame<'a>>>,
}

impl Frame<'_> {
    pub(super) fn value(&self, var: Var) -> usize {
        self.base + var.index()
    }

    pub(super) fn instruction(&self, number: usize) -> usize {
        self.base + self.program.var_count() + number
    }

    fn values(&self, vars: &[Var]) -> Vec<usize> {
        vars.iter().map(|&var| self.value(var)).collect()
    }

    fn params(&self) -> Vec<usize> {
        self.values(self.program.params())
    }
}

/// The frame of `program`, and whether each node is needed by an effect or by one of `results`.
pub(super) fn analyse<'a>(program: &'a Program, results: &[Var]) -> (Frame<'a>, Vec<bool>) {
    let mut graph = Graph::default();
    let frame = graph.add(program);
    let mut live = vec![false; graph.needs.len()];
    let mut pending = [graph.effects, frame.values(results)].concat();
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut live[node], true) {
            pending.extend(&graph.needs[node]);
        }
    }
    (frame, live)
}

#[derive(Default)]
struct Graph {
    /// For each node, those that must stay if it does.
    needs: Vec<Vec<usize>>,
    effects: Vec<usize>,
}

impl Graph {
    fn add<'a>(&mut self, program: &'a Program) -> Frame<'a> {
        let mut frame = Frame {
            program,
            base: self.needs.len(),
            nested: Vec::new(),
        };
        self.needs
            .resize(frame.instruction(program.instructions().len()), Vec::new());
        for (number, instruction) in program.instructions().iter().enumerate() {
            let bodies = instruction
                .op
                .programs()
                .into_iter()
                .map(|body| self.add(body))
                .collect();
            frame.nested.push(bodies);
            self.connect(&frame, number, instruction);
        }
        frame
    }

    /// Each of `from` needs its counterpart in `to`.
    fn pair(&mut self, from: &[usize], to: &[usize]) {
        for (&from, &to) in from.iter().zip(to) {
            self.needs[from].push(to);
        }
    }

    /// Counterparts stay or go together.
    fn tie(&mut self, left: &[usize], right: &[usize]) {
        self.pair(left, right);
        self.pair(right, left);
    }

    fn call(&mut self, body: &Frame, args: &[usize], results: &[usize]) {
        self.pair(&body.params(), args);
        self.pair(results, &body.values(body.program.results()));
    }

    fn connect(&mut self, frame: &Frame, number: usize, instruction: &Instruction) {
        let this = frame.instruction(number);
        let bodies = &frame.nested[number];
        let args = frame.values(&instruction.args);
        let results = frame.values(&instruction.results);
        for &result in results.iter() {
            self.needs[result].push(this);
        }
        if instruction.op.has_effects() {
            self.effects.push(this);
        }
        let Some(control) = instruction.op.control() else {
            if let Op::Sort(_) = instruction.op {
                self.pair(&results, &args);
                self.needs[this].push(results[0]);
            } else {
                self.needs[this].extend(args.into_iter().chain(results));
            }
            return;
        };
        match control {
            Control::Scan(&Scan {
                constants, carries, ..
            }) => {
                self.call(&bodies[0], &args, &results);
                self.tie(&bodies[0].params()[constants..], &results[..carries]);
            }
            Control::While(&While { constants, .. }) => {
                let cond = &bodies[0];
                let body = &bodies[1];
                self.call(body, &args, &results);
                self.tie(&body.params()[constants..], &results);
                self.tie(&cond.params(), &body.params());
                self.needs[this].extend(cond.values(cond.program.results()));
            }
            Control::Cond(_) => {
                self.needs[this].push(args[0]);
                for branch in bodies {
                    self.call(branch, &args[1..], &results);
                    self.tie(&branch.params(), &bodies[0].params());
                }
            }
            Control::Checkpoint(_) | Control::Pmap(_) => self.call(&bodies[0], &args, &results),
            // A derivative rule or a kernel is written for the whole signature.
            Control::Custom(_) | Control::Call(_) => {
                self.call(&bodies[0], &args, &results);
                self.needs[this].extend(bodies[0].params().into_iter().chain(results));
            }
        }
    }
}
