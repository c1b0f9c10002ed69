//! Each op by its name. Its tensors come in one list, and its other settings in another.

use serde::de::DeserializeOwned;
use serde_json::Value;
use traxel::layers::{self, CrossEntropy, GroupNorm, LayerNorm, RmsNorm};
use traxel::linalg::{self, Norm, Triangle};
use traxel::nn::{self, ConvOptions, Padding, PoolOptions};
use traxel::ops::{PadMode, Side};
use traxel::{DType, Keep, Tensor, concatenate, einsum, fft, stack, stats, tree};

struct Settings<'a>(&'a [Value]);

impl Settings<'_> {
    fn get<T: DeserializeOwned>(&self, index: usize) -> T {
        serde_json::from_value(self.0[index].clone()).expect("a setting of the op's type")
    }

    fn axes(&self, index: usize) -> Vec<i64> {
        self.get(index)
    }

    fn sizes(&self, index: usize) -> Vec<usize> {
        self.get(index)
    }

    fn flag(&self, index: usize) -> bool {
        self.get(index)
    }
}

pub fn apply(name: &str, x: &[Tensor], settings: &[Value]) -> Vec<Tensor> {
    let s = &Settings(settings);
    let families = [elementwise, reduction, movement, network, single];
    match families.iter().find_map(|family| family(name, x, s)) {
        Some(result) => vec![result],
        None => several(name, x, s),
    }
}

/// Returns `$call` if `$name` is one of the functions, which `$f` stands for there.
macro_rules! among {
    ($name:expr, $module:ident: $($function:ident)*, $f:ident => $call:expr) => {$(
        if $name == stringify!($function) {
            let $f = $module::$function;
            return Some($call);
        }
    )*};
}

fn elementwise(name: &str, x: &[Tensor], s: &Settings) -> Option<Tensor> {
    among!(name, Tensor:
        abs sign floor ceil round trunc square reciprocal sqrt rsqrt log log1p log2 log10
        exp exp2 expm1 sin cos tan tanh asin acos atan sinh cosh asinh acosh atanh logistic
        is_finite is_infinite is_nan logical_not nan_to_num angle real conj
        erf erfc erfinv lgamma digamma ndtr log_ndtr ndtri i0e i1e,
        f => f(&x[0]));
    among!(name, Tensor:
        floor_divide fmod maximum minimum atan2 pow logaddexp hypot
        equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
        xlogy xlog1py betaln gammainc gammaincc,
        f => f(&x[0], &x[1]));
    among!(name, nn:
        relu relu6 hard_tanh sigmoid log_sigmoid softplus soft_sign selu hard_sigmoid silu mish
        gelu gelu_exact hard_silu,
        f => f(&x[0]));
    among!(name, nn: leaky_relu elu celu, f => f(&x[0], s.get(0)));
    Some(match name {
        "neg" => -&x[0],
        "add" => &x[0] + &x[1],
        "sub" => &x[0] - &x[1],
        "mul" => &x[0] * &x[1],
        "div" => &x[0] / &x[1],
        "rem" => &x[0] % &x[1],
        "select" => x[0].select(&x[1], &x[2]),
        "clip" => x[0].clip(&x[1], &x[2]),
        "is_close" => x[0].is_close(&x[1], s.get(0), s.get(1)),
        "betainc" => x[0].betainc(&x[1], &x[2]),
        "norm::logpdf" => stats::norm::logpdf(&x[0], &x[1], &x[2]),
        "gamma::logpdf" => stats::gamma::logpdf(&x[0], &x[1], &x[2]),
        "beta::logpdf" => stats::beta::logpdf(&x[0], &x[1], &x[2]),
        "t::logpdf" => stats::t::logpdf(&x[0], &x[1], &x[2], &x[3]),
        "poisson::logpmf" => stats::poisson::logpmf(&x[0], &x[1]),
        "binom::logpmf" => stats::binom::logpmf(&x[0], &x[1], &x[2]),
        // Of three classes, of which the second has half of the rest.
        "dirichlet::logpdf" => {
            let rest = (1 - &x[0]) / 2;
            stats::dirichlet::logpdf(&stack([&x[0], &rest, &rest], -1), stack(&x[1..], -1))
        }
        // Of two elements, with means of 0, variances of 1 and this correlation.
        "multivariate_normal::logpdf" => {
            let covariance = Tensor::eye(2, DType::Bool).select(1, x[2].expand_dims([-2, -1]));
            let pairs = stack(&x[..2], -1);
            stats::multivariate_normal::logpdf(&pairs, &pairs.zeros_like(), &covariance)
        }
        _ => return None,
    })
}

