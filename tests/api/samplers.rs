//! Every sampler against its distribution function, which is `statrs`' or a formula, out into both
//! tails.

use crate::common::start;
use statrs::distribution::{Beta, Binomial, ContinuousCDF, DiscreteCDF, Gamma, Poisson, StudentsT};
use statrs::function::erf::erfc;
use std::f64::consts::{PI, SQRT_2};
use traxel::DType::{self, *};
use traxel::random::{self, ChoiceOptions, Key};
use traxel::{Tensor, layers};

const DRAWS: usize = 1 << 18;
const FLOATS: [DType; 4] = [Bf16, F16, F32, F64];
/// A right sampler exceeds this deviance about once in 30 million comparisons.
const MOST_DEVIANCE: f64 = 30.0;

/// Whether so many hits are plausible among so many draws, by the ratio of likelihoods.
fn is_plausible(hits: usize, draws: usize, chance: f64) -> bool {
    let term = |count: usize, chance: f64| match count {
        0 => 0.0,
        _ => count as f64 * (count as f64 / (draws as f64 * chance.max(0.0))).ln(),
    };
    2.0 * (term(hits, chance) + term(draws - hits, 1.0 - chance)) < MOST_DEVIANCE
}

/// The distance from `x` to the next number of its type, on the side of `sign`.
fn gap(x: f64, sign: f64, dtype: DType) -> f64 {
    let (digits, least) = match dtype {
        Bf16 => (7, -126.0),
        F16 => (10, -14.0),
        F32 => (23, -126.0),
        F64 => (52, -1022.0),
        _ => return 1.0,
    };
    let beside = x + sign * x.abs() * 1e-12;
    (beside.abs().log2().floor().max(least) - f64::from(digits)).exp2()
}

/// Compares the counts below some draws, from the least to the greatest, with `cdf`. The draw `x`
/// stands for the numbers from `back` of a gap below it: a half if it was rounded to the nearest,
/// and 0 if it was rounded down.
#[track_caller]
fn follows(name: &str, drawn: &Tensor, back: f64, cdf: impl Fn(f64) -> f64) {
    let dtype = drawn.dtype();
    let sorted = drawn.flatten(0).sort(0).to_vec::<f64>().unwrap();
    let count = sorted.len();
    assert!(
        sorted[0].is_finite() && sorted[count - 1].is_finite(),
        "{name} in {dtype}"
    );
    let tails = [0, 3, 30, 300, 3000]
        .into_iter()
        .flat_map(|rank| [rank, count - 1 - rank]);
    for x in tails
        .chain((1..16).map(|part| part * count / 16))
        .map(|rank| sorted[rank])
    {
        let sides = [
            (
                sorted.partition_point(|&y| y < x),
                x - back * gap(x, -1.0, dtype),
            ),
            (
                sorted.partition_point(|&y| y <= x),
                x + (1.0 - back) * gap(x, 1.0, dtype),
            ),
        ];
        for (hits, edge) in sides {
            let expected = cdf(edge) * count as f64;
            assert!(
                is_plausible(hits, count, cdf(edge)),
                "{name} in {dtype}: {hits} draws are below {edge}, and {expected} should be"
            );
        }
    }
}

fn upper_tail(x: f64) -> f64 {
    erfc(x / SQRT_2) / 2.0
}

fn share(hits: Tensor) -> (usize, usize) {
    (hits.sum(..).item::<i32>().unwrap() as usize, hits.size())
}

#[track_caller]
fn happens(name: &str, hits: Tensor, chance: f64) {
    let (hits, draws) = share(hits);
    assert!(
        is_plausible(hits, draws, chance),
        "{name}: {hits} of {draws}, for a chance of {chance}"
    );
}

#[test]
fn the_comparison_sees_a_missing_tail_an_outlier_and_a_bias() {
    assert!(is_plausible(1030, 100_000, 0.01) && is_plausible(0, 100_000, 1e-5));
    assert!(!is_plausible(0, 100_000, 3e-4) && !is_plausible(1, 100_000, 1e-14));
    assert!(!is_plausible(51_000, 100_000, 0.5) && !is_plausible(5, 100, f64::NAN));
}

