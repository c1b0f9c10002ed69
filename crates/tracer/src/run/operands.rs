//! Checks that the operands of a launch are on one mesh.

use crate::{Error, Result, Tensor};
use traxel_ir::Sharding;

/// Each operand's sharding, or nothing if none has one.
///
/// `name` gives what the user calls the operand of a number.
pub(crate) fn shardings_of<'a>(
    operands: impl Iterator<Item = &'a Tensor> + Clone,
    name: impl Fn(usize) -> String,
) -> Result<Vec<Option<Sharding>>> {
    let placed = || {
        let numbered = operands.clone().enumerate();
        numbered.filter_map(|(index, operand)| Some((index, operand.sharding()?)))
    };
    // An array that is whole also fits any other mesh of its devices.
    let sharded = placed().find(|(_, sharding)| !sharding.is_replicated());
    let Some((first, sharding)) = sharded.or_else(|| placed().next()) else {
        return Ok(Vec::new());
    };
    let mesh = sharding.mesh();
    if let Some((index, other)) = placed().find(|(_, other)| !other.fits(mesh)) {
        let [first, second] = [first, index].map(name);
        return Err(
            Error::mismatch(format!("{second} is on another mesh than {first}"))
                .note(format!(
                    "{second} is on ({}), and {first} on ({mesh})",
                    other.mesh()
                ))
                .help("move one of them with `device_put`"),
        );
    }
    Ok(operands
        .map(|operand| operand.sharding().cloned())
        .collect())
}
