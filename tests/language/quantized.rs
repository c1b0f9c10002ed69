//! Layers and models in 4 to 8 bits.

use std::ops::Range;

use serde_json::json;
use traxel::language::{Decoder, Encoder, GenerateOptions, Generator, LoadOptions, Norm};
use traxel::layers::Quantization::{self, Int4, Int5, Int6, Int8};
use traxel::layers::{Dense, Embedding, Quantized, RmsNorm};
use traxel::{DType, Keep, Precision, Tensor, eval_shape, grad, jit, random, scan, tree, vmap};
use traxel::{weights, with_precision};

use crate::common::*;

fn normal(seed: u64, shape: &[usize]) -> Tensor {
    random::normal(&random::key(seed), shape, DType::F32)
}

fn size(x: &Tensor) -> f64 {
    x.cast(DType::F64).square().sum(..).sqrt().item().unwrap()
}

#[track_caller]
fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape()[..], expected.shape()[..]);
    let error = size(&(actual - expected)) / size(expected);
    assert!(error <= tolerance, "it is off by {error:e}");
}

fn dense(inputs: usize, outputs: usize, quantization: Quantization) -> Dense {
    let bias = normal(1, &[outputs]);
    let mut dense = Dense::from_weights(normal(0, &[inputs, outputs]), Some(bias));
    dense.quantize(quantization);
    dense
}

fn in_floats(dense: &Dense) -> Dense {
    let mut floats = dense.clone();
    floats.dequantize();
    floats
}

/// Plain rounding puts each group's largest weight on the last step, as GGML's Q4_0 and Q8_0 do.
#[test]
fn rounding_loses_no_more_than_plain_rounding_at_any_size_of_weight() {
    let weight = normal(0, &[256, 48]);
    let groups = weight.reshape([8, 32, 48]);
    let largest = groups.take_along_axis(&groups.abs().argmax(1).expand_dims(1), 1);
    let cases = [
        (Int4, 8, 0.97),
        (Int5, 16, 0.97),
        (Int6, 32, 0.97),
        (Int8, 127, 1.0),
    ];
    for (quantization, steps, most) in cases {
        let scales = -&largest / steps;
        let top = steps - i32::from(quantization != Int8);
        let plain = (&groups / &scales).round().minimum(top) * scales;
        let plain_error = size(&(plain - &groups));
        for factor in [1.0, 1e-25, 1e25] {
            let rounded = Quantized::new(&(&weight * factor), quantization).dequantize();
            let error = size(&(rounded / factor - &weight));
            assert!(
                error < most * plain_error * 1.02,
                "{error} and {plain_error}"
            );
        }
    }
    let zeros = Quantized::new(&weight.zeros_like(), Int4).dequantize();
    assert_eq!(zeros.abs().max(Keep([0, 1])).item::<f32>().unwrap(), 0.0);
}

#[test]
fn a_layer_of_any_size_computes_what_its_dequantised_weights_do() {
    let cases = [
        (70, 37, Int4),
        (576, 208, Int8),
        (1, 1, Int8),
        (70, 37, Int5),
        (33, 17, Int6),
    ];
    for (inputs, outputs, quantization) in cases {
        let small = dense(inputs, outputs, quantization);
        let loss = |(layer, x): (Dense, Tensor)| layer.forward(&x).sin().sum(..);
        let both = jit(|(layer, x): (Dense, Tensor)| (layer.forward(&x), grad(loss)((layer, x))));
        for rows in [&[][..], &[3], &[2, 25]] {
            let x = normal(2, &[rows, &[inputs]].concat()) * 0.1;
            let (y, (layer, slopes)) = both.call((small.clone(), x.clone())).unwrap();
            let (expected, (floats, exact)) = both.call((in_floats(&small), x)).unwrap();
            assert_near(&y, &expected, 2e-5);
            assert_near(&slopes, &exact, 1e-4);
            assert_near(&layer.bias.unwrap(), &floats.bias.unwrap(), 1e-4);
        }
    }
}