#[test]
fn those_with_no_parameter() {
    start();
    type Sampler = (
        &'static str,
        fn(&Key, [usize; 1], DType) -> Tensor,
        fn(f64) -> f64,
    );
    let samplers: [Sampler; 6] = [
        ("normal", random::normal, |x| upper_tail(-x)),
        ("exponential", random::exponential, |x| {
            -(-x.max(0.0)).exp_m1()
        }),
        ("gumbel", random::gumbel, |x| (-(-x).exp()).exp()),
        ("laplace", random::laplace, |x| {
            if x < 0.0 {
                x.exp() / 2.0
            } else {
                1.0 - (-x).exp() / 2.0
            }
        }),
        ("logistic", random::logistic, |x| 1.0 / (1.0 + (-x).exp())),
        ("cauchy", random::cauchy, |x| 0.5 + x.atan() / PI),
    ];
    for (seed, dtype) in (0..).zip(FLOATS) {
        let key = random::key(seed);
        for (name, draw, cdf) in samplers {
            // One in 100,000 is beyond the range of `f16`.
            let count = if (name, dtype) == ("cauchy", F16) {
                4000
            } else {
                DRAWS
            };
            follows(name, &draw(&key, [count], dtype), 0.5, cdf);
        }
        follows(
            "uniform",
            &random::uniform(&key, [DRAWS], dtype),
            0.0,
            |x| x.clamp(0.0, 1.0),
        );
        for (low, high) in [(-3.0, 5.0), (100.0, 104.0), (-49152.0, 49152.0)] {
            let drawn = random::uniform_between(&key, low, high, [DRAWS], dtype);
            follows("uniform_between", &drawn, 0.0, |x| {
                ((x - low) / (high - low)).clamp(0.0, 1.0)
            });
            assert!(drawn.max(..).item::<f64>().unwrap() < high);
        }
    }
    let widest = random::uniform_between(&random::key(0), f32::MIN, f32::MAX, [DRAWS], F32);
    follows("the widest", &widest, 0.0, |x| {
        0.5 + x / 2.0 / f64::from(f32::MAX)
    });
}

#[test]
fn a_truncated_normal_anywhere() {
    start();
    let infinity = f64::INFINITY;
    let ranges = [
        (-2.0, 2.0),
        (0.5, infinity),
        (-infinity, 0.0),
        (4.5, 1e4),
        (6.0, 7.0),
        (-infinity, -24.0),
    ];
    for dtype in FLOATS {
        for (seed, (low, high)) in (0..).zip(ranges) {
            let cdf = |x: f64| {
                // A draw that would round to a bound is the next number inside.
                let x = match x {
                    _ if x < low + 0.6 * gap(low, 1.0, dtype) => low,
                    _ if x > high - 0.6 * gap(high, -1.0, dtype) => high,
                    _ => x,
                };
                let mass = |x: f64| {
                    if high > 0.0 {
                        -upper_tail(x)
                    } else {
                        upper_tail(-x)
                    }
                };
                (mass(x) - mass(low)) / (mass(high) - mass(low))
            };
            let drawn = random::truncated_normal(&random::key(seed), low, high, [DRAWS], dtype);
            follows(&format!("from {low} to {high}"), &drawn, 0.5, cdf);
        }
    }
}

