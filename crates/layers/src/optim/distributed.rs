//! Optimisers for data-parallel training, which join the devices' gradients inside a `shard_map` or
//! a `pmap`.

use traxel_tracer::sharding::Slices;
use traxel_tracer::{AxisNames, Error, ErrorKind, Tensor, Tree, pmean, tree};

use super::{Optimizer, each};

/// Averages the gradients over these named axes, and then applies `optimizer` on every device, as
/// PyTorch's `DistributedDataParallel` does. The state is `optimizer`'s, whole on every device.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::sharding::{Mesh, shard_map};
/// use traxel::{Config, Tensor};
///
/// traxel::configure(Config::new().cpu_devices(2))?;
/// let mesh = Mesh::new([("data", 2)])?;
/// let optimizer = optim::across("data", optim::sgd(1.0));
/// let weight = Tensor::from(vec![0f32]);
/// let step = |gradient: Tensor| optimizer.step(&weight, optimizer.init(&weight), gradient).0;
///
/// let step = shard_map(step, mesh.sharding("data"), mesh.sharding(()));
/// assert_eq!(step(Tensor::from(vec![1f32, 3.0])).to_vec::<f32>()?, [-2.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn across<O: Optimizer>(axes: impl AxisNames, optimizer: O) -> Across<O> {
    Across {
        axes: axes.to_names().into_iter().map(String::from).collect(),
        optimizer,
    }
}

/// Like [`across`], but each device keeps and updates only its [slice](Slices) of the state, as in
/// ZeRO. It works with any optimiser.
///
/// `init` gives the whole state: place it by [`Slices::rules`]. A step takes whole gradients. The
/// weights may be whole, or be slices too, as in FSDP. They come back as they were given.
///
/// ```
/// use traxel::optim::{self, Optimizer};
/// use traxel::sharding::{Mesh, Rules, Slices, shard_map};
/// use traxel::{Config, DType, Tensor};
///
/// traxel::configure(Config::new().cpu_devices(2))?;
/// let mesh = Mesh::new([("data", 2)])?;
/// let optimizer = optim::sliced("data", optim::momentum(0.5, 0.9));
/// let weight = Tensor::ones([4], DType::F32);
/// let velocity = optimizer.init(&weight);
/// let layout = (Rules::new(&mesh), Slices::new(&velocity, "data").rules(&mesh));
///
/// let step = |(weight, velocity): (Tensor, _)| optimizer.step(&weight, velocity, weight.clone());
/// let (weight, _) = shard_map(step, layout.clone(), layout)((weight, velocity));
/// assert_eq!(weight.to_vec::<f32>()?, [0.5; 4]);
/// # Ok::<(), traxel::Error>(())
/// ```
pub fn sliced<O: Optimizer>(axes: impl AxisNames, optimizer: O) -> Sliced<O> {
    Sliced {
        axes: axes.to_names().into_iter().map(String::from).collect(),
        optimizer,
    }
}

/// The optimiser that [`across`] makes.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Across<O> {
    #[tree(static)]
    axes: Vec<String>,
    optimizer: O,
}

/// The optimiser that [`sliced`] makes.
#[derive(Clone, Debug, Tree)]
#[tree(crate = traxel_tracer)]
pub struct Sliced<O> {
    #[tree(static)]
    axes: Vec<String>,
    optimizer: O,
}

impl<O: Optimizer> Optimizer for Across<O> {
    type State<W: Tree + Clone> = O::State<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        self.optimizer.init(weights)
    }

    #[track_caller]
    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        // A frozen leaf's gradient is zero on every device, so it is not sent.
        let mean = traxel_tracer::layer("across", || {
            each(&gradients, |gradient, is_trained| match is_trained {
                true => pmean(gradient, &self.axes[..]),
                false => gradient.clone(),
            })
        });
        self.optimizer.update(mean, state, weights)
    }
}

impl<O: Optimizer> Optimizer for Sliced<O> {
    type State<W: Tree + Clone> = O::State<W>;

    fn init<W: Tree + Clone>(&self, weights: &W) -> Self::State<W> {
        self.optimizer.init(weights)
    }

    #[track_caller]
    fn update<W: Tree + Clone>(
        &self,
        gradients: W,
        state: Self::State<W>,
        weights: &W,
    ) -> (W, Self::State<W>) {
        traxel_tracer::layer("sliced", || {
            let fresh = self.optimizer.init(&gradients);
            let expected = Slices::new(&fresh, &self.axes[..]).own(&fresh);
            if let Some(error) = unsliced_state(&state, &expected) {
                return (
                    tree::map(&gradients, |leaf| leaf.fail(error.clone())),
                    state,
                );
            }
            let slices = Slices::new(&gradients, &self.axes[..]);
            let are_weights_whole = first_other_shape(weights, &gradients).is_none();
            let own_weights = if are_weights_whole {
                slices.own(weights)
            } else {
                weights.clone()
            };
            let (updates, state) =
                self.optimizer
                    .update_slices(&slices, slices.mean(&gradients), state, &own_weights);
            (
                if are_weights_whole {
                    slices.gather(&updates)
                } else {
                    updates
                },
                state,
            )
        })
    }
}

/// [`Optimizer::update_slices`] for an optimiser that needs whole arrays: every device gathers
/// everything, makes the same update, and keeps its own slices.
#[track_caller]
pub(super) fn update_gathered<O: Optimizer + ?Sized, W: Tree + Clone>(
    optimizer: &O,
    slices: &Slices,
    gradients: W,
    state: O::State<W>,
    weights: &W,
) -> (W, O::State<W>) {
    let weights = slices.gather(weights);
    let state_slices = Slices::new(&optimizer.init(&weights), slices.axes());
    let state = state_slices.gather(&state);
    let (updates, state) = optimizer.update(slices.gather(&gradients), state, &weights);
    (slices.own(&updates), state_slices.own(&state))
}

/// The path and the two leaves where two trees of one structure first differ in shape.
fn first_other_shape<'a, T: Tree>(
    found: &'a T,
    expected: &'a T,
) -> Option<(String, &'a Tensor, &'a Tensor)> {
    let pairs = tree::named_leaves(found)
        .into_iter()
        .zip(tree::leaves(expected));
    let mut triples = pairs.map(|((path, found), expected)| (path, found, expected));
    triples.find(|(_, found, expected)| found.shape()[..] != expected.shape()[..])
}

fn unsliced_state<T: Tree>(state: &T, expected: &T) -> Option<Error> {
    let (path, found, expected) = first_other_shape(state, expected)?;
    let error = Error::new(
        ErrorKind::Type,
        "the state of `optim::sliced` is not in slices",
    );
    let note = format!(
        "`{path}` has the shape {:?} on each device, and not {:?}",
        &found.shape()[..],
        &expected.shape()[..]
    );
    let help = "give `shard_map` the rules `Slices::new(&state, axes).rules(&mesh)` for it";
    Some(expected.failure().unwrap_or(error.note(note).help(help)))
}