#[test]
fn a_lower_precision_rounds_each_group_of_the_input_by_itself() {
    let small = dense(576, 208, Int4).without_bias();
    let rounded = jit(|x: Tensor| with_precision(Precision::Tf32, || small.forward(&x)));
    let exact = |x: &Tensor| in_floats(&small).forward(&x.cast(DType::F64));
    let x = normal(2, &[29, 576]);
    for factor in [1.0, 1e-25, 1e25] {
        let y = rounded.call(&x * factor).unwrap();
        assert_near(&y, &exact(&(&x * factor)), 3e-5);
    }
    // Any processor rounds so few rows. One gives the same bits alone, and other ones in `f32`.
    let x = x.slice(0, ..11);
    let all = rounded.call(x.clone()).unwrap();
    assert_near(&rounded.call(x.index(5)).unwrap(), &all.index(5), 0.0);
    assert!(size(&(&all - small.forward(&x))) > 3e-6 * size(&all));

    // An outlier that has no weight costs the other groups nothing.
    let is_first = Tensor::arange(576).less(32);
    let weight = is_first.expand_dims(1).select(0, normal(0, &[576, 208]));
    let matrix = Quantized::new(&weight, Int8);
    let y = with_precision(Precision::Tf32, || matrix.matmul(&is_first.select(1e9, &x)));
    assert_near(&y, &x.matmul(&matrix.dequantize()), 3e-5);

    assert_eq!(size(&rounded.call(x.zeros_like()).unwrap()), 0.0);
    for bad in [f64::NAN, f64::INFINITY] {
        let y = rounded.call(x.at((3, 100)).set(bad)).unwrap();
        let rows = y.is_nan().sum(1).to_vec::<i32>().unwrap();
        assert_eq!((rows[3], rows.iter().sum()), (208, 208));
    }
    let infinite = x.index(0).at(100).set(f64::INFINITY);
    let signs = |y: Tensor| y.equal(f64::INFINITY).to_vec::<bool>().unwrap();
    assert_eq!(signs(small.forward(&infinite)), signs(exact(&infinite)));
}

/// It has over 2^24 weights, and its last slice is narrower.
#[test]
fn a_large_table_is_rounded_as_its_rows_are() {
    let table = normal(0, &[33_001, 512]).cast(DType::Bf16);
    let whole = Quantized::of_transposed(&table, Int8);
    for first in [0, 16_496, 32_969] {
        let part = Quantized::of_transposed(&table.slice(0, first..first + 32), Int8);
        let rows = whole.columns(&(Tensor::arange(32) + first));
        assert_near(&rows, &part.dequantize().t(), 0.0);
    }
}

/// Its table has over 2^24 weights.
#[test]
fn a_large_table_is_read_in_slices_and_rounded_as_if_whole() {
    let table = normal(0, &[350_001, 48]).cast(DType::Bf16);
    let changes = json!({ "vocab_size": 350_001, "tie_word_embeddings": true });
    let folder = decoder_folder("llama", changes);
    let mut all = tensors(&TINY["decoders"]["llama"]);
    all.remove("lm_head.weight");
    all.insert("model.embed_tokens.weight".into(), table.clone());
    weights::save(&all, folder.path().join("model.safetensors")).unwrap();
    let loading = LoadOptions::new().dtype(DType::Bf16).quantize(Int8);
    let loaded = Decoder::load_with(&folder, &loading).unwrap().embed_tokens;
    let tokens = Tensor::from(vec![0, 175_007, 175_008, 350_000]);
    let expected = Quantized::of_transposed(&table.take(&tokens, 0), Int8).dequantize();
    assert_eq!(loaded.weight.dtype(), DType::Bf16);
    assert_near(&loaded.forward(&tokens), &expected.t(), 0.0);

    let mut most = 0;
    let read = |rows: Range<usize>| {
        most = most.max(rows.len());
        Ok(table.slice(0, rows))
    };
    Quantized::of_rows([350_001, 48], Int8, read).unwrap();
    assert_eq!(most, 175_008);
    let too_few = Quantized::of_rows([40, 48], Int8, |_| Ok(table.slice(0, ..39)));
    assert_refused(too_few, "is not the [40, 48] that was asked for");
}

#[test]
fn a_quantised_model_generates_its_likeliest_tokens_at_either_precision() {
    let loading = LoadOptions::new().quantize(Int4);
    let decoder = Decoder::load_with(decoder_folder("llama", json!({})), &loading).unwrap();
    let options = GenerateOptions::new().max_tokens(8);
    for options in [options.clone(), options.precision(Precision::F32)] {
        let mut generator = Generator::new(decoder.clone(), options);
        let new = generator.generate(&[tokens(40)]).unwrap().remove(0);
        let row = Tensor::new(&[&tokens(40), &new[..7]].concat(), [1, 47]);
        let likeliest = jit(|row| decoder.logits(&row).argmax(-1)).call(row);
        assert_eq!(likeliest.unwrap().to_vec::<u32>().unwrap()[39..], new);
    }
}

