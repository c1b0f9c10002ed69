//! `shard_map`: a function that each device of a mesh runs on its own blocks.

use super::{Mesh, Rules, Sharding};
use crate::trace::Closed;
use crate::transforms::leaves::{abandon, check, path};
use crate::{Error, Result, Tensor, Tree, trace, tree};
use traxel_ir::{Manual, Source, strip};

/// A function of whole arrays that runs `f` on each device of a mesh, on that device's blocks.
///
/// `arguments` say how the argument is sharded, and `results` how the blocks that `f` gives are
/// joined. Each is a [`Sharding`] or [`Rules`]. In `f`, collectives such as [`psum`](crate::psum)
/// name the mesh's axes. A result must be the same along each axis that its sharding does not use,
/// which is checked. What `f` captures is whole on every device.
///
/// A program that is one `shard_map` needs no partitioner. It can therefore run on xla-rs, and on a
/// mesh that crosses hosts.
///
/// ```
/// use traxel::sharding::{Mesh, shard_map};
/// use traxel::{Config, Tensor, jit, psum};
///
/// traxel::configure(Config::new().cpu_devices(2))?;
/// let mesh = Mesh::new([("data", 2)])?;
/// let total = |block: Tensor| psum(&block.sum(..), "data");
/// let total = jit(shard_map(total, mesh.sharding("data"), mesh.sharding(())));
/// assert_eq!(total.call(Tensor::arange(4))?.item::<i32>()?, 6);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn shard_map<A: Tree, O: Tree, F: Fn(A) -> O, In: Into<Rules>, Out: Into<Rules>>(
    f: F,
    arguments: In,
    results: Out,
) -> impl Fn(A) -> O + use<A, O, F, In, Out> {
    let map = Map {
        arguments: arguments.into(),
        results: results.into(),
        source: trace::here(),
    };
    move |args| map.apply(&f, &args)
}

struct Map {
    arguments: Rules,
    results: Rules,
    source: Source,
}

impl Map {
    fn apply<A: Tree, O: Tree>(&self, f: impl Fn(A) -> O, args: &A) -> O {
        let (mesh, shardings) = match self.layout(args) {
            Ok(layout) => layout,
            Err(error) => return abandon(f, args, error, &self.source),
        };
        let block = |(x, sharding): (&Tensor, &Sharding)| {
            x.stand_in(|ty| sharding.block_type(ty)).known_as(None)
        };
        let blocks = tree::rebuild(
            args,
            tree::leaves(args).into_iter().zip(&shardings).map(block),
        );
        let (template, closed) = trace::on_mesh(&mesh, || trace::trace(f, &blocks, &self.source));
        let results = closed.and_then(|it| self.stage(it, args, &template, &mesh, shardings));
        trace::shaped_like(&template, results.map_err(|error| error.at(&self.source)))
    }

    /// The mesh, and the sharding of each leaf of the argument.
    fn layout(&self, args: &impl Tree) -> Result<(Mesh, Vec<Sharding>)> {
        let mesh = Rules::from([&self.arguments, &self.results]).mesh()?;
        check(args)?;
        Ok((
            mesh,
            self.arguments.of("argument", args, |_, ty| ty.clone())?,
        ))
    }

    /// Applies the traced function: in the enclosing trace, or else at once.
    fn stage(
        &self,
        closed: Closed,
        args: &impl Tree,
        template: &impl Tree,
        mesh: &Mesh,
        shardings: Vec<Sharding>,
    ) -> Result<Vec<Tensor>> {
        let results = self.results.of("result", template, Sharding::whole)?;
        let operands = closed.operands(args);
        check_mesh(&operands, closed.captures.len(), args, mesh)?;
        let refuse = |number, axis: &str| {
            let name = path("result", template, number);
            Error::mismatch(format!("`{name}` may differ along {axis:?}"))
                .note(format!(
                    "its sharding {} does not use that axis, so one device's block would stand \
                     for all",
                    results[number]
                ))
                .help(
                    "name the axis in its spec, or combine the blocks with `psum`, `pmean` or \
                     `all_gather`; for weights, wrap the optimiser in `optim::across`",
                )
        };
        let manual = Manual {
            operands: closed.flags(mesh.sharding(()), shardings),
            results: results.clone(),
            // Two eager calls share an executable only if their programs compare equal.
            local: if trace::is_tracing() {
                closed.program
            } else {
                strip(&closed.program)
            },
        };
        let op = traxel_transforms::shard_map(manual, mesh, refuse)?;
        trace::apply_at(op, &operands, &self.source)
    }
}

/// Refuses an operand that is on other devices. The first `captured` are not leaves of `args`.
fn check_mesh(operands: &[Tensor], captured: usize, args: &impl Tree, mesh: &Mesh) -> Result<()> {
    for (index, operand) in operands.iter().enumerate() {
        let Some(other) = operand.sharding().filter(|it| !it.fits(mesh)) else {
            continue;
        };
        let name = match index.checked_sub(captured) {
            Some(leaf) => format!("`{}`", path("argument", args, leaf)),
            None => "a captured tensor".into(),
        };
        return Err(
            Error::mismatch(format!("{name} is on another mesh than this `shard_map`"))
                .note(format!(
                    "it is on ({}), and the map on ({mesh})",
                    other.mesh()
                ))
                .help("move it with `device_put`"),
        );
    }
    Ok(())
}
