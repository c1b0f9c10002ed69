//! The stored IR as a format: a file of every op must go on working, and a damaged one must fail.

use super::reloaded;
use crate::common::*;
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use std::collections::BTreeMap;
use traxel::nn::{self, ConvOptions, PoolOptions};
use traxel::{
    DType, Exported, Precision, Result, Tensor, checkpoint, concatenate, cond, custom_vjp, fft,
    grad, jit, layers, linalg, scan, while_loop, with_precision,
};

/// `every_op`, as version 1 of the IR has it, without the HLO. It is never rewritten.
const EVERY_OP: &str = "tests/api/export/ir-v1.safetensors";

fn elementwise(x: &Tensor) -> Vec<Tensor> {
    let y = x.flip(0);
    let i = (x * 10).cast(DType::I32);
    let z = Tensor::complex(x, &y).square();
    let roundings = (x * 7).floor() + (x * 5).ceil() * 3 + (x * 9).round() * 5;
    let orders = (x.less(&y) ^ x.less_equal(0.3)) | (x.greater(0.8) & !x.greater_equal(&y));
    vec![
        (-x).abs() * x.sign() + roundings,
        x.exp() + x.expm1() * 2 - x.log() + x.log1p() * 3,
        x.sqrt() + x.rsqrt() * 2 + x.sin() * 3 + x.cos() * 4 + x.tan() * 5,
        x.tanh() + x.logistic() * 2 + x.erf() * 3,
        x.pow(&y) + x.atan2(&y) / x.maximum(&y) - x.minimum(&y) % 0.25,
        ((&i << 3) - (&i >> 1)) * (x.bitcast(DType::I32) & 7),
        orders.select(x, i.equal(3).select(z.real(), z.imag())),
        x.stop_gradient() * i.not_equal(5),
    ]
}

fn structured(x: &Tensor) -> Vec<Tensor> {
    let rows = Tensor::arange(3) * 3 % 4;
    let ends = x.slice(0, 1..);
    let image = x.outer(&x.flip(0)).reshape([1, 4, 4, 1]);
    let kernel = x.reshape([2, 2, 1, 1]);
    let pooled = |(image, kernel): (Tensor, Tensor)| {
        let y = nn::conv(&image, &kernel, &ConvOptions::new());
        let overlapping = PoolOptions::new([2, 2]).stride(1);
        nn::max_pool(&y, &overlapping).square().sum(..)
    };
    let (by_image, by_kernel) = grad(pooled)((image, kernel));
    let tokens = concatenate([x, &x.square()], 0).reshape([8, 1]);
    let attended = |x: Tensor| layers::attention(&x, &x, &x, None).square().sum(..);
    let spectrum = fft::ifft(&fft::fft(&fft::rfft(x, 0), 0).square(), 0);
    vec![
        x.pad([(1, 2)], 0.5).take(&rows, 0),
        x.at(&rows).set(&ends) + x.at(&rows).add(&ends) * 2,
        x.at(&rows).max(&ends) + x.at(&rows).min(&ends) * 2,
        x.prod(0) + x.max(0) * 2 + x.min(0) * 3,
        x.sort(0) + x.cumsum(0) * nn::softmax(x, 0),
        x.top_k(2).1,
        by_image,
        by_kernel,
        grad(attended)(tokens),
        fft::irfft(&spectrum, 4, 0),
        // Small whole numbers, which every precision holds exactly.
        with_precision(Precision::Tf32, || x.ones_like().dot(&(x * 9).round())),
        with_precision(Precision::Bf16, || x.ones_like().dot(&(x * 9).round())),
    ]
}