/// Only a feature that is far below its neighbour has a weight, so rounding leaves all logits 0.
#[test]
fn generation_rounds_a_quantised_models_activations_unless_it_is_told_not_to() {
    let loading = LoadOptions::new().quantize(Int8);
    let mut decoder = Decoder::load_with(decoder_folder("llama", json!({})), &loading).unwrap();
    let [words, width] = decoder.embed_tokens.weight.dims();
    let scales = Tensor::ones([width], DType::F32).at(0).set(1e7);
    decoder.norm = Norm::Rms(RmsNorm::from_weights(scales));
    let table = Tensor::zeros([words, width], DType::F32);
    let mut head = Embedding::from_weights(table.at((1, 1)).set(1).at((2, 1)).set(-1));
    head.quantize(Int8);
    decoder.lm_head = Some(head);
    let first = |options: GenerateOptions| {
        let mut generator = Generator::new(decoder.clone(), options.max_tokens(1));
        generator.generate(&[tokens(3)]).unwrap()[0][0]
    };
    assert_eq!(first(GenerateOptions::new()), 0);
    let exact = first(GenerateOptions::new().precision(Precision::F32));
    assert!(matches!(exact, 1 | 2));
}

/// In `f64` no kernel serves. These 257 tiles are two parts and a rest.
#[test]
fn a_large_matrix_is_multiplied_a_part_at_a_time() {
    let small = dense(2048, 4110, Int4);
    let loss = |(layer, x): (Dense, Tensor)| layer.forward(&x).square().sum(..);
    let slopes = jit(|(layer, x): (Dense, Tensor)| grad(|x| loss((layer.clone(), x)))(x));
    let x = normal(2, &[6, 2048]).cast(DType::F64);
    let exact = slopes.call((in_floats(&small), x.clone())).unwrap();
    assert_near(&slopes.call((small, x)).unwrap(), &exact, 1e-12);
}

#[test]
fn the_kernel_serves_under_every_transform_and_stores_no_floats() {
    let small = dense(128, 128, Int4);
    let x = normal(2, &[3, 5, 8, 128]) * 0.1;
    let slopes = jit(|(layer, x): (Dense, Tensor)| {
        let step = |h: Tensor, x: Tensor| (layer.forward(&(h * 0.1 + x)).tanh(), ());
        let total = |xs: Tensor| scan(xs.index(0), xs, step).0.sum(..);
        vmap(grad(total))(x)
    });
    let args = (small.clone(), x.clone());
    let exact = slopes.call((in_floats(&small), x.clone())).unwrap();
    assert_near(&slopes.call(args.clone()).unwrap(), &exact, 1e-3);
    let hlo = slopes.hlo(&args).unwrap();
    assert_eq!(hlo.matches("traxel_quantized_product").count(), 2, "{hlo}");
    assert!(!hlo.contains("f32[8,128,16]"));

    let narrow = small.forward(&x.cast(DType::Bf16));
    assert_eq!(narrow.dtype(), DType::Bf16);
    assert_near(&narrow, &small.forward(&x), 1e-2);
}

#[test]
fn stacked_layers_are_scanned_and_mapped() {
    let layer = |seed| Dense::from_quantized(Quantized::new(&normal(seed, &[32, 32]), Int8), None);
    let layers = [layer(3), layer(4)];
    let mut stacked = tree::stack(&layers).unwrap();
    assert_eq!(stacked.weight.shape(), [2, 32, 32]);
    stacked.add_lora(&random::key(0), 2, 2.0);
    let x = normal(2, &[6, 32]);
    let once = layers[0].forward(&x);
    let step = |x: Tensor, layer: Dense| (layer.forward(&x), ());
    let twice = scan(x.clone(), stacked.clone(), step).0;
    assert_near(&twice, &layers[1].forward(&once), 1e-5);
    let each = vmap(|layer: Dense| layer.forward(&x))(stacked.clone());
    assert_near(&each.index(1), &layers[1].forward(&x), 1e-5);
    assert_refused(stacked.forward(&x).wait(), "not one quantised matrix");
    stacked.merge_lora();
    let merged = x.matmul(&stacked.weight.index(1));
    assert_near(&merged, &layers[1].forward(&x), 1e-5);
}

#[test]
fn an_embedding_looks_up_and_attends_as_its_dequantised_table_does() {
    let mut small = Embedding::from_weights(normal(0, &[37, 70]));
    small.quantize(Int4);
    assert_eq!(small.weight.shape(), [37, 70]);
    let mut floats = small.clone();
    floats.dequantize();
    let tokens = Tensor::new(&[0, 36, 17, -1], [2, 2]);
    assert_near(&small.forward(&tokens), &floats.forward(&tokens), 0.0);
    let beyond = small.forward(&Tensor::from(vec![37, 47, -38]));
    assert!(beyond.is_nan().all(..).item::<bool>().unwrap());
    let x = normal(1, &[5, 70]);
    assert_near(&small.attend(&x), &floats.attend(&x), 1e-5);
}

