//! The passes that hand work to a kernel or a library. The `registry` decides what goes to which.

use super::{Pass, Rewrite};
use crate::{Kernels, Options, registry};

/// Every target has this pass, since it also inlines the calls that no kernel takes.
pub(super) fn for_ops_and_calls(options: &Options) -> Vec<Pass> {
    let rules = registry::rules(options);
    let rewrite = Rewrite::Registry(rules, options.native(), options.libraries.clone());
    vec![Pass {
        name: "kernels",
        rewrite,
    }]
}

/// Large elementwise ops and reductions.
pub(super) fn for_loops(options: &Options) -> Vec<Pass> {
    if options.native() == Kernels::Off || !traxel_fused::is_supported() {
        return Vec::new();
    }
    vec![Pass {
        name: "fusion",
        rewrite: Rewrite::Fusion(options.donate.clone()),
    }]
}
