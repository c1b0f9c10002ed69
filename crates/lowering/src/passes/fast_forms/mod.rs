//! The passes that give a back end the forms that it is fast at. Each could be left out.

mod branch_updates;
mod channels_last;
mod counted_loops;
mod disjoint_windows;
mod forward_convolutions;
mod joined_pads;
mod loops_of_bits;
mod matmul;
mod patch_products;

use super::{Pass, Rewrite};
use crate::{Options, Target};

pub(super) fn of_loops(options: &Options) -> Vec<Pass> {
    if options.target == Target::Cpu {
        return vec![Pass::each_op("branch_updates", branch_updates::rule)];
    }
    vec![Pass::each_op("counted_loops", counted_loops::rule)]
}

pub(super) fn of_layouts(options: &Options) -> Vec<Pass> {
    // An accelerator's compiler chooses layouts itself, and a reshape could undo a sharding.
    if options.target != Target::Cpu || options.partitioning.is_some() {
        return Vec::new();
    }
    vec![Pass::whole("channels_last", channels_last::rewrite)]
}

pub(super) fn of_pads_and_convolutions(options: &Options) -> Vec<Pass> {
    if options.target != Target::Cpu {
        return Vec::new();
    }
    let without_kernel = |name, rule| Pass {
        name,
        rewrite: Rewrite::OtherConvolutions(rule, options.native()),
    };
    vec![
        Pass::each_op("joined_pads", joined_pads::rule),
        // It needs a gradient in its own role, which the next pass takes away.
        Pass::each_op("disjoint_windows", disjoint_windows::rule),
        without_kernel("forward_convolutions", forward_convolutions::rule),
        // It takes only forward convolutions, which by here the gradients are too.
        without_kernel("patch_products", patch_products::rule),
    ]
}

pub(super) fn of_stored_arrays(options: &Options) -> Vec<Pass> {
    if options.target != Target::Cpu {
        return Vec::new();
    }
    vec![Pass::each_op("loops_of_bits", loops_of_bits::rule)]
}
