//! Branches and loops.
//!
//! A branch whose condition is known while tracing is chosen then. A loop stays a loop if its
//! values keep their shapes, and is otherwise unrolled.

use super::{Op, several, values};
use crate::call::{Call, axis, known, only, refuse, required, size};
use crate::graph::Graph;
use crate::replay::Value;
use traxel_base::{Error, Result};
use traxel_tracer::{Scan, Tensor, check, cond, jit, scan, stack, while_loop};

/// With a higher bound, a loop is one that only its condition ends.
const MOST_COUNTED: i64 = 1 << 20;

const MOST_UNROLLED: i64 = 1 << 14;

pub fn ops() -> Vec<Op> {
    vec![
        values("If(condition; then_branch, else_branch)", branch),
        values("Loop(count, condition, carried...; body)", repeat),
        several(
            "Scan(x...; body, num_scan_inputs, scan_input_axes, scan_input_directions, \
             scan_output_axes, scan_output_directions)",
            scan_rows,
        ),
    ]
}

fn subgraph<'a>(n: &'a Call, name: &str) -> Result<&'a Graph> {
    required(n.graph(name)?, name)
}

fn tensors(values: &[Value]) -> Result<Vec<Tensor>> {
    values.iter().map(|it| it.tensor().cloned()).collect()
}

fn as_values(tensors: Vec<Tensor>) -> Vec<Value> {
    tensors.into_iter().map(Value::from).collect()
}

/// A subgraph's outputs inside a traced closure, where a failure poisons them.
fn traced(n: &Call, graph: &Graph, inputs: Vec<Tensor>) -> Vec<Tensor> {
    let outputs = n.replay.run(graph, as_values(inputs));
    let outputs = outputs.and_then(|outputs| tensors(&outputs));
    outputs.unwrap_or_else(|error| vec![Tensor::scalar(0).fail(error); graph.outputs.len()])
}

fn scalar(x: &Tensor) -> Tensor {
    x.reshape([0usize; 0])
}

fn branch(n: &Call) -> Result<Vec<Value>> {
    let condition = scalar(n.input(0)?);
    let on_true = subgraph(n, "then_branch")?;
    let on_false = subgraph(n, "else_branch")?;
    if let Ok(known) = known::<bool>(&condition) {
        let chosen = if only(&known)? { on_true } else { on_false };
        return n.replay.run(chosen, Vec::new());
    }
    let run = |graph| traced(n, graph, Vec::new());
    let both = jit(|()| cond(&condition, || run(on_true), || run(on_false)));
    both.call(()).map(as_values).map_err(|error| {
        let why = "this branch's condition is not known while tracing, so both sides must run on \
                   these inputs, and give tensors of the same shapes";
        error.note(why)
    })
}

/// A `Loop` node. Its body takes the turn, the condition and the carried values, and gives the
/// condition, the carried values, and a row of each stacked output.
struct Loop<'a> {
    n: &'a Call<'a>,
    body: &'a Graph,
    count: Tensor,
    /// Where the node has none, the body's still end the loop, as in ONNX Runtime.
    condition: Tensor,
    carried: &'a [Value],
}

/// The turn, whether the loop goes on, and the carried values.
type State = (Tensor, Tensor, Vec<Tensor>);

fn repeat(n: &Call) -> Result<Vec<Value>> {
    let body = subgraph(n, "body")?;
    let carried = n.inputs.get(2..).unwrap_or(&[]);
    if body.outputs.len() <= carried.len() {
        return refuse("the loop's body has too few outputs");
    }
    let looped = Loop {
        n,
        body,
        count: n.optional(0)?.map_or(Tensor::scalar(i64::MAX), scalar),
        condition: n.optional(1)?.map_or(true.into(), scalar),
        carried,
    };
    // Inside a trace, `call` gives a failure back and leaves that trace as it was.
    let compiled = jit(|()| match n.replay.without_key(|| looped.compiled()) {
        Ok(results) => results,
        Err(error) => vec![Tensor::scalar(0).fail(error)],
    });
    match compiled.call(()) {
        Ok(results) => Ok(as_values(results)),
        Err(error) => looped.unrolled(error),
    }
}

