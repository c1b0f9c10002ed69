//! Recurrent layers, as scans. The inputs of all steps are projected at once, before the loop.

use super::elementwise::activation;
use super::{Op, several};
use crate::call::{Call, refuse};
use traxel_base::{DType, Result};
use traxel_tracer::{Scan, Tensor, stack};

pub fn ops() -> Vec<Op> {
    vec![
        several(
            "RNN(x, w, r, bias, lengths, h; activation_alpha, activation_beta, activations, clip, \
             direction, hidden_size, layout)",
            |n| recur(n, &["Tanh"], 1, plain),
        ),
        several(
            "GRU(x, w, r, bias, lengths, h; activation_alpha, activation_beta, activations, clip, \
             direction, hidden_size, layout, linear_before_reset)",
            |n| recur(n, &["Sigmoid", "Tanh"], 1, gated),
        ),
        several(
            "LSTM(x, w, r, bias, lengths, h, c, peepholes; activation_alpha, activation_beta, \
             activations, clip, direction, hidden_size, layout, input_forget)",
            |n| recur(n, &["Sigmoid", "Tanh", "Tanh"], 2, long_short),
        ),
    ]
}

/// A name, with its `alpha` and `beta`.
type Activation<'a> = (&'a str, Option<f64>, Option<f64>);

/// What the steps of one direction share.
struct Cell<'a> {
    n: &'a Call<'a>,
    /// `[size, gates * size]`.
    recurrent: Tensor,
    recurrent_bias: Tensor,
    peepholes: Option<Tensor>,
    activations: &'a [Activation<'a>],
}

/// The next state, from the state and a step's projected input. Its first array is the output.
type Rule = fn(&Cell, &[Tensor], &Tensor) -> Result<Vec<Tensor>>;

impl Cell<'_> {
    fn activate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        let (name, alpha, beta) = self.activations[which];
        activation(name, x, alpha, beta)
    }

    /// The same, after `clip`.
    fn gate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        match self.n.float("clip")? {
            Some(limit) => self.activate(which, &x.clip(-limit, limit)),
            None => self.activate(which, x),
        }
    }

    fn projected(&self, h: &Tensor) -> Tensor {
        h.matmul(&self.recurrent) + &self.recurrent_bias
    }
}

fn plain(cell: &Cell, state: &[Tensor], x: &Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![cell.gate(0, &(x + cell.projected(&state[0])))?])
}

fn gated(cell: &Cell, state: &[Tensor], x: &Tensor) -> Result<Vec<Tensor>> {
    let h = &state[0];
    let [x_update, x_reset, x_new] = x.split(-1);
    let [h_update, h_reset, h_new] = cell.projected(h).split(-1);
    let update = cell.gate(0, &(x_update + h_update))?;
    let reset = cell.gate(0, &(x_reset + h_reset))?;
    let remembered = if cell.n.flag("linear_before_reset")? {
        reset * h_new
    } else {
        let [_, _, weights] = cell.recurrent.split(-1);
        let [_, _, bias] = cell.recurrent_bias.split(-1);
        (reset * h).matmul(&weights) + bias
    };
    let new = cell.gate(1, &(x_new + remembered))?;
    Ok(vec![(1.0 - &update) * new + update * h])
}

fn long_short(cell: &Cell, state: &[Tensor], x: &Tensor) -> Result<Vec<Tensor>> {
    let [input, output, forget, new] = (x + cell.projected(&state[0])).split(-1);
    let peepholes = cell.peepholes.as_ref().map(|all| all.split::<3>(-1));
    let gate = |x: Tensor, peephole: usize, c: &Tensor| match &peepholes {
        Some(peepholes) => cell.gate(0, &(x + &peepholes[peephole] * c)),
        None => cell.gate(0, &x),
    };
    let input = gate(input, 0, &state[1])?;
    let forget = match cell.n.flag("input_forget")? {
        true => 1.0 - &input,
        false => gate(forget, 2, &state[1])?,
    };
    let c = forget * &state[1] + input * cell.gate(1, &new)?;
    let h = gate(output, 1, &c)? * cell.activate(2, &c)?;
    Ok(vec![h, c])
}

