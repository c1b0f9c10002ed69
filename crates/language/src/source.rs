//! Makes a model's layers from the tensors of its files.
//!
//! A model is built twice. The first time its tensors are placeholders, which say what the files
//! must have. So a misfit is reported whole, before anything is read. The second time each tensor
//! is read as it is asked for, so only one at a time waits to be quantised.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use traxel_files::gguf::Weight;
use traxel_files::weights::{Loader, Unread};
use traxel_layers::{Dense, Embedding, LayerNorm, Quantization, Quantized};
use traxel_tracer::tree::{self, Mask};
use traxel_tracer::{DType, Platform, Result, Tensor, Tree, backend, eval_shape, stack};

use crate::config::Config;
use crate::files::Files;
use crate::{bad_input, gguf};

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
    quantization: Option<Quantization>,
}

impl LoadOptions {
    /// The weights keep the type that the model's files give them.
    pub fn new() -> Self {
        Self::default()
    }

    /// The float type that the weights are kept in.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Quantises the blocks' matrices as they are read. The tokens' embedding and the head get at
    /// least 6 bits, since they lose far more in fewer. What a GGUF file has quantised stays as it is.
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.quantization = Some(quantization);
        self
    }

    /// About how many bytes a stored tensor of floats takes, once it is loaded.
    pub(crate) fn bytes(&self, shape: &[usize], stored: DType) -> usize {
        let count: usize = shape.iter().product();
        match self.quantization.filter(|_| shape.len() == 2) {
            // The scales add half a bit.
            Some(quantization) => count / 16 * (2 * quantization.bits() + 1),
            None => count * self.dtype.unwrap_or(stored).size(),
        }
    }

    fn weights_type(&self, config: &Config) -> Result<DType> {
        if let Some(dtype) = self.dtype {
            let title = format!("cannot keep weights in {dtype}");
            return (dtype.is_float().then_some(dtype))
                .ok_or_else(|| bad_input(title, "use a float type, or `quantize`"));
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

/// Where tensors come from.
enum Store {
    /// A placeholder for each that has been asked for.
    Wanted(BTreeMap<String, Tensor>),
    Safetensors(Unread),
    Gguf(gguf::Tensors),
}

pub(crate) struct Source {
    pub dtype: DType,
    /// What each rotary frequency is divided by, if the weights say.
    pub stretches: Option<Vec<f32>>,
    options: LoadOptions,
    store: Store,
    /// The matrices that files have as `[outputs, inputs]`.
    transposed: BTreeSet<String>,
}

impl Source {
    /// One that gives placeholders.
    pub fn new(config: &Config, options: &LoadOptions) -> Result<Source> {
        let help = "choose the model's weights that are not quantised, or a GGUF file";
        config.refuse_others(json!({ "quantization_config": null }), help)?;
        Ok(Source {
            dtype: options.weights_type(config)?,
            stretches: None,
            options: options.clone(),
            store: Store::Wanted(BTreeMap::new()),
            transposed: BTreeSet::new(),
        })
    }

    pub fn quantizes(&self) -> bool {
        self.options.quantization.is_some()
    }

    /// From now on it reads the tensors, for a model like `planned`. `names` turns the names in
    /// safetensors files into those that have been asked for.
    pub fn open(
        &mut self,
        (files, path): (Files, &Path),
        config: &Config,
        names: Loader,
        planned: &impl Tree,
    ) -> Result<()> {
        let Store::Wanted(wanted) = &self.store else {
            unreachable!("a source is opened once");
        };
        let transposed = self.transposed.clone();
        self.store = match files {
            Files::Repository(_) => {
                let names = names.transpose(Mask::by(move |name, _| transposed.contains(name)));
                let unread = names.open(wanted, path)?;
                Unread::check_room(planned, path)?;
                Store::Safetensors(unread)
            }
            Files::Gguf(file) => {
                let mut shapes = BTreeMap::new();
                for (name, tensor) in wanted {
                    let mut shape = tensor.shape().to_vec();
                    if transposed.contains(name) {
                        shape.reverse();
                    }
                    shapes.insert(name.as_str(), shape);
                }
                let mut tensors = gguf::Tensors::new(file, config, shapes, &self.options)?;
                self.stretches = tensors.stretches()?;
                Store::Gguf(tensors)
            }
        };
        Ok(())
    }

    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<Weight> {
        let weight = match &mut self.store {
            Store::Wanted(wanted) => {
                let placeholder = Tensor::placeholder(shape, self.dtype);
                wanted.insert(name.into(), placeholder.clone());
                return Ok(Weight::Floats(placeholder));
            }
            Store::Safetensors(unread) => Weight::Floats(unread.read(name)?),
            Store::Gguf(tensors) => match tensors.read(name)? {
                Weight::Floats(floats) => {
                    let floats = floats.cast(self.options.dtype.unwrap_or(floats.dtype()));
                    let is_transposed = self.transposed.contains(name);
                    Weight::Floats(if is_transposed { floats.t() } else { floats })
                }
                quantized => quantized,
            },
        };
        // The next tensor then reuses the host's memory. A GPU may need the model to be sharded.
        if backend()?.platform() == Platform::Cpu {
            let leaves = match &weight {
                Weight::Floats(floats) => vec![floats],
                Weight::Quantized(matrix) => tree::leaves(matrix),
            };
            leaves.into_iter().try_for_each(Tensor::upload)?;
        }
        Ok(weight)
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        match self.weight(name, shape)? {
            Weight::Floats(floats) => Ok(floats),
            Weight::Quantized(_) => Err(bad_input(
                format!("`{name}` is quantised, and only a layer's matrix can be"),
                "load this model from transformers' files",
            )),
        }
    }

    /// `f` of some tensors, which may be placeholders. It waits, so that they can be freed.
    pub fn computed<T: Tree, U: Tree>(&self, tensors: T, f: impl Fn(T) -> U) -> Result<U> {
        if let Store::Wanted(_) = self.store {
            return eval_shape(f, tensors);
        }
        let result = f(tensors);
        tree::wait(&result).map(|()| result)
    }

    /// The name of the weight of PyTorch's `Linear`, which is then given as `[inputs, outputs]`.
    fn linear(&mut self, layer: &str) -> String {
        let name = format!("{layer}.weight");
        self.transposed.insert(name.clone());
        name
    }

    pub fn dense(&mut self, name: &str, shape: [usize; 2], has_bias: bool) -> Result<Dense> {
        let bias = has_bias.then(|| self.tensor(&format!("{name}.bias"), &shape[1..]));
        let weight = self.linear(name);
        let dense = match self.weight(&weight, &shape)? {
            Weight::Floats(weight) => {
                self.quantized(Dense::from_weights(weight, bias.transpose()?))?
            }
            Weight::Quantized(weight) => Dense::from_quantized(weight, bias.transpose()?),
        };
        Ok(dense.named(name.rsplit('.').next().unwrap_or(name)))
    }

    /// The layer, as the options would have it.
    pub fn quantized(&self, dense: Dense) -> Result<Dense> {
        let Some(quantization) = self.options.quantization else {
            return Ok(dense);
        };
        self.computed(dense, |mut dense| {
            dense.quantize(quantization);
            dense
        })
    }

    /// The weights of several `Linear`s, along a first axis.
    pub fn stacked(&mut self, layers: &[String], shape: [usize; 2]) -> Result<Tensor> {
        let mut all = Vec::new();
        for layer in layers {
            let name = self.linear(layer);
            all.push(self.tensor(&name, &shape)?);
        }
        self.computed(all, |all| stack(all, 0))
    }

    /// A table with a row for each token. It is the largest tensor, so it should be read first.
    pub fn vocabulary(&mut self, name: &str, shape: [usize; 2]) -> Result<Embedding> {
        let quantization = match self.options.quantization {
            Some(Quantization::Int8) => Quantization::Int8,
            _ => Quantization::Int6,
        };
        let name = format!("{name}.weight");
        if let (true, Store::Safetensors(unread)) = (self.quantizes(), &mut self.store) {
            let read = |rows| unread.read_rows(&name, rows);
            return Quantized::of_rows(shape, quantization, read).map(Embedding::from_quantized);
        }
        match self.weight(&name, &shape)? {
            Weight::Quantized(table) => Ok(Embedding::from_quantized(table)),
            Weight::Floats(table) if !self.quantizes() => Ok(Embedding::from_weights(table)),
            Weight::Floats(table) => self.computed(Embedding::from_weights(table), |mut it| {
                it.quantize(quantization);
                it
            }),
        }
    }

    pub fn embedding(&mut self, name: &str, shape: [usize; 2]) -> Result<Embedding> {
        let table = self.tensor(&format!("{name}.weight"), &shape)?;
        Ok(Embedding::from_weights(table))
    }

    pub fn layer_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Result<LayerNorm> {
        let weight = self.tensor(&format!("{name}.weight"), &[width])?;
        let bias = self.tensor(&format!("{name}.bias"), &[width])?;
        Ok(LayerNorm::from_weights(weight, bias).epsilon(epsilon))
    }
}
