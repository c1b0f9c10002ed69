//! What porting a model from PyTorch takes, against what scripts/peers/write_ports.py recorded.

mod fp8;
mod layouts;
mod losses;
mod sources;
mod spectrograms;

use std::path::{Path, PathBuf};

use traxel::{Tensor, weights};

use crate::common::{four_devices, values};

fn fixture(name: &str) -> PathBuf {
    four_devices();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/train/fixtures/ports");
    folder.join(format!("{name}.safetensors"))
}

fn expected(name: &str) -> Tensor {
    weights::load_all(fixture("expected")).unwrap()[name].clone()
}

/// The tolerance is absolute up to a size of 1, and relative from there.
#[track_caller]
fn check(name: &str, found: &Tensor, tolerance: f32) {
    let wanted = expected(name);
    let found_values = values(found);
    assert_eq!(found.shape()[..], wanted.shape()[..], "{name}");
    for (index, (found, wanted)) in found_values.into_iter().zip(values(&wanted)).enumerate() {
        let is_close = (found - wanted).abs() <= tolerance * wanted.abs().max(1.0);
        assert!(is_close, "{name}[{index}]: {found}, not {wanted}");
    }
}