#[test]
fn those_made_from_the_gamma_distribution() {
    start();
    let key = random::key(7);
    let shape = [DRAWS / 8];
    for dtype in FLOATS {
        for a in [0.3, 1.0, 7.5, 3e4] {
            let gamma = Gamma::new(a, 1.0).unwrap();
            // `statrs` takes a tiny number for 0, and there one term of the series is all of it.
            let first_term = |x: f64| x.max(0.0).powf(a) / statrs::function::gamma::gamma(a + 1.0);
            let cdf = |x: f64| {
                if x < 1e-12 && a < 9.0 {
                    first_term(x)
                } else {
                    gamma.cdf(x)
                }
            };
            follows(
                &format!("gamma({a})"),
                &random::gamma(&key, a, shape, dtype),
                0.5,
                cdf,
            );
            follows(
                "loggamma",
                &random::loggamma(&key, a, shape, dtype),
                0.5,
                |x| cdf(x.exp()),
            );
        }
        for (a, b) in [(0.8, 2.0), (40.0, 3.0)] {
            let cdf = |x| Beta::new(a, b).unwrap().cdf(x);
            follows("beta", &random::beta(&key, a, b, shape, dtype), 0.5, cdf);
            let shares = random::dirichlet(&key, &vec![b / 4.0, a, 0.75 * b].into(), shape, dtype);
            follows("dirichlet", &shares.index((.., 1)), 0.5, cdf);
        }
        for freedom in [2.5, 300.0] {
            let t = StudentsT::new(0.0, 1.0, freedom).unwrap();
            follows("t", &random::t(&key, freedom, shape, dtype), 0.5, |x| {
                t.cdf(x)
            });
        }
        let covariance = Tensor::new(&[4.0, 3.0, 3.0, 9.0], [2, 2]);
        let pairs =
            random::multivariate_normal(&key, &vec![1.0, -2.0].into(), &covariance, shape, dtype);
        follows("a normal vector", &pairs.index((.., 1)), 0.5, |x| {
            upper_tail(-(x + 2.0) / 3.0)
        });
        let both_above = pairs.index((.., 0)).greater(1) & pairs.index((.., 1)).greater(-2);
        happens("its correlation", both_above, 1.0 / 3.0);
    }
    // So large an order is normal, but for a skew of 0.0002.
    let drawn = random::gamma(&key, 1e8, [DRAWS], F32);
    follows("gamma(1e8)", &drawn, 0.5, |x| upper_tail((1e8 - x) / 1e4));
}

/// `cdf` of the whole numbers up to `x`.
fn of_counts(cdf: impl Fn(u64) -> f64) -> impl Fn(f64) -> f64 {
    move |x| if x < 0.0 { 0.0 } else { cdf(x as u64) }
}

#[test]
fn counts() {
    start();
    let key = random::key(8);
    for rate in [1e-3, 0.7, 9.9, 10.0, 333.3, 1e5] {
        let cdf = of_counts(|k| Poisson::new(rate).unwrap().cdf(k));
        follows(
            &format!("poisson({rate})"),
            &random::poisson(&key, rate, [DRAWS / 2]),
            0.5,
            cdf,
        );
    }
    let many = random::poisson(&key, 1e9, [DRAWS / 2]);
    follows("poisson(1e9)", &many, 0.5, |x| {
        upper_tail((1e9 - x) / 1e9f64.sqrt())
    });
    happens("an odd count", (many % 2).equal(1), 0.5);
    for dtype in FLOATS {
        let large = [(100_000, 0.25), (1_000_000, 3e-6)]
            .into_iter()
            .filter(|_| dtype.size() > 2);
        for (trials, p) in [(1, 0.3), (20, 0.5), (200, 0.125), (200, 0.984375)]
            .into_iter()
            .chain(large)
        {
            let drawn = random::binomial(&key, trials, p, [DRAWS / 2], dtype).cast(I32);
            let cdf = of_counts(|k| Binomial::new(p, trials).unwrap().cdf(k));
            follows(
                &format!("binomial({trials}, {p}) of {dtype}"),
                &drawn,
                0.5,
                cdf,
            );
        }
    }
}

#[test]
fn integers_over_any_range() {
    start();
    let ranges: [(i64, u64, DType); 9] = [
        (-100, 100, I8),
        (0, 200, U8),
        (-9, 30_000, I16),
        (0, 60_000, U16),
        (0, 1_700_000_000, I32),
        (-2_000_000_000, 1_000_000_000, I32),
        (5, 3_000_000_000, U32),
        (-1 << 62, 7 << 60, I64),
        (0, 11 << 60, U64),
    ];
    for (low, high, dtype) in ranges {
        let bounds = (
            Tensor::scalar(low).cast(dtype),
            Tensor::scalar(high).cast(dtype),
        );
        let drawn = random::randint(&random::key(9), bounds.0, bounds.1, [DRAWS], dtype);
        let cdf = |x: f64| ((x + 0.5 - low as f64) / (high as f64 - low as f64)).clamp(0.0, 1.0);
        follows(&format!("below {high}"), &drawn, 0.5, cdf);
        happens("a low bit", (drawn & 1).equal(1), 0.5);
    }
    let orders =
        traxel::vmap(|key| random::permutation(&key, 5))(random::split_n(&random::key(9), 50_000));
    follows("a permutation's last", &orders.index((.., 4)), 0.5, |x| {
        (x + 0.5) / 5.0
    });
    happens(
        "one permutation",
        orders.equal(Tensor::arange(5)).all(1),
        1.0 / 120.0,
    );
}