/// The settings are the axes, and whether they are kept.
fn reduction(name: &str, x: &[Tensor], s: &Settings) -> Option<Tensor> {
    fn over(x: &Tensor, s: &Settings, reduced: Tensor) -> Tensor {
        if s.flag(1) {
            reduced.reshape(x.cast(DType::Bool).any(Keep(&s.axes(0)[..])).shape())
        } else {
            reduced
        }
    }
    among!(name, Tensor:
        sum prod max min mean any all argmax argmin norm logsumexp median
        nansum nanmean nanmedian,
        f => over(&x[0], s, f(&x[0], s.axes(0))));
    among!(name, nn: softmax log_softmax, f => f(&x[0], s.axes(0)));
    let reduced = match name {
        "var" => x[0].var_ddof(s.axes(0), s.get(2)),
        "std" => x[0].std(s.axes(0)),
        "quantile" if s.flag(1) => return Some(x[0].quantile(&x[1], Keep(&s.axes(0)[..]))),
        "quantile" => return Some(x[0].quantile(&x[1], s.axes(0))),
        "nanquantile" if s.flag(1) => return Some(x[0].nanquantile(&x[1], Keep(&s.axes(0)[..]))),
        "nanquantile" => return Some(x[0].nanquantile(&x[1], s.axes(0))),
        _ => return None,
    };
    Some(over(&x[0], s, reduced))
}

fn movement(name: &str, x: &[Tensor], s: &Settings) -> Option<Tensor> {
    among!(name, Tensor: transpose expand_dims squeeze flip, f => f(&x[0], s.axes(0)));
    among!(name, Tensor: reshape broadcast_to tile, f => f(&x[0], s.sizes(0)));
    among!(name, Tensor:
        flatten tril triu diagonal sort argsort argsort_descending cumsum cumprod cummax cummin,
        f => f(&x[0], s.get(0)));
    among!(name, Tensor: swap_axes move_axis repeat diff, f => f(&x[0], s.get(0), s.get(1)));
    among!(name, Tensor: t trace diag adjoint zeros_like ones_like, f => f(&x[0]));
    among!(name, Tensor: take take_along_axis, f => f(&x[0], &x[1], s.get(0)));
    let widths = || s.get::<Vec<(usize, usize)>>(0);
    Some(match name {
        "concatenate" => concatenate(x, s.get(0)),
        "stack" => stack(x, s.get(0)),
        "slice" => x[0].slice(s.get(0), s.get::<usize>(1)..s.get(2)),
        "roll" => x[0].roll(s.get::<i64>(0), s.get(1)),
        "pad" => x[0].pad(widths(), s.get::<f64>(1)),
        "pad_reflect" => x[0].pad_with(widths(), PadMode::Reflect),
        "pad_replicate" => x[0].pad_with(widths(), PadMode::Edge),
        "pad_circular" => x[0].pad_with(widths(), PadMode::Wrap),
        "at.set" | "at.add" | "at.mul" | "at.min" | "at.max" => {
            let axis = s.get(0);
            let at = x[0].move_axis(axis, 0).at(&x[1]);
            let values = x[2].move_axis(axis, 0);
            let updated = match name {
                "at.set" => at.set(values),
                "at.add" => at.add(values * s.get::<f64>(1)),
                "at.mul" => at.mul(values),
                "at.min" => at.min(values),
                _ => at.max(values),
            };
            updated.move_axis(0, axis)
        }
        _ => return None,
    })
}

/// PyTorch's layouts, for so many spatial axes.
fn layout(letters: &str, x: &Tensor) -> String {
    format!("{letters}{}", &"DHW"[5 - x.rank()..])
}

