//! Sentence embeddings: Reimers and Gurevych, "Sentence-BERT" (2019).

use std::fmt;
use std::path::Path;

use serde_json::json;
use traxel_layers::Buckets;
use traxel_tracer::{DType, Jit, Result, Tensor, jit};

use super::Tokenizer;
use super::pooling::Pooling;
use crate::Encoder;
use crate::files::Files;

/// How many texts are embedded at once. Each size is compiled, with each length.
const BATCHES: [usize; 3] = [1, 4, 16];
const LEAST_LENGTH: usize = 16;

/// What sentence-transformers' files say, apart from the pooling.
#[derive(Default)]
struct Settings {
    max_tokens: Option<usize>,
    keeps_end: bool,
    is_lowercased: bool,
    width: Option<usize>,
}

impl Settings {
    fn read(files: &Files) -> Result<Self> {
        let mut settings = Self::default();
        if let Some(config) = files.optional_config("config_sentence_transformers.json")? {
            let help = "remove it from a copy of the file, and put the prompt before each text";
            config.refuse_others(json!({ "default_prompt_name": null }), help)?;
            settings.width = config.optional_size("truncate_dim")?;
        }
        if let Some(config) = files.optional_config("tokenizer_config.json")? {
            // With no limit, transformers writes 1e30.
            let limit = config.optional_positive("model_max_length")?;
            settings.max_tokens = limit.map(|it| it as usize);
            let side = config.get::<String>("truncation_side")?;
            settings.keeps_end = side.is_some_and(|it| it == "left");
        }
        let families = ["bert", "roberta", "distilbert", "camembert", "xlm-roberta"];
        let read = |it| files.optional_config(&format!("sentence_{it}_config.json"));
        if let Some(config) = families.into_iter().find_map(|it| read(it).transpose()) {
            let config = config?;
            let honoured = json!({ "processing_kwargs": {}, "tokenizer_args": {} });
            config.refuse_others(honoured, "remove it from a copy of the file")?;
            let limit = config.optional_size("max_seq_length")?;
            settings.max_tokens = limit.or(settings.max_tokens);
            settings.is_lowercased = config.flag("do_lower_case")?;
        }
        Ok(settings)
    }
}

/// Gives each text a vector, as sentence-transformers does.
///
/// ```no_run
/// use traxel::language::Embedder;
///
/// let embedder = Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let vectors = embedder.embed(&["A cat sleeps.", "A kitten naps.", "Rates rose."])?;
/// let similarities = vectors.matmul(&vectors.t());
/// assert_eq!(similarities.shape(), [3, 3]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub struct Embedder {
    tokenizer: Tokenizer,
    is_lowercased: bool,
    max_tokens: usize,
    width: usize,
    /// From padded tokens, and how many each row has.
    vectors: Jit<(Tensor, Tensor), Tensor>,
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder")
            .field("max_tokens", &self.max_tokens)
            .field("width", &self.width)
            .finish_non_exhaustive()
    }
}

impl Embedder {
    /// Loads an [`Encoder`], its tokenizer and its pooling: from a folder, or with the feature `hub`
    /// by its name on the Hugging Face Hub.
    ///
    /// # Errors
    /// If a file is missing or damaged, or has a value that is not honoured.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        let files = Files::open(&source)?;
        let pooling = Pooling::read(&files)?;
        let settings = Settings::read(&files)?;
        let mut tokenizer = Tokenizer::load(&source)?;
        let encoder = Encoder::load(&source)?;
        let max_tokens = encoder
            .context()
            .min(settings.max_tokens.unwrap_or(usize::MAX));
        tokenizer.truncate(max_tokens, settings.keeps_end)?;

        let width = encoder.embed_tokens.weight.dim(1);
        let width = width.min(settings.width.unwrap_or(width));
        let vectors = jit(move |(tokens, lengths): (Tensor, Tensor)| {
            let is_text = Tensor::arange(tokens.dim(1)).less(lengths.expand_dims(-1));
            let features = encoder.features(&tokens, Some(&is_text));
            let vectors = pooling.apply(&features.cast(DType::F32), &is_text);
            vectors.index((.., ..width))
        });
        Ok(Self {
            tokenizer,
            is_lowercased: settings.is_lowercased,
            max_tokens,
            width,
            vectors: vectors.name("embed").boxed(),
        })
    }

    /// How many tokens of a text count. The rest are cut off, as in sentence-transformers.
    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// The vectors of any number of texts, as f32 `[texts, features]`. They have length 1 if the
    /// model's files say so.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        let encode = |text: &str| match self.is_lowercased {
            true => self.tokenizer.encode(&text.to_lowercase()),
            false => self.tokenizer.encode(text),
        };
        let rows = texts.iter().map(|text| encode(text.as_ref()));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        // Texts of like lengths share a batch, so that little of it is padding.
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by_key(|&text| rows[text].len());

        let lengths = Buckets::doubling(LEAST_LENGTH, self.max_tokens);
        let mut all = vec![0f32; rows.len() * self.width];
        for texts in order.chunks(BATCHES[BATCHES.len() - 1]) {
            let size = Buckets::new(BATCHES).fit(texts.len())?;
            let batch = Vec::from_iter(texts.iter().cycle().take(size).map(|&text| &rows[text]));
            let vectors = self.vectors.call(lengths.pad(&batch, 0)?)?.to_vec()?;
            for (text, vector) in texts.iter().zip(vectors.chunks(self.width)) {
                all[text * self.width..][..self.width].copy_from_slice(vector);
            }
        }
        Ok(Tensor::new(&all, [rows.len(), self.width]))
    }
}
