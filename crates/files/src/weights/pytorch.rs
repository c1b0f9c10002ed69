//! How PyTorch lays out and names its layers' weights, and when a file leaves that in doubt.

use traxel_tracer::tree::{self, Role};
use traxel_tracer::{Result, Tree};

use super::Stored;
use crate::bad_input;

/// The most weights that an error names.
const LISTED: usize = 8;

/// Whether the file says that PyTorch wrote it.
pub(super) fn wrote(file: &Stored) -> bool {
    file.metadata("format") == Some("pt")
}

/// The axes of PyTorch's tensor of this `rank`, in the order that traxel's layer has them.
pub(super) fn order(role: Role, rank: usize) -> Option<Vec<usize>> {
    let (spatial, channels) = match role {
        Role::Matrix => (0, [1, 0]),
        Role::Kernel(spatial) => (spatial, [1, 0]),
        Role::TransposedKernel(spatial) => (spatial, [0, 1]),
        _ => return None,
    };
    let stacked = rank.checked_sub(spatial)?.checked_sub(2)?;
    let window = stacked + 2..rank;
    let channels = channels.map(|axis| stacked + axis);
    Some((0..stacked).chain(window).chain(channels).collect())
}

/// Whether this is a batch norm's count of its steps, which traxel's does not keep.
pub(super) fn is_step_count(path: &str) -> bool {
    path.rsplit('.').next() == Some("num_batches_tracked")
}

/// The paths that an `Lstm` or a `Gru` could have for this weight of PyTorch's cell, or of one
/// layer of its `LSTM` or `GRU`.
pub(super) fn recurrent_paths(path: &str) -> Vec<String> {
    let (parent, key) = path.split_at(path.rfind('.').map_or(0, |dot| dot + 1));
    let (key, layer) = key.split_once("_l").unwrap_or((key, "0"));
    let leaf = match key {
        "weight_ih" => "input.weight",
        "weight_hh" => "hidden.weight",
        "bias_ih" => "input.bias",
        "bias_hh" => "hidden.bias",
        _ => return Vec::new(),
    };
    let mut paths = vec![format!("{parent}{layer}.{leaf}")];
    if layer == "0" {
        paths.insert(0, format!("{parent}{leaf}"));
    }
    paths
}

/// A layer's weight that fits its leaf, and how it is about to be read.
pub(super) struct Reading<'a> {
    pub path: &'a str,
    pub role: Role,
    /// As the file has it.
    pub shape: &'a [usize],
    /// The order of its axes, if a rule gives one.
    pub axes: Option<&'a [usize]>,
}

impl Reading<'_> {
    fn is_reordered(&self) -> bool {
        self.axes.is_some_and(|axes| !axes.is_sorted())
    }

    fn pytorch_order(&self) -> Vec<usize> {
        order(self.role, self.shape.len()).unwrap_or_default()
    }

    /// Whether its shape would be the same in PyTorch's layout.
    fn fits_both_layouts(&self) -> bool {
        let sizes = self.pytorch_order().into_iter().map(|it| self.shape[it]);
        sizes.eq(self.shape.iter().copied())
    }

    /// Whether no rule and no shape tells its layout, and the layout matters.
    fn is_undecided(&self) -> bool {
        let long_axes = self.pytorch_order().into_iter();
        let long_axes = long_axes.filter(|&axis| self.shape[axis] > 1);
        self.axes.is_none() && self.fits_both_layouts() && !long_axes.is_sorted()
    }

    /// The path of the module that holds its layer.
    fn module(&self) -> &str {
        self.path.rsplitn(3, '.').nth(2).unwrap_or("")
    }

    /// Whether the like layers of its module show by their shapes that they are stored in traxel's
    /// layout, as GPT-2's are.
    fn has_witness(&self, all: &[Reading]) -> bool {
        let is_sibling = |it: &&Reading| it.role == self.role && it.module() == self.module();
        let siblings = || all.iter().filter(is_sibling);
        !siblings().any(Reading::is_reordered) && siblings().any(|it| !it.fits_both_layouts())
    }
}

/// Refuses to guess the layout of a square weight, if the file is from PyTorch or other layers'
/// weights in it have another layout than traxel's.
pub(super) fn check_layouts(readings: &[Reading], is_from_pytorch: bool) -> Result<()> {
    let reason = if is_from_pytorch {
        "PyTorch wrote the file"
    } else if readings.iter().any(Reading::is_reordered) {
        "other layers' weights in the file are transposed"
    } else {
        return Ok(());
    };
    let mut doubtful = Vec::new();
    for reading in readings {
        if reading.is_undecided() && !reading.has_witness(readings) {
            doubtful.push(format!("`{}`", reading.path));
        }
    }
    if doubtful.is_empty() {
        return Ok(());
    }
    let more = doubtful.len().saturating_sub(LISTED);
    doubtful.truncate(LISTED);
    let mut title = format!("no rule gives the layout of {}", doubtful.join(", "));
    if more > 0 {
        title += &format!(" and {more} more");
    }
    let help = "use `Loader::pytorch()` for PyTorch's layouts, or choose these leaves with a \
                loader's `transpose`, `permute` or `as_stored`";
    let note = format!("{reason}, and a square weight would fit in the wrong layout too");
    Err(bad_input(title, help).note(note))
}

/// [`check_layouts`], for a file that fits `like` with no rules.
pub(super) fn check_as_stored(like: &impl Tree, file: &Stored) -> Result<()> {
    let leaves = tree::named_leaves(like);
    let mut readings = Vec::new();
    for ((path, leaf), role) in leaves.iter().zip(tree::roles(like)) {
        readings.extend(role.map(|role| Reading {
            path,
            role,
            shape: &leaf.shape()[..],
            axes: None,
        }));
    }
    check_layouts(&readings, wrote(file))
}
