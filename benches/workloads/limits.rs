//! What the machine can do at best, on all its cores: multiply and add, read, and update in place.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::Instant;

use pulp::{Arch, Simd, WithSimd};

/// Enough sums to keep every unit busy, which still fit the registers.
const SUMS: usize = 12;
const STEPS: usize = 1 << 20;
/// How many parts of an array are gone through side by side, as a kernel's operands are.
const STREAMS: usize = 4;

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The median seconds in which threads do `work` at once, each on its own of `parts`.
fn seconds<T: Send>(parts: Vec<T>, work: impl Fn(&mut T) + Sync) -> f64 {
    let barrier = Barrier::new(parts.len());
    let time = |mut part: T| {
        let mut round = |_| {
            barrier.wait();
            let start = Instant::now();
            work(&mut part);
            barrier.wait();
            start.elapsed().as_secs_f64()
        };
        Vec::from_iter((0..31).map(&mut round))
    };
    let mut times = std::thread::scope(|scope| {
        let all = Vec::from_iter(parts.into_iter().map(|part| scope.spawn(|| time(part))));
        Vec::from_iter(
            all.into_iter()
                .flat_map(|it| it.join().expect("no thread panics")),
        )
    });
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Gives the lanes of a vector.
struct Multiply(usize);

impl WithSimd for Multiply {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let factor = simd.splat_f32s(black_box(0.5));
        let mut sums = black_box([factor; SUMS]);
        for _ in 0..self.0 {
            for sum in &mut sums {
                *sum = simd.mul_add_f32s(factor, factor, *sum);
            }
        }
        black_box(sums);
        S::F32_LANES
    }
}

/// Operations on `f32` in a second. A multiply-add is two.
pub fn peak() -> f64 {
    let arch = Arch::new();
    let each = 2 * SUMS * STEPS * arch.dispatch(Multiply(0));
    let multiply = |_: &mut ()| _ = arch.dispatch(Multiply(STEPS));
    (each * threads()) as f64 / seconds(vec![(); threads()], multiply)
}

/// Bytes in a second, for an array of so many that is only read, or that is written too.
pub fn bandwidth(bytes: usize, writes: bool) -> f64 {
    let length = bytes / 64 / STREAMS / threads();
    let streams = |_| [(); STREAMS].map(|()| vec![[1u32; 16]; length]);
    let go_through = |[a, b, c, d]: &mut [Vec<[u32; 16]>; STREAMS]| {
        Arch::new().dispatch(
            #[inline(always)]
            || {
                let words = [a, b, c, d].map(|it| it.as_flattened_mut());
                let [a, b, c, d] = words;
                let all = a.iter_mut().zip(b).zip(c.iter_mut().zip(d));
                if writes {
                    all.for_each(|((a, b), (c, d))| [*a, *b, *c, *d] = [!*a, !*b, !*c, !*d]);
                } else {
                    black_box(all.fold(0, |sum, ((a, b), (c, d))| sum ^ *a ^ *b ^ *c ^ *d));
                }
            },
        );
    };
    let passes = 1 + usize::from(writes);
    (bytes * passes) as f64 / seconds((0..threads()).map(streams).collect(), go_through)
}
