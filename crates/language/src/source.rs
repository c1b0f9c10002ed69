//! Makes a model's layers from the tensors of transformers' files.
//!
//! A model is built twice. The first time its tensors are placeholders, which tell the loader what
//! the files must have. So a misfit is reported whole, before anything is read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use traxel_files::weights::Loader;
use traxel_layers::{Dense, Embedding, LayerNorm};
use traxel_tracer::tree::Mask;
use traxel_tracer::{DType, Platform, Result, Tensor, Tree, backend, eval_shape, stack};

use crate::bad_input;
use crate::config::Config;

const DTYPES: &[(&str, DType)] = &[
    ("float32", DType::F32),
    ("bfloat16", DType::Bf16),
    ("float16", DType::F16),
    ("float64", DType::F64),
];

/// How a [`Decoder`](crate::Decoder) or an [`Encoder`](crate::Encoder) is loaded.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    dtype: Option<DType>,
}

impl LoadOptions {
    /// The weights keep the type that `config.json` gives them.
    pub fn new() -> Self {
        Self::default()
    }

    /// The float type that the weights are kept in.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype) }
    }

    fn weights_type(&self, config: &Config) -> Result<DType> {
        if let Some(dtype) = self.dtype {
            let title = format!("cannot keep weights in {dtype}");
            return (dtype.is_float().then_some(dtype))
                .ok_or_else(|| bad_input(title, "use a float type"));
        }
        for key in ["dtype", "torch_dtype"] {
            if config.get::<String>(key)?.is_some() {
                return config.choice(key, DTYPES);
            }
        }
        Ok(DType::F32)
    }
}

/// The type of a model's activations. A CPU reads weights as they are stored, whatever that is.
pub(crate) fn compute_type(weights: DType) -> Result<DType> {
    Ok(match backend()?.platform() {
        Platform::Cpu if weights != DType::F64 => DType::F32,
        _ => weights,
    })
}

pub(crate) struct Source {
    pub dtype: DType,
    /// Whether the tensors have been read. Until then, they are noted as they are asked for.
    is_read: bool,
    tensors: BTreeMap<String, Tensor>,
    transposed: BTreeSet<String>,
}

impl Source {
    /// One that gives placeholders.
    pub fn new(config: &Config, options: &LoadOptions) -> Result<Source> {
        let help = "choose the model's weights that are not quantised";
        config.refuse_others(json!({ "quantization_config": null }), help)?;
        Ok(Source {
            dtype: options.weights_type(config)?,
            is_read: false,
            tensors: BTreeMap::new(),
            transposed: BTreeSet::new(),
        })
    }

    /// Reads the tensors that have been asked for, which it gives from now on. `names` turns the
    /// files' names into those.
    pub fn read(&mut self, names: Loader, path: &Path) -> Result<()> {
        let transposed = std::mem::take(&mut self.transposed);
        let loader = names.transpose(Mask::by(move |name, _| transposed.contains(name)));
        self.tensors = loader.load(&self.tensors, path)?;
        self.is_read = true;
        Ok(())
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Tensor {
        if self.is_read {
            return self.tensors.remove(name).expect("it is built as before");
        }
        let placeholder = Tensor::placeholder(shape, self.dtype);
        self.tensors.insert(name.into(), placeholder.clone());
        placeholder
    }

    /// `f` of some tensors, which may be placeholders.
    pub fn computed<T: Tree, U: Tree>(&self, tensors: T, f: impl Fn(T) -> U) -> Result<U> {
        match self.is_read {
            true => Ok(f(tensors)),
            false => eval_shape(f, tensors),
        }
    }

    /// The weight of PyTorch's `Linear`, as `[inputs, outputs]`.
    fn linear(&mut self, name: &str, shape: [usize; 2]) -> Tensor {
        let name = format!("{name}.weight");
        let weight = self.tensor(&name, &shape);
        self.transposed.insert(name);
        weight
    }

    pub fn dense(&mut self, name: &str, shape: [usize; 2], has_bias: bool) -> Dense {
        let bias = has_bias.then(|| self.tensor(&format!("{name}.bias"), &shape[1..]));
        let own_name = name.rsplit('.').next().unwrap_or(name);
        Dense::from_weights(self.linear(name, shape), bias).named(own_name)
    }

    /// The weights of several `Linear`s, along a first axis.
    pub fn stacked(&mut self, names: &[String], shape: [usize; 2]) -> Result<Tensor> {
        let all = Vec::from_iter(names.iter().map(|name| self.linear(name, shape)));
        self.computed(all, |all| stack(all, 0))
    }

    pub fn embedding(&mut self, name: &str, shape: [usize; 2]) -> Embedding {
        Embedding::from_weights(self.tensor(&format!("{name}.weight"), &shape))
    }

    pub fn layer_norm(&mut self, name: &str, width: usize, epsilon: f64) -> LayerNorm {
        let weight = self.tensor(&format!("{name}.weight"), &[width]);
        let bias = self.tensor(&format!("{name}.bias"), &[width]);
        LayerNorm::from_weights(weight, bias).epsilon(epsilon)
    }
}
