//! The mistakes that make a right program slow or large.

use super::cost::size;
use super::{Param, place, visit};
use crate::run::show_bytes;
use std::collections::BTreeMap;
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
    let (mut free, mut parts) = (program.result_types(), BTreeMap::<_, Vec<_>>::new());
    for ((param, ty), &donated) in params.iter().zip(program.param_types()).zip(donated) {
        parts.entry((!donated, param.part)).or_default().push(ty);
    }
    let mut warnings = Vec::new();
    for ((kept, part), types) in parts {
        let mut rest = free.clone();
        let mut take = |ty| rest.iter().position(|y| y == ty).map(|at| rest.swap_remove(at));
        let matched = types.iter().filter_map(&mut take).count() == types.len();
        let bytes = types.iter().map(size).fold(0, u64::saturating_add);
        match part {
            _ if !kept => free = rest,
            Some(part) if matched && bytes >= NOTABLE_BYTES => {
                free = rest;
                warnings.push(format!(
                    "part {part} of the argument, {}, comes back with the same types: if it is \
                     state that you replace, `.donate([{part}])` reuses its memory",
                    show_bytes(bytes)
                ));
            }
            _ => {}
        }
    }
    warnings
}
