//! Einstein summation: parsing the subscripts, and contracting the operands pair by pair.

use super::layout::count;
use super::matrices::diagonal;
use super::products::Labelled;
use super::promote::{common, convert};
use super::reduce::{accumulate, reduce};
use super::{op, refuse};
use crate::{DType, Result, Tensor};
use std::collections::BTreeMap;
use traxel_ir::{Dims, ReduceOp, dims_except};

/// A letter's label is its code point. The `i`th last axis under `...` has this plus `i`.
const ELLIPSIS: usize = char::MAX as usize + 1;

const SYNTAX: &str =
    "write a letter for each axis, and `...` at most once in a term: \"...ij,jk->...ik\"";

fn show(label: usize) -> String {
    char::from_u32(label as u32).map_or("an axis under `...`".into(), |c| format!("label `{c}`"))
}

/// The labels of a term, whose `...` covers as many axes as `covered` gives for its letters.
fn labels(term: &str, covered: impl FnOnce(usize) -> usize) -> Result<Dims> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let letters = || before.chars().chain(after.chars());
    if let Some(bad) = letters().find(|c| !c.is_alphabetic()) {
        return refuse(format!("unexpected `{bad}` in the term `{term}`"), SYNTAX);
    }
    let covered = if term.contains("...") {
        covered(letters().count())
    } else {
        0
    };
    let hidden = (ELLIPSIS..ELLIPSIS + covered).rev();
    Ok(before
        .chars()
        .map(|c| c as usize)
        .chain(hidden)
        .chain(after.chars().map(|c| c as usize))
        .collect())
}

/// The labels of each operand and of the result.
fn parse(subscripts: &str, operands: &[&Tensor]) -> Result<(Vec<Dims>, Dims)> {
    let text: String = subscripts.split_whitespace().collect();
    let (terms, output) = text
        .split_once("->")
        .map_or((&*text, None), |(a, b)| (a, Some(b)));
    let terms: Vec<_> = terms.split(',').collect();
    if terms.len() != operands.len() {
        let problem = format!(
            "`{text}` has {} terms for {} operands",
            terms.len(),
            operands.len()
        );
        return refuse(
            problem,
            "write one term for each operand, with commas between them",
        );
    }
    let mut inputs = Vec::new();
    for (term, operand) in terms.iter().zip(operands) {
        let labels = labels(term, |letters| operand.rank().saturating_sub(letters))?;
        if labels.len() != operand.rank() {
            return refuse(
                format!("the term `{term}` does not fit {}", operand.ty()),
                SYNTAX,
            );
        }
        inputs.push(labels);
    }
    let mut all: Vec<_> = inputs.iter().flatten().copied().collect();
    all.sort_unstable();
    let covered = all
        .last()
        .map_or(0, |&last| (last + 1).saturating_sub(ELLIPSIS));
    let Some(output) = output else {
        let once = all
            .chunk_by(|a, b| a == b)
            .filter(|run| run.len() == 1 && run[0] < ELLIPSIS);
        return Ok((
            inputs,
            labels("...", |_| covered)?
                .into_iter()
                .chain(once.map(|run| run[0]))
                .collect(),
        ));
    };
    let output = labels(output, |_| covered)?;
    for (i, label) in output.iter().enumerate() {
        if !all.contains(label) || output[..i].contains(label) {
            let problem = format!("the result of `{text}` cannot have {} there", show(*label));
            return refuse(
                problem,
                "after `->`, write labels of the operands, each at most once",
            );
        }
    }
    Ok((inputs, output))
}

/// The size of each label. An axis of size 1 stretches to match another operand's.
fn measure(operands: &[&Tensor], inputs: &[Dims]) -> Result<BTreeMap<usize, usize>> {
    let mut sizes = BTreeMap::new();
    for (operand, labels) in operands.iter().zip(inputs) {
        for (axis, (&label, &size)) in labels.iter().zip(operand.shape().iter()).enumerate() {
            let known = sizes.entry(label).or_insert(1);
            let (other, fits) = match labels[..axis].iter().position(|&other| other == label) {
                Some(twin) => (operand.shape()[twin], operand.shape()[twin] == size),
                None => (*known, *known == size || *known == 1 || size == 1),
            };
            if !fits {
                let problem = format!("{} has both size {other} and size {size}", show(label));
                return refuse(problem, "axes with one label must have one size");
            }
            if size != 1 {
                *known = size;
            }
        }
    }
    Ok(sizes)
}