fn control(x: &Tensor) -> Vec<Tensor> {
    let clip = custom_vjp(|x: Tensor| x, |x| (x, ()), |(), dy: Tensor| dy.clip(-1, 1));
    let step = |total: Tensor, x: Tensor| (&total * &x + 1, total);
    let doubled = while_loop(x.stop_gradient().abs(), |x| x.sum(0).less(9), |x| x * 2);
    // Rust floats that leave a trace are made again in f64 by a plain call.
    let tenths = checkpoint(|x: Tensor| x.greater(0.5).select(0.1, 0.2));
    let a = x.reshape([2, 2]);
    let a = a.matmul(&a.t()) + Tensor::eye(2, DType::F32);
    vec![
        scan(x.sum(0), x.clone(), step).1 + doubled,
        cond(&x.sum(0).greater(1), || x.sin(), || x.cos()),
        checkpoint(|x: Tensor| clip(x) * 50)(x.clone()),
        (tenths(x.clone()) * x.cast(DType::F64)).cast(DType::F32),
        x.checked(&x.greater(0), "{} is not positive", x),
        linalg::cholesky(&a) + linalg::lu(&a).2 * linalg::qr(&a).1.abs(),
        linalg::eigvalsh(&a) + linalg::svdvals(&a),
    ]
}

fn every_op(x: Tensor) -> Vec<Tensor> {
    [elementwise(&x), structured(&x), control(&x)].concat()
}

/// A file's parts, to change and to write again with a checksum that matches.
#[derive(Clone)]
struct Parts {
    signature: String,
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl Parts {
    fn of(path: &str) -> Parts {
        let bytes = std::fs::read(path).unwrap();
        let header = SafeTensors::read_metadata(&bytes).unwrap().1;
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let owned = |(name, x): (String, TensorView)| {
            (name, (x.dtype(), x.shape().to_vec(), x.data().to_vec()))
        };
        Parts {
            signature: header.metadata().as_ref().unwrap()["signature"].clone(),
            tensors: file.tensors().into_iter().map(owned).collect(),
        }
    }

    fn ir(&self) -> &str {
        str::from_utf8(&self.tensors["ir"].2).unwrap()
    }

    fn with_ir(&self, ir: &str) -> Parts {
        let mut parts = self.clone();
        let tensor = (Dtype::U8, vec![ir.len()], ir.into());
        parts.tensors.insert("ir".into(), tensor);
        parts
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut sum = crc32fast::Hasher::new();
        sum.update(format!("5{}", self.signature).as_bytes());
        let mut views = Vec::new();
        for (name, (dtype, shape, bytes)) in &self.tensors {
            let ty = format!("{dtype:?}{shape:?}").to_lowercase();
            sum.update(format!("{name}{ty}").as_bytes());
            sum.update(bytes);
            views.push((name, TensorView::new(*dtype, shape.clone(), bytes).unwrap()));
        }
        let metadata = [
            ("format", "traxel-function".into()),
            ("version", "5".into()),
            ("signature", self.signature.clone()),
            ("crc32", format!("{:08x}", sum.finalize())),
        ];
        let metadata = metadata.map(|(key, value)| (key.to_owned(), value));
        safetensors::serialize(views, Some(metadata.into())).unwrap()
    }

    fn load(&self) -> Result<Exported> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), self.to_bytes()).unwrap();
        Exported::load(file.path())
    }
}

#[test]
fn a_file_of_every_op_gives_the_values_and_gradients_of_its_source() {
    start();
    let x = vector(&[0.3, 0.9, 0.55, 0.2]);
    let results = |f: &dyn Fn(Tensor) -> Vec<Tensor>| {
        let total = |x| {
            let floats = f(x).into_iter().filter(|y| y.dtype().is_float());
            let sums = floats.map(|y| y.sum(..));
            sums.reduce(|total, sum| total + sum).unwrap()
        };
        let both = jit(|x: Tensor| (f(x.clone()), grad(total)(x)));
        both.call(x.clone()).unwrap()
    };
    let expected = results(&every_op);
    let fresh = reloaded(&Exported::new(&jit(every_op), &x).unwrap());
    for loaded in [Exported::load(EVERY_OP).unwrap(), fresh] {
        assert_same(&results(&|x| loaded.apply(&x)), &expected);
        assert_says(loaded.call(&-&x).unwrap_err(), &["-0.3 is not positive"]);
    }
}

