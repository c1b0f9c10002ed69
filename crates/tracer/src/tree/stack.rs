//! Stacking trees of one structure into one tree, so that a loop can run over them.

use super::{Structure, Tree, leaves, rebuild, rooted_leaves};
use crate::{Error, Result, Tensor, trace};

/// One tree whose leaves have a new leading axis, with a row from each of `trees`.
///
/// This is how a deep model compiles its block once, however many layers it has: keep the layers
/// stacked, and [`scan`](crate::scan) over them. Each step gets one layer, with its static fields.
/// Frozen leaves stay frozen, and the gradient is a stacked tree too.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::{DType, Tensor, nn, random, scan, tree};
///
/// let keys = random::split::<8>(&random::key(0));
/// let layers = keys.map(|key| Dense::new(&key, 4, 4));
/// let stacked = tree::stack(&layers)?;
/// assert_eq!(stacked.weight.shape(), [8, 4, 4]);
///
/// let x = Tensor::ones([2, 4], DType::F32);
/// let (scanned, ()) = scan(x.clone(), stacked, |x, layer| (nn::gelu(&layer.forward(&x)), ()));
///
/// let mut unrolled = x;
/// for layer in &layers {
///     unrolled = nn::gelu(&layer.forward(&unrolled));
/// }
/// assert!((scanned - unrolled).abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// Stack once, outside the training step, since stacking copies the weights. A stacked leaf has one
/// more axis, so choose leaves by path and not by [rank](super::Mask::rank): a stacked bias is a
/// matrix.
///
/// # Errors
/// If `trees` is empty, a leaf is poisoned, or two trees differ in their structure, in a static
/// field, or in a leaf's shape or type. The error names the place.
#[track_caller]
pub fn stack<T: Tree>(trees: &[T]) -> Result<T> {
    reporting_here(|| {
        let Some(first) = trees.first() else {
            return Err(Error::mismatch("there are no trees to stack").help("pass at least one"));
        };
        let rows: Vec<Vec<&Tensor>> = trees.iter().map(leaves).collect();
        rows.iter().flatten().try_for_each(|leaf| leaf.check())?;
        for (index, other) in trees.iter().enumerate().skip(1) {
            check_alike(first, other, index)?;
        }
        let mut stacked = Vec::new();
        for position in 0..rows[0].len() {
            let leaf = crate::stack(rows.iter().map(|row| row[position]), 0);
            leaf.check()?;
            stacked.push(leaf);
        }
        Ok(rebuild(first, stacked))
    })
}

/// The trees that [`stack`] would join to give `tree`: one for each row of its leaves.
///
/// ```
/// use traxel::{Tensor, tree};
///
/// let stacked = (Tensor::from(vec![1, 2, 3]), Tensor::from(vec![10, 20, 30]));
/// let pairs = tree::unstack(&stacked)?;
/// assert_eq!(pairs.len(), 3);
/// assert_eq!(pairs[1].0.item::<i32>()?, 2);
/// assert_eq!(pairs[1].1.item::<i32>()?, 20);
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// # Errors
/// If `tree` has no leaves, a leaf is poisoned, or the leaves do not all have a leading axis of one
/// size. The error names the leaf.
#[track_caller]
pub fn unstack<T: Tree>(tree: &T) -> Result<Vec<T>> {
    reporting_here(|| {
        let count = count_rows(tree)?;
        let mut columns = Vec::new();
        for leaf in leaves(tree) {
            let rows = leaf.unstack(0);
            rows.iter().try_for_each(Tensor::check)?;
            columns.push(rows);
        }
        let row = |index: usize| rebuild(tree, columns.iter().map(|rows| rows[index].clone()));
        Ok((0..count).map(row).collect())
    })
}

/// Runs `f` with its ops and its error placed at the caller's line.
#[track_caller]
fn reporting_here<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    let source = trace::here();
    trace::at(source.clone(), f).map_err(|error| error.at(&source))
}

/// Fails unless `other`, the tree at `index`, can be stacked with the first.
fn check_alike<T: Tree>(first: &T, other: &T, index: usize) -> Result<()> {
    let title = || Error::mismatch(format!("cannot stack trees 0 and {index}, which differ"));
    if let Some(difference) = Structure::difference("tree", first, other) {
        let help = "build them alike: static fields, such as a layer's name, must be equal too";
        return Err(title().note(difference).help(help));
    }
    for ((path, wanted), found) in rooted_leaves("tree", first).into_iter().zip(leaves(other)) {
        let [wanted, found] = [wanted, found].map(Tensor::ty);
        if wanted != found {
            let note = format!("`{path}` is {wanted} in the first and {found} in the second");
            let help = "stack only layers of one shape and type, and apply the others separately";
            return Err(title().note(note).help(help));
        }
    }
    Ok(())
}

/// The size of the leading axis that all the leaves share.
fn count_rows(tree: &impl Tree) -> Result<usize> {
    let leaves = rooted_leaves("tree", tree);
    leaves.iter().try_for_each(|(_, leaf)| leaf.check())?;
    let refusal = |note: String| {
        Error::mismatch("cannot unstack the tree")
            .note(note)
            .help("give every leaf a leading axis of one size, as `tree::stack` does")
    };
    let Some((first_path, first)) = leaves.first() else {
        return Err(refusal("it has no leaves".into()));
    };
    for (path, leaf) in &leaves {
        let ty = leaf.ty();
        if leaf.rank() == 0 {
            return Err(refusal(format!("`{path}` is {ty}, which has no axis")));
        }
        if leaf.dim(0) != first.dim(0) {
            return Err(refusal(format!(
                "`{path}` is {ty}, but `{first_path}` is {}",
                first.ty()
            )));
        }
    }
    Ok(first.dim(0))
}