fn network(name: &str, x: &[Tensor], s: &Settings) -> Option<Tensor> {
    let padding = |index| Padding::Explicit(s.get(index));
    let convolution = || {
        let [image, kernel] = ["NC", "OI"].map(|letters| layout(letters, &x[0]));
        let options = ConvOptions::new()
            .layout(&image, &kernel, &image)
            .groups(s.get(3));
        options
            .stride(&s.sizes(0)[..])
            .padding(padding(1))
            .dilation(&s.sizes(2)[..])
    };
    let pool = || {
        let options = PoolOptions::new(s.sizes(0)).layout(&layout("NC", &x[0]));
        options.stride(&s.sizes(1)[..]).padding(padding(2))
    };
    let biased = |y: Tensor| match x.get(2) {
        Some(bias) => (y.move_axis(1, -1) + bias).move_axis(-1, 1),
        None => y,
    };
    Some(match name {
        "conv" => biased(nn::conv(&x[0], &x[1], &convolution())),
        "conv_transpose" => biased(nn::conv_transpose(
            &x[0],
            &x[1],
            &convolution().transpose_kernel(true),
        )),
        "max_pool" => nn::max_pool(&x[0], &pool().dilation(&s.sizes(3)[..])),
        "avg_pool" => nn::avg_pool(&x[0], &pool().count_padding(s.flag(3))),
        "glu" => nn::glu(&x[0], s.get(0)),
        "attention" => layers::attention(&x[0], &x[1], &x[2], x.get(3)),
        "dense" => layers::Dense::from_weights(x[1].t(), x.get(2).cloned()).forward(&x[0]),
        "embedding" => layers::Embedding::from_weights(x[0].clone()).forward(&x[1]),
        "layer_norm" | "rms_norm" => {
            let rows = x[0].flatten(-(x[1].rank() as isize));
            let y = match x.get(2) {
                Some(bias) => LayerNorm::from_weights(x[1].flatten(0), bias.flatten(0))
                    .epsilon(s.get(0))
                    .forward(&rows),
                None => RmsNorm::from_weights(x[1].flatten(0))
                    .epsilon(s.get(0))
                    .forward(&rows),
            };
            y.reshape(x[0].shape())
        }
        "group_norm" => {
            let norm = GroupNorm::from_weights(s.get(0), x[1].clone(), x[2].clone());
            norm.epsilon(s.get(1))
                .forward(&x[0].move_axis(1, -1))
                .move_axis(-1, 1)
        }
        "batch_norm" => {
            let [weight, bias, mean, variance] = [1, 2, 3, 4].map(|index| x[index].clone());
            let [mean, variance] = [mean, variance].map(|it| it.stop_gradient());
            let mut norm = layers::BatchNorm::from_weights(weight, bias, mean, variance)
                .axis(1)
                .epsilon(s.get(1));
            if s.flag(0) {
                norm.train(&x[0])
            } else {
                norm.infer(&x[0])
            }
        }
        "soft_cross_entropy" => {
            layers::soft_cross_entropy(&x[0].move_axis(1, -1), &x[1].move_axis(1, -1))
        }
        "cross_entropy" => {
            let mut loss = CrossEntropy::new().ignore(s.get(1));
            if let Some(weights) = x.get(2) {
                loss = loss.weights(weights.stop_gradient());
            }
            let logits = x[0].move_axis(1, -1);
            if s.flag(0) {
                loss.mean(&logits, &x[1])
            } else {
                loss.each(&logits, &x[1])
            }
        }
        _ => return None,
    })
}

/// The rest that have one result.
fn single(name: &str, x: &[Tensor], s: &Settings) -> Option<Tensor> {
    among!(name, Tensor: matmul dot outer, f => f(&x[0], &x[1]));
    among!(name, linalg: cholesky inv det expm pinv eigvalsh svdvals, f => f(&x[0]));
    among!(name, linalg: solve cho_solve kron cross, f => f(&x[0], &x[1]));
    among!(name, fft: fft ifft rfft, f => f(&x[0], s.get(0)));
    among!(name, fft: fftn ifftn rfftn fftshift ifftshift, f => f(&x[0], s.axes(0)));
    Some(match name {
        "irfft" => fft::irfft(&x[0], s.get(1), s.get(0)),
        "irfftn" => fft::irfftn(&x[0], s.get(1), s.axes(0)),
        "tensordot" => x[0].tensordot(&x[1], s.axes(0), s.axes(1)),
        "einsum" => einsum(&s.get::<String>(0), x),
        "searchsorted" => {
            x[0].searchsorted(&x[1], if s.flag(0) { Side::Right } else { Side::Left })
        }
        "histogram" => x[0].histogram(s.get(0)).0,
        "lstsq" => linalg::lstsq(&x[0], &x[1]).0,
        "solve_triangular" => {
            let triangle = if s.flag(0) {
                Triangle::UPPER
            } else {
                Triangle::LOWER
            };
            linalg::solve_triangular(
                &x[0],
                &x[1],
                if s.flag(1) {
                    triangle.unit_diagonal()
                } else {
                    triangle
                },
            )
        }
        "matrix_norm" => {
            let norms = [
                Norm::Frobenius,
                Norm::Nuclear,
                Norm::One,
                Norm::Two,
                Norm::Infinity,
            ];
            linalg::matrix_norm(&x[0], norms[s.get::<usize>(0)])
        }
        _ => return None,
    })
}

/// A factor's signs are free, so its squares are compared.
fn several(name: &str, x: &[Tensor], s: &Settings) -> Vec<Tensor> {
    match name {
        "top_k" => vec![
            x[0].swap_axes(s.get(1), -1)
                .top_k(s.get(0))
                .0
                .swap_axes(s.get(1), -1),
        ],
        "split_sizes" => x[0].split_sizes(s.sizes(0), s.get(1)),
        "unstack" => x[0].unstack(s.get(0)),
        "slogdet" => tree::leaves(&linalg::slogdet(&x[0]))
            .into_iter()
            .cloned()
            .collect(),
        "lu" => tree::leaves(&linalg::lu(&x[0]))
            .into_iter()
            .cloned()
            .collect(),
        "qr" => {
            let (q, r) = linalg::qr(&x[0]);
            vec![q.square(), r.square()]
        }
        "eigh" => {
            let (values, vectors) = linalg::eigh(&x[0]);
            vec![values, vectors.square()]
        }
        "svd" => {
            let (u, values, vh) = linalg::svd(&x[0]);
            vec![u.square(), values, vh.square()]
        }
        _ => panic!("there is no op `{name}`"),
    }
}
