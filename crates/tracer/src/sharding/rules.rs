//! The sharding of each leaf of a tree, by its path.

use crate::tree::{Event, Mask, walk};
use crate::{Error, Result, Tensor, Tree};
use traxel_ir::{IntoSpec, Mesh, Sharding, Type};

/// A sharding for each leaf of a tree.
///
/// A [`Sharding`], or a device's number, converts into the rules that give it to every leaf. An
/// array or a tuple of rules converts into rules that have one for each part of a tuple or struct.
///
/// ```
/// use traxel::sharding::{Mesh, Rules, device_put};
/// use traxel::{DType, Tensor};
///
/// let mesh = Mesh::new([("model", 4)])?;
/// let shapes = [[8, 16], [16, 8]].map(|shape| Tensor::placeholder(shape, DType::F32));
/// let placed = device_put(&shapes, Rules::new(&mesh).with("0", (.., "model")));
/// assert_eq!(placed[0].sharding(), Some(&mesh.sharding((.., "model"))));
/// assert_eq!(placed[1].sharding(), Some(&mesh.sharding(())));
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rules {
    /// The first that chooses a leaf holds.
    by_path: Vec<(Mask, Sharding)>,
    rest: Rest,
}

#[derive(Clone, Debug)]
enum Rest {
    All(Sharding),
    Parts(Vec<Rules>),
}

impl Rules {
    /// The rules that leave every leaf whole on each device of the mesh.
    pub fn new(mesh: &Mesh) -> Rules {
        mesh.sharding(()).into()
    }

    /// Shards these leaves by this spec, unless an earlier rule has chosen them. A pattern that no
    /// leaf matches is an error.
    pub fn with(mut self, leaves: impl Into<Mask>, spec: impl IntoSpec) -> Rules {
        let sharding = self.meshes().first().map(|mesh| mesh.sharding(spec));
        self.by_path
            .extend(sharding.map(|sharding| (leaves.into(), sharding)));
        self
    }

    /// Gives these leaves this sharding, unless an earlier rule has chosen them.
    pub(super) fn with_sharding(mut self, leaves: Mask, sharding: Sharding) -> Rules {
        self.by_path.push((leaves, sharding));
        self
    }

    fn meshes(&self) -> Vec<&Mesh> {
        match &self.rest {
            Rest::All(sharding) => vec![sharding.mesh()],
            Rest::Parts(parts) => parts.iter().flat_map(Rules::meshes).collect(),
        }
    }

    /// The one mesh of all of them.
    pub(super) fn mesh(&self) -> Result<Mesh> {
        let mut meshes = self.meshes();
        meshes.dedup();
        let [only] = meshes[..] else {
            let shown = Vec::from_iter(meshes.iter().map(|mesh| format!("({mesh})")));
            return Err(
                Error::mismatch("the shardings of a `shard_map` must be of one mesh")
                    .note(format!("they are of {}", shown.join(" and ")))
                    .help("make them all from the same `Mesh`"),
            );
        };
        Ok(only.clone())
    }

    /// Each leaf's sharding, checked against the type that `whole` makes of the leaf's.
    pub(super) fn of(
        &self,
        root: &str,
        tree: &impl Tree,
        whole: impl Fn(&Sharding, &Type) -> Type,
    ) -> Result<Vec<Sharding>> {
        let mut leaves = Vec::new();
        walk(tree, |path, event| {
            if let Event::Leaf(leaf) = event {
                leaves.push(Leaf {
                    path: path.show(""),
                    positions: path.positions().collect(),
                    leaf,
                });
            }
        });
        let shardings = self.choose(&Vec::from_iter(&leaves), 0)?;
        let checked = |(Leaf { path, leaf, .. }, sharding): (&Leaf, Sharding)| {
            let ty = whole(&sharding, leaf.ty());
            let name = match (root, path.as_str()) {
                ("", "") => "tensor".to_owned(),
                (only, "") | ("", only) => only.to_owned(),
                _ => format!("{root}.{path}"),
            };
            match sharding.check(&ty, &name) {
                // The optimiser's state for a frozen leaf has that leaf's path, and no elements.
                Err(_) if leaf.size() == 0 => Ok(sharding.mesh().sharding(())),
                outcome => outcome.map(|()| sharding),
            }
        };
        leaves.iter().zip(shardings).map(checked).collect()
    }

    /// For the leaves of a part that lies so deep in the tree.
    fn choose(&self, leaves: &[&Leaf], depth: usize) -> Result<Vec<Sharding>> {
        let mut chosen = Vec::new();
        match &self.rest {
            Rest::All(sharding) => chosen.resize(leaves.len(), sharding.clone()),
            Rest::Parts(parts) => {
                let position = |it: &Leaf| it.positions.get(depth).copied().unwrap_or(0);
                for part in leaves.chunk_by(|a, b| position(a) == position(b)) {
                    let rules = parts.get(position(part[0])).ok_or_else(|| {
                        Error::mismatch(format!(
                            "`{}` has no sharding: there are only {}",
                            part[0].path,
                            parts.len()
                        ))
                        .help("give one for each part of the tuple, or a single one for all")
                    })?;
                    chosen.extend(rules.choose(part, depth + 1)?);
                }
            }
        }
        let own = |it: &Leaf| {
            it.path
                .splitn(depth + 1, '.')
                .nth(depth)
                .unwrap_or("")
                .to_owned()
        };
        let paths = Vec::from_iter(leaves.iter().map(|it| own(it)));
        self.by_path
            .iter()
            .try_for_each(|(mask, _)| mask.check_paths(&paths))?;
        for ((sharding, it), path) in chosen.iter_mut().zip(leaves).zip(&paths) {
            if let Some((_, own)) = self
                .by_path
                .iter()
                .find(|(mask, _)| mask.has(path, it.leaf))
            {
                *sharding = own.clone();
            }
        }
        Ok(chosen)
    }
}

struct Leaf<'a> {
    path: String,
    positions: Vec<usize>,
    leaf: &'a Tensor,
}

impl From<Sharding> for Rules {
    fn from(sharding: Sharding) -> Rules {
        Rules {
            by_path: Vec::new(),
            rest: Rest::All(sharding),
        }
    }
}

impl From<usize> for Rules {
    fn from(device: usize) -> Rules {
        Rules::new(&Mesh::of_device(device))
    }
}

impl From<&Sharding> for Rules {
    fn from(sharding: &Sharding) -> Rules {
        sharding.clone().into()
    }
}

impl From<&Rules> for Rules {
    fn from(rules: &Rules) -> Rules {
        rules.clone()
    }
}

impl<R: Into<Rules>, const N: usize> From<[R; N]> for Rules {
    fn from(parts: [R; N]) -> Rules {
        Rules {
            by_path: Vec::new(),
            rest: Rest::Parts(parts.map(R::into).into()),
        }
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: Into<Rules>),*> From<($($name,)*)> for Rules {
            fn from(parts: ($($name,)*)) -> Rules {
                [$(parts.$index.into()),*].into()
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
