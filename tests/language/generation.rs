//! When rows end, and what the cache keeps.

use serde_json::json;
use traxel::language::{Decoder, GenerateOptions, Generator};

use crate::common::*;

fn generator(name: &str, options: GenerateOptions) -> Generator {
    let decoder = Decoder::load(decoder_folder(name, json!({}))).unwrap();
    Generator::new(decoder, options)
}

fn twelve() -> GenerateOptions {
    GenerateOptions::new().max_tokens(NEW_TOKENS)
}

/// The longest row outgrows a cache of 512 while it is generated.
#[test]
fn long_prompts_are_read_in_pieces_and_the_cache_grows() {
    let lengths = [300, 3, 505];
    for name in ["llama", "gpt2"] {
        let rows = generator(name, twelve()).generate(&lengths.map(tokens));
        assert_eq!(rows.unwrap(), lengths.map(|it| generated(name, it)));
    }
    let row = generator("gemma2", twelve()).generate(&[tokens(505)]);
    assert_eq!(row.unwrap(), [generated("gemma2", 505)]);
}

#[test]
fn each_row_stops_at_its_own_end_token() {
    let whole = [3, 40].map(|it| generated("llama", it));
    let end = *whole[0].iter().rfind(|it| !whole[1].contains(it)).unwrap();
    let mut generator = generator("llama", twelve().end_tokens([end]));
    let rows = generator.generate(&[3, 40].map(tokens)).unwrap();
    assert_eq!(rows[0], whole[0].split(|&it| it == end).next().unwrap());
    assert_eq!(rows[1], whole[1]);
}

#[test]
fn a_call_reads_only_what_the_last_one_did_not() {
    let mut generator = generator("llama", twelve());
    let answer = generated("llama", 40);
    let mut run = |prompt: Vec<u32>, count| {
        let steps = generator.stream(&[prompt]).unwrap();
        let reused = steps.reused_tokens();
        let tokens = steps.take(count).map(|step| step.unwrap()[0].unwrap());
        (reused, Vec::from_iter(tokens))
    };
    assert_eq!(run(tokens(40), 4), (0, answer[..4].into()));
    let longer = [&tokens(40), &answer[..7]].concat();
    assert_eq!(run(longer, 5), (43, answer[7..].into()));
    assert_eq!(run(tokens(40), 12), (39, answer));
    assert_eq!(run(tokens(3), 12), (0, generated("llama", 3)));
}

#[test]
fn a_row_ends_where_the_context_does() {
    let mut generator = generator("gpt2", twelve());
    let rows = generator.generate(&[tokens(595), tokens(3)]).unwrap();
    assert_eq!(rows[0].len(), 5);
    assert_eq!(rows[1], generated("gpt2", 3));
}

#[test]
fn the_repetition_penalty_is_transformers() {
    let expected = &TINY["decoders"]["qwen3"]["penalized"];
    assert_ne!(*expected, json!(generated("qwen3", 40)));
    let mut generator = generator("qwen3", twelve().repetition_penalty(1.5));
    let rows = generator.generate(&[tokens(40), tokens(3)]).unwrap();
    assert_eq!(json!(rows[0]), *expected);
}

#[test]
fn draws_follow_the_seed_and_differ_between_rows_and_calls() {
    let options = twelve().temperature(5.0).seed(1);
    let prompts = [tokens(3), tokens(3)];
    let mut first = generator("llama", options.clone());
    let rows = first.generate(&prompts).unwrap();
    assert_ne!(rows[0], rows[1]);
    assert_ne!(first.generate(&prompts).unwrap(), rows);
    let mut again = generator("llama", options);
    assert_eq!(again.generate(&prompts).unwrap(), rows);
}

#[test]
fn bad_prompts_and_options_are_refused() {
    let mut usual = generator("llama", twelve());
    assert_refused(usual.generate(&[vec![1], vec![]]), "a prompt is empty");
    assert_refused(usual.generate(&[tokens(600)]), "has 600 tokens");
    assert_refused(usual.generate(&[[97]]), "the token 97");
    assert!(usual.generate(&[[0; 1]; 0]).unwrap().is_empty());
    for (options, part) in [
        (twelve().top_p(2.0), "cannot draw"),
        (twelve().repetition_penalty(0.0), "repetition penalty"),
    ] {
        assert_refused(generator("llama", options).generate(&[[1]]), part);
    }
}

/// How many tokens a call draws depends on the clock.
#[test]
fn tokens_do_not_depend_on_how_many_a_call_draws() {
    let options = |count| {
        let sampled = GenerateOptions::new().temperature(1.0).seed(3);
        sampled.repetition_penalty(1.3).max_tokens(count)
    };
    // The longer row crosses the cache's first capacity.
    let prompts = [3, 230].map(tokens);
    let mut fast = generator("llama", options(60));
    let together = fast.generate(&prompts).unwrap();

    let mut single = generator("llama", options(1));
    let mut rows = prompts.clone();
    for _ in 0..60 {
        let new = single.generate(&rows).unwrap();
        rows.iter_mut()
            .zip(new)
            .for_each(|(row, it)| row.extend(it));
    }
    assert_eq!(together, [&rows[0][3..], &rows[1][230..]]);
}
