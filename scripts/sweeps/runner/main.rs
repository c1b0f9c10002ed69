//! Runs the ops that a sweep asks for. Each line of its input is a list of cases, as JSON, and each
//! line of its output is the list of their results.

mod ops;

use std::io::BufRead;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use traxel::{DType, Result, Tensor, jit, stack, vjp};

#[derive(Deserialize, Serialize)]
struct Array {
    dtype: String,
    shape: Vec<usize>,
    /// Its bytes, in Base64.
    data: String,
}

#[derive(Deserialize)]
struct Case {
    op: String,
    inputs: Vec<Array>,
    settings: Vec<Value>,
    /// One for each float result, if the gradients of the float inputs are wanted.
    cotangents: Option<Vec<Array>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Done {
        results: Vec<Array>,
        gradients: Vec<Array>,
    },
    Failed {
        error: String,
    },
}

impl Array {
    fn of(x: &Tensor) -> Result<Array> {
        let data = data_encoding::BASE64.encode(&x.to_bytes()?);
        Ok(Array {
            dtype: x.dtype().to_string(),
            shape: x.shape().to_vec(),
            data,
        })
    }

    fn tensor(&self) -> Tensor {
        let mut dtypes = DType::ALL.iter();
        let dtype = dtypes
            .find(|dtype| dtype.to_string() == self.dtype)
            .expect("a type's name");
        let bytes = data_encoding::BASE64
            .decode(self.data.as_bytes())
            .expect("Base64");
        Tensor::from_bytes(bytes, &self.shape[..], *dtype)
    }
}

/// Inputs and cotangents, or results and gradients.
type Pair = (Vec<Tensor>, Vec<Tensor>);

fn floats(all: &[Tensor]) -> Vec<Tensor> {
    all.iter()
        .filter(|x| x.dtype().is_float())
        .cloned()
        .collect()
}

impl Case {
    fn arguments(&self) -> Pair {
        let cotangents = self
            .cotangents
            .iter()
            .flatten()
            .map(Array::tensor)
            .collect();
        (self.inputs.iter().map(Array::tensor).collect(), cotangents)
    }

    /// A complex result has a last axis for its two parts.
    fn results(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let real = |y: Tensor| {
            if y.dtype().is_complex() {
                stack([y.real(), y.imag()], -1)
            } else {
                y
            }
        };
        ops::apply(&self.op, inputs, &self.settings)
            .into_iter()
            .map(real)
            .collect()
    }

    fn run(&self, (inputs, cotangents): Pair) -> Pair {
        if self.cotangents.is_none() {
            return (self.results(&inputs), Vec::new());
        }
        let of_floats = |moving: Vec<Tensor>| {
            let mut moving = moving.into_iter();
            let input = |x: &Tensor| {
                if x.dtype().is_float() {
                    moving.next()
                } else {
                    Some(x.clone())
                }
            };
            floats(&self.results(&Vec::from_iter(inputs.iter().filter_map(input))))
        };
        let (results, pull) = vjp(of_floats, floats(&inputs));
        let cotangents = results
            .iter()
            .zip(cotangents)
            .map(|(y, it)| it.cast(y.dtype()));
        (self.results(&inputs), pull(cotangents.collect()))
    }
}

/// One program for all the cases saves most of the time. If that fails, each half is tried by
/// itself.
fn outcomes(cases: &[Case]) -> Vec<Outcome> {
    let all =
        jit(|all: Vec<Pair>| Vec::from_iter(cases.iter().zip(all).map(|(case, it)| case.run(it))));
    let read = |all: &[Tensor]| all.iter().map(Array::of).collect::<Result<_>>();
    let done = |(results, gradients): &Pair| {
        Ok(Outcome::Done {
            results: read(results)?,
            gradients: read(gradients)?,
        })
    };
    let pairs = all.call(cases.iter().map(Case::arguments).collect());
    match pairs.and_then(|pairs| pairs.iter().map(done).collect()) {
        Ok(outcomes) => outcomes,
        Err(error) if cases.len() == 1 => vec![Outcome::Failed {
            error: error.to_string(),
        }],
        Err(_) => cases
            .chunks(cases.len().div_ceil(2))
            .flat_map(outcomes)
            .collect(),
    }
}

fn main() -> anyhow::Result<()> {
    for line in std::io::stdin().lock().lines() {
        let cases: Vec<Case> = serde_json::from_str(&line?)?;
        println!("{}", serde_json::to_string(&outcomes(&cases))?);
    }
    Ok(())
}