impl Loop<'_> {
    fn stacks(&self) -> bool {
        self.body.outputs.len() > 1 + self.carried.len()
    }

    /// One turn, and its rows.
    fn turn(&self, (turn, condition, carried): State) -> (State, Vec<Tensor>) {
        let inputs = [vec![turn.clone(), condition], carried].concat();
        let mut outputs = traced(self.n, self.body, inputs);
        let rows = outputs.split_off(1 + self.carried.len());
        let condition = scalar(&outputs.remove(0));
        ((turn + 1, condition, outputs), rows)
    }

    fn compiled(&self) -> Result<Vec<Tensor>> {
        let carried = tensors(self.carried)?;
        let first = (Tensor::scalar(0i64), self.condition.clone(), carried);
        let count = known::<i64>(&self.count).ok();
        let count = count.as_deref().map(only).transpose()?;
        let Some(count) = count.filter(|&count| count <= MOST_COUNTED) else {
            if self.stacks() {
                return Err(
                    Error::mismatch("the number of this loop's outputs depends on data")
                        .help("export it with a fixed number of turns"),
                );
            }
            let goes_on = |(turn, condition, _): &State| condition & turn.less(&self.count);
            return Ok(while_loop(first, goes_on, |state| self.turn(state).0).2);
        };

        // A scan has a gradient, which a `while_loop` has not.
        let step = |state: State, ()| {
            if self.stacks() {
                let message = "the loop ended after {} turns, so its outputs have no fixed shape\n\
                               help: export it with a fixed number of turns";
                check(&state.1, message, &state.0);
                return self.turn(state);
            }
            let next = || self.turn(state.clone()).0;
            (cond(&state.1, next, || state.clone()), Vec::new())
        };
        let turns = Scan::new().length(size(count.max(0))?);
        let ((_, _, carried), stacked) = turns.apply(first, (), step);
        Ok([carried, stacked].concat())
    }

    /// `failure` says why it cannot stay a loop, and is the error if it cannot be unrolled either.
    fn unrolled(&self, failure: Error) -> Result<Vec<Value>> {
        let failure = failure
            .note("this loop cannot be unrolled either: its turns are many, or depend on data")
            .help("export a loop whose values are tensors that keep their shapes");
        let known_one = |x: &Tensor| match known::<i64>(x).as_deref() {
            Ok(&[value]) => Ok(value),
            _ => Err(failure.clone()),
        };
        let count = known_one(&self.count)?;
        let mut goes_on = known_one(&self.condition)? != 0;
        let mut carried = self.carried.to_vec();
        let mut rows = vec![Vec::new(); self.body.outputs.len() - 1 - carried.len()];
        let mut turn = 0;
        while goes_on && turn < count {
            if turn == MOST_UNROLLED {
                return Err(failure);
            }
            let counters = as_values(vec![Tensor::scalar(turn), true.into()]);
            let mut outputs = self.n.replay.run(self.body, [counters, carried].concat())?;
            let stacked = outputs.split_off(1 + self.carried.len());
            for (rows, row) in rows.iter_mut().zip(tensors(&stacked)?) {
                rows.push(row);
            }
            carried = outputs.split_off(1);
            goes_on = known_one(outputs[0].tensor()?)? != 0;
            turn += 1;
        }
        carried.extend(rows.into_iter().map(|rows| stack(rows, 0).into()));
        Ok(carried)
    }
}

fn scan_rows(n: &Call) -> Result<Vec<Tensor>> {
    let body = subgraph(n, "body")?;
    let mut first = tensors(&n.inputs)?;
    let states = first.len().checked_sub(n.count("num_scan_inputs")?);
    let Some(states) = states.filter(|&states| states <= body.outputs.len()) else {
        return refuse("the scan has too few inputs or outputs");
    };
    let setting = |name, index: usize| -> Result<i64> {
        Ok(n.ints(name)?
            .and_then(|it| it.get(index))
            .map_or(0, |&it| it))
    };
    let turned = |x: Tensor, direction| if direction == 0 { x } else { x.flip(0) };

    let mut xs = Vec::new();
    for (index, x) in first.split_off(states).into_iter().enumerate() {
        let along = axis(setting("scan_input_axes", index)?, x.rank())?;
        let rows = x.move_axis(along as isize, 0);
        xs.push(turned(rows, setting("scan_input_directions", index)?));
    }
    let step = |state: Vec<Tensor>, rows: Vec<Tensor>| {
        let mut outputs = traced(n, body, [state, rows].concat());
        let rows = outputs.split_off(states);
        (outputs, rows)
    };
    let (mut results, ys) = n.replay.without_key(|| scan(first, xs, step));
    for (index, y) in ys.into_iter().enumerate() {
        let along = axis(setting("scan_output_axes", index)?, y.rank())?;
        let rows = turned(y, setting("scan_output_directions", index)?);
        results.push(rows.move_axis(0, along as isize));
    }
    Ok(results)
}
