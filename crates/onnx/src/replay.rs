//! Going through a graph's nodes while tracing, and applying each one's rule.

use crate::call::{Call, refuse};
use crate::graph::{Graph, Id, Node};
use std::cell::{Cell, RefCell};
use traxel_base::{Error, Result};
use traxel_tracer::Tensor;
use traxel_tracer::random::{self, Key};

/// The most nodes that one call traces. Loops that are unrolled can multiply them.
const MOST_STEPS: usize = 1 << 20;

/// What flows along a graph's edge.
#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    /// Its length is known while tracing.
    Sequence(Vec<Tensor>),
    /// An operand that is left out, or an optional that holds nothing.
    Absent,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(tensor)
    }
}

impl Value {
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Sequence(_) => refuse("a sequence stands where a tensor must"),
            Value::Absent => refuse("an input that the op needs is missing"),
        }
    }
}

/// One call of a model.
pub struct Replay {
    values: RefCell<Vec<Value>>,
    steps: Cell<usize>,
    key: RefCell<Option<Key>>,
}

impl Replay {
    pub fn new(count: usize, key: Option<Key>) -> Replay {
        Replay {
            values: vec![Value::Absent; count].into(),
            steps: Cell::new(0),
            key: key.into(),
        }
    }

    pub fn get(&self, id: Id) -> Value {
        self.values.borrow()[id].clone()
    }

    pub fn set(&self, id: Id, value: Value) {
        self.values.borrow_mut()[id] = value;
    }

    /// A graph's outputs. A subgraph also sees the values of the graphs around it.
    pub fn run(&self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        if inputs.len() != graph.inputs.len() {
            let wanted = graph.inputs.len();
            return refuse(format!(
                "a subgraph takes {wanted} inputs, not {}",
                inputs.len()
            ));
        }
        for (&id, value) in graph.inputs.iter().zip(inputs) {
            self.set(id, value);
        }
        for node in &graph.nodes {
            traxel_tracer::node(&node.name, node.op.name, || self.step(node))?;
        }
        Ok(graph.outputs.iter().map(|&id| self.get(id)).collect())
    }

    fn step(&self, node: &Node) -> Result<()> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() > MOST_STEPS {
            let title = format!("the model's loops unroll to more than {MOST_STEPS} nodes");
            return Err(Error::mismatch(title)
                .help("export loops whose values keep their shapes, which stay loops"));
        }
        let input = |id: &Option<Id>| id.map_or(Value::Absent, |id| self.get(id));
        let call = Call {
            node,
            inputs: node.inputs.iter().map(input).collect(),
            replay: self,
        };
        let mut results = node.op.apply(&call)?.into_iter();
        for (position, output) in node.outputs.iter().enumerate() {
            let result = results.next();
            let Some(id) = *output else { continue };
            let Some(result) = result else {
                return refuse(format!(
                    "traxel cannot give this op's output {}",
                    position + 1
                ));
            };
            if let Value::Tensor(x) = &result {
                x.failure().map_or(Ok(()), Err)?;
                // ONNX's types are exact, even where a rule made a value of Rust numbers.
                self.set(id, x.with_weak(false).into());
            } else {
                self.set(id, result);
            }
        }
        Ok(())
    }

    /// A key that no other node gets.
    pub fn key(&self) -> Result<Key> {
        match &*self.key.borrow() {
            Some(key) => Ok(random::fold_in(key, self.steps.get())),
            None => Err(
                Error::mismatch("the model draws random numbers, and has no key").help(
                    "call `forward_with_key`, or pass `--seed` to `traxel run`; \
                 a loop that draws must have a length that is known while tracing",
                ),
            ),
        }
    }

    /// Runs the body of a compiled loop, in which a draw would be the same in every turn.
    pub fn without_key<R>(&self, body: impl FnOnce() -> R) -> R {
        let key = self.key.take();
        let result = body();
        self.key.replace(key);
        result
    }
}