fn without(labels: &[usize], axes: &[usize]) -> Dims {
    dims_except(labels.len(), axes)
        .iter()
        .map(|&axis| labels[axis])
        .collect()
}

/// Takes diagonals until no label stands twice.
fn distinct(tensor: Tensor, labels: Dims) -> Result<(Tensor, Dims)> {
    let twin = |j: usize| {
        labels[..j]
            .iter()
            .position(|&other| other == labels[j])
            .map(|i| [i, j])
    };
    let Some(axes) = (0..labels.len()).find_map(twin) else {
        return Ok((tensor, labels));
    };
    let mut left = without(&labels, &axes);
    left.push(labels[axes[0]]);
    distinct(diagonal(&tensor, axes, 0)?, left)
}

/// Sums over the labels that are not `needed`.
fn summed(term: &Labelled, needed: impl Fn(usize) -> bool) -> Result<Labelled> {
    let axes: Dims = (0..term.labels.len())
        .filter(|&axis| !needed(term.labels[axis]))
        .collect();
    let tensor = match term.tensor.dtype() {
        DType::Bool => reduce(ReduceOp::Max, &term.tensor, &axes)?,
        _ => accumulate(ReduceOp::Sum, &term.tensor, &axes)?,
    };
    Ok(Labelled {
        tensor,
        labels: without(&term.labels, &axes),
    })
}

fn evaluate(subscripts: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (inputs, output) = parse(subscripts, operands)?;
    let sizes = measure(operands, &inputs)?;
    let kind = common(operands);
    let mut terms = Vec::new();
    for (operand, labels) in operands.iter().zip(inputs) {
        let (tensor, labels) = distinct(convert(operand, kind)?, labels)?;
        terms.push(Labelled::squeezed(&tensor, &labels, |label| {
            sizes[&label] != 1
        })?);
    }
    let needed = |terms: &[Labelled], except: [usize; 2], label| {
        let elsewhere =
            |(i, term): (usize, &Labelled)| !except.contains(&i) && term.axis(label).is_some();
        output.contains(&label) || terms.iter().enumerate().any(elsewhere)
    };
    for i in 0..terms.len() {
        terms[i] = summed(&terms[i], |label| needed(&terms, [i, i], label))?;
    }
    // Greedily, the pair whose product frees the most memory, and outer products last.
    let cost = |terms: &[Labelled], [i, j]: [usize; 2]| {
        let x = &terms[i];
        let y = &terms[j];
        let new: Dims = y
            .labels
            .iter()
            .copied()
            .filter(|&label| x.axis(label).is_none())
            .collect();
        let kept = x
            .labels
            .iter()
            .chain(&new)
            .filter(|&&label| needed(terms, [i, j], label));
        let size = count(&kept.map(|label| sizes[label]).collect::<Dims>());
        (
            new.len() == y.labels.len(),
            size as i128 - (x.tensor.size() + y.tensor.size()) as i128,
        )
    };
    loop {
        let pairs = (0..terms.len()).flat_map(|j| (0..j).map(move |i| [i, j]));
        let Some([i, j]) = pairs.min_by_key(|&pair| cost(&terms, pair)) else {
            return terms[0].arranged(&output);
        };
        terms[i] = terms[i].times(&terms[j], |label| needed(&terms, [i, j], label))?;
        terms.remove(j);
    }
}

/// Einstein summation with NumPy's subscripts: `einsum("bqd,bkd->bqk", [&q, &k])`.
///
/// It takes any number of operands, `...` for axes that broadcast, and a label repeated in one
/// term for a diagonal. Without `->`, the result has the labels that stand once, in order.
///
/// ```
/// use traxel::{Tensor, einsum};
///
/// let x = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
/// assert_eq!(einsum("ij,kj->ik", [&x, &x]).to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
/// assert_eq!(einsum("ii", [&x]).item::<f32>()?, 5.0);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn einsum(subscripts: &str, operands: impl IntoIterator<Item: Into<Tensor>>) -> Tensor {
    let operands: Vec<Tensor> = operands.into_iter().map(Into::into).collect();
    let operands: Vec<_> = operands.iter().collect();
    op("einsum", &operands, || evaluate(subscripts, &operands))
}
