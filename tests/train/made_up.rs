//! Weights that a script can make too, so that only results need be recorded.

use traxel::Tensor;

/// A leaf by the formula of scripts/peers/made_up.py.
pub fn made_up(name: &str, shape: &[usize]) -> Tensor {
    let count = shape.iter().product::<usize>();
    let seed = name.bytes().map(u64::from).sum::<u64>() << 32;
    let (scale, shift) = match shape {
        [_] => (
            0.3,
            f64::from(name.ends_with("weight") || name.ends_with("running_var")),
        ),
        _ => ((3.0 / (count / shape[shape.len() - 1]) as f64).sqrt(), 0.0),
    };
    let mut values = vec![0f32; count];
    let mut index = 0;
    while index < count {
        let z = (seed + index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ z >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        values[index] = (((z >> 40) as f64 / 8_388_608.0 - 1.0) * scale + shift) as f32;
        index += 1;
    }
    Tensor::new(&values, shape)
}
