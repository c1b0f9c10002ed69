//! What depends on how traxel is built: its cargo features and its profile.

use crate::common::{alone, is_alone, start, vector};

/// `scripts/check-install` sees the note, in a crate whose profile does not optimise the kernels.
#[test]
fn a_debug_build_with_optimised_kernels_is_not_called_slow() {
    if is_alone() {
        start();
        assert_eq!(vector(&[1.0, 2.0]).sum(0).item::<f32>().unwrap(), 3.0);
        return;
    }
    let printed = alone(
        "build::a_debug_build_with_optimised_kernels_is_not_called_slow",
        &[],
    );
    assert!(!printed.contains("profile.dev"), "{printed}");
}

#[cfg(not(feature = "download"))]
#[test]
fn a_data_set_that_needs_a_download_names_the_feature() {
    if !is_alone() {
        // Should downloads be built in after all, this keeps them off the network.
        let mirror = [("TRAXEL_DATA_MIRROR", "http://127.0.0.1:0")];
        alone(
            "build::a_data_set_that_needs_a_download_names_the_feature",
            &mirror,
        );
        return;
    }
    let cache = tempfile::tempdir().unwrap();
    let error = traxel::data::Source::Mnist.load(cache.path()).unwrap_err();
    assert_eq!(error.kind(), traxel::ErrorKind::Unsupported);
    let parts = [
        "cannot download `mnist`",
        "train-images-idx3-ubyte.gz",
        "feature `download`",
    ];
    crate::common::assert_says(error, &parts);
}
