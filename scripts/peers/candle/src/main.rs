//! candle's side of a training comparison. Its arguments are the folder of inputs, the rate and
//! the momentum.

use std::collections::HashMap;
use std::time::Instant;

use candle_core::{D, DType, Device, Result, Tensor, Var, safetensors};
use serde_json::json;

type Weights = HashMap<String, Var>;

fn dense(weights: &Weights, name: &str, x: &Tensor) -> Result<Tensor> {
    x.matmul(&weights[&format!("{name}.weight")])?
        .broadcast_add(&weights[&format!("{name}.bias")])
}

fn mlp(weights: &Weights, x: &Tensor) -> Result<Tensor> {
    let x = dense(weights, "dense0", &x.flatten_from(1)?)?.relu()?;
    dense(weights, "dense2", &dense(weights, "dense1", &x)?.relu()?)
}

/// The gradient of candle's own `max_pool2d` is scaled by the share of a window that wins.
fn pool(x: &Tensor, size: usize) -> Result<Tensor> {
    let (batch, channels, height, width) = x.dims4()?;
    x.reshape(&[batch, channels, height / size, size, width / size, size])?
        .max(5)?
        .max(3)
}

fn resnet9(weights: &Weights, x: &Tensor) -> Result<Tensor> {
    let conv = |index: usize, x: &Tensor| {
        let bias = weights[&format!("conv{index}.bias")].reshape(((), 1, 1))?;
        x.conv2d(&weights[&format!("conv{index}.weight")], 1, 1, 1, 1)?
            .broadcast_add(&bias)?
            .relu()
    };
    let x = pool(
        &conv(1, &conv(0, &x.permute((0, 3, 1, 2))?.contiguous()?)?)?,
        2,
    )?;
    let x = (&x + conv(3, &conv(2, &x)?)?)?;
    let x = pool(&conv(5, &pool(&conv(4, &x)?, 2)?)?, 2)?;
    let x = (&x + conv(7, &conv(6, &x)?)?)?;
    dense(weights, "dense", &pool(&x, 4)?.flatten_from(1)?)
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let (rate, momentum): (f64, f64) = (arguments[2].parse()?, arguments[3].parse()?);
    let load =
        |name| safetensors::load(format!("{}/{name}.safetensors", arguments[1]), &Device::Cpu);
    let data = load("data")?;
    let mut weights = Weights::new();
    let mut velocity = HashMap::new();
    for (name, w) in load("init")? {
        let w = if w.rank() == 4 {
            w.permute((3, 2, 0, 1))?.contiguous()?
        } else {
            w
        };
        velocity.insert(name.clone(), w.zeros_like()?);
        weights.insert(name, Var::from_tensor(&w)?);
    }
    let model = if weights.contains_key("conv0.bias") {
        resnet9
    } else {
        mlp
    };
    let (epochs, steps, _) = data["orders"].dims3()?;
    for epoch in 0..epochs {
        let start = Instant::now();
        let mut total = 0.0;
        for step in 0..steps {
            let rows = data["orders"].get(epoch)?.get(step)?;
            let images = (data["images"]
                .index_select(&rows, 0)?
                .to_dtype(DType::F32)?
                / 255.0)?;
            let images = images
                .broadcast_sub(&data["mean"])?
                .broadcast_div(&data["deviation"])?;
            let logits = model(&weights, &images)?;
            let chosen = logits.gather(&data["labels"].index_select(&rows, 0)?.unsqueeze(1)?, 1)?;
            let loss = (logits.log_sum_exp(D::Minus1)? - chosen.squeeze(1)?)?.mean_all()?;
            let gradients = loss.backward()?;
            for (name, v) in &mut velocity {
                let w = &weights[name];
                *v = ((&*v * momentum)? + gradients.get(w).ok_or("no gradient")?)?.detach();
                w.set(&w.sub(&(&*v * rate)?)?)?;
            }
            total += loss.to_scalar::<f32>()?;
        }
        let seconds = start.elapsed().as_secs_f64();
        let loss = total / steps as f32;
        println!(
            "{}",
            json!({ "event": "epoch", "train_seconds": seconds, "train_loss": loss })
        );
    }
    Ok(())
}
