//! Batches of factorisations, triangular systems and products in double precision, by `faer`.

mod factors;

use std::sync::OnceLock;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve;
use faer::traits::{ComplexField, math_utils::one};
use faer::{Accum, MatMut, MatRef, Par, c64};

use crate::{Factor, Kernel, Machine};

/// The multiplications that make one matrix worth several threads, and several matrices a task.
const SHARED_WORK: usize = 1 << 22;
const TASK_WORK: usize = 1 << 15;

crate::settings! {
    /// The elements' type.
    pub enum Number {
        F32,
        F64,
        C128,
    }
}

crate::settings! {
    /// What the IR's routine of the same name gives. The last three take no `f32`, in which
    /// `faer`'s QR drops too much of a column that is nearly dependent.
    pub enum Job {
        Cholesky,
        Solve,
        LowerProduct,
        Lu,
        Qr,
        Eigh,
        Svd,
    }
}

crate::settings! {
    /// A routine on each matrix of a batch.
    pub struct Linalg {
        pub job: Job,
        pub number: Number,
        /// That of the last operand's matrices.
        pub shape: [usize; 2],
        /// For a system or a product, 1 or 0: lower, unit, transposed, right.
        pub flags: [usize; 4],
    }
}

crate::settings! {
    /// `(left, right) -> [batch, rows, columns]`, all of this type. The factors' formats mean
    /// nothing.
    pub struct DoubleProduct {
        pub left: Factor,
        pub right: Factor,
        pub number: Number,
    }
}

/// An element, and its parts, as they are stored.
trait Entry: ComplexField<Real: Pod> + Pod {}

impl<T: ComplexField<Real: Pod> + Pod> Entry for T {}

type Routine = fn(&Linalg, Par, &[&[u8]], &mut [&mut [u8]]);

impl Kernel for Linalg {
    const NAME: &str = "traxel_linalg";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        use {Job::*, Number::*, factors::*};
        let routine: Routine = match (self.job, self.number) {
            (Cholesky, F32) => cholesky::<f32>,
            (Cholesky, F64) => cholesky::<f64>,
            (Cholesky, C128) => cholesky::<c64>,
            (Solve, F32) => solve::<f32>,
            (Solve, F64) => solve::<f64>,
            (Solve, C128) => solve::<c64>,
            (LowerProduct, F32) => lower_product::<f32>,
            (LowerProduct, F64) => lower_product::<f64>,
            (LowerProduct, C128) => lower_product::<c64>,
            (Lu, F32) => lu::<f32>,
            (Lu, F64) => lu::<f64>,
            (Lu, C128) => lu::<c64>,
            (Qr, F64) => qr::<f64>,
            (Qr, C128) => qr::<c64>,
            (Eigh, F64) => eigh::<f64>,
            (Eigh, C128) => eigh::<c64>,
            (Svd, F64) => svd::<f64>,
            (Svd, C128) => svd::<c64>,
            (Qr | Eigh | Svd, F32) => panic!("lowering widens these"),
        };
        let [rows, columns] = self.shape;
        let count = args[args.len() - 1].len() / (rows * columns * (4 << self.number as usize));
        let depth = if self.job == Solve {
            self.shape[self.flags[3]]
        } else {
            rows.min(columns)
        };
        let scales = self.number == C128 || matches!(self.job, Qr | Eigh | Svd);
        each(
            machine,
            [count, rows * columns * depth],
            scales,
            results,
            &|item, par, results| {
                let own = args
                    .iter()
                    .map(|all| &all[all.len() / count * item..][..all.len() / count]);
                routine(self, par, &Vec::from_iter(own), results);
            },
        );
    }
}

impl Kernel for DoubleProduct {
    const NAME: &str = "traxel_double_product";

    fn run(&self, machine: Machine, args: &[&[u8]], results: &mut [&mut [u8]]) {
        let product = if self.number == Number::C128 {
            Self::one::<c64>
        } else {
            Self::one::<f64>
        };
        let work = self.left.shape[0] * self.right.shape[0] * self.right.shape[1];
        each(
            machine,
            [self.left.batch.count(), work],
            false,
            results,
            &|item, par, results| {
                product(self, item, par, args, results[0]);
            },
        );
    }
}

impl DoubleProduct {
    fn one<T: Entry>(&self, item: usize, par: Par, args: &[&[u8]], result: &mut [u8]) {
        let [left, right] = [0, 1].map(|side| {
            let Factor {
                batch,
                shape: [rows, columns],
                strides,
                ..
            } = [self.left, self.right][side];
            let all: &[T] = &cast_slice(args[side])[batch.offset(item)..];
            match strides {
                [stride, 1] => MatRef::from_row_major_slice_with_stride(all, rows, columns, stride),
                [_, stride] => {
                    MatRef::from_column_major_slice_with_stride(all, rows, columns, stride)
                }
            }
        });
        let result = matrix_mut::<T>(result, right.ncols());
        matmul(result, Accum::Replace, left, right, one::<T>(), par);
    }
}

