//! A batch size that is chosen at the call.

use super::reloaded;
use crate::common::*;
use std::ops::RangeInclusive;
use traxel::layers::{Attention, Conv, Dense, Embedding, LayerNorm, cross_entropy, dropout};
use traxel::nn::{self, PoolOptions};
use traxel::{DType, Exported, Result, Tensor, grad, jit, random, stack, tree};

fn of_rows(f: impl Fn(Tensor) -> Tensor, sizes: RangeInclusive<usize>) -> Result<Exported> {
    Exported::batched(&jit(f), sizes, |batch| floats(&[batch]))
}

fn file_size(exported: &Exported) -> u64 {
    let file = tempfile::NamedTempFile::new().unwrap();
    exported.save(file.path()).unwrap();
    std::fs::metadata(file.path()).unwrap().len()
}

#[test]
fn a_model_takes_each_size_of_its_range_and_no_other() {
    start();
    let key = random::key(0);
    let conv = Conv::new(&key, [3, 3], 2, 8);
    let embedding = Embedding::new(&key, 11, 8);
    let attention = Attention::new(&key, 8, 2);
    let norm = LayerNorm::new(8);
    let dense = Dense::new(&key, 32, 3);
    let model = |(images, tokens): (Tensor, Tensor)| {
        let seen = nn::max_pool(&nn::relu(&conv.forward(&images)), &PoolOptions::new([2, 2]));
        let read = attention.causal(&norm.forward(&embedding.forward(&tokens)));
        let both = seen + read.mean(1).expand_dims([1, 2]);
        let logits = dense.forward(&dropout(&key, &nn::gelu(&both).flatten(1), 0.25));
        (cross_entropy(&logits, &(tokens.sum(1) % 3)), logits)
    };
    let like = |batch| {
        let tokens = Tensor::placeholder([batch, 9], DType::I32);
        (floats(&[batch, 4, 4, 2]), tokens)
    };
    let args = |batch| {
        let tokens = Tensor::arange(batch * 9).reshape([batch, 9]) % 11;
        (counting(&[batch, 4, 4, 2]).sin(), tokens)
    };
    let predict = jit(model);
    let exported = Exported::batched(&predict, 1..=100, like).unwrap();
    let few = Exported::batched(&predict, 1..=4, like).unwrap();
    assert!(file_size(&exported) < file_size(&few) * 11 / 10);

    let loaded = reloaded(&exported);
    assert_eq!(loaded.batch_sizes(), Some(1..=100));
    assert_eq!(loaded.outputs()[1].1.shape(), [1, 3]);
    for batch in [1, 2, 37, 100] {
        let (loss, logits) = predict.call(args(batch)).unwrap();
        assert_same(&loaded.call(&args(batch)).unwrap(), &vec![loss, logits]);
    }
    let (images, tokens) = args(5);
    let slopes = |loss: &dyn Fn((Tensor, Tensor)) -> Tensor| {
        let f = jit(grad(|images| loss((images, tokens.clone()))));
        f.call(images.clone()).unwrap()
    };
    assert_same(
        &slopes(&|args| loaded.apply(&args).remove(0)),
        &slopes(&|args| model(args).0),
    );

    let takes = "(f32[n,4,4,2], i32[n,9]) for a batch size n in 1..=100";
    for wrong in [args(101), like(0), (args(3).0, args(4).1)] {
        assert_says(loaded.call(&wrong).unwrap_err(), &[takes]);
    }
}

#[test]
fn a_function_that_mixes_rows_or_reads_the_size_gives_its_own_answer() {
    start();
    let answer = |f: &dyn Fn(Tensor) -> Tensor, size| {
        let loaded = reloaded(&of_rows(f, 1..=64).unwrap());
        loaded.call(&counting(&[size])).unwrap().remove(0)
    };
    assert_values(&answer(&|x| &x - x.mean(0), 3), &[-1.0, 0.0, 1.0]);
    assert_values(&answer(&|x| x.var_ddof(0, 1), 5), &[2.5]);
    assert_values(
        &answer(&|x| x.flip(0) - x.sort(0), 4),
        &[3.0, 1.0, -1.0, -3.0],
    );

    let special = |x: Tensor| x.sum(0) + if x.dim(0) == 37 { 0.5 } else { 0.0 };
    assert_values(&answer(&special, 36), &[630.0]);
    assert_values(&answer(&special, 37), &[666.5]);
    assert_values(&answer(&special, 38), &[703.0]);
}

#[test]
fn the_size_may_be_any_axis_and_need_not_be_in_every_argument() {
    start();
    let f = jit(|(scale, x): (Tensor, Tensor)| (x.sum(1) + vector(&[0.5, 1.5])) * scale);
    let like = |size| (floats(&[]), floats(&[2, 2 * size + 1]));
    let loaded = reloaded(&Exported::batched(&f, 1..=50, like).unwrap());
    // The function makes its vector anew in each trace.
    assert_eq!(tree::leaves(&loaded).len(), 1);
    let call = |length| loaded.call(&(Tensor::scalar(2f32), counting(&[2, length])));
    assert_values(&call(5).unwrap()[0], &[21.0, 73.0]);
    assert_says(call(6).unwrap_err(), &["f32[2,2n+1]"]);
}

#[test]
fn what_has_no_few_programs_is_refused() {
    start();
    let row_by_row = |x: Tensor| stack(x.unstack(0).iter().map(Tensor::exp), 0);
    assert_says(
        of_rows(row_by_row, 1..=1000).unwrap_err(),
        &["changes too often", "1..=33", "`vmap`", file!()],
    );
    assert_says(
        of_rows(|x| x.reshape([2, -1]), 2..=8).unwrap_err(),
        &["the batch size was 3"],
    );
    assert_says(
        of_rows(|x| x, RangeInclusive::new(4, 3)).unwrap_err(),
        &["no batch size"],
    );
    let rows = jit(|x: Tensor| x.unstack(0));
    assert_says(
        Exported::batched(&rows, 1..=3, |batch| floats(&[batch])).unwrap_err(),
        &["other inputs or outputs at batch size 2"],
    );
    let same = jit(|x: Tensor| x);
    assert_says(
        Exported::batched(&same, 1..=3, |_| floats(&[2])).unwrap_err(),
        &["two batch sizes have the arguments (f32[2])"],
    );
    let exported = of_rows(|x| x, 1..=8).unwrap();
    assert_says(
        exported.with(&same, &floats(&[5])).unwrap_err(),
        &["(f32[5]) already"],
    );
}
