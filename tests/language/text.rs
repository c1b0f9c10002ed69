//! Tokenizers, chat templates, chats and embeddings.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use traxel::language::{Chat, Embedder, Encoder, LanguageModel, Message, Tokenizer};
use traxel::{Tensor, jit};

use crate::common::*;

fn llama() -> TempDir {
    let folder = decoder_folder("llama", json!({ "max_new_tokens": NEW_TOKENS }));
    add_tokenizer(&folder);
    folder
}

#[test]
fn a_text_is_continued_alone_in_a_batch_and_piece_by_piece() {
    let mut model = LanguageModel::load(llama()).unwrap();
    let prompt = text_of(&tokens(3));
    let expected = text_of(&generated("llama", 3));
    assert_eq!(model.generate(&prompt).unwrap(), expected);
    let texts = model.generate_batch(["another text", &prompt]).unwrap();
    assert_eq!(texts[1], expected);

    let mut model = model.options(|it| it.max_tokens(2));
    let pieces = model.stream(&prompt).unwrap().map(Result::unwrap);
    let first = Vec::from_iter(generated("llama", 3)[..2].chunks(1).map(text_of));
    assert_eq!(Vec::from_iter(pieces), first);
}

#[test]
fn a_chat_keeps_its_cache_and_answers_as_a_fresh_model_does() {
    let folder = llama();
    let mut chat = Chat::load(&folder).unwrap();
    chat.messages.push(Message::system("Be brief."));
    let first = chat.say("Hello").unwrap();
    let read = "s:Be brief.|u:Hello|a:".len();

    let pieces = chat.stream("And?").unwrap();
    assert!(pieces.reused_tokens() >= read);
    let second: String = pieces.take(5).map(Result::unwrap).collect();
    let expected = [
        Message::system("Be brief."),
        Message::user("Hello"),
        Message::assistant(first),
        Message::user("And?"),
        Message::assistant(&second),
    ];
    assert_eq!(chat.messages, expected);
    let fresh = LanguageModel::load(&folder).unwrap();
    let mut fresh = fresh.options(|it| it.max_tokens(5));
    assert_eq!(fresh.generate(&expected[..4]).unwrap(), second);

    assert_refused(chat.say(&"x".repeat(600)), "the model's context 600");
    assert_eq!(chat.messages, expected);
    fs::remove_file(folder.path().join("tokenizer_config.json")).unwrap();
    assert_refused(Chat::load(&folder), "no chat template");
}

/// The text is what transformers makes of this template.
#[test]
fn a_chat_template_gets_what_transformers_gives_it() {
    let source = concat!(
        "{{ bos_token }}|{{ pad_token }}|{{ unk_token }}|",
        "{% if tools is none and documents is none %}plain{% endif %}|{{ strftime_now('%C') }}|",
        "{{ messages | tojson }}|{{ {'b': [1, none], 'a': {}} | tojson(indent=2) ",
        "| replace('\\n', '~') }}|",
        "{% for m in messages %}{% generation %}{{ m.role }}{%- endgeneration %}{% endfor %}",
    );
    let expected = "|<pad>|<unk>|plain|20|[{\"role\": \"user\", \"content\": \"a <b>\"}]|{~  \
                    \"b\": [~    1,~    null~  ],~  \"a\": {}~}|user";
    let folder = TempDir::new().unwrap();
    add_tokenizer(&folder);
    let render = |messages: &[Message]| {
        let tokenizer = Tokenizer::load(&folder)?;
        tokenizer.decode(&tokenizer.encode_chat(messages)?)
    };
    let turns = [Message::user("a <b>"), Message::assistant("c")];
    assert_eq!(render(&turns[..1]).unwrap(), "u:a <b>a:");
    assert_eq!(render(&turns).unwrap(), "u:a <b>a:c");

    let settings = json!({
        "bos_token": null,
        "pad_token": { "content": "<pad>" },
        "unk_token": "<unk>",
        "chat_template": [
            { "name": "tool_use", "template": "" },
            { "name": "default", "template": source }
        ],
    });
    write(&folder, "tokenizer_config.json", settings);
    assert_eq!(render(&turns[..1]).unwrap(), expected);
    write(
        &folder,
        "special_tokens_map.json",
        json!({ "bos_token": "old" }),
    );
    assert_eq!(render(&turns[..1]).unwrap(), format!("old{expected}"));
    let file = folder.path().join("chat_template.jinja");
    fs::write(&file, "the file wins").unwrap();
    assert_eq!(render(&turns).unwrap(), "the file wins");
    fs::write(&file, "{{ raise_exception('roles must alternate') }}").unwrap();
    assert_refused(render(&turns), "roles must alternate");
}

