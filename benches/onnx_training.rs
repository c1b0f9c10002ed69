//! Times a step of AdamW on an ONNX model, for scripts/onnx/compare_models.py. The loss is the mean
//! square of the first output.
//!
//! It runs in a folder with model.onnx and inputs.npz, and its argument is the number of steps.

use std::time::Instant;

use traxel::optim::{self, Optimizer};
use traxel::{grad_mut, jit, npy, onnx};

fn main() -> traxel::Result<()> {
    let Some(steps) = std::env::args().find_map(|arg| arg.parse::<usize>().ok()) else {
        println!("scripts/onnx/compare_models.py --train runs this benchmark");
        return Ok(());
    };
    let model = onnx::Model::load("model.onnx")?;
    let inputs = npy::load_npz("inputs.npz")?;
    let output = model.outputs()[0].clone();
    let optimizer = optim::adamw(1e-6, 0.01);
    let step = jit(
        |((mut model, mut moments), inputs): ((onnx::Model, _), _)| {
            let (loss, gradients) = grad_mut(&mut model, |model| {
                model.forward(&inputs)[&output].square().mean(..)
            });
            optimizer.apply(&mut model, &mut moments, gradients);
            ((model, moments), loss)
        },
    );
    let moments = optimizer.init(&model);
    let mut state = (model, moments);
    let mut run = || step.update_with(&mut state, inputs.clone())?.item::<f32>();
    let loss = run()?;
    let mut times = Vec::new();
    for _ in 0..steps {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    println!(r#"{{"seconds": {:e}, "loss": {loss:e}}}"#, times[steps / 2]);
    Ok(())
}
