//! What makes an example a benchmark too. scripts/peers/science.py reads its line.

use std::time::Instant;

use traxel::{Result, Tree, tree};

/// Prints the `figure` of a first call, which compiles, and the median time of those in the next
/// second.
pub fn report<O: Tree>(
    name: &str,
    call: impl Fn() -> Result<O>,
    figure: impl Fn(&O) -> Result<f64>,
) -> Result<O> {
    let result = call()?;
    let mut times = Vec::new();
    let figure = figure(&result)?;
    let start = Instant::now();
    while times.len() < 3 || start.elapsed().as_secs_f64() < 1.0 {
        let before = Instant::now();
        tree::wait(&call()?)?;
        times.push(before.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    println!("{name}: {figure:.9e}, in {:.6} s", times[times.len() / 2]);
    Ok(result)
}
