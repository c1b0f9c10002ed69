//! An imported model: a tree of weights, and the function that its graph computes from them.

use crate::call::MOST_STATIC_WORK;
use crate::file::{ModelFile, damaged, shown};
use crate::graph::{Graph, Id};
use crate::inputs::{Input, matched};
use crate::link::{inputs_of, link};
use crate::replay::{Replay, Value};
use crate::shapes::static_values;
use crate::weights::{self, Weight};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use traxel_base::{Error, ErrorKind, Result, printable};
use traxel_tracer::random::Key;
use traxel_tracer::tree::{Mask, Visitor};
use traxel_tracer::{Jit, Static, Tensor, Tree, jit};

/// A constant with more elements is passed to the program, and not compiled into it.
const MOST_INLINED: usize = 1024;

type Outputs = BTreeMap<String, Tensor>;

/// A model that was read from an ONNX file.
///
/// It is a tree whose leaves are the weights, under their names in the file. So `grad`, the
/// optimisers, `weights::save` and sharding take it as they take any other model.
///
/// ```no_run
/// use traxel::{Tensor, grad, onnx};
///
/// let model = onnx::Model::load("classifier.onnx")?;
/// let images = Tensor::ones([8, 3, 224, 224], traxel::DType::F32);
/// let logits = &model.forward(&images)["logits"];
/// let gradients = grad(|model: onnx::Model| model.forward(&images)["logits"].mean(..))(model);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    function: Function,
    weights: Vec<Tensor>,
    trained: Arc<[bool]>,
}

/// The part that all copies of a model share, with the programs that have been compiled for it.
#[derive(Clone)]
struct Function {
    definition: Arc<Definition>,
    compiled: Jit<Arguments, Outputs>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        Arc::ptr_eq(&self.definition, &other.definition)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the graph loaded at {:p}", self.definition)
    }
}

struct Definition {
    graph: Graph,
    /// How many values its graphs have.
    count: usize,
    inputs: Vec<Input>,
    outputs: Vec<String>,
    weights: Vec<Weight>,
    constants: Vec<(Id, Tensor)>,
}

/// The weights, the inputs, and a key.
type Arguments = (Vec<Tensor>, Vec<Argument>, Option<Key>);

#[derive(Tree)]
#[tree(crate = traxel_tracer)]
enum Argument {
    Traced(Tensor),
    Static(Static<(Vec<usize>, Vec<u8>)>),
}

impl Model {
    /// Reads a model, and any external data that lies in its folder.
    ///
    /// # Errors
    /// If the file is missing, damaged or too large for memory, or if the model uses what traxel
    /// cannot run. One error lists all such ops, with their nodes.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let in_file = format!("while loading `{}`", printable(path.display()));
        Model::read(path).map_err(|error| error.note(in_file))
    }

    fn read(path: &Path) -> Result<Model> {
        let (mut file, model) = ModelFile::open(path)?;
        let declared = model.graph.as_ref().filter(|it| !it.outputs.is_empty());
        let declared = declared.ok_or_else(|| damaged("it has no graph with an output"))?;
        let mut linked = link(&model, declared)?;
        let graph = linked.graph;
        let refusals = &mut linked.refusals;

        let inputs = inputs_of(declared).into_iter();
        let mut inputs: Vec<_> = inputs.map(|it| Input::of(it, refusals)).collect();
        let is_static = static_values(&graph, linked.count, &mut inputs, &linked.tensors, refusals);
        weights::check_packed(&graph, &linked.tensors, refusals);
        linked.refusals.verdict()?;

        let leaves = weights::weights(declared, &graph, &linked.tensors, &is_static);
        let mut tensors = weights::read(&mut file, &linked.tensors)?;
        let weights = leaves.iter().filter_map(|it| tensors.remove(&it.id));
        let weights = weights.collect();
        let trained = leaves.iter().map(|it| it.is_trained).collect();
        let mut constants = Vec::from_iter(tensors);
        constants.sort_by_key(|(id, _)| *id);
        let definition = Arc::new(Definition {
            graph,
            count: linked.count,
            inputs,
            outputs: declared.outputs.iter().map(|it| it.name.clone()).collect(),
            weights: leaves,
            constants,
        });
        let shared = definition.clone();
        let compiled = jit(move |arguments| shared.or_poison(shared.replay(arguments)));
        Ok(Model {
            function: Function {
                definition,
                compiled: compiled.name("forward").boxed(),
            },
            weights,
            trained,
        })
    }

    /// The inputs that it takes, in the file's order.
    pub fn inputs(&self) -> &[Input] {
        &self.function.definition.inputs
    }

    /// The names of its outputs, in the file's order.
    pub fn outputs(&self) -> &[String] {
        &self.function.definition.outputs
    }

    /// Runs the model, and gives each output under its name.
    ///
    /// `inputs` is a map or a struct with the inputs' names, or else a tensor, a tuple or a list in
    /// their order. Outside a trace the model runs as one program, compiled for each new set of
    /// shapes. As with any op, a failure gives poisoned tensors.
    #[track_caller]
    pub fn forward(&self, inputs: &impl Tree) -> BTreeMap<String, Tensor> {
        self.call(inputs, None)
    }

    /// [`forward`](Model::forward) for a model that draws random numbers, as its dropout does if it
    /// was exported for training. The same key gives the same numbers.
    #[track_caller]
    pub fn forward_with_key(&self, inputs: &impl Tree, key: &Key) -> BTreeMap<String, Tensor> {
        self.call(inputs, Some(key.clone()))
    }

    #[track_caller]
    fn call(&self, inputs: &impl Tree, key: Option<Key>) -> Outputs {
        traxel_tracer::layer("forward", || match self.arguments(inputs, key) {
            Ok(arguments) => self.function.compiled.apply(arguments),
            Err(error) => self.function.definition.or_poison(Err(error)),
        })
    }

    fn arguments(&self, given: &impl Tree, key: Option<Key>) -> Result<Arguments> {
        let mut arguments = Vec::new();
        for (input, x) in self.inputs().iter().zip(matched(self.inputs(), given)?) {
            let is_wanted = input.is_static || (input.steers && x.size() == 1);
            arguments.push(
                match is_wanted.then(|| x.known(MOST_STATIC_WORK)).flatten() {
                    Some(known) => {
                        Argument::Static(Static((x.shape().to_vec(), known.to_bytes()?)))
                    }
                    None if !input.is_static => Argument::Traced(x),
                    None => {
                        let title = format!("the input `{}` decides a shape", shown(&input.name));
                        return Err(Error::new(ErrorKind::Trace, title)
                            .note("so its elements must be few, and known while tracing")
                            .help(
                                "let the closure capture it, and do not pass it as an argument",
                            ));
                    }
                },
            );
        }
        Ok((self.weights.clone(), arguments, key))
    }

    /// Keeps the weights that `mask` chooses from being trained, and leaves the others as they are.
    ///
    /// An exporter renames a matrix that it transposes, to a name such as `onnx::MatMul_12` or
    /// `val_7`. A pattern also matches the path that such a weight had in PyTorch.
    ///
    /// # Errors
    /// If one of the mask's patterns matches no weight.
    pub fn freeze(&mut self, mask: impl Into<Mask>) -> Result<()> {
        let mask = mask.into();
        let weights = &self.function.definition.weights;
        let all = weights.iter().flat_map(paths).map(String::from);
        mask.check_paths(&Vec::from_iter(all))?;
        let mut trained = self.trained.to_vec();
        for (index, weight) in weights.iter().enumerate() {
            trained[index] &= !mask.has_by_any(&paths(weight), &self.weights[index]);
        }
        self.trained = trained.into();
        Ok(())
    }
}

