//! `vmap`: a function of one example, made to run on a batch of them.

use super::axes::{Axes, Division};
use super::leaves::{abandon, path};
use crate::trace::{self, Closed};
use crate::{Error, Result, Tree};
use std::fmt;
use std::sync::Arc;
use traxel_ir::{Program, Source};

/// Maps `f` over the leading axis of every leaf of its argument, with no loop.
///
/// What `f` captures is shared by all instances. [`Vmap`] has options.
///
/// ```
/// use traxel::{Tensor, vmap};
///
/// let row_dots = vmap(|(x, y): (Tensor, Tensor)| x.dot(&y));
/// let x = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
/// assert_eq!(row_dots((x.clone(), x)).to_vec::<f32>()?, [5.0, 25.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn vmap<A: Tree, O: Tree>(f: impl Fn(A) -> O) -> impl Fn(A) -> O {
    let map = Vmap::new(f);
    let source = trace::here();
    move |args| map.apply_at(&args, &source)
}

/// [`vmap`] with options.
///
/// ```
/// use traxel::{Tensor, Vmap};
///
/// // Map over the columns of the first argument, and share the second.
/// let dots = Vmap::new(|(x, y): (Tensor, Tensor)| x.dot(&y)).in_axes((1, None));
/// let x = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
/// let y = Tensor::from(vec![10f32, 1.0]);
/// assert_eq!(dots.apply((x, y)).to_vec::<f32>()?, [13.0, 24.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[must_use]
pub struct Vmap<F> {
    f: F,
    in_axes: Axes,
    out_axes: Axes,
    name: Option<Arc<str>>,
    size: Option<usize>,
}

impl<F> fmt::Debug for Vmap<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vmap")
            .field("in_axes", &self.in_axes)
            .field("out_axes", &self.out_axes)
            .field("axis_name", &self.name)
            .field("axis_size", &self.size)
            .finish_non_exhaustive()
    }
}

impl<F> Vmap<F> {
    /// Maps `f` over leading axes.
    pub fn new<A: Tree, O: Tree>(f: F) -> Self
    where
        F: Fn(A) -> O,
    {
        Vmap {
            f,
            in_axes: 0.into(),
            out_axes: 0.into(),
            name: None,
            size: None,
        }
    }

    /// The axis of each argument to map over.
    pub fn in_axes(self, axes: impl Into<Axes>) -> Self {
        Vmap {
            in_axes: axes.into(),
            ..self
        }
    }

    /// Where the mapped axis goes in each result. `None` is for one that all instances share.
    pub fn out_axes(self, axes: impl Into<Axes>) -> Self {
        Vmap {
            out_axes: axes.into(),
            ..self
        }
    }

    /// The name by which collectives such as [`psum`](crate::psum) refer to the mapped axis.
    pub fn axis_name(self, name: &str) -> Self {
        Vmap {
            name: Some(name.into()),
            ..self
        }
    }

    /// The number of instances, for when no argument is mapped.
    pub fn axis_size(self, size: usize) -> Self {
        Vmap {
            size: Some(size),
            ..self
        }
    }

    /// Applies the mapped function.
    #[track_caller]
    pub fn apply<A: Tree, O: Tree>(&self, args: A) -> O
    where
        F: Fn(A) -> O,
    {
        self.apply_at(&args, &trace::here())
    }

    fn apply_at<A: Tree, O: Tree>(&self, args: &A, source: &Source) -> O
    where
        F: Fn(A) -> O,
    {
        let division = match Division::new(("vmap", "argument"), &self.in_axes, args, self.size) {
            Ok(division) => division,
            Err(error) => return abandon(&self.f, args, error, source),
        };
        let (template, closed) = trace::mapped(self.name.as_ref(), division.size, || {
            trace::trace(&self.f, &division.instance(args), source)
        });
        let results = closed.and_then(|closed| {
            let batched = |closed: &Closed| self.batched(closed, &division, &template);
            let operands = closed.operands(args);
            let results = trace::call(&batched(&closed)?, operands.clone(), source)?;
            let results = trace::shaped_like(&template, Ok(results));
            trace::keep_digits(&results, &operands, || batched(&closed.in_f64()?));
            Ok(results)
        });
        results.unwrap_or_else(|error| crate::tree::failed(&template, error.at(source)))
    }

    /// The program of all the instances, with its results' axes where they were asked for.
    fn batched(&self, closed: &Closed, division: &Division, result: &impl Tree) -> Result<Program> {
        let size = division.size;
        let wanted = self.out_axes.of_results(result)?;
        let in_axes = closed.flags(None, division.axes.iter().copied());
        let (program, found) = trace::rewriting("vmap", || {
            traxel_transforms::vmap(&closed.program, size, self.name.as_deref(), &in_axes)
        })?;
        Program::build(program.param_types(), |b, params| {
            let results = b.inline(&program, params).into_iter().enumerate();
            let place = |(index, y)| match (found[index], wanted[index]) {
                (None, None) => Ok(y),
                (None, Some(to)) => Ok(b.repeat(y, to, size)),
                (Some(from), Some(to)) => Ok(b.move_axis(y, from, to)),
                (Some(_), None) => {
                    let name = path("result", result, index);
                    Err(
                        Error::mismatch(format!("`{name}` differs among vmap's instances"))
                            .note("out_axes gives it no axis")
                            .help("give it one, or combine the instances with `psum`"),
                    )
                }
            };
            results.map(place).collect()
        })
    }
}