#[test]
fn a_quantised_layer_is_saved_loaded_and_merged_with_its_adapter() {
    let mut small = dense(64, 20, Int8);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dense.safetensors");
    weights::save(&small, &path).unwrap();
    assert!(path.metadata().unwrap().len() < 64 * 32 * 5 / 4 + 400);
    let like = eval_shape(|()| dense(64, 20, Int8), ()).unwrap();
    let x = normal(2, &[6, 64]);
    let loaded = weights::load(&like, &path).unwrap();
    assert_near(&loaded.forward(&x), &small.forward(&x), 0.0);

    small.add_lora(&random::key(0), 2, 2.0);
    small.lora.as_mut().unwrap().up = normal(3, &[2, 20]);
    let adapted = small.forward(&x);
    small.merge_lora();
    assert!(small.quantized.is_none());
    assert_near(&small.forward(&x), &adapted, 1e-5);
}

#[test]
fn mistakes_are_named() {
    let small = dense(64, 20, Int8);
    assert_refused(
        small.forward(&normal(0, &[3, 63])).wait(),
        "last axis has size 64",
    );
    assert_refused((&small.weight * 2.0).wait(), "placeholder");
    let cast = tree::map(&small, |leaf| leaf.cast(DType::Bf16));
    assert_refused(cast.forward(&normal(0, &[64])).wait(), "the codes' type");
    let mut cube = Dense::from_weights(normal(0, &[2, 3, 4]), None);
    cube.quantize(Int4);
    assert_refused(cube.forward(&normal(0, &[3])).wait(), "no matrix of floats");

    let experts = decoder_folder("mixtral", json!({}));
    let loading = LoadOptions::new().quantize(Int8);
    assert_refused(Decoder::load_with(experts, &loading), "experts cannot be");
}

#[test]
fn models_load_in_8_bits_and_stay_near_transformers() {
    let loading = LoadOptions::new().quantize(Int8);
    let row = Tensor::new(&tokens(40), [1, 40]);
    let has_few_floats = |leaves: Vec<&Tensor>| {
        let floats = leaves.iter().filter(|it| it.dtype() == DType::F32);
        floats.filter(|it| it.rank() == 2).count() <= 2
    };
    for name in ["llama", "gpt2"] {
        let decoder = Decoder::load_with(decoder_folder(name, json!({})), &loading).unwrap();
        assert!(has_few_floats(tree::leaves(&decoder)));
        let logits = jit(|row| decoder.logits(&row)).call(row.clone()).unwrap();
        assert_sample(&logits, 71, &TINY["decoders"][name]["logits"], 1e-1, name);
    }
    let bert = folder(&TINY["encoders"]["bert"], json!({}));
    let encoder = Encoder::load_with(&bert, &loading).unwrap();
    assert!(has_few_floats(tree::leaves(&encoder)));
    let features = jit(|it: Encoder| it.features(&row, None));
    let exact = features.call(Encoder::load(&bert).unwrap()).unwrap();
    assert_near(&features.call(encoder).unwrap(), &exact, 5e-2);
}

#[test]
fn a_lora_on_a_base_in_4_bits_has_the_gradient_that_it_has_on_those_weights() {
    let loading = LoadOptions::new().quantize(Int4);
    let small = Decoder::load_with(decoder_folder("llama", json!({})), &loading).unwrap();
    let small = small.with_lora(&random::key(0), 4);
    let mut floats = small.clone();
    floats.embed_tokens.dequantize();
    floats.lm_head.iter_mut().for_each(Embedding::dequantize);
    for block in &mut floats.layers {
        block.self_attn.query.dequantize();
        block.self_attn.value.dequantize();
        block.self_attn.output.dequantize();
    }
    let slopes = jit(|model: Decoder| {
        let adapters = tree::select(&model, "*.lora.up").unwrap();
        let row = Tensor::new(&tokens(40), [1, 40]);
        let slopes = grad(|it| tree::replace(&model, &it).loss(&row))(adapters);
        tree::ravel(&slopes).0
    });
    let [slopes, exact] = [small, floats].map(|it| slopes.call(it).unwrap());
    assert_near(&slopes, &exact, 1e-3);
}
