//! Matrix products and their relatives, all by way of operands whose axes have labels.

use super::arguments::resolve_axes;
use super::binary::binary;
use super::layout::{common_shape, reshape, sizes, transpose};
use super::promote::{cast, common, convert};
use super::{IntoAxes, emit, op, refuse};
use crate::{DType, Precision, Result, Tensor, trace, with_precision};
use traxel_ir::{BinaryOp, Dims, Dot, Op};

/// A tensor with a different label on each axis.
pub(super) struct Labelled {
    pub tensor: Tensor,
    pub labels: Dims,
}

impl Labelled {
    pub fn axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&other| other == label)
    }

    /// Without the axes of size 1 whose labels are `stretched` by another operand.
    pub(super) fn squeezed(
        tensor: &Tensor,
        labels: &[usize],
        stretched: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let stays = |&axis: &usize| tensor.shape()[axis] != 1 || !stretched(labels[axis]);
        let kept: Dims = (0..labels.len()).filter(stays).collect();
        let labels = kept.iter().map(|&axis| labels[axis]).collect();
        Ok(Labelled {
            tensor: reshape(tensor, &sizes(tensor, &kept))?,
            labels,
        })
    }

    /// The product, summed over the labels that both have and that are not `needed` later.
    pub(super) fn times(
        &self,
        other: &Labelled,
        needed: impl Fn(usize) -> bool,
    ) -> Result<Labelled> {
        let mut dot = Dot::default();
        let mut labels = Dims::new();
        for (i, &label) in self.labels.iter().enumerate() {
            let Some(j) = other.axis(label) else { continue };
            let pairs = if needed(label) {
                &mut dot.batch
            } else {
                &mut dot.contract
            };
            pairs[0].push(i);
            pairs[1].push(j);
            labels.extend(needed(label).then_some(label));
        }
        for (side, operand) in [self, other].into_iter().enumerate() {
            labels.extend(
                dot.free(side, operand.labels.len())
                    .iter()
                    .map(|&i| operand.labels[i]),
            );
        }
        Ok(Labelled {
            tensor: product(dot, &self.tensor, &other.tensor)?,
            labels,
        })
    }

    /// The tensor with its axes in the order of `labels`.
    pub(super) fn arranged(&self, labels: &[usize]) -> Result<Tensor> {
        transpose(
            &self.tensor,
            &labels
                .iter()
                .filter_map(|&l| self.axis(l))
                .collect::<Dims>(),
        )
    }
}

/// The primitive, in the operands' common type.
fn product(dot: Dot, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let kind = common(&[x, y]);
    let dot = Op::Dot(
        Dot {
            precision: trace::precision(),
            ..dot
        }
        .into(),
    );
    if kind.0 == DType::Bool {
        return cast(
            &emit(dot, &[&cast(x, DType::F32)?, &cast(y, DType::F32)?])?,
            DType::Bool,
        );
    }
    emit(dot, &[&convert(x, kind)?, &convert(y, kind)?])
}

fn pair(x: &Tensor, i: usize, y: &Tensor, j: usize) -> Result<()> {
    let m = x.shape()[i];
    let n = y.shape()[j];
    if m == n {
        return Ok(());
    }
    refuse(
        format!("cannot contract an axis of size {m} with one of size {n}"),
        format!(
            "axis {i} of the first must match axis {j} of the second; one may need transposing"
        ),
    )
}

fn contract(x: &Tensor, left: &[usize], y: &Tensor, right: &[usize]) -> Result<Tensor> {
    left.iter()
        .zip(right)
        .try_for_each(|(&i, &j)| pair(x, i, y, j))?;
    product(
        Dot {
            contract: [left.into(), right.into()],
            ..Dot::default()
        },
        x,
        y,
    )
}

fn matmul(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    if x.rank() == 0 || y.rank() == 0 {
        return refuse("a scalar has no matrix product", "scale with `*`");
    }
    let i = x.rank() - 1;
    let j = y.rank().saturating_sub(2);
    if x.rank() == 1 || y.rank() <= 2 {
        return contract(x, &[i], y, &[j]);
    }
    pair(x, i, y, j)?;
    let batch = common_shape([&x.shape()[..i - 1], &y.shape()[..j]])?;
    let [rows, columns, inner] = [0, 1, 2].map(|offset| batch.len() + offset);
    let label = |t: &Tensor, matrix: [usize; 2]| {
        let labels: Dims = (rows + 2 - t.rank()..rows).chain(matrix).collect();
        Labelled::squeezed(t, &labels, |label| {
            batch.get(label).is_some_and(|&size| size != 1)
        })
    };
    let result = label(x, [rows, inner])?.times(&label(y, [inner, columns])?, |l| l != inner)?;
    result.arranged(&(0..inner).collect::<Dims>())
}

