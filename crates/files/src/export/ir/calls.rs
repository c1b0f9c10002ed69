//! The kinds of call that a file holds, which are what lets a loaded function use the kernels.

use serde::{Deserialize, Serialize};
use std::sync::Arc;
use traxel_ir::{
    Call, CallKind, DType, Error, Program, ReduceOp, Result, Routine, Scoring, Type, Window,
};

/// Each variant is the `CallKind` of the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredCall {
    Plain,
    TopK,
    Running {
        op: ReduceOp,
        after: usize,
        reverse: bool,
    },
    Softmax {
        log: bool,
    },
    Attention,
    AttentionTangent {
        transposed: bool,
    },
    PoolTangent {
        op: ReduceOp,
        windows: [Window; 2],
        transposed: bool,
    },
    Linalg(Routine),
}

impl StoredCall {
    pub fn of(kind: &CallKind) -> Self {
        match *kind {
            // A file is for no particular machine or mesh, and a call's body is its meaning.
            CallKind::Plain
            | CallKind::Kernel(_)
            | CallKind::Library(_)
            | CallKind::Manual(_)
            | CallKind::Quantized { .. }
            | CallKind::ShardMap(_)
            | CallKind::Sharded { .. }
            | CallKind::FirstCopy { .. } => Self::Plain,
            CallKind::TopK => Self::TopK,
            CallKind::Running { op, after, reverse } => Self::Running { op, after, reverse },
            CallKind::Softmax { log } => Self::Softmax { log },
            CallKind::Attention {
                drops: false,
                scoring,
            } if scoring == Scoring::default() => Self::Attention,
            CallKind::AttentionTangent {
                drops: false,
                scoring,
                transposed,
            } if scoring == Scoring::default() => Self::AttentionTangent { transposed },
            // A file has no kind for a ragged matmul, or for attention with other options.
            CallKind::Attention { .. }
            | CallKind::AttentionTangent { .. }
            | CallKind::Ragged(_) => Self::Plain,
            CallKind::PoolTangent {
                op,
                ref windows,
                transposed,
            } => Self::PoolTangent {
                op,
                windows: **windows,
                transposed,
            },
            CallKind::Linalg(routine) => Self::Linalg(routine),
        }
    }

    pub fn read(self, body: Arc<Program>) -> Result<Call> {
        let scoring = Scoring::default();
        let (name, kind) = match self {
            Self::Plain => ("call", CallKind::Plain),
            Self::TopK => ("top_k", CallKind::TopK),
            Self::Running { op, after, reverse } => {
                ("running", CallKind::Running { op, after, reverse })
            }
            Self::Softmax { log } => ("softmax", CallKind::Softmax { log }),
            Self::Attention => (
                "attention",
                CallKind::Attention {
                    drops: false,
                    scoring,
                },
            ),
            Self::AttentionTangent { transposed } => (
                "attention_tangent",
                CallKind::AttentionTangent {
                    drops: false,
                    scoring,
                    transposed,
                },
            ),
            Self::PoolTangent {
                op,
                windows,
                transposed,
            } => {
                let kind = CallKind::PoolTangent {
                    op,
                    windows: windows.into(),
                    transposed,
                };
                ("pool_tangent", kind)
            }
            Self::Linalg(routine) => (routine_name(routine), CallKind::Linalg(routine)),
        };
        if !self.suits(&body.param_types(), &body.result_types()) {
            let title = format!("{name} has operands or results of another op");
            return Err(Error::mismatch(title));
        }
        Ok(Call { name, kind, body })
    }

    /// Whether there are as many operands, results and axes as the kind's rules take for granted.
    /// The typing rule of a call looks only at its body.
    fn suits(self, operands: &[Type], results: &[Type]) -> bool {
        let has = |counts: &[usize], result_count: usize, rank: usize| {
            counts.contains(&operands.len())
                && results.len() == result_count
                && operands[0].rank() >= rank
                && operands.iter().all(|x| x.rank() + 1 >= operands[0].rank())
        };
        match self {
            Self::Plain => true,
            Self::TopK => has(&[1], 1, 1) && results[0].dtype == DType::I32,
            Self::Running { after, .. } => {
                has(&[1], 1, after.saturating_add(1)) && operands == results
            }
            Self::Softmax { .. } => has(&[1], 1, 1) && operands == results,
            Self::Attention => has(&[4], 2, 2),
            Self::AttentionTangent { transposed: false } => has(&[9, 10], 1, 2),
            Self::AttentionTangent { transposed: true } => has(&[7], 3, 2) || has(&[7], 4, 2),
            Self::PoolTangent { .. } => has(&[2], 1, 3),
            Self::Linalg(routine) => match routine {
                Routine::Solve(_) | Routine::LowerProduct { .. } => has(&[2], 1, 2),
                Routine::Cholesky
                | Routine::Eigh { vectors: false }
                | Routine::Svd { vectors: false } => has(&[1], 1, 2),
                Routine::Lu | Routine::Qr | Routine::Eigh { vectors: true } => has(&[1], 2, 2),
                Routine::Svd { vectors: true } => has(&[1], 3, 2),
            },
        }
    }
}

fn routine_name(routine: Routine) -> &'static str {
    match routine {
        Routine::Cholesky => "cholesky",
        Routine::Solve(_) => "triangular_solve",
        Routine::LowerProduct { .. } => "lower_product",
        Routine::Lu => "lu",
        Routine::Qr => "qr",
        Routine::Eigh { .. } => "eigh",
        Routine::Svd { .. } => "svd",
    }
}
