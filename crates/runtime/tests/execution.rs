//! Compiling and running, on the default driver. `TRAXEL_DRIVER` runs the same tests on the other.

mod common;

use common::{F32, Module, array, read, upload};
use traxel_base::{DType, Error};
use traxel_runtime::{Buffer, Client, ClientOptions, CompileOptions, Executable, launches};

fn client(devices: usize) -> Client {
    Client::new(&ClientOptions::default().cpu_devices(devices)).unwrap()
}

fn compile(client: &Client, module: &Module) -> Executable {
    client
        .compile(&module.bytes(), &CompileOptions::default())
        .unwrap()
}

fn all_reduce(client: &Client, length: usize, devices: &[usize]) -> Executable {
    let module = Module::new(
        &array(F32, &[length]),
        1,
        &[("all-reduce", &[0]), ("tuple", &[1])],
    );
    client
        .compile(&module.bytes(), &CompileOptions::default().devices(devices))
        .unwrap()
}

const DONATED: &str = "was donated to an earlier call";

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn runs_and_counts_launches() {
    let client = client(1);
    let add = compile(&client, &Module::add(2));
    let x = upload(&client, &[1.0, 2.0], 0);
    let y = upload(&client, &[10.0, 20.0], 0);
    let before = launches();
    assert_eq!(read(&add.run(&[&x, &y]).unwrap()[0], 2), [11.0, 22.0]);
    assert_eq!(read(&add.run(&[&x, &x]).unwrap()[0], 2), [2.0, 4.0]);
    std::thread::scope(|scope| drop(scope.spawn(|| add.run(&[&x, &y]).unwrap())));
    assert_eq!(launches() - before, 2);
}

#[test]
fn every_type_and_empty_arrays_pass_through() {
    use DType::*;
    let client = client(1);
    let types = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64];
    for (code, ty) in (1..).zip(types).chain([(16, Bf16)]) {
        for dims in [&[][..], &[2, 3], &[0], &[3, 0]] {
            let size = dims.iter().product::<usize>() * ty.size();
            let modulus = if ty == Bool { 2 } else { 61 };
            let bytes: Vec<_> = (1..=size).map(|i| (i % modulus) as u8).collect();
            let input = client.upload(ty, dims, &bytes, 0).unwrap();
            let identity = Module::new(&array(code, dims), 1, &[("tuple", &[0])]);
            let output = compile(&client, &identity)
                .run(&[&input])
                .unwrap()
                .remove(0);
            output.wait().unwrap();
            let mut back = vec![0xff; size];
            output.read_into(&mut back).unwrap();
            assert_eq!(back, bytes, "{ty:?} {dims:?}");
        }
    }
}

#[test]
fn results_come_back_untupled() {
    let client = client(1);
    let x = upload(&client, &[3.0], 0);
    let shape = array(F32, &[1]);
    let nothing = compile(&client, &Module::new(&shape, 0, &[("tuple", &[])]));
    assert!((0..100).all(|_| nothing.run(&[]).unwrap().is_empty()));
    let three = Module::new(&shape, 1, &[("negate", &[0]), ("tuple", &[1, 0, 1])]);
    let results = compile(&client, &three).run(&[&x]).unwrap();
    assert_eq!(
        results.iter().flat_map(|r| read(r, 1)).collect::<Vec<_>>(),
        [-3.0, 3.0, -3.0]
    );
}

#[test]
fn a_donated_buffer_is_never_used_again() {
    let client = client(1);
    let add = compile(&client, &Module::add(1).donating());
    let x = upload(&client, &[1.0], 0);
    let y = upload(&client, &[2.0], 0);
    fails(add.run(&[&x, &x]), "donated while another argument");
    let sum = add.run(&[&x, &y]).unwrap().remove(0);
    fails(x.wait(), DONATED);
    fails(x.read_into(&mut [0; 4]), DONATED);
    fails(add.run(&[&x, &y]), DONATED);
    fails(add.run(&[&y, &x]), DONATED);
    assert_eq!((read(&sum, 1), read(&y, 1)), (vec![3.0], vec![2.0]));
}

