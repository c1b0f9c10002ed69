//! Two shear layers roll up: a spectral solver for flow in a periodic square of 256 x 256. It draws
//! the vorticity in flow.png, or in the file that it is given.

mod timing;

use std::f64::consts::TAU;

use traxel::{Complex, DType, Tensor, fft, fori_loop, jit, meshgrid, stack};

const VISCOSITY: f64 = 2e-4;
const STEP: f64 = 0.01;

fn start(size: usize) -> Tensor {
    let line = Tensor::arange(size) * (TAU / size as f64);
    let [x, y] = meshgrid([&line, &line]);
    let layer = |at: f64| ((&y - at * TAU) * 5).cosh().pow(-2) * 5;
    layer(0.25) - layer(0.75) + (x * 2).cos() * 0.1
}

/// The vorticity after 50 steps of the classical Runge-Kutta method.
fn advance(vorticity: Tensor) -> Tensor {
    let size = vorticity.dim(0);
    let spacing = 1.0 / size as f64;
    let [kx, ky] = meshgrid([
        &fft::rfftfreq(size, spacing, DType::F32),
        &fft::fftfreq(size, spacing, DType::F32),
    ]);
    let squares = kx.square() + ky.square();
    let inverse = 1 / squares.maximum(1);
    // The two velocities and the two slopes of the vorticity, from its spectrum.
    let fields =
        stack([&ky * &inverse, -&kx * inverse, kx.clone(), ky.clone()], 0) * Complex::<f64>::I;
    // Products of higher frequencies would alias.
    let is_kept = kx.abs().maximum(ky.abs()).less(size as f64 / 3.0);
    let rate = |spectrum: Tensor| {
        let [u, v, along_x, along_y] = fft::irfftn(&(&fields * &spectrum), size, [1, 2]).split(0);
        let carried = fft::rfftn(&(u * along_x + v * along_y).squeeze(0), ..);
        -is_kept.select(carried, 0) - spectrum * (&squares * VISCOSITY)
    };
    let last = fori_loop(0, 50, fft::rfftn(&vorticity, ..), |_, now| {
        let k1 = rate(now.clone());
        let k2 = rate(&now + &k1 * (STEP / 2.0));
        let k3 = rate(&now + &k2 * (STEP / 2.0));
        let k4 = rate(&now + &k3 * STEP);
        now + (k1 + (k2 + k3) * 2 + k4) * (STEP / 6.0)
    });
    fft::irfftn(&last, size, ..)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).unwrap_or("flow.png".into());
    let advance = jit(advance);
    let first = start(256);
    let mut vorticity = timing::report(
        "flow",
        || advance.call(first.clone()),
        |it| (it - &first).norm(..).item(),
    )?;
    for _ in 0..15 {
        vorticity = advance.call(vorticity)?;
    }
    // Red turns one way, and blue the other.
    let turn = (vorticity / 5).clip(-1, 1);
    let colours = stack(
        [1 + turn.minimum(0), 1 - turn.abs(), 1 - turn.maximum(0)],
        -1,
    ) * 255;
    image::save_buffer(
        &path,
        &colours.to_vec::<u8>()?,
        256,
        256,
        image::ColorType::Rgb8,
    )?;
    println!("the vorticity after 8 s is in {path}");
    Ok(())
}

/// Taylor and Green's vortex only decays. The figure for the layers is JAX's, from
/// scripts/peers/jax_science.py.
#[test]
fn flows_go_as_they_should() {
    let advance = jit(advance);
    let wave = (Tensor::arange(32) * (5.0 * TAU / 32.0)).cos();
    let gap = advance.call(wave.outer(&wave)).unwrap()
        - wave.outer(&wave) * (-50.0 * VISCOSITY * 0.5).exp();
    assert!(gap.abs().max(..).item::<f32>().unwrap() < 1e-5);
    let change = (advance.call(start(32)).unwrap() - start(32)).norm(..);
    assert!((change.item::<f64>().unwrap() / 3.091543674 - 1.0).abs() < 1e-4);
}
