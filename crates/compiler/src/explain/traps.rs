//! The mistakes that make a right program slow or large.

use super::cost::{size, total};
use super::{Param, place, visit};

use std::collections::BTreeMap;
use traxel_base::show_bytes;
use traxel_ir::{Op, Program};

/// Below this, neither a constant nor a copy of some state is worth a warning.
const NOTABLE_BYTES: u64 = 64 << 10;

pub(super) fn find(program: &Program, params: &[Param], donated: &[bool]) -> Vec<String> {
    let mut warnings = super::pools::warnings(program);
    visit(program, 1, &mut |_, instruction, _| {
        let at = || place(&instruction.source);
        let warning = if let Op::Constant(literal) = &instruction.op
            && size(literal.ty()) >= NOTABLE_BYTES
        {
            format!(
                "a constant {} of {} is compiled in at {}: a custom rule captures it, so pass it \
                 as an argument instead",
                literal.ty(),
                show_bytes(size(literal.ty())),
                at()
            )
        } else if let Op::While(_) = instruction.op {
            format!("the while_loop at {} is counted as one turn", at())
        } else {
            return;
        };
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    });
    warnings.extend(undonated(program, params, donated));
    warnings
}

/// The parts of the argument for whose every leaf a result of the same type is left over.
fn undonated(program: &Program, params: &[Param], donated: &[bool]) -> Vec<String> {
    // The donated parts come first, since they have the first claim on the results.
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for ((param, ty), &is_donated) in params.iter().zip(program.param_types()).zip(donated) {
        parts.entry((!is_donated, param.part)).or_default().push(ty);
    }
    let mut free = program.result_types();
    let mut warnings = Vec::new();
    for ((is_kept, part), types) in parts {
        let mut rest = free.clone();
        for ty in &types {
            if let Some(index) = rest.iter().position(|result| result == ty) {
                rest.swap_remove(index);
            }
        }
        let all_come_back = free.len() - rest.len() == types.len();
        let bytes = total(types.iter().map(size));
        if !is_kept {
            free = rest;
        } else if let Some(part) = part
            && all_come_back
            && bytes >= NOTABLE_BYTES
        {
            free = rest;
            warnings.push(format!(
                "part {part} of the argument, {}, comes back with the same types: if it is state \
                 that you replace, `.donate([{part}])` reuses its memory",
                show_bytes(bytes)
            ));
        }
    }
    warnings
}
