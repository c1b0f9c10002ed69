//! A two-layer network on the embedded digits. Each epoch is one compiled program.

use traxel::layers::{Dense, cross_entropy, is_correct};
use traxel::optim::{self, Optimizer};
use traxel::random::{self, Keys};
use traxel::{DType, Tensor, data::Source, grad_mut, input::Batch, jit, nn, scan};

fn forward([hidden, output]: &[Dense; 2], images: &Tensor) -> Tensor {
    output.forward(&nn::relu(
        &hidden.forward(&(images.flatten(1).cast(DType::F32) / 16.0)),
    ))
}

#[cfg_attr(test, test)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let digits = Source::Digits.load("".as_ref())?;
    let train = Batch::from(digits.train());
    let test = Batch::from(digits.test());
    let mut keys = Keys::new(random::key(0));
    let net = [
        Dense::new(&keys.next(), 64, 128),
        Dense::new(&keys.next(), 128, 10),
    ];
    let adam = optim::adam(0.003);
    let mut state = (adam.init(&net), net);

    let epoch = jit(|(state, key)| {
        let batches = random::permutation(&key, 1438)
            .slice(0, ..44 * 32)
            .reshape([44, 32]);
        scan(
            state,
            batches,
            |(mut moments, mut net): (_, [Dense; 2]), rows| {
                let images = train.images.take(&rows, 0);
                let labels = train.labels.take(&rows, 0);
                let (_, gradients) = grad_mut(&mut net, |net| {
                    cross_entropy(&forward(net, &images), &labels)
                });
                adam.apply(&mut net, &mut moments, gradients);
                ((moments, net), ())
            },
        )
    });
    for _ in 0..20 {
        epoch.update_with(&mut state, keys.next())?;
    }
    let accuracy = is_correct(&forward(&state.1, &test.images), &test.labels).mean(..);
    println!("test accuracy: {accuracy:.3}");
    assert!(accuracy.item::<f32>()? > 0.95);
    Ok(())
}