#[test]
fn of_threads_that_donate_one_buffer_exactly_one_wins() {
    let client = client(1);
    let add = compile(&client, &Module::add(1).donating());
    let y = upload(&client, &[2.0], 0);
    for _ in 0..100 {
        let x = upload(&client, &[1.0], 0);
        let wins = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| add.run(&[&x, &y]).is_ok()));
            threads
                .map(|thread| thread.join().unwrap())
                .iter()
                .filter(|&&won| won)
                .count()
        });
        assert_eq!(wins, 1);
    }
}

#[test]
fn wrong_arguments_are_refused() {
    let (client, other) = (client(2), client(1));
    let add = compile(&client, &Module::add(1));
    let x = upload(&client, &[1.0], 0);
    let integer = client.upload(DType::I32, &[1], &[0; 4], 0).unwrap();
    fails(add.run(&[&x]), "takes 2 arguments, but was given 1");
    fails(
        add.run(&[&x, &integer]),
        "argument 1 is i32[1], but the program takes f32[1]",
    );
    fails(
        add.run(&[&x, &upload(&client, &[], 0)]),
        "argument 1 is f32[0]",
    );
    fails(
        add.run(&[&x, &upload(&client, &[1.0], 1)]),
        "is on device 1",
    );
    fails(add.run(&[&x, &upload(&other, &[1.0], 0)]), "another client");
    fails(add.run_replicated(&[]), "has 1 replicas");
    fails(x.read_into(&mut [0; 3]), "f32[1] takes 4 bytes, not 3");
    fails(
        client.upload(DType::F32, &[2], &[0; 4], 0),
        "takes 8 bytes, not 4",
    );
    fails(
        client.upload(DType::F32, &[usize::MAX, 0], &[], 0),
        "too large",
    );
    fails(client.upload(DType::U8, &[], &[0], 2), "no device 2");
    fails(
        Client::new(&ClientOptions::default().cpu_devices(0)),
        "0 CPU devices",
    );
}

#[test]
fn wrong_modules_and_options_are_refused() {
    let client = client(2);
    let options = CompileOptions::default;
    let compile = |module: Module, options| client.compile(&module.bytes(), &options);
    let shape = array(F32, &[1]);
    fails(
        client.compile(b"HloModule text", &options()),
        "cannot read the HLO module",
    );
    fails(
        compile(Module::new(&shape, 1, &[]), options()),
        "not a tuple",
    );
    fails(
        compile(
            Module::new(&shape, 1, &[("frob", &[0]), ("tuple", &[1])]),
            options(),
        ),
        "frob",
    );
    fails(
        compile(Module::add(1), options().devices(&[])),
        "at least one",
    );
    fails(
        compile(Module::add(1), options().devices(&[1, 1])),
        "only once",
    );
    fails(
        compile(Module::add(1), options().devices(&[2])),
        "no device 2",
    );
    fails(
        compile(Module::add(1), options().xla_option("xla_frob", 1)),
        "xla_frob",
    );
    assert!(compile(Module::add(1), options()).is_ok());
}

#[test]
fn xla_options_hold_for_one_compilation() {
    let client = client(1);
    let ops = [
        ("negate", &[0][..]),
        ("negate", &[1]),
        ("add", &[2, 0]),
        ("tuple", &[3]),
    ];
    let module = Module::new(&array(F32, &[8]), 1, &ops).bytes();
    let unsimplified = CompileOptions::default()
        .xla_option("xla_disable_hlo_passes", "algsimp")
        .xla_option("xla_cpu_enable_fast_math", false)
        .xla_option("xla_backend_optimization_level", 1);
    assert!(
        client
            .optimized_hlo(&module, &unsimplified)
            .unwrap()
            .contains(" negate(")
    );
    let optimized = client
        .optimized_hlo(&module, &CompileOptions::default())
        .unwrap();
    assert!(optimized.starts_with("HloModule test") && !optimized.contains(" negate("));
}

#[test]
fn the_optimised_module_can_be_read_as_a_message() {
    let ops = [
        ("negate", &[0][..]),
        ("negate", &[1]),
        ("add", &[2, 0]),
        ("tuple", &[3]),
    ];
    let module = Module::new(&array(F32, &[8]), 1, &ops).bytes();
    let optimized = client(1)
        .optimized_module(&module, &CompileOptions::default())
        .unwrap();
    let instructions = optimized
        .computations
        .iter()
        .flat_map(|it| &it.instructions);
    let opcodes = Vec::from_iter(instructions.map(|instruction| &*instruction.opcode));
    assert!(
        opcodes.contains(&"add") && !opcodes.contains(&"negate"),
        "{opcodes:?}"
    );
}

