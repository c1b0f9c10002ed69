//! The layout of an exported function's file, which docs/files.md describes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use traxel_tracer::{Error, ErrorKind, PortableModule, Result, Tensor};

use super::Exported;
use super::captured::{Captured, Label};
use super::ir::{self, StoredDType, StoredMessage};
use super::signature::{Hlo, Ir, Signature};
use super::spans::Span;
use crate::weights::{self, Format, Named, Replacement, Stored};

const FORMAT: Format = Format {
    name: "traxel-function",
    noun: "exported function",
    version: 5,
    text: "signature",
};

const CPU: &str = "cpu";

/// The JSON in a file's header. The first signature is at the top level, as in versions 1 and 2.
#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    first: StoredSignature,
    #[serde(default)]
    more: Vec<StoredSignature>,
    /// One for each weight, from version 5.
    labels: Option<Vec<Label>>,
}

#[derive(Serialize, Deserialize)]
struct StoredSignature {
    /// Before version 5 there is none.
    name: Option<String>,
    inputs: Vec<StoredLeaf>,
    outputs: Vec<StoredLeaf>,
    #[serde(default)]
    checks: Vec<StoredMessage>,
    /// Which of the file's weights it takes. Before version 3 it takes them all.
    weights: Option<Vec<usize>>,
    /// The flags for each target that has a module.
    #[serde(default)]
    xla_flags: BTreeMap<String, Vec<String>>,
    /// The version of its IR, if it has one.
    ir: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct StoredLeaf {
    name: String,
    dtype: StoredDType,
    shape: Vec<usize>,
}

impl StoredLeaf {
    fn of((name, leaf): &(String, Tensor)) -> Self {
        Self {
            name: name.clone(),
            dtype: StoredDType(leaf.dtype()),
            shape: leaf.shape().to_vec(),
        }
    }

    fn read_all(leaves: Vec<Self>) -> Result<Vec<(String, Tensor)>> {
        let read = |leaf: Self| {
            let like = Tensor::placeholder(leaf.shape, leaf.dtype.0);
            like.failure().map_or(Ok((leaf.name, like)), Err)
        };
        leaves.into_iter().map(read).collect()
    }
}

/// The name of the tensor that holds one form of a signature for a target.
fn key(number: usize, form: &str, target: &str) -> String {
    let name = if target == CPU {
        form.into()
    } else {
        format!("{form}.{target}")
    };
    if number == 0 {
        name
    } else {
        format!("{number}.{name}")
    }
}

fn to_json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal(cause.to_string()))
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| Error::mismatch(cause.to_string()))
}

pub(super) fn save(exported: &Exported, path: &Path) -> Result<()> {
    let captured = &exported.captured;
    let mut tensors = weights::named(&BTreeMap::from([("weights", captured.tensors.clone())]));
    let mut more = Vec::new();
    for (number, signature) in exported.signatures.iter().enumerate() {
        more.push(store(number, signature, &mut tensors)?);
    }
    let text = to_json(&Header {
        first: more.remove(0),
        more,
        labels: Some(captured.labels.to_vec()),
    })?;
    Replacement::of(path)?.commit(|sink| FORMAT.write(sink, (&text, &tensors), |_, _, _| ()))
}

/// The header's part for the signature `number`. Its modules and its IR are added to `tensors`.
fn store(number: usize, signature: &Signature, tensors: &mut Named) -> Result<StoredSignature> {
    let hlo = &signature.hlo;
    let mut add = |form, target, bytes: &[u8]| {
        tensors.insert(key(number, form, target), bytes.into());
    };
    let mut xla_flags = BTreeMap::new();
    for module in &hlo.modules {
        add("hlo", &module.target, &module.proto);
        add("hlo_text", &module.target, module.text.as_bytes());
        xla_flags.insert(module.target.clone(), module.flags.clone());
    }
    if let Some(ir) = &signature.ir {
        add("ir", CPU, to_json(&*ir.spans)?.as_bytes());
    }
    Ok(StoredSignature {
        name: Some(hlo.name.clone()),
        inputs: hlo.inputs.iter().map(StoredLeaf::of).collect(),
        outputs: hlo.outputs.iter().map(StoredLeaf::of).collect(),
        checks: hlo.checks.iter().map(StoredMessage::of).collect(),
        weights: Some(hlo.weights.clone()),
        xla_flags,
        ir: signature.ir.as_ref().map(|_| ir::VERSION),
    })
}