#[test]
fn rare_events_and_many_classes() {
    start();
    let key = random::key(10);
    for dtype in FLOATS {
        let rare = Tensor::scalar(0.5f64.powi(10)).cast(dtype);
        happens(
            "bernoulli",
            random::bernoulli(&key, rare, [DRAWS]),
            0.5f64.powi(10),
        );
        let dropped = layers::dropout(&key, &Tensor::ones([DRAWS], dtype), 0.001);
        happens("dropout", dropped.equal(0), 0.001);

        let evenly = |x: f64| (x + 0.5) / 1000.0;
        for level in [0.0, 3e4] {
            let logits = Tensor::full([4000, 1000], level, dtype);
            follows(
                "categorical",
                &random::categorical(&key, &logits, -1),
                0.5,
                evenly,
            );
        }
        let weights = ChoiceOptions::new().weights(&Tensor::ones([1000], dtype));
        follows(
            "choice",
            &random::choice(&key, 1000, [DRAWS], &weights),
            0.5,
            evenly,
        );
        let two = ChoiceOptions::new()
            .weights(&Tensor::from(vec![1, 3, 4]).cast(dtype))
            .replace(false);
        let pairs =
            traxel::vmap(|key| random::choice(&key, 3, [2], &two))(random::split_n(&key, 50_000));
        happens(
            "two without replacement",
            pairs.equal(Tensor::from(vec![2, 0])).all(1),
            0.125,
        );
    }
    // A million weights, each far below the rounding error of the first.
    let weights = Tensor::full([1_000_001], 2e-8, F32).at(0).set(0.98);
    let drawn = random::choice(
        &key,
        weights.size(),
        [DRAWS],
        &ChoiceOptions::new().weights(&weights),
    );
    follows(
        "a long tail",
        &drawn,
        0.5,
        of_counts(|k| 0.98 + k as f64 * 2e-8),
    );
    let drawn = random::choice(
        &key,
        6_000_000,
        [DRAWS],
        &ChoiceOptions::new().weights(&Tensor::ones([6_000_000], F32)),
    );
    happens("every third of millions", (drawn % 3).equal(0), 1.0 / 3.0);
}

/// With JAX's bits alone, one uniform number in 8 million is 0, and as many are the greatest.
#[test]
fn events_rarer_than_a_uniform_numbers_step() {
    start();
    let extremes = traxel::jit(|key: Key| {
        let shape = [1 << 25];
        let u = random::uniform(&key, shape, F32);
        let at_top = u
            .equal(1.0 - f32::EPSILON)
            .select(random::gumbel(&key, shape, F32), f32::NAN);
        let bounded = random::truncated_normal(&key, f32::NEG_INFINITY, 0, shape, F32);
        let least = [
            u.min(0),
            random::logistic(&key, shape, F32).min(0),
            bounded.min(0),
        ];
        (
            least,
            at_top.nanmax(0) - at_top.nanmin(0),
            random::bernoulli(&key, 1e-12, shape).sum(0),
        )
    });
    let (least, spread, hits) = extremes.call(random::key(11)).unwrap();
    let [zero, logistic, normal] = least.map(|x| x.item::<f32>().unwrap());
    assert!(
        zero == 0.0 && logistic > -20.0 && normal > -7.0,
        "{zero} {logistic} {normal}"
    );
    assert!(spread.item::<f32>().unwrap() > 0.1);
    assert_eq!(hits.item::<i32>().unwrap(), 0);
}