#[test]
fn memory_is_known_before_running() {
    let client = client(1);
    let donating = compile(&client, &Module::add(1000).donating())
        .memory()
        .unwrap();
    assert_eq!(
        (donating.argument_bytes, donating.alias_bytes),
        (8000, 4000)
    );
    assert!(
        (4000..4100).contains(&donating.output_bytes),
        "{donating:?}"
    );
    assert_eq!(donating.temp_bytes, 0);

    // A collective cannot be fused, so its operand and its result need a place.
    let ops = [
        ("exponential", &[0][..]),
        ("all-reduce", &[1]),
        ("reverse", &[2]),
        ("tuple", &[3]),
    ];
    let huge = Module::new(&array(F32, &[1 << 38]), 1, &ops).bytes();
    let client = self::client(2);
    let huge = client
        .compile(&huge, &CompileOptions::default().devices(&[0, 1]))
        .unwrap();
    assert!(huge.memory().unwrap().temp_bytes >= 1 << 40);
    assert!(
        client
            .available_memory(0)
            .is_some_and(|bytes| bytes > 0 && bytes < 1 << 48)
    );
    assert_eq!(client.available_memory(2), None);
}

#[test]
fn replicas_run_on_the_devices_named() {
    let client = client(4);
    assert_eq!(client.devices().len(), 4);
    let x = upload(&client, &[1.0], 3);
    let y = upload(&client, &[2.0], 1);
    let sums = all_reduce(&client, 1, &[3, 1])
        .run_replicated(&[vec![&x], vec![&y]])
        .unwrap();
    let found: Vec<_> = sums
        .iter()
        .map(|sum| (sum[0].device(), read(&sum[0], 1)[0]))
        .collect();
    assert_eq!(found, [(3, 3.0), (1, 3.0)]);

    let on_last = CompileOptions::default().devices(&[3]);
    let add = client
        .compile(&Module::add(1).donating().bytes(), &on_last)
        .unwrap();
    assert_eq!(read(&add.run(&[&x, &sums[0][0]]).unwrap()[0], 1), [4.0]);
    fails(x.wait(), DONATED);
}

#[test]
fn unwaited_collectives_from_several_threads_do_not_deadlock() {
    const LENGTH: usize = 4096;
    let client = client(8);
    let devices = Vec::from_iter(0..8);
    let sum = all_reduce(&client, LENGTH, &devices);
    let chain = || {
        let mut state: Vec<Vec<Buffer>> = devices
            .iter()
            .map(|&d| vec![upload(&client, &[1.0; LENGTH], d)])
            .collect();
        for _ in 0..40 {
            let args: Vec<_> = state.iter().map(|replica| vec![&replica[0]]).collect();
            state = sum.run_replicated(&args).unwrap();
        }
        assert_eq!(read(&state[7][0], LENGTH), [8f32.powi(40); LENGTH]);
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(chain))));
}

#[test]
fn ten_thousand_unwaited_collectives_from_two_threads_finish() {
    let client = client(8);
    let devices = Vec::from_iter(0..8);
    let sum = all_reduce(&client, 1, &devices);
    let launch_all = |value: f32| {
        let inputs: Vec<_> = devices
            .iter()
            .map(|&d| upload(&client, &[value], d))
            .collect();
        let args: Vec<_> = inputs.iter().map(|input| vec![input]).collect();
        let sums: Vec<_> = (0..5000)
            .map(|_| sum.run_replicated(&args).unwrap())
            .collect();
        assert!(
            sums.iter()
                .flatten()
                .all(|sum| read(&sum[0], 1) == [8.0 * value])
        );
    };
    std::thread::scope(|scope| {
        scope.spawn(|| launch_all(1.0));
        launch_all(2.0);
    });
}

#[test]
fn results_outlive_their_client_and_executable() {
    let sum = {
        let client = client(1);
        let x = upload(&client, &vec![1.0; 1 << 20], 0);
        compile(&client, &Module::add(1 << 20))
            .run(&[&x, &x])
            .unwrap()
            .remove(0)
    };
    assert!(read(&sum, 1 << 20).iter().all(|&value| value == 2.0));
}