#[test]
fn texts_are_embedded_in_their_order_as_their_files_say() {
    let folder = folder(&TINY["encoders"]["bert"], json!({}));
    add_tokenizer(&folder);
    let limit = json!({ "max_seq_length": 14, "do_lower_case": true });
    write(&folder, "sentence_bert_config.json", limit);
    let mut texts = Vec::from_iter((1..19).map(|count| "ba".repeat(count % 7 + 1)));
    texts[5] = " A text of over 14 tokens".into();

    let encoder = Encoder::load(&folder).unwrap();
    let features = jit(|tokens: Tensor| encoder.features(&tokens.expand_dims(0), None).index(0));
    let tokenizer = Tokenizer::load(&folder).unwrap();
    let alone = |text| Tensor::from(tokenizer.encode(text).unwrap());
    let expected = [(5, " a text of ove"), (13, "ba")];
    let check = |pool: fn(&Tensor) -> Tensor| {
        let vectors = Embedder::load(&folder).unwrap().embed(&texts).unwrap();
        assert_eq!(vectors.shape(), [18, 48]);
        for (row, text) in expected {
            let vector = pool(&features.call(alone(text)).unwrap());
            let vector = json!(vector.to_vec::<f32>().unwrap());
            assert_sample(&vectors.index(row), 1, &vector, 1e-4, text);
        }
    };
    check(|x| x.mean(0));
    let [usual, older] = ["bert", "roberta"].map(|it| format!("sentence_{it}_config.json"));
    fs::rename(folder.path().join(usual), folder.path().join(older)).unwrap();
    check(|x| x.mean(0));

    let module = |path, class| json!({ "path": path, "type": format!("models.{class}") });
    let mut modules = vec![module("", "Transformer"), module("1_Pooling", "Pooling")];
    let pooling = |settings| write(&folder, "1_Pooling/config.json", settings);
    write(&folder, "modules.json", json!(modules));
    pooling(json!({ "pooling_mode": "max" }));
    check(|x| x.max(0));
    modules.push(module("2_Normalize", "Normalize"));
    write(&folder, "modules.json", json!(modules));
    pooling(json!({ "pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false }));
    check(|x| x.index(0) / x.index(0).square().sum(..).sqrt());

    let embed = |text| Embedder::load(&folder).unwrap().embed(&[text]).unwrap();
    let start = json!(
        embed("text of 14 end")
            .index((0, ..5))
            .to_vec::<f32>()
            .unwrap()
    );
    write(
        &folder,
        "config_sentence_transformers.json",
        json!({ "truncate_dim": 5 }),
    );
    write(
        &folder,
        "tokenizer_config.json",
        json!({ "truncation_side": "left" }),
    );
    assert_sample(&embed("a longer text of 14 end"), 1, &start, 1e-4, "cut");

    pooling(json!({ "pooling_mode_lasttoken": true }));
    assert_refused(Embedder::load(&folder), "`pooling_mode_lasttoken`");
    write(&folder, "modules.json", json!([module("2_Dense", "Dense")]));
    assert_refused(Embedder::load(&folder), "`models.Dense`");
}

/// The tokens are those of transformers' `LlamaTokenizer` and `BertTokenizer`.
#[test]
fn a_tokenizers_settings_win_over_an_older_file() {
    let folder = TempDir::new().unwrap();
    let encode = |normalizer, settings, text| {
        let vocabulary = json!({ "<s>": 0, "▁": 1, "a": 2, "A": 3 });
        let tokenizer = json!({
            "added_tokens": [special(0, "<s>")],
            "normalizer": normalizer,
            "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
        });
        write(&folder, "tokenizer.json", tokenizer);
        write(&folder, "tokenizer_config.json", settings);
        Tokenizer::load(&folder).unwrap().encode(text).unwrap()
    };
    let prepend = json!({ "type": "Prepend", "prepend": "▁" });
    let old = json!({ "type": "Sequence", "normalizers": [prepend] });
    let llama = |legacy| json!({ "tokenizer_class": "LlamaTokenizerFast", "legacy": legacy });
    assert_eq!(encode(old.clone(), llama(false), "a<s>a"), [1, 2, 0, 2]);
    assert_eq!(encode(old, llama(true), "a<s>a"), [1, 2, 0, 1, 2]);
    let bert = json!({
        "type": "BertNormalizer",
        "clean_text": true,
        "handle_chinese_chars": true,
        "lowercase": true,
    });
    assert_eq!(encode(bert.clone(), json!({}), "A"), [2]);
    assert_eq!(encode(bert, json!({ "do_lower_case": false }), "A"), [3]);
}

#[test]
fn a_models_max_length_counts_the_prompt() {
    let folder = decoder_folder("llama", json!({ "max_length": 8 }));
    add_tokenizer(&folder);
    let mut model = LanguageModel::load(&folder).unwrap();
    let text = model.generate(&text_of(&tokens(3))).unwrap();
    assert_eq!(text, text_of(&generated("llama", 3)[..5]));
    assert_refused(model.generate("12345678"), "`max_length` is 8");
}
