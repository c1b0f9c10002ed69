//! An op whose meaning is a program, and which a target may have a faster way to compute.

use crate::{Library, Manual, Precision, Program, ReduceOp, Sharding, Window};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A call of `body`. Whatever knows nothing of its `kind` can put the body in its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// What printed programs and errors call it.
    pub name: &'static str,
    /// What the body computes.
    pub kind: CallKind,
    /// Its meaning, in other ops.
    pub body: Arc<Program>,
}

/// What a [`Call`]'s body computes. From `Sharded` on, any leading axes are a batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CallKind {
    /// Anything.
    Plain,
    /// What the target's kernel of the call's name does. Lowering makes these.
    Kernel(Arc<KernelCall>),
    /// What the library's function of the call's name does. Lowering makes these.
    Library(Arc<Library>),
    /// What the devices of a mesh come to, each by itself. Partitioning makes these.
    Manual(Arc<Manual>),
    /// The same, as a user's `shard_map`. Only a fresh trace has one: any rewrite of its body makes
    /// it `Plain`.
    ShardMap(Arc<Manual>),
    /// `(ends, first, second)`: a matmul for each group of rows, or one of its transposes.
    Ragged(Ragged),
    /// `(x)`: itself, with its last `rank` axes laid out so.
    Sharded { sharding: Sharding, rank: usize },
    /// `(x)`, whose last axes are the mesh's and then a block's `rank`. Along each axis of the mesh
    /// that the sharding does not use, the blocks are equal, and only the first is kept.
    FirstCopy { sharding: Sharding, rank: usize },
    /// `(x)`: the `i32` positions of the largest along the last axis, from the largest down.
    TopK,
    /// `(x)`: running totals along the axis that has `after` others after it.
    Running {
        op: ReduceOp,
        after: usize,
        reverse: bool,
    },
    /// `(x)`, along the last axis, or its logarithm.
    Softmax { log: bool },
    /// `(queries, keys, values, mask) -> (result, logs)`, where `logs` is the logarithm of each
    /// query's sum of powers, and has no derivative. The mask is of bools, or of `f32`s that are
    /// added to the scores. Keys and values may have size 1 along the
    /// batch's last axis, and then a group of heads shares them. If it `drops`, a fifth operand
    /// flags the shares that are kept, and the others count as 0.
    Attention { drops: bool, scoring: Scoring },
    /// `(queries, keys, values, mask, result, logs, tangents...)`: the tangent of attention's
    /// result, from those of its first three or four operands. If `transposed`, it gives
    /// their cotangents from the result's. If it `drops`, the flags come after `logs`.
    AttentionTangent {
        drops: bool,
        scoring: Scoring,
        transposed: bool,
    },
    /// `(x, tangent)`: the tangent of a pool of extremes along the two axes before the last. If
    /// `transposed`, it gives the cotangent of `x` from the pool's.
    PoolTangent {
        op: ReduceOp,
        windows: Box<[Window; 2]>,
        transposed: bool,
    },
    /// `(codes, scales, offsets, x)`: the rows of `x` times a quantised matrix, or times its
    /// transpose. The tracer's `Quantized` describes the arrays. The offsets may be left out.
    Quantized {
        has_offsets: bool,
        transposed: bool,
        precision: Precision,
    },
    /// A routine on the matrices in the last two axes, of 32 bits or more.
    Linalg(Routine),
}

/// How attention's products become scores, before any mask. The default divides by `√size`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scoring {
    /// Each is the bits of an `f64`, so that programs can be compared.
    scale: Option<u64>,
    soft_cap: Option<u64>,
}

impl Scoring {
    /// With another factor, and with `cap * tanh(score / cap)` after it.
    pub fn new(scale: Option<f64>, soft_cap: Option<f64>) -> Scoring {
        Scoring {
            scale: scale.map(f64::to_bits),
            soft_cap: soft_cap.map(f64::to_bits),
        }
    }

    /// The factor, if it is not the usual one.
    pub fn scale(self) -> Option<f64> {
        self.scale.map(f64::from_bits)
    }

    /// The factor for keys of this size.
    pub fn factor(self, size: usize) -> f64 {
        self.scale().unwrap_or((size as f64).sqrt().recip())
    }

    /// The soft cap, which is positive.
    pub fn soft_cap(self) -> Option<f64> {
        self.soft_cap.map(f64::from_bits)
    }
}

