//! Against the sizes that follow from the model's shape.

use super::*;

/// As its makers give it.
const WEIGHTS: f64 = 8_030_261_248.0;

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn it_fits_on_8_gpus_and_on_64() {
    for (copies, shards) in [("1", 8), ("8", 8), ("1", 64)] {
        let flags =
            Flags::parse_from(["plan", "--copies", copies, "--shards", &shards.to_string()]);
        let report = plan(&flags).unwrap();
        let state = report.arrays.iter().map(|it| it.bytes as f64).sum::<f64>();
        assert!(
            (state * shards as f64 / (12.0 * WEIGHTS) - 1.0).abs() < 1e-4,
            "{report}"
        );
        assert!(
            report.fits() == Some(true) && report.peak_bytes as f64 > state,
            "{report}"
        );
        // Each block's weights are gathered twice, in 16 bits.
        let gathers = report
            .collectives
            .iter()
            .filter(|it| it.kind == "all-gather" && it.devices == shards);
        let gathered = gathers.map(|it| (it.bytes * it.times) as f64).sum::<f64>() / WEIGHTS;
        assert!(
            (3.4..4.1).contains(&gathered) && report.warnings.is_empty(),
            "{report}"
        );
        assert!(
            report
                .collectives
                .iter()
                .all(|it| it.location.contains(".rs:")),
            "{report}"
        );
    }
}
