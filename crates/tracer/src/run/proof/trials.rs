//! The small case that proves each form. It gives only what every right answer has in common.

use crate::linalg::{self, bodies};
use crate::{DType, Result, Tensor, nn, trace, vjp};
use std::hash::{DefaultHasher, Hash, Hasher};
use traxel_ir::{Form, MaskKind, Program, Routine, Scoring, Source};

pub(super) struct Trial {
    /// Its results are `f64`.
    pub program: Program,
    pub operands: Vec<Tensor>,
    /// How far off each result may be, as a share of its length.
    pub tolerance: f64,
}

impl Trial {
    pub fn of(form: Form) -> Result<Trial> {
        match form {
            Form::Attention {
                dtype,
                head,
                mask,
                grouped,
                gradient,
            } => {
                let key_heads = if grouped { HEADS / 2 } else { HEADS };
                let arrays = [
                    noise(0, &[BATCH, POSITIONS, HEADS, head]),
                    noise(1, &[BATCH, POSITIONS, key_heads, head]),
                    noise(2, &[BATCH, key_heads, POSITIONS, head]),
                    noise(3, &[BATCH, POSITIONS, HEADS, head]),
                    noise(4, &[BATCH, 1, POSITIONS, POSITIONS]),
                    Tensor::new(&LENGTHS, [BATCH]),
                ];
                let tolerance = if dtype == DType::F16 { 1e-2 } else { 4e-2 };
                Trial::traced(arrays, tolerance, |it| attention(it, dtype, mask, gradient))
            }
            Form::Factorisation { dtype, routine, .. } => {
                let rows = if matches!(routine, Routine::Qr | Routine::Svd { .. }) {
                    24
                } else {
                    17
                };
                let parts = [0, 1].map(|seed| noise(seed, &[BATCH, rows, 17]));
                let tolerance = if dtype.real() == DType::F32 {
                    2e-4
                } else {
                    1e-11
                };
                Trial::traced(parts, tolerance, |parts| {
                    factorisation(parts, dtype, routine)
                })
            }
        }
    }

    fn traced<const N: usize>(
        arrays: [Tensor; N],
        tolerance: f64,
        f: impl FnOnce([Tensor; N]) -> Vec<Tensor>,
    ) -> Result<Trial> {
        let in_f64 = |y: Tensor| [y.real(), y.imag()].map(|part| part.cast(DType::F64));
        let f = |arrays| Vec::from_iter(f(arrays).into_iter().flat_map(in_f64));
        let closed = trace::trace(f, &trace::stand_ins(&arrays), &Source::default()).1?;
        Ok(Trial {
            operands: closed.operands(&arrays),
            program: closed.program,
            tolerance,
        })
    }
}

const BATCH: usize = 3;
const HEADS: usize = 4;
/// More than one of the library's blocks, and no whole number of them.
const POSITIONS: usize = 168;
const LENGTHS: [i32; BATCH] = [168, 77, 0];
const WINDOW: i32 = 12;

/// Numbers from -2 to 2, the same in every run.
fn noise(seed: u8, shape: &[usize]) -> Tensor {
    let number = |index: usize| {
        let mut hasher = DefaultHasher::new();
        (seed, index).hash(&mut hasher);
        (hasher.finish() % 4096) as f32 / 1024.0 - 2.0
    };
    Tensor::new(
        &Vec::from_iter((0..shape.iter().product()).map(number)),
        shape,
    )
}

/// Queries and keys lie as a projection gives them, and values as a cache does.
fn attention(arrays: [Tensor; 6], dtype: DType, mask: MaskKind, gradient: bool) -> Vec<Tensor> {
    let [queries, keys, values, cotangent, pattern, lengths] = arrays;
    let group = HEADS / keys.dim(2);
    let key = Tensor::arange(POSITIONS);
    let query = Tensor::arange(POSITIONS).expand_dims(-1);
    let lengths = lengths.reshape([BATCH, 1, 1, 1]);
    let rest = match mask {
        MaskKind::None | MaskKind::Causal => None,
        MaskKind::Window => Some((&key - &query).greater(-WINDOW)),
        MaskKind::Padding { .. } => Some(key.less(&lengths)),
        MaskKind::Bias { .. } => Some(pattern.greater(0) & query.less(&lengths)),
    };
    let causal = mask.is_causal().then(|| key.less_equal(&query));
    let mask = rest
        .into_iter()
        .chain(causal)
        .reduce(|rest, causal| rest & causal);

    let attend = |[queries, keys, values]: [Tensor; 3]| {
        let queries = queries.swap_axes(1, 2);
        let keys = keys.swap_axes(1, 2);
        if group == 1 {
            return nn::attend(
                [&queries, &keys, &values],
                mask.as_ref(),
                None,
                Scoring::default(),
            )
            .swap_axes(1, 2);
        }
        let grouped = queries.reshape([BATCH, HEADS / group, group, POSITIONS, queries.dim(-1)]);
        let mask = mask.as_ref().map(|mask| mask.expand_dims(-3));
        let y = nn::attend(
            [&grouped, &keys.expand_dims(2), &values.expand_dims(2)],
            mask.as_ref(),
            None,
            Scoring::default(),
        );
        y.reshape(queries.shape()).swap_axes(1, 2)
    };
    let arrays = [queries, keys, values].map(|x| x.cast(dtype));
    match gradient {
        true => vjp(attend, arrays).1(cotangent.cast(dtype)).into(),
        false => vec![attend(arrays)],
    }
}

/// The second matrix of the batch is singular, and for Cholesky's not positive definite.
fn factorisation(parts: [Tensor; 2], dtype: DType, routine: Routine) -> Vec<Tensor> {
    let [real, imag] = parts.map(|part| part.cast(dtype.real()));
    let a = if dtype.is_complex() {
        Tensor::complex(&real, &imag)
    } else {
        real
    };
    let is_second = Tensor::arange(BATCH).equal(1).reshape([BATCH, 1, 1]);
    let columns = Tensor::arange(a.dim(-1));
    let singular = (&is_second & columns.equal(5)).select(0, &a);
    let gram = |x: &Tensor| x.adjoint().matmul(x);
    match routine {
        Routine::Cholesky => {
            let shift = Tensor::eye(a.dim(-1), dtype) * is_second.select(-60, 20);
            vec![bodies::cholesky(&(gram(&a) + shift))]
        }
        Routine::Lu => {
            let (p, l, u) = linalg::lu(&singular);
            // Either measure of a complex pivot keeps `l` below the root of 2.
            vec![
                p.matmul(&l).matmul(&u),
                gram(&p),
                (l.abs() - 1.5).maximum(0),
            ]
        }
        Routine::Qr => {
            let [q, r] = bodies::qr(&singular);
            vec![q.matmul(&r), gram(&q), r.tril(-1)]
        }
        Routine::Eigh { vectors } => {
            let mut parts = bodies::eigh(&(&singular + singular.adjoint()), vectors);
            if let Some(v) = parts.pop_if(|_| vectors) {
                parts.extend([
                    (&v * parts[0].expand_dims(-2)).matmul(&v.adjoint()),
                    gram(&v),
                ]);
            }
            parts
        }
        Routine::Svd { vectors } => match &bodies::svd(&singular, vectors)[..] {
            [s, u, v] => vec![
                s.clone(),
                (u * s.expand_dims(-2)).matmul(&v.adjoint()),
                gram(v),
            ],
            values => values.into(),
        },
        Routine::Solve(_) | Routine::LowerProduct { .. } => Vec::new(),
    }
}
