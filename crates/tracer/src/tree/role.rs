//! What a leaf is to the layer that owns it, which its shape alone does not tell.

use super::{Event, Tree, walk};

/// What a weight's last axes mean to its layer. Any axes before those are of stacked layers.
///
/// A layer declares it with [`Visitor::with_role`](super::Visitor::with_role). A loader then knows
/// how another library orders those axes, even if they all have one size.
///
/// ```
/// use traxel::tree::{self, Role, Visitor};
/// use traxel::{DType, Tensor, Tree};
///
/// struct Projection(Tensor);
///
/// impl Tree for Projection {
///     fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
///         visitor.with_role(Role::Matrix, |visitor| visitor.field("weight", &self.0));
///     }
///
///     fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
///         Self(map(&self.0))
///     }
/// }
///
/// assert_eq!(tree::roles(&Projection(Tensor::eye(2, DType::F32))), [Some(Role::Matrix)]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A linear layer's `[inputs, outputs]`.
    Matrix,
    /// A convolution's `[window..., inputs / groups, outputs]`, with this many axes in its window.
    Kernel(usize),
    /// A transposed convolution's `[window..., inputs, outputs / groups]`, with this many axes in
    /// its window.
    TransposedKernel(usize),
}

/// The [`Role`] of each leaf, if its layer declares one.
///
/// ```
/// use traxel::layers::Dense;
/// use traxel::random;
/// use traxel::tree::{self, Role};
///
/// let dense = Dense::new(&random::key(0), 3, 3);
/// assert_eq!(tree::roles(&dense), [Some(Role::Matrix), None]);
/// ```
pub fn roles(tree: &impl Tree) -> Vec<Option<Role>> {
    let mut roles = Vec::new();
    walk(tree, |path, event| {
        if let Event::Leaf(_) = event {
            roles.push(path.role);
        }
    });
    roles
}
