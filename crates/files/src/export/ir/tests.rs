//! Random programs, written and read again.

use traxel_ir::interpret;
use traxel_ir::testing::{Options, random_program};

use super::{read, write};

#[test]
fn a_stored_program_keeps_every_bit_of_its_results() {
    let options = Options::all_dtypes().awkward(true);
    for seed in 0..300 {
        let (program, args) = random_program(seed, &options);
        let text = serde_json::to_string(&write(&program).unwrap()).unwrap();
        let loaded = read(&serde_json::from_str::<Vec<_>>(&text).unwrap()).unwrap();
        assert_eq!(
            interpret(&loaded, &args).unwrap(),
            interpret(&program, &args).unwrap(),
            "{program}"
        );
    }
}