/// Those of all directions. Only an activation that has a parameter takes the next in the list.
fn activations<'a>(n: &'a Call, defaults: &[&'a str], count: usize) -> Result<Vec<Activation<'a>>> {
    let names = match n.texts("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => defaults.repeat(count),
    };
    if names.len() < defaults.len() * count {
        return refuse("there are too few activations");
    }
    let mut alphas = n.floats("activation_alpha")?.unwrap_or(&[]).iter();
    let mut betas = n.floats("activation_beta")?.unwrap_or(&[]).iter();
    let mut all = Vec::new();
    for name in names {
        let lowered = name.to_lowercase();
        let has_beta = ["affine", "hardsigmoid", "scaledtanh"].contains(&&*lowered);
        let has_alpha = has_beta || ["elu", "leakyrelu", "thresholdedrelu"].contains(&&*lowered);
        let alpha = has_alpha.then(|| alphas.next()).flatten();
        let beta = has_beta.then(|| betas.next()).flatten();
        all.push((name, alpha.map(|&it| it.into()), beta.map(|&it| it.into())));
    }
    Ok(all)
}

/// The outputs of all steps, and then each of the last state's `arrays`.
fn recur(n: &Call, defaults: &[&str], arrays: usize, rule: Rule) -> Result<Vec<Tensor>> {
    let is_batch_first = n.flag("layout")?;
    let batch_second = |x: &Tensor| match is_batch_first {
        true => x.swap_axes(0, 1),
        false => x.clone(),
    };
    let x = batch_second(n.input(0)?);
    let [_, batch, _] = x.dims();
    let [_, width, size] = n.input(2)?.dims();
    let are_reversed = match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false][..],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let activations = activations(n, defaults, are_reversed.len())?;

    let mut outputs = Vec::new();
    let mut lasts = Vec::new();
    for (direction, &is_reversed) in are_reversed.iter().enumerate() {
        let [input_bias, recurrent_bias] = match n.optional(3)? {
            Some(both) => both.index(direction).split(-1),
            None => [(); 2].map(|()| Tensor::zeros([width], x.dtype())),
        };
        let cell = Cell {
            n,
            recurrent: n.input(2)?.index(direction).t(),
            recurrent_bias,
            peepholes: n.optional(7)?.map(|all| all.index(direction)),
            activations: &activations[direction * defaults.len()..],
        };
        let mut first = Vec::new();
        for position in 5..5 + arrays {
            first.push(match n.optional(position)? {
                Some(given) => batch_second(given).index(direction),
                None => Tensor::zeros([batch, size], x.dtype()),
            });
        }
        let projected = x.matmul(&n.input(1)?.index(direction).t()) + input_bias;
        let (last, ys) = one_direction(&cell, rule, first, projected, is_reversed)?;
        outputs.push(ys);
        lasts.push(last);
    }

    let y = stack(outputs, 1);
    let mut results = vec![if is_batch_first { y.move_axis(2, 0) } else { y }];
    for array in 0..arrays {
        let directions = lasts.iter().map(|last: &Vec<Tensor>| &last[array]);
        results.push(batch_second(&stack(directions, 0)));
    }
    Ok(results)
}

/// The last state, and the outputs. Past an example's length its state stays, and it gives zeros.
fn one_direction(
    cell: &Cell,
    rule: Rule,
    first: Vec<Tensor>,
    projected: Tensor,
    is_reversed: bool,
) -> Result<(Vec<Tensor>, Tensor)> {
    let steps = Tensor::iota([projected.dim(0), 1, 1], 0, DType::I32);
    let lengths = cell.n.optional(4)?;
    let is_real = lengths.map(|lengths| steps.less(lengths.expand_dims(-1)));
    let step = |state: Vec<Tensor>, (x, is_real): (Tensor, Option<Tensor>)| {
        let next = rule(cell, &state, &x);
        let next = next.unwrap_or_else(|error| vec![x.fail(error); state.len()]);
        let Some(is_real) = is_real else {
            return (next.clone(), next[0].clone());
        };
        let kept = next
            .iter()
            .zip(state)
            .map(|(new, old)| is_real.select(new, old));
        (kept.collect(), is_real.select(&next[0], 0))
    };
    let scan = Scan::new().reverse(is_reversed);
    Ok(scan.apply(first, (projected, is_real), step))
}
