//! All that a trace of a function can depend on, and how two calls differ in that.

use crate::trace::{self, NamedAxes};
use crate::tree::{self, Event, Structure, walk};
use crate::{Tensor, Tree};
use traxel_ir::{Mesh, Precision, Sharding, Type};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    structure: Structure,
    /// That of the first leaf that has one.
    mesh: Option<Mesh>,
    /// Each leaf's type, whether it is weak, and its [`cut`].
    leaves: Vec<(Type, bool, Option<Sharding>)>,
    axes: NamedAxes,
    precision: Precision,
    /// The number of instances, which the types of one do not show.
    instances: usize,
}

/// A leaf's sharding, unless that leaves it whole on the call's mesh, as a leaf with none would be.
/// So a counter that joins the mesh in the first step causes no second compilation.
fn cut<'a>(x: &'a Tensor, mesh: &Option<Mesh>) -> Option<&'a Sharding> {
    x.sharding()
        .filter(|it| !it.is_replicated() || Some(it.mesh()) != mesh.as_ref())
}

impl Signature {
    pub fn of(args: &impl Tree, instances: usize) -> Signature {
        let all = tree::leaves(args);
        let mesh = all.iter().find_map(|x| Some(x.sharding()?.mesh().clone()));
        let leaves = all
            .iter()
            .map(|x| (x.ty().clone(), x.is_weak(), cut(x, &mesh).cloned()))
            .collect();
        let axes = trace::named_axes();
        let precision = trace::precision();
        Signature {
            structure: Structure::of(args),
            mesh,
            leaves,
            axes,
            precision,
            instances,
        }
    }

    /// Whether it is the signature of these arguments, none of them poisoned. It allocates nothing.
    pub fn fits(&self, args: &impl Tree, instances: usize) -> bool {
        let mut leaves = self.leaves.iter();
        let mut parts = self.structure.parts();
        let mut fits = instances == self.instances && trace::named_axes() == self.axes;
        fits &= trace::precision() == self.precision;
        let mut is_on_mesh = false;
        walk(args, |_, event| {
            fits &= match event {
                Event::Leaf(x) => leaves.next().is_some_and(|(ty, weak, sharding)| {
                    is_on_mesh |= x
                        .sharding()
                        .is_some_and(|it| Some(it.mesh()) == self.mesh.as_ref());
                    ty == x.ty()
                        && *weak == x.is_weak()
                        && sharding.as_ref() == cut(x, &self.mesh)
                        && x.check().is_ok()
                }),
                _ => parts.next().is_some_and(|part| part.is(&event)),
            }
        });
        fits && is_on_mesh == self.mesh.is_some()
            && leaves.next().is_none()
            && parts.next().is_none()
    }

    /// The first thing that is otherwise in these arguments, in words.
    pub fn change(&self, args: &impl Tree, instances: usize) -> String {
        let show = |ty: &Type, is_weak, sharding: Option<&Sharding>| {
            let mut text = if is_weak {
                format!("a Rust scalar ({ty})")
            } else {
                ty.to_string()
            };
            if let Some(sharding) = sharding {
                text += &format!(" sharded as {sharding} on ({})", sharding.mesh());
            }
            text
        };
        let mut leaves = self.leaves.iter();
        let mut parts = self.structure.parts();
        let mut change = None;
        walk(args, |path, event| {
            let differs = match event {
                Event::Leaf(x) => (leaves
                    .next()
                    .map(|(ty, weak, it)| show(ty, *weak, it.as_ref())))
                .map(|old| (old, show(x.ty(), x.is_weak(), cut(x, &self.mesh))))
                .filter(|(old, new)| old != new),
                _ => parts.next().and_then(|part| part.change(event)),
            };
            if let (None, Some((old, new))) = (&change, differs) {
                change = Some(format!(
                    "`{}` was {old}, and is now {new}",
                    path.show("argument")
                ));
            }
        });
        change.unwrap_or_else(|| match self.instances {
            old if old != instances => {
                format!("the mapped axis had size {old}, and now {instances}")
            }
            _ if Signature::of(args, instances).mesh != self.mesh => "the mesh has changed".into(),
            _ if trace::precision() != self.precision => "the precision has changed".into(),
            _ => "the named axes around it have changed".into(),
        })
    }
}