fn paths(weight: &Weight) -> Vec<&str> {
    let mut paths = vec![&*weight.name];
    paths.extend(weight.origin.as_deref());
    paths
}

impl Definition {
    fn replay(&self, (weights, arguments, key): Arguments) -> Result<Outputs> {
        let replay = Replay::new(self.count, key);
        let constant = |x: &Tensor| match x.size() <= MOST_INLINED {
            true => x.as_constant(),
            false => x.clone(),
        };
        for (id, x) in &self.constants {
            replay.set(*id, constant(x).into());
        }
        for (weight, x) in self.weights.iter().zip(weights) {
            replay.set(weight.id, x.into());
        }
        let inputs = self.inputs.iter().zip(arguments);
        let inputs = inputs.map(|(input, argument)| match argument {
            Argument::Traced(x) => x,
            Argument::Static(Static((shape, bytes))) => {
                constant(&Tensor::from_bytes(bytes, shape, input.dtype))
            }
        });
        let results = replay.run(&self.graph, inputs.map(Value::from).collect())?;

        let mut outputs = Outputs::new();
        for (name, result) in self.outputs.iter().zip(results) {
            match result {
                Value::Tensor(x) => outputs.extend([(name.clone(), x)]),
                Value::Sequence(items) => {
                    let names = (0..).map(|index| format!("{name}.{index}"));
                    outputs.extend(names.zip(items));
                }
                Value::Absent => {}
            }
        }
        Ok(outputs)
    }

    /// The outputs, or after a failure a poisoned tensor for each.
    fn or_poison(&self, outputs: Result<Outputs>) -> Outputs {
        outputs.unwrap_or_else(|error| {
            let poison = Tensor::scalar(0f32).fail(error);
            let poisoned = |name: &String| (name.clone(), poison.clone());
            self.outputs.iter().map(poisoned).collect()
        })
    }
}

impl Tree for Model {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.fixed("graph", &self.function);
        visitor.fixed("trained", &self.trained);
        let weights = &self.function.definition.weights;
        for ((weight, leaf), &is_trained) in weights.iter().zip(&self.weights).zip(&*self.trained) {
            if is_trained {
                visitor.field(&weight.name, leaf);
            } else {
                visitor.frozen(&weight.name, leaf);
            }
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Model {
        Model {
            function: self.function.clone(),
            weights: self.weights.iter().map(map).collect(),
            trained: self.trained.clone(),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("weights", &self.weights.len())
            .finish_non_exhaustive()
    }
}
