//! What a build with the `xla-rs` feature adds: XLA's parser, and both drivers in one process.

#![cfg(feature = "xla-rs")]

mod common;

use common::{Module, read, upload};
use traxel_runtime::{
    Client, ClientOptions, CompileOptions, Driver, canonical_hlo_from_proto,
    canonical_hlo_from_text, hlo_text_to_proto,
};

const ADD: &str = "HloModule test, input_output_alias={ {0}: (0, {}, may-alias) }
ENTRY c2 {
  v2_0 = f32[2] parameter(0)
  v2_1 = f32[2] parameter(1)
  v2_2 = f32[2] add(v2_0, v2_1)
  ROOT v2_3 = (f32[2]) tuple(v2_2)
}";

fn clients() -> [Client; 2] {
    [Driver::XlaRs, Driver::Plugin]
        .map(|d| Client::new(&ClientOptions::default().driver(d)).unwrap())
}

#[test]
fn text_and_proto_of_one_module_print_alike() {
    let printed = canonical_hlo_from_proto(&Module::add(2).donating().bytes()).unwrap();
    assert_eq!(canonical_hlo_from_text(ADD).unwrap(), printed);
    assert_ne!(
        canonical_hlo_from_text(&ADD.replace("add(", "subtract(")).unwrap(),
        printed
    );
    let error = canonical_hlo_from_text(&ADD.replace("add(", "frob(")).unwrap_err();
    assert!(error.to_string().contains("frob"), "{error}");
}

#[test]
fn both_drivers_run_side_by_side_and_agree_on_memory() {
    let module = Module::add(2).donating().bytes();
    let [first, second] = clients().map(|client| {
        let add = client.compile(&module, &CompileOptions::default()).unwrap();
        let x = upload(&client, &[1.0, 2.0], 0);
        let y = upload(&client, &[3.0, 4.0], 0);
        (add.memory().unwrap(), add.run(&[&x, &y]).unwrap().remove(0))
    });
    assert_eq!(first.0, second.0);
    assert_eq!([read(&first.1, 2), read(&second.1, 2)], [[4.0, 6.0]; 2]);
}

#[test]
fn parsed_text_runs() {
    let client = Client::new(&ClientOptions::default().driver(Driver::XlaRs)).unwrap();
    let add = client
        .compile(&hlo_text_to_proto(ADD).unwrap(), &CompileOptions::default())
        .unwrap();
    let x = upload(&client, &[1.0, 2.0], 0);
    let y = upload(&client, &[3.0, 4.0], 0);
    assert_eq!(read(&add.run(&[&x, &y]).unwrap()[0], 2), [4.0, 6.0]);
}

/// Compiling a sort makes XLA call LLVM's `raw_string_ostream`, for which a build from the wheel
/// has a stand-in.
#[test]
fn a_sort_runs() {
    let text = "HloModule sort
        less {
          a = f32[] parameter(0)
          b = f32[] parameter(1)
          ROOT c = pred[] compare(a, b), direction=LT
        }
        ENTRY main {
          x = f32[3] parameter(0)
          y = f32[3] sort(x), dimensions={0}, to_apply=less
          ROOT t = (f32[3]) tuple(y)
        }";
    let client = Client::new(&ClientOptions::default().driver(Driver::XlaRs)).unwrap();
    let sort = client
        .compile(&hlo_text_to_proto(text).unwrap(), &Default::default())
        .unwrap();
    let sorted = sort.run(&[&upload(&client, &[2.0, 3.0, 1.0], 0)]).unwrap();
    assert_eq!(read(&sorted[0], 3), [1.0, 2.0, 3.0]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_program_exports_no_stand_in() {
    let mut nm = std::process::Command::new("nm");
    nm.args(["--dynamic", "--defined-only", "--demangle"])
        .arg(std::env::current_exe().unwrap());
    let output = nm.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let symbols = String::from_utf8_lossy(&output.stdout);
    let stands_in = |line: &&str| {
        ["llvm::", "mlir::", "riegeli::"]
            .iter()
            .any(|n| line.contains(n))
    };
    assert_eq!(
        symbols.lines().filter(stands_in).collect::<Vec<_>>(),
        [""; 0]
    );
}
