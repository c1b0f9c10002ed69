//! Arrays that are cut among the devices of a mesh, and programs that run there.
//!
//! [`device_put`] lays arrays out. `jit` and eager ops then run on their mesh, and XLA adds the collectives that they
//! need. [`shard_map`] is for writing those by hand.

mod rules;

pub use rules::Rules;
pub use traxel_ir::{IntoSpec, Mesh, Sharding, SpecAxis};

use crate::run::laid_out;
use crate::tensor::Value;
use crate::transforms::leaves::{abandon, check, path};
use crate::{Error, Result, Tensor, Tree, trace, tree};
use traxel_ir::{Call, CallKind, Op, Source};

/// Each leaf, laid out by a [`Sharding`] or by [`Rules`].
///
/// What is on devices moves between them directly, to another mesh too. A placeholder only takes the sharding, for
/// planning or as what a loader is to fill. Inside a trace this is a constraint on an intermediate value or a result,
/// and on its derivative.
#[track_caller]
pub fn device_put<T: Tree>(tree: &T, rules: impl Into<Rules>) -> T {
    let source = trace::here();
    let shardings = match check(tree).and_then(|()| rules.into().of("", tree, |_, ty| ty.clone())) {
        Ok(shardings) => shardings,
        Err(error) => return tree::failed(tree, error.at(&source)),
    };
    let placed = |(leaf, sharding)| {
        trace::at(source.clone(), || trace::attempt(&[], || put(leaf, &sharding)))
    };
    tree::rebuild(tree, tree::leaves(tree).into_iter().zip(shardings).map(placed))
}

pub(crate) fn put(x: &Tensor, sharding: &Sharding) -> Result<Tensor> {
    let constrained = || trace::apply(traxel_transforms::constraint(x.ty(), sharding), &[x]);
    let placed = match (x.value(), x.sharding()) {
        _ if trace::is_tracing() => constrained()?.known_as(Some(sharding)),
        (Value::Placeholder, _) => x.stand_in(Clone::clone).known_as(Some(sharding)),
        (_, Some(own)) if own == sharding => x.clone(),
        // One launch of collectives does it.
        (_, Some(own)) if own.mesh() == sharding.mesh() => constrained()?,
        _ => laid_out(x, sharding)?,
    };
    Ok(placed.into_weak(x.is_weak()))
}

/// A function of whole arrays that runs `f` on each device of a mesh, on that device's block of each.
///
/// `arguments` say how the argument is cut, and `results` how the blocks that `f` gives are joined. Each is a
/// [`Sharding`] or [`Rules`]. In `f`, collectives such as [`psum`](crate::psum) go by the names of the mesh's axes. A result
/// must be the same along each axis that its sharding does not use, which is checked. What `f` captures is whole on
/// every device.
#[track_caller]
pub fn shard_map<A: Tree, O: Tree>(
    f: impl Fn(A) -> O,
    arguments: impl Into<Rules>,
    results: impl Into<Rules>,
) -> impl Fn(A) -> O {
    let (rules, source) = ([arguments.into(), results.into()], trace::here());
    move |args| map_blocks(&f, &args, &rules, &source)
}

fn map_blocks<A: Tree, O: Tree>(
    f: impl Fn(A) -> O,
    args: &A,
    rules: &[Rules; 2],
    source: &Source,
) -> O {
    let cuts = check(args).and_then(|()| rules[0].of("argument", args, |_, ty| ty.clone()));
    let (mesh, cuts) = match Rules::from(rules.clone()).mesh().and_then(|mesh| Ok((mesh, cuts?))) {
        Ok(both) => both,
        Err(error) => return abandon(f, args, error, source),
    };
    let block = |(x, cut): (&Tensor, &Sharding)| {
        x.stand_in(|ty| ty.with_shape(&cut.block_shape(&ty.shape))).known_as(None)
    };
    let blocks = tree::rebuild(args, tree::leaves(args).into_iter().zip(&cuts).map(block));
    let (template, closed) = trace::on_mesh(&mesh, || trace::trace(f, &blocks, source));
    let results = closed.and_then(|closed| {
        let joins = rules[1].of("result", &template, Sharding::whole)?;
        let refuse = |number, axis: &str| {
            Error::mismatch(format!("`{}` may differ along {axis:?}", path("result", &template, number)))
                .note(format!("its sharding {} does not use that axis, so one device's block would stand for all", joins[number]))
                .help("name the axis in its spec, or combine the blocks with `psum`, `pmean` or `all_gather`")
        };
        let (operands, cuts) = (closed.operands(args), closed.flags(mesh.sharding(()), cuts));
        let name = |at: usize| at.checked_sub(closed.captures.len()).map_or("a captured tensor".into(), |at| format!("`{}`", path("argument", args, at)));
        if let Some((at, other)) = operands.iter().enumerate().find_map(|(at, x)| Some((at, x.sharding()?.mesh())).filter(|it| *it.1 != mesh)) {
            return Err(Error::mismatch(format!("{} is on another mesh than this `shard_map`", name(at)))
                .note(format!("it is on ({other}), and the map on ({mesh})"))
                .help("move it with `sharding::device_put`"));
        }
        let program = traxel_transforms::shard_map(closed.program, &mesh, [&cuts, &joins], refuse)?;
        trace::apply_at(Op::Call(Call { name: "shard_map", kind: CallKind::Plain, body: program.into() }), &operands, source)
    });
    trace::shaped_like(&template, results.map_err(|error| error.at(source)))
}
