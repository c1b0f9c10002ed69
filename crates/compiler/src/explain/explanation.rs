//! What `explain` gives the user.

use traxel_ir::Sharding;
use traxel_runtime::Gpu;

/// The cost of one call of a compiled function. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The floating-point operations on all devices, as written. A multiply-add is two.
    pub flops: u64,
    /// What the ops read and write, as written. Fusion leaves less of it to go through memory.
    pub bytes: u64,
    /// The most memory that one device holds at once, the arguments included.
    pub peak_bytes: u64,
    /// Whether `peak_bytes` is traxel's estimate, for want of a driver or devices, and not XLA's
    /// own plan.
    pub peak_is_estimate: bool,
    /// The GPU that `planning_for` named.
    pub gpu: Option<Gpu>,
    /// The lines that cost anything, those with the most operations first.
    pub lines: Vec<LineCost>,
    /// The largest arrays that are held at the peak, by traxel's estimate.
    pub buffers: Vec<LiveBuffer>,
    /// On a mesh, the arguments and then the results. With no devices to compile for, only the
    /// arguments.
    pub arrays: Vec<ShardedArray>,
    /// What the devices and hosts exchange, with the largest total first. Without a compiler, only
    /// what hosts do.
    pub collectives: Vec<CollectiveCost>,
    /// Known traps that the program has, each with its place and a fix.
    pub warnings: Vec<String>,
}

impl Explanation {
    /// Whether `peak_bytes` fits in each `gpu`, if there is one.
    pub fn fits(&self) -> Option<bool> {
        self.gpu.map(|gpu| self.peak_bytes <= gpu.usable_bytes())
    }
}

/// The cost of one source line, with that of its derivatives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineCost {
    /// As `file:line`.
    pub location: String,
    /// The name scopes around it, joined by `/`; empty if there are none.
    pub scope: String,
    /// The line's floating-point operations on all devices. A multiply-add is two.
    pub flops: u64,
    /// The bytes that the line's ops read and write, before any fusion.
    pub bytes: u64,
}

/// An array that is held at a program's peak.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LiveBuffer {
    /// The argument that it is, or the op and line that make it.
    pub origin: String,
    /// Its type, such as `f32[64,10]`.
    pub ty: String,
    /// Its size.
    pub bytes: u64,
}

/// An argument or a result of a program on a mesh.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShardedArray {
    /// Such as `argument.0.weight` or `result.1`.
    pub path: String,
    /// Its type, such as `f32[64,10]`.
    pub ty: String,
    /// How it is cut.
    pub sharding: Sharding,
    /// The size of each device's block.
    pub bytes: u64,
}

/// The like collectives that one source line comes to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CollectiveCost {
    /// XLA's name, such as `all-reduce`. Or for one that goes through MPI, traxel's.
    pub kind: String,
    /// As `file:line`. Of several that XLA has merged, it is one's.
    pub location: String,
    /// How many take part in each.
    pub devices: usize,
    /// The larger of what a device gives and what it gets.
    pub bytes: u64,
    /// How many there are in a call. A `while_loop` counts as one turn.
    pub times: u64,
}