/// The error for an unknown name lists all those that the format has in its place.
#[test]
fn the_file_of_every_op_has_every_name_of_the_format() {
    let parts = Parts::of(EVERY_OP);
    // One place of each kind: what comes before a name there, and a name that stands there.
    let places = [
        ("[{", "iota"),
        (r#"{"unary":"#, "exp"),
        (r#"{"binary":"#, "add"),
        (r#"{"compare":"#, "lt"),
        (r#""op":"#, "prod"),
        (r#""op":"#, "set"),
        (r#""kind":"#, "from_real"),
        (r#""kind":"#, "top_k"),
        (r#""linalg":"#, "cholesky"),
        (r#""role":"#, "kernel"),
        (r#""precision":"#, "tf32"),
        (r#""jvp":{"#, "missing"),
    ];
    let mut lacking = Vec::new();
    for (before, name) in places {
        let known = format!(r#"{before}"{name}""#);
        let ir = parts.ir().replacen(&known, &format!(r#"{before}"?""#), 1);
        let error = parts.with_ir(&ir).load().expect_err(&known).to_string();
        let names = error.split_once("expected").unwrap().1.split('`');
        let names = Vec::from_iter(names.skip(1).step_by(2));
        assert!(names.contains(&name), "{error}");
        for name in names {
            if !parts.ir().contains(&format!(r#""{name}""#)) {
                lacking.push(name.to_owned());
            }
        }
    }
    assert_eq!(lacking, [""; 0], "a new name needs a new version and file");
}

#[test]
fn malformed_ir_with_a_good_checksum_is_an_error() {
    let parts = Parts::of(EVERY_OP);
    let changed = |from: &str, to: &str| {
        let ir = parts.ir().replacen(from, to, 1);
        parts.with_ir(&ir).load().expect_err(from)
    };
    let cases = [
        (r#"{"unary":"exp"}"#, r#"{"unary":"not"}"#, "not takes"),
        (r#"{"unary":"exp"},["#, r#"{"unary":"exp"},[99999"#, "value"),
        (r#""body":"#, r#""body":9999"#, "before it is made"),
        (r#""hex":""#, r#""hex":"00"#, "a constant is no"),
        (r#""kind":"top_k""#, r#""kind":"attention""#, "another op"),
        (r#""captures":0"#, r#""captures":9"#, "more operands"),
        (r#""residuals":0"#, r#""residuals":1"#, "does not fit"),
        (r#""first":1"#, r#""first":2"#, "not consecutive"),
        (r#""weights":["#, r#""weights":[99"#, "lacks `weights.99"),
    ];
    for (from, to, cause) in cases {
        assert_says(changed(from, to), &["malformed", cause, "export it again"]);
    }

    let mut later = parts.clone();
    later.signature = later.signature.replace(r#""ir":1"#, r#""ir":2"#);
    assert_says(later.load().unwrap_err(), &["a later release"]);
}

#[test]
fn no_changed_number_makes_loading_or_lowering_panic() {
    start();
    let parts = Parts::of(EVERY_OP);
    let numbers = regex::Regex::new(r"[\[,:](\d+)").unwrap();
    let numbers = Vec::from_iter(numbers.captures_iter(parts.ir()));
    let replacements = ["0", "1", "3", "4294967296", "18446744073709551615"];
    let mut refused = 0;
    let mut lowered = 0;
    let chosen = numbers.iter().step_by(numbers.len() / 150);
    for (number, replacement) in chosen.zip(replacements.iter().cycle()) {
        let mut ir = parts.ir().to_owned();
        ir.replace_range(number.get(1).unwrap().range(), replacement);
        match parts.with_ir(&ir).load() {
            Ok(loaded) => {
                let f = jit(|x: Tensor| loaded.apply(&x));
                lowered += usize::from(f.hlo(&floats(&[4])).is_ok());
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 50 && lowered > 10, "{refused}, {lowered}");
}