/// How [`Tensor::matmul_with`] computes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct ProductOptions {
    precision: Option<Precision>,
    dtype: Option<DType>,
}

impl ProductOptions {
    /// The defaults, with which it computes as [`Tensor::matmul`] does.
    pub fn new() -> Self {
        Self::default()
    }

    /// The matmul's precision, in place of that of [`with_precision`](crate::with_precision) or of
    /// the process.
    pub fn precision(self, precision: Precision) -> Self {
        Self {
            precision: Some(precision),
            ..self
        }
    }

    /// A wider type for the sums and the result: JAX's `preferred_element_type`. For 16-bit floats
    /// the default precision is then their own, which also rounds the gradient's factors.
    pub fn dtype(self, dtype: DType) -> Self {
        Self {
            dtype: Some(dtype),
            ..self
        }
    }
}

fn matmul_with(x: &Tensor, y: &Tensor, options: &ProductOptions) -> Result<Tensor> {
    let kind = common(&[x, y]);
    let own = kind.0;
    let dtype = options.dtype.unwrap_or(kind.0);
    if crate::promote_types(own, dtype) != dtype {
        return refuse(
            format!("a product of {own} cannot give {dtype}"),
            "name a type that is at least as wide, or cast the result",
        );
    }
    let precision = options.precision.unwrap_or(match own {
        _ if own == dtype => trace::precision(),
        DType::Bf16 => Precision::Bf16,
        DType::F16 => Precision::Tf32,
        _ => trace::precision(),
    });
    // An accelerator is given the operands as they were before this.
    let widened = |x| convert(&convert(x, kind)?, (dtype, kind.1 && own == dtype));
    with_precision(precision, || matmul(&widened(x)?, &widened(y)?))
}

impl Tensor {
    /// The matrix product over the last two axes, like Python's `@`. The axes before them
    /// broadcast, and a vector stands for a row on the left or a column on the right.
    ///
    /// In a traced function, the product of a [`softmax`](crate::nn::softmax) of scores with values
    /// becomes one call of attention, which stores no scores. [`Tensor::matmul_with`] never does.
    ///
    /// ```
    /// use traxel::Tensor;
    ///
    /// let matrix = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
    /// let vector = Tensor::from(vec![10f32, 1.0]);
    /// assert_eq!(matrix.matmul(&vector).to_vec::<f32>()?, [12.0, 34.0]);
    /// assert_eq!(matrix.matmul(&matrix).to_vec::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        if let Some(attention) = crate::nn::written_attention(self, other) {
            return attention;
        }
        super::plain_op("matmul", &[self, other], || matmul(self, other))
    }

    /// [`Tensor::matmul`], with a precision of its own or a result of a wider type.
    #[track_caller]
    pub fn matmul_with(&self, other: &Tensor, options: &ProductOptions) -> Tensor {
        op("matmul_with", &[self, other], || {
            matmul_with(self, other, options)
        })
    }

    /// NumPy's `dot`: sums over this one's last axis and the other's last but one, or its only one.
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Tensor {
        op("dot", &[self, other], || {
            match (self.rank(), other.rank()) {
                (0, _) | (_, 0) => binary(BinaryOp::Mul, self, other),
                (m, n) => contract(self, &[m - 1], other, &[n.saturating_sub(2)]),
            }
        })
    }

    /// The matrix of the products of each element of this with each of `other`.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Tensor {
        op("outer", &[self, other], || {
            let column = reshape(self, &[self.size(), 1])?;
            binary(BinaryOp::Mul, &column, &reshape(other, &[other.size()])?)
        })
    }

    /// Sums products over `axes` paired with `other_axes`. This one's other axes come first.
    #[track_caller]
    pub fn tensordot(
        &self,
        other: &Tensor,
        axes: impl IntoAxes,
        other_axes: impl IntoAxes,
    ) -> Tensor {
        op("tensordot", &[self, other], || {
            let left = resolve_axes(&axes, self.rank())?;
            let right = resolve_axes(&other_axes, other.rank())?;
            if left.len() != right.len() {
                let problem = format!("cannot pair {} axes with {}", left.len(), right.len());
                return refuse(problem, "give as many axes of one tensor as of the other");
            }
            contract(self, &left, other, &right)
        })
    }
}
