//! The faults of XLA that lowering routes around, and which targets have them.
//!
//! docs/xla.md describes each. `tests/backend/workarounds.rs` has a program for each that is wrong
//! without its workaround, so that it shows when a newer XLA no longer needs one.

use crate::{Options, Target};

macro_rules! workarounds {
    ($($(#[$doc:meta])* $name:ident on $targets:pat,)*) => {
        /// A way around one of XLA's faults.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Workaround {
            $($(#[$doc])* $name,)*
        }

        impl Workaround {
            /// Every one.
            pub const ALL: &[Workaround] = &[$(Workaround::$name),*];

            fn is_for(self, target: Target) -> bool {
                match self {
                    $(Workaround::$name => matches!(target, $targets),)*
                }
            }
        }
    };
}

workarounds! {
    /// The start of a dynamic slice or update is clamped before XLA sees it.
    ClampedStarts on _,
    /// Arrays without elements are taken from the ops that compute on them.
    EmptyArrays on _,
    /// A `while` carries its condition's answer, so that XLA cannot count its trips.
    UncountedLoops on _,
    /// An integer division by zero is selected for.
    ZeroDivisors on _,
    /// A convolution's negative padding is carried out first.
    CutPadding on _,
    /// Long sums of 16-bit floats are taken in `f32`.
    WideHalves on _,
    /// Signed integers that can wrap are computed as unsigned ones.
    WrappingIntegers on _,
    /// Quotients and constant factors are not regrouped.
    KeptOrder on _,
    /// A value is rounded before its maximum is taken from it.
    RoundedShifts on _,
    /// A divisor that is constant or repeated is hidden.
    TrueQuotients on Target::Cpu | Target::Gpu,
    /// `log1p` of an `f64` comes from `log`.
    PreciseLog1p on Target::Cpu,
    /// `atan2` never sees two zeros.
    ZeroAngles on Target::Cpu,
    /// An update that may read the array it goes into is finished first.
    FinishedUpdates on Target::Cpu,
    /// An extreme over replicas is taken from all their values.
    GatheredExtremes on Target::Cpu,
    /// `maximum` and `minimum` keep a NaN.
    KeptNans on Target::Cpu,
    /// A long sum is taken in parts.
    LongSums on Target::Cpu | Target::Gpu,
    /// The pass that moves reshapes is off.
    NoReshapeMover on Target::Cpu,
    /// XNNPACK is off.
    NoXnnpack on Target::Cpu,
    /// `erf` reaches 1.
    SaturatedErf on Target::Cpu,
    /// A `bf16` is rounded for all its readers.
    UnroundedMoves on Target::Cpu | Target::Gpu,
    /// A mesh never cuts a convolution's spatial axes or groups, a block that is gathered or
    /// scattered, or an index.
    WholeWindows on _,
    /// An extreme of an array on a mesh keeps a NaN.
    ShardedNans on Target::Cpu,
    /// A slice on a mesh that drops only a few elements is not taken for its operand.
    DistinctSlices on _,
    /// A Fourier transform on a mesh keeps its arrays in row-major order.
    RowMajorTransforms on Target::Cpu,
}

/// The value of one of XLA's debug options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XlaValue {
    /// For a switch.
    Bool(bool),
    /// For a name, or a list of names.
    Text(&'static str),
}

impl Options {
    pub(crate) fn uses(&self, workaround: Workaround) -> bool {
        workaround.is_for(self.target) && self.without != Some(workaround)
    }

    /// The XLA options that the module must be compiled with, or it can give wrong results.
    pub fn xla_options(&self) -> Vec<(&'static str, XlaValue)> {
        let mut options = Vec::new();
        if self.uses(Workaround::KeptNans) {
            options.push(("xla_cpu_enable_fast_min_max", XlaValue::Bool(false)));
        }
        if self.uses(Workaround::NoXnnpack) {
            options.push(("xla_cpu_use_xnnpack", XlaValue::Bool(false)));
        }
        if self.uses(Workaround::NoReshapeMover) {
            options.push(("xla_disable_hlo_passes", XlaValue::Text("reshape-mover")));
        }
        let on_gpu = self.target == Target::Gpu;
        if on_gpu && self.uses(Workaround::UnroundedMoves) {
            options.push(("xla_allow_excess_precision", XlaValue::Bool(false)));
        }
        if on_gpu && self.deterministic {
            options.push(("xla_gpu_deterministic_ops", XlaValue::Bool(true)));
            // With no timings to go by, XLA may find no Triton kernel for a product, and cuBLAS has
            // one.
            options.push(("xla_gpu_enable_triton_gemm", XlaValue::Bool(false)));
        }
        options
    }
}