pub(super) fn load(path: &Path) -> Result<Exported> {
    let mut file = Stored::open(path)?;
    let (text, tensors) = FORMAT.decode(&mut file, &Default::default())?;
    read(&text, &tensors).map_err(|cause| {
        if cause.kind() == ErrorKind::Unsupported {
            return cause;
        }
        let text = cause.to_string();
        let title = text.lines().next().unwrap_or_default();
        file.error("has a malformed function")
            .note(traxel_base::printable(title))
            .help("export it again")
    })
}

fn read(text: &str, tensors: &Named) -> Result<Exported> {
    let header: Header = from_json(text.as_bytes())?;
    let weight = |number| tensors.get(&format!("weights.{number}")).cloned();
    let weights: Vec<_> = (0..).map_while(weight).collect();
    let numbered = || (0..weights.len()).map(Label::numbered).collect();
    let labels = header.labels.unwrap_or_else(numbered);
    if labels.len() != weights.len() {
        return Err(Error::mismatch("it has not as many weights as labels"));
    }

    let mut signatures = Vec::new();
    for (number, stored) in [header.first].into_iter().chain(header.more).enumerate() {
        let parts = Parts {
            tensors,
            number,
            weight_count: weights.len(),
        };
        signatures.push(parts.signature(stored)?);
    }
    let captured = Captured {
        tensors: weights,
        labels: labels.into(),
    };
    Ok(Exported {
        signatures,
        captured,
    })
}

/// What a file has for the signature `number`, beside its header.
struct Parts<'a> {
    tensors: &'a Named,
    number: usize,
    weight_count: usize,
}

impl Parts<'_> {
    fn bytes(&self, form: &str, target: &str) -> Result<Vec<u8>> {
        let key = key(self.number, form, target);
        match self.tensors.get(&key) {
            Some(tensor) => tensor.to_bytes(),
            None => Err(Error::mismatch(format!("it lacks `{key}`"))),
        }
    }

    fn check_weights(&self, numbers: &[usize]) -> Result<()> {
        match numbers.iter().find(|&&number| number >= self.weight_count) {
            Some(number) => Err(Error::mismatch(format!("it lacks `weights.{number}`"))),
            None => Ok(()),
        }
    }

    fn signature(&self, stored: StoredSignature) -> Result<Signature> {
        let all = || (0..self.weight_count).collect();
        let weights = stored.weights.unwrap_or_else(all);
        self.check_weights(&weights)?;

        let mut xla_flags = stored.xla_flags;
        xla_flags.entry(CPU.into()).or_default();
        let mut modules = Vec::new();
        for (target, flags) in xla_flags {
            modules.push(PortableModule {
                proto: self.bytes("hlo", &target)?,
                text: String::from_utf8_lossy(&self.bytes("hlo_text", &target)?).into(),
                target,
                flags,
            });
        }

        let hlo = Hlo {
            name: stored.name.unwrap_or_else(|| "main".into()),
            inputs: StoredLeaf::read_all(stored.inputs)?,
            outputs: StoredLeaf::read_all(stored.outputs)?,
            modules,
            weights,
            checks: stored.checks.iter().map(StoredMessage::read).collect(),
            compiled: OnceLock::new(),
        };
        let ir = match stored.ir {
            Some(version) => Some(self.ir(version, &hlo)?.into()),
            None => None,
        };
        Ok(Signature {
            hlo: hlo.into(),
            ir,
        })
    }

    fn ir(&self, version: u32, hlo: &Hlo) -> Result<Ir> {
        if version > ir::VERSION {
            let known = ir::VERSION;
            let title = format!("this function's IR has version {version}, later than {known}");
            return Err(Error::unsupported(title).help("use a later release of traxel"));
        }
        let spans: Vec<Span> = from_json(&self.bytes("ir", CPU)?)?;
        let follows = |pair: &[Span]| {
            let next = pair[0].sizes().end().checked_add(1);
            next == Some(*pair[1].sizes().start())
        };
        let is_any_empty = spans.is_empty() || spans.iter().any(|span| span.sizes().is_empty());
        if is_any_empty || !spans.windows(2).all(follows) {
            return Err(Error::mismatch("its batch sizes are not consecutive"));
        }
        for span in &spans {
            self.check_weights(span.weights())?;
            let program = span.program(*span.sizes().start())?;
            if program.results().len() != hlo.outputs.len() {
                return Err(Error::mismatch(
                    "its program has other outputs than it lists",
                ));
            }
        }
        Ir::new(&hlo.name, spans)
    }
}
