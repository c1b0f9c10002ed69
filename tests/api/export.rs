//! A function saved to a file, and run from there.

mod batches;
mod from_jax;
mod stored_ir;
mod traced;

use crate::common::*;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;
use traxel::devices::Platform;
use traxel::layers::Conv;
use traxel::{Config, DType, Exported, Tensor, debug, jit, pmap, random, scan};

/// Written by that format version, and never rewritten: `x * [1, 10]`, and the sum of that.
fn earlier(version: u32) -> String {
    format!("tests/api/function-v{version}.safetensors")
}

pub fn reloaded(exported: &Exported) -> Exported {
    let file = tempfile::NamedTempFile::new().unwrap();
    exported.save(file.path()).unwrap();
    Exported::load(file.path()).unwrap()
}

#[test]
fn a_function_comes_back_with_its_weights_and_no_call_into_traxel() {
    start();
    let conv = Conv::new(&random::key(0), [3, 3], 2, 8);
    let f = jit(|(images, start): (Tensor, Tensor)| {
        scan(start, conv.forward(&images), |total, image| {
            (total + image.sum(..), image.argmax(..))
        })
    });
    let args = (counting(&[3, 4, 4, 2]) / 50.0, Tensor::scalar(1f32));
    assert!(f.hlo(&args).unwrap().contains("traxel_conv"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("f");
    Exported::new(&f, &(floats(&[3, 4, 4, 2]), floats(&[])))
        .unwrap()
        .save(&path)
        .unwrap();

    let loaded = Exported::load(&path).unwrap();
    let (total, places) = f.call(args.clone()).unwrap();
    assert!(loaded.hlo().starts_with("HloModule") && !loaded.hlo().contains("custom-call"));
    assert_eq!(
        format!("{:?}", loaded.outputs()),
        r#"[("0", placeholder f32[]), ("1", placeholder i32[3])]"#
    );
    let expected = vec![total, places];
    assert_same(&loaded.call(&args).unwrap(), &expected);
    let as_hlo = reloaded(&loaded.clone().without_ir());
    assert_same(&as_hlo.call(&args).unwrap(), &expected);
    assert_says(
        loaded.call(&args.0).unwrap_err(),
        &["(f32[3,4,4,2], f32[])", "given (f32[3,4,4,2])"],
    );

    let whole = fs::read(&path).unwrap();
    for at in (0..whole.len()).step_by(37) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        fs::write(&path, damaged).unwrap();
        assert!(Exported::load(&path).is_err(), "byte {at}");
    }
}

#[test]
fn what_needs_traxel_or_several_devices_is_refused() {
    start();
    let prints = jit(|x: Tensor| debug::print("{}", &x));
    let maps = jit(|x: Tensor| pmap(|x: Tensor| x.exp()).apply(x));
    assert_says(
        Exported::new(&prints, &floats(&[2])).unwrap_err(),
        &["cannot be exported", file!()],
    );
    assert_says(
        Exported::new(&maps, &floats(&[2])).unwrap_err(),
        &["cannot be exported"],
    );
}

#[test]
fn earlier_format_versions_still_run() {
    start();
    let run = |version, shape: &[usize]| {
        Exported::load(earlier(version))
            .unwrap()
            .call(&Tensor::ones(shape, DType::F32))
            .unwrap()
    };
    for version in 1..=5 {
        assert_same(
            &run(version, &[2]),
            &vec![vector(&[1.0, 10.0]), Tensor::scalar(11f32)],
        );
    }
    // From version 3 there is a second signature.
    for version in 3..=5 {
        assert_values(&run(version, &[3, 2])[1], &[33.0]);
    }
    // From version 4 there is a third, which checks its argument.
    for version in 4..=5 {
        assert_values(&run(version, &[])[1], &[11.0]);
        let loaded = Exported::load(earlier(version)).unwrap();
        let error = loaded.call(&Tensor::scalar(-2f32)).unwrap_err();
        assert_says(error, &["-2.0 is not positive"]);
    }
    // Version 5 has names, and a range of batch sizes.
    assert_values(&run(5, &[7, 2])[1], &[77.0]);
    let loaded = Exported::load(earlier(5)).unwrap();
    assert_eq!(loaded.names(), ["main", "total"]);
    assert_eq!(traxel::tree::named_leaves(&loaded)[0].0, "scale");
}

/// Each process exports for its own platform, and the file must be the same.
#[test]
fn a_file_has_each_platforms_workarounds_wherever_it_was_written() {
    if let Some(path) = std::env::var_os("EXPORT_TO") {
        let platform = if path.to_string_lossy().ends_with("cuda") {
            Platform::Cuda
        } else {
            Platform::Cpu
        };
        traxel::configure(Config::new().platform(platform)).unwrap();
        let exported = Exported::new(&jit(|x: Tensor| x.erf()), &floats(&[2])).unwrap();
        assert_eq!(
            exported.hlo().contains("select("),
            platform == Platform::Cpu
        );
        return exported.save(path).unwrap();
    }
    start();
    let folder = tempfile::tempdir().unwrap();
    let [on_cpu, on_cuda] = ["cpu", "cuda"].map(|name| {
        let path = folder.path().join(name);
        let test = "export::a_file_has_each_platforms_workarounds_wherever_it_was_written";
        alone(test, &[("EXPORT_TO", path.to_str().unwrap())]);
        Exported::load(path).unwrap().without_ir()
    });
    assert_eq!(on_cpu.hlo(), on_cuda.hlo());
    assert_eq!(
        on_cuda.call(&vector(&[5.0, -9.0])).unwrap()[0]
            .to_vec::<f32>()
            .unwrap(),
        [1.0, -1.0]
    );
}

/// `.ci/run` names its own interpreter in `PYTHON`.
#[test]
#[ignore = "it needs Python with JAX and safetensors"]
fn jax_runs_a_function_of_every_type() {
    start();
    let real_types = DType::ALL.iter().filter(|dtype| !dtype.is_complex());
    let weights: Vec<_> = real_types
        .map(|&dtype| vector(&[0.0, 3.0]).cast(dtype))
        .collect();
    let f = jit(|ones: Vec<Tensor>| {
        let shifted = (&ones[11] + &weights[11])
            .at(1..)
            .set(&ones[11].slice(0, ..1) * 7.0);
        (
            traxel::tree::zip(&ones, &weights, |x, w| x.maximum(w)),
            shifted / 7.0,
        )
    });
    let ones: Vec<_> = weights.iter().map(Tensor::ones_like).collect();
    let folder = tempfile::tempdir().unwrap();
    Exported::new(&f, &ones)
        .unwrap()
        .save(folder.path().join("f"))
        .unwrap();

    let run = |path: &std::path::Path| {
        let python = std::env::var("PYTHON").unwrap_or("python3".into());
        let output = Command::new(python)
            .arg("scripts/peers/jax_exported.py")
            .arg(path)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let lines = String::from_utf8(output.stdout).unwrap();
        lines
            .lines()
            .map(|line| line.parse().unwrap())
            .collect::<Vec<Value>>()
    };
    let result = |dtype: &str, elements: &[f64]| json!({ "dtype": dtype, "elements": elements });
    let numbers =
        "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64";
    let mut expected = vec![result("bool", &[1.0, 1.0])];
    expected.extend(numbers.split(' ').map(|dtype| result(dtype, &[1.0, 3.0])));
    expected.push(result("float32", &[(1f32 / 7.0).into(), 1.0]));
    assert_eq!(run(&folder.path().join("f")), expected);
    assert_eq!(
        run(earlier(1).as_ref()),
        [result("float32", &[1.0, 10.0]), result("float32", &[11.0])]
    );
}

#[test]
fn signatures_share_one_copy_of_the_weights() {
    start();
    let weight = counting(&[200, 250]) / 1e4;
    let shift = vector(&[7.0]);
    let product = jit(|x: Tensor| x.matmul(&weight));
    let shifted = jit(|x: Tensor| x * &shift + weight.max(..));
    let exported = Exported::new(&product, &floats(&[1, 200])).unwrap();
    let exported = exported
        .with(&product, &floats(&[8, 200]))
        .unwrap()
        .with(&shifted, &floats(&[]))
        .unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    exported.save(file.path()).unwrap();
    assert!((200_000..250_000).contains(&fs::metadata(file.path()).unwrap().len()));

    let loaded = Exported::load(file.path()).unwrap();
    assert_eq!(loaded.signatures().len(), 3);
    for x in [counting(&[8, 200]), counting(&[1, 200])] {
        assert_same(&loaded.call(&x).unwrap()[0], &product.call(x).unwrap());
    }
    assert_values(&loaded.call(&Tensor::scalar(2f32)).unwrap()[0], &[18.9999]);
    assert_says(
        loaded.call(&shift).unwrap_err(),
        &["(f32[1,200]) or (f32[8,200]) or (f32[])"],
    );
    assert_says(
        exported.with(&product, &floats(&[8, 200])).unwrap_err(),
        &["(f32[8,200]) already"],
    );
}
