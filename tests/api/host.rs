//! A user's own op, and callbacks that give values. tests/ops has one under every transform.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use traxel::{CustomOp, DType, Exported, Tensor, grad, jit, pmap, psum, pure_callback, vmap};

use crate::common::{assert_says, assert_values, counting, failure, start, vector};

/// Doubles and counts its operand, and refuses a negative one.
fn double(calls: Arc<AtomicUsize>) -> CustomOp {
    let shapes = |like: &[Tensor]| match like {
        [x] => Ok(vec![x.clone(), Tensor::placeholder([], DType::U64)]),
        _ => Err("it takes one operand".into()),
    };
    CustomOp::new("double", shapes, move |inputs, outputs| {
        calls.fetch_add(1, Relaxed);
        let x = inputs[0].values::<f32>()?;
        assert!(!x.contains(&13.0), "unlucky");
        assert!(
            std::hint::black_box(f32::MIN_POSITIVE) / 2.0 > 0.0,
            "subnormals are flushed"
        );
        if x.iter().any(|&x| x < 0.0) {
            return Err("a negative number".into());
        }
        outputs[0]
            .values::<f32>()?
            .iter_mut()
            .zip(x)
            .for_each(|(y, x)| *y += 2.0 * x);
        outputs[1].values::<u64>()?[0] = x.len() as u64;
        Ok(())
    })
}

#[test]
fn calls_are_merged_dropped_and_looped() {
    start();
    let calls = Arc::new(AtomicUsize::new(0));
    let op = double(calls.clone());
    let f = |x: Tensor| {
        let _unused = op.apply([&x + 1]);
        &op.apply([&x])[0] + &op.apply([&x])[1]
    };
    assert_values(
        &jit(vmap(f)).call(counting(&[3, 2])).unwrap(),
        &[2.0, 4.0, 6.0, 8.0, 10.0, 12.0],
    );
    assert_eq!(calls.load(Relaxed), 3);
    assert_values(&jit(f).call(vector(&[])).unwrap(), &[]);
    let with_rule = op
        .clone()
        .vjp(|op, _, cotangents| op.apply([&cotangents[0]])[..1].to_vec());
    assert_values(
        &jit(grad(|x: Tensor| with_rule.apply([x])[0].sum(..)))
            .call(vector(&[5.0]))
            .unwrap(),
        &[2.0],
    );
}

#[test]
fn failures_come_back_from_the_call() {
    start();
    let op = double(Arc::default());
    let f = |x: Tensor| op.apply([x]).remove(0);
    let compiled = jit(f);
    for (x, cause) in [
        (vector(&[-1.0]), "a negative number"),
        (vector(&[13.0]), "unlucky"),
        (Tensor::arange(1), "cannot be seen as f32"),
    ] {
        for message in [
            failure(&f(x.clone())),
            compiled.call(x).unwrap_err().to_string(),
        ] {
            assert_says(message, &["`double` failed", cause, "tests/api/host.rs:"]);
        }
    }
    assert_values(&compiled.call(vector(&[1.0])).unwrap(), &[2.0]);
    // The other device must not be left waiting.
    let summed = pmap(|x| psum(&f(x), "i")).axis_name("i");
    assert_says(
        summed.call(vector(&[1.0, -1.0])).unwrap_err(),
        &["a negative number"],
    );
    assert_says(failure(&op.apply([1, 2])), &["it takes one operand"]);
    assert_says(
        failure(&grad(f)(Tensor::scalar(1f32))),
        &["`double` has no derivative"],
    );
    assert_says(
        Exported::new(&compiled, &vector(&[1.0])).unwrap_err(),
        &["cannot be exported"],
    );
    let wrong = jit(|x: Tensor| pure_callback(&x, &x, |_| Tensor::scalar(1f32)));
    assert_says(
        wrong.call(vector(&[1.0])).unwrap_err(),
        &["should be f32[1], but is f32[]"],
    );
}