type Item<'a> = &'a (dyn Fn(usize, Par, &mut [&mut [u8]]) + Sync);

/// Runs `item` on each one's share of the results, given how many there are and the work of one.
/// Subnormal floats are slow, so they are kept only if it `scales` by tiny numbers, as `faer` does
/// in a norm or a complex quotient.
fn each(
    machine: Machine,
    [count, work]: [usize; 2],
    scales: bool,
    results: &mut [&mut [u8]],
    item: Item,
) {
    let mut shares = Vec::from_iter(results.iter_mut().map(|all| {
        let size = all.len() / count;
        all.chunks_mut(size)
    }));
    let mut items = (0..count).map(|index| {
        (
            index,
            Vec::from_iter(shares.iter_mut().flat_map(|it| it.next())),
        )
    });
    let suitably = |work: &mut dyn FnMut()| {
        if scales {
            machine.threads.with_subnormals(work)
        } else {
            work()
        }
    };
    let threads = machine.threads.count();
    if work >= SHARED_WORK && count < threads {
        // The user's own pool may be waiting for this program, and so may a task that the caller
        // would steal.
        static POOLS: [OnceLock<rayon::ThreadPool>; 2] = [const { OnceLock::new() }; 2];
        let build = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .expect("threads")
        };
        let mut all = || {
            items
                .by_ref()
                .for_each(|(index, mut own)| item(index, Par::rayon(0), &mut own))
        };
        let mut in_pool = || {
            POOLS[usize::from(scales)]
                .get_or_init(build)
                .install(&mut all)
        };
        return suitably(&mut || std::thread::scope(|scope| drop(scope.spawn(&mut in_pool))));
    }
    let size = TASK_WORK.div_ceil(work);
    let tasks = (0..count.div_ceil(size)).map(|_| Vec::from_iter(items.by_ref().take(size)));
    machine.each(tasks, |mut task| {
        suitably(&mut || {
            task.iter_mut()
                .for_each(|(index, own)| item(*index, Par::Seq, own))
        })
    });
}

fn matrix<T: Entry>(bytes: &[u8], columns: usize) -> MatRef<'_, T> {
    MatRef::from_row_major_slice(
        cast_slice(bytes),
        bytes.len() / size_of::<T>() / columns,
        columns,
    )
}

fn matrix_mut<T: Entry>(bytes: &mut [u8], columns: usize) -> MatMut<'_, T> {
    let rows = bytes.len() / size_of::<T>() / columns;
    MatMut::from_row_major_slice_mut(cast_slice_mut(bytes), rows, columns)
}

fn solve<T: Entry>(settings: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    let [lower, unit, transposed, right] = settings.flags.map(|flag| flag == 1);
    results[0].copy_from_slice(args[1]);
    let a = matrix::<T>(args[0], settings.shape[usize::from(right)]);
    let x = matrix_mut::<T>(results[0], settings.shape[1]);
    // `x a = b` is `aᵀ xᵀ = bᵀ`.
    let x = if right { x.transpose_mut() } else { x };
    let (a, lower) = if transposed != right {
        (a.transpose(), !lower)
    } else {
        (a, lower)
    };
    match (lower, unit) {
        (true, false) => triangular_solve::solve_lower_triangular_in_place(a, x, par),
        (true, true) => triangular_solve::solve_unit_lower_triangular_in_place(a, x, par),
        (false, false) => triangular_solve::solve_upper_triangular_in_place(a, x, par),
        (false, true) => triangular_solve::solve_unit_upper_triangular_in_place(a, x, par),
    }
}

fn lower_product<T: Entry>(settings: &Linalg, par: Par, args: &[&[u8]], results: &mut [&mut [u8]]) {
    use triangular::BlockStructure::{TriangularLower as Lower, TriangularUpper as Upper};
    let [a, b] = [0, 1].map(|side| matrix::<T>(args[side], settings.shape[1]));
    let (a, part) = if settings.flags[2] == 1 {
        (a.transpose(), Upper)
    } else {
        (a, Lower)
    };
    results[0].fill(0);
    let result = matrix_mut::<T>(results[0], settings.shape[1]);
    triangular::matmul(
        result,
        Lower,
        Accum::Replace,
        a,
        part,
        b,
        Lower,
        one::<T>(),
        par,
    );
}
