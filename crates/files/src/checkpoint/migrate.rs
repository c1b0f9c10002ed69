//! Reads the checkpoints of release 0.1's trainer, which had a layout of their own.
//!
//! Their tensors had no common prefix, and their log had a row of eight numbers for each
//! measurement. They are told apart by the lack of the setting `traxel-run`.

use std::collections::BTreeMap;

use super::Log;

/// The trainer's state, from all the tensors of such a file.
pub(super) fn state<T>(mut tensors: BTreeMap<String, T>) -> BTreeMap<String, T> {
    tensors.remove("log");
    // In each of that trainer's optimisers, the part that has state is the second of the chain.
    let renamed = |(name, tensor): (String, _)| match name.strip_prefix("optimizer.") {
        Some(path) => (format!("optimizer.1.{path}"), tensor),
        None => (name, tensor),
    };
    tensors.into_iter().map(renamed).collect()
}

/// The log, with the columns and the digits that the run's `log.csv` has.
pub(super) fn log(rows: &[f64]) -> Log {
    let mut log = Log::default();
    for &row in rows.as_chunks().0 {
        let [
            step,
            train_loss,
            train_accuracy,
            test_loss,
            test_accuracy,
            squares,
            l2,
            rate,
        ] = row;
        let cells = [
            ("train_loss", train_loss + l2 * squares),
            ("test_loss", test_loss + l2 * squares),
            ("train_acc", train_accuracy),
            ("test_acc", test_accuracy),
            ("train_bareloss", train_loss),
            ("train_L2", squares),
            ("test_bareloss", test_loss),
            ("test_L2", squares),
            ("L2_t", l2),
            ("learning_rate", rate),
        ];
        for (name, value) in cells {
            log.set(step as usize, name, f64::from(value as f32));
        }
    }
    log
}