/// A ragged matmul. Its first operand is `i32[groups]`, with at least one group: the row after
/// each group's last. Those never fall, and never pass the number of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ragged {
    /// Which array it gives, from the two others.
    pub role: RaggedRole,
    /// The precision of its matmuls.
    pub precision: Precision,
}

/// One of the three arrays of a ragged matmul. Rows that are in no group count as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RaggedRole {
    /// `[rows, inputs]`.
    Input,
    /// `[groups, inputs, outputs]`.
    Weights,
    /// `[rows, outputs]`.
    Output,
}

impl RaggedRole {
    /// The two arrays that this one is computed from, in order.
    pub fn operands(self) -> [RaggedRole; 2] {
        match self {
            RaggedRole::Input => [RaggedRole::Output, RaggedRole::Weights],
            RaggedRole::Weights => [RaggedRole::Input, RaggedRole::Output],
            RaggedRole::Output => [RaggedRole::Input, RaggedRole::Weights],
        }
    }
}

/// How a kernel is called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelCall {
    /// What the kernel gets as its last operand.
    pub settings: Vec<u64>,
    /// The positions of an operand and of a result with as many like elements, which may take over
    /// its memory.
    pub overwrites: Vec<[usize; 2]>,
}

/// A routine of linear algebra. The tracer gives the factorisations their derivatives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Routine {
    /// `(hermitian) -> lower`. The lower triangle is all NaN unless it is positive definite.
    Cholesky,
    /// `(a, b) -> x`.
    Solve(Solve),
    /// `(a, b)`: the lower triangle of the product of theirs, or of `a`'s transpose and `b`'s.
    LowerProduct { transposed: bool },
    /// `(a) -> (factors, rows)`. Row `i` of `l u` is row `rows[i]` of `a`, and `l`'s ones are left
    /// out.
    Lu,
    /// `(tall) -> (q, r)`, with `r` square.
    Qr,
    /// `(hermitian) -> (ascending values, vectors)`, or the values alone.
    Eigh { vectors: bool },
    /// `(tall) -> (descending values, u, v)`, with `v` square, or the values alone.
    Svd { vectors: bool },
}

/// The system `a x = b`, of which only one triangle of `a` is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Solve {
    /// Which triangle, as it is stored.
    pub lower: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit: bool,
    /// Whether `a`'s transpose stands in its place.
    pub transposed: bool,
    /// Whether the system is `x a = b`.
    pub right: bool,
}

impl Routine {
    /// With no more rows and columns than this, only the bodies of `Eigh` and `Svd` have a loop.
    pub const TINY: usize = 8;
}

impl CallKind {
    /// With fewer queries than this, as in decoding, attention's scores are smaller than its keys.
    /// So plain ops are better than a call for which those are widened or repeated.
    pub const FEW_QUERIES: usize = 8;

    /// If the call is linear in its later operands: how many come before those, and its transpose.
    pub fn linear(&self) -> Option<(usize, CallKind)> {
        match *self {
            CallKind::Sharded { .. } => Some((0, self.clone())),
            CallKind::Running {
                op: op @ ReduceOp::Sum,
                after,
                reverse,
            } => Some((
                0,
                CallKind::Running {
                    op,
                    after,
                    reverse: !reverse,
                },
            )),
            CallKind::AttentionTangent {
                drops,
                scoring,
                transposed,
            } => Some((
                6 + usize::from(drops),
                CallKind::AttentionTangent {
                    drops,
                    scoring,
                    transposed: !transposed,
                },
            )),
            CallKind::PoolTangent {
                op,
                ref windows,
                transposed,
            } => {
                let windows = windows.clone();
                let transposed = !transposed;
                Some((
                    1,
                    CallKind::PoolTangent {
                        op,
                        windows,
                        transposed,
                    },
                ))
            }
            CallKind::Quantized {
                has_offsets,
                transposed,
                precision,
            } => Some((
                2 + usize::from(has_offsets),
                CallKind::Quantized {
                    has_offsets,
                    transposed: !transposed,
                    precision,
                },
            )),
            CallKind::Linalg(Routine::Solve(solve)) => {
                let transposed = Solve {
                    transposed: !solve.transposed,
                    ..solve
                };
                Some((1, CallKind::Linalg(Routine::Solve(transposed))))
            }
            CallKind::Linalg(Routine::LowerProduct { transposed }) => Some((
                1,
                CallKind::Linalg(Routine::LowerProduct {
                    transposed: !transposed,
                }),
            )),
            _ => None,
        }
    }
}
