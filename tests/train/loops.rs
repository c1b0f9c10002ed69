//! A run's folder around a user's own loop.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use traxel::layers::{BatchNorm, Dense, dropout};
use traxel::optim::{self, Accumulate, Optimizer, schedule};
use traxel::random::{self, Keys};
use traxel::run::{Run, RunOptions, last_checkpoint};
use traxel::{DType, ErrorKind, Result, Tensor, Tree, grad_mut, jit, weights};

use crate::command::Folder;
use crate::common::{assert_mentions, four_devices, is_child, rerun, values};

#[derive(Tree)]
struct State<M> {
    net: (Dense, BatchNorm),
    moments: M,
    keys: Keys,
}

/// It prints each step's number.
fn train(folder: &Path, every: usize) -> Result<()> {
    let optimizer = Accumulate::new(3, optim::adamw(schedule::cosine(0.05, 2, 50), 0.1));
    let weight = Tensor::new(&[0.5f32, -1.0, 0.25, 2.0], [2, 2]);
    let net = (Dense::from_weights(weight, None), BatchNorm::new(2));
    let mut state = State {
        moments: optimizer.init(&net),
        net,
        keys: Keys::new(random::key(0)),
    };
    let step = jit(|mut state: State<_>| {
        let x = random::normal(&state.keys.next(), [16, 2], DType::F32);
        let (loss, gradients) = grad_mut(&mut state.net, |(dense, norm)| {
            (dropout(&state.keys.next(), &norm.train(&dense.forward(&x)), 0.1) - &x)
                .square()
                .mean(..)
        });
        optimizer.apply(&mut state.net, &mut state.moments, gradients);
        (state, loss)
    });
    let mut run = RunOptions::new()
        .checkpoint_every(every)
        .open(folder, 150, &mut state)?;
    while let Some(number) = run.next(&state)? {
        run.log("train_loss", step.update(&mut state)?.item()?);
        if number % 40 == 39 {
            run.log("test_loss", number as f64);
        }
        println!("step {number}");
        // The test lets it go on, a line a step.
        std::io::stdin()
            .lines()
            .take(is_child().into())
            .for_each(drop);
    }
    weights::save(&state, folder.join("end"))
}

#[test]
fn kills_and_ctrl_c_change_no_bit() {
    four_devices();
    if let Some(folder) = std::env::var_os("RUN_IN") {
        let error = train(folder.as_ref(), 7).unwrap_err();
        return println!("{:?}: {error}", error.kind());
    }
    let folder = Folder::new();
    train(&folder.path("unbroken"), 1000).unwrap();
    let mut stopped = 0;
    for (signal, allowed) in [
        ("KILL", 6),
        ("INT", 37),
        ("KILL", 12),
        ("TERM", 3),
        ("KILL", 42),
    ] {
        let mut command = rerun("loops::kills_and_ctrl_c_change_no_bit");
        command
            .env("RUN_IN", folder.path("broken"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        std::io::Write::write_all(&mut input, "\n".repeat(allowed).as_bytes()).unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(|it| it.unwrap());
        let numbers = lines
            .by_ref()
            .filter_map(|it| it.rsplit_once("step ")?.1.parse().ok());
        let numbers: Vec<usize> = numbers.take(allowed + 1).collect();
        assert_eq!(numbers[0], stopped);
        let error = Run::open(folder.path("broken"), 1, &mut ()).err().unwrap();
        assert_mentions(error, &["another run is writing"]);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
        // Another of its threads may be the one to take the signal.
        let status = || fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        while signal != "KILL" && !status().contains("ShdPnd:\t0000000000000000") {
            std::thread::yield_now();
        }
        drop(input);
        let rest = String::from_iter(lines);
        child.wait().unwrap();
        stopped = numbers[allowed] / 7 * 7;
        if signal != "KILL" {
            stopped = numbers[allowed] + 1;
            assert_mentions(
                rest,
                &[&format!("Interrupted: stopped after step {stopped}")],
            );
        }
    }
    train(&folder.path("broken"), 50).unwrap();
    for file in ["end", "log.csv", "curves.svg"] {
        assert!(
            folder.read(&format!("broken/{file}")) == folder.read(&format!("unbroken/{file}")),
            "{file}"
        );
    }
    let log = String::from_utf8(folder.read("broken/log.csv")).unwrap();
    let rows: Vec<_> = log.lines().collect();
    assert_eq!((rows.len(), rows[0]), (151, "step,train_loss,test_loss"));
    assert!(rows[39].ends_with(',') && rows[40].starts_with("40,") && rows[40].ends_with(",39.0"));
}

/// Adds 1 at each step.
fn count(
    options: &RunOptions,
    folder: &Folder,
    steps: usize,
    mut state: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let mut run = options
        .clone()
        .signals(false)
        .open(folder.path("run"), steps, &mut state)?;
    while run.next(&state)?.is_some() {
        state[0] += Tensor::scalar(1f32);
    }
    Ok(state)
}

#[test]
fn a_folder_goes_on_only_with_the_same_settings_and_state() {
    four_devices();
    let folder = Folder::new();
    let options = RunOptions::new().checkpoint_every(1).setting("rate", 0.1);
    // Of two Rust numbers, the first takes another type, and the second still yields to any.
    let start = || vec![0.into(), f64::INFINITY.into()];
    count(&options, &folder, 4, start()).unwrap();
    let longer = count(&options, &folder, 5, start()).unwrap();
    assert_eq!(values(&longer), [5.0, f32::INFINITY]);
    let half = Tensor::ones([], DType::Bf16);
    assert_eq!(
        [0, 1].map(|it| (&longer[it] * &half).dtype()),
        [DType::F32, DType::Bf16]
    );

    let other = options.clone().setting("rate", 0.2);
    assert_mentions(
        count(&other, &folder, 6, start()).unwrap_err(),
        &["rate is 0.2 now, and 0.1 in that run"],
    );
    assert_mentions(
        count(&options, &folder, 6, vec![Tensor::arange(2)]).unwrap_err(),
        &["`0` is f32[]", "`1`"],
    );
    let last = last_checkpoint(folder.path("run")).unwrap();
    assert_eq!(
        values(&weights::load(&longer, &last).unwrap()),
        values(&longer)
    );
    fs::write(&last, "cut").unwrap();
    assert_mentions(
        count(&options, &folder, 0, start()).unwrap_err(),
        &["taken 4 steps"],
    );
    assert_eq!(
        values(&count(&options, &folder, 4, start()).unwrap())[0],
        4.0
    );
    assert!(last.with_extension("damaged").exists());
    assert_eq!(
        values(&count(&other.overwrite(true), &folder, 1, start()).unwrap())[0],
        1.0
    );
}

#[test]
fn a_diverged_state_replaces_no_checkpoint_and_names_stay_text() {
    four_devices();
    let folder = Folder::new();
    let mut state = vec![Tensor::scalar(1f32)];
    let options = RunOptions::new().checkpoint_every(1).signals(false);
    let mut run = options.open(folder.path(""), 9, &mut state).unwrap();
    for value in [-2.5, f64::NAN, f64::INFINITY] {
        run.next(&state).unwrap();
        run.log("=a,\"<b>&", value);
    }
    let error = run.next(&vec![Tensor::scalar(f32::NAN)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFinite);
    assert!(
        last_checkpoint(folder.path(""))
            .unwrap()
            .ends_with("checkpoint-00000002.safetensors")
    );
    let [log, curves] =
        ["log.csv", "curves.svg"].map(|it| String::from_utf8(folder.read(it)).unwrap());
    assert_eq!(log, "step,\"'=a,\"\"<b>&\"\n1,-2.5\n2,NaN\n3,inf\n");
    assert_mentions(&curves, &["&lt;b&gt;&amp;", ">-2.5<"]);
    assert!(
        !curves.contains("NaN") && !curves.contains("inf"),
        "{curves}"
    );
}

#[test]
fn a_run_cannot_be_shortened_and_one_that_never_began_takes_any_settings() {
    four_devices();
    let folder = Folder::new();
    let options = RunOptions::new().setting("rate", 1);
    count(&RunOptions::new(), &folder, 0, vec![0.into()]).unwrap();
    count(&options, &folder, 4, vec![0.into()]).unwrap();
    assert_mentions(
        count(&options, &folder, 3, vec![0.into()]).unwrap_err(),
        &["has taken 4 steps"],
    );
}

#[test]
fn a_later_run_forgets_a_signal_and_a_second_one_does_not_wait() {
    if !is_child() {
        let output = rerun("loops::a_later_run_forgets_a_signal_and_a_second_one_does_not_wait")
            .output()
            .unwrap();
        assert_mentions(String::from_utf8_lossy(&output.stdout), &["it went on"]);
        return assert_eq!(output.status.code(), Some(130));
    }
    let folder = Folder::new();
    let pause = || std::thread::sleep(std::time::Duration::from_millis(300));
    let signal = || {
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", std::process::id())])
            .status()
            .unwrap();
        pause();
    };
    let mut run = Run::open(folder.path("first"), 5, &mut ()).unwrap();
    signal();
    assert_eq!(run.next(&()).unwrap_err().kind(), ErrorKind::Interrupted);
    let mut run = Run::open(folder.path("second"), 5, &mut ()).unwrap();
    assert_eq!(run.next(&()).unwrap(), Some(0));
    signal();
    println!("it went on");
    signal();
}

#[test]
fn a_state_of_c128_is_saved_and_resumes() {
    four_devices();
    let folder = Folder::new();
    let start = Tensor::from(vec![
        traxel::Complex::new(0.1f64, -0.3),
        traxel::Complex::new(2.0, 0.7),
    ]);
    let after = |steps: usize| {
        let mut state = start.clone();
        let mut run = Run::open(folder.path("run"), steps, &mut state).unwrap();
        while run.next(&state).unwrap().is_some() {
            state = state.square();
        }
        state.to_bytes().unwrap()
    };
    assert_eq!(after(1), start.square().to_bytes().unwrap());
    assert_eq!(
        after(3),
        start.square().square().square().to_bytes().unwrap()
    );
}

#[test]
fn steps_in_pieces_end_at_each_checkpoint_and_ask_for_the_state_only_there() {
    four_devices();
    let folder = Folder::new();
    let options = RunOptions::new().checkpoint_every(5).signals(false);
    let options = options
        .column("loss")
        .constant_column("width", -3)
        .column("step");
    let mut run = options.open(folder.path(""), 12, &mut ()).unwrap();
    let mut pieces = Vec::new();
    let mut saves = 0;
    let mut state = || {
        saves += 1;
        Ok(())
    };
    while let Some(steps) = run.next_steps(3, &mut state).unwrap() {
        run.log("extra", steps.len() as f64);
        pieces.push(steps);
    }
    assert_eq!((pieces, saves), (vec![0..3, 3..5, 5..8, 8..10, 10..12], 3));
    assert_mentions(format!("{run:?}"), &["step: 12", "steps: 12"]);
    let log = String::from_utf8(folder.read("log.csv")).unwrap();
    assert!(
        log.starts_with("loss,width,step,extra\n,-3,3,3.0\n,-3,5,2.0\n"),
        "{log}"
    );
}

#[test]
fn a_model_loads_out_of_a_checkpoint_whose_state_has_it_as_a_field() {
    #[derive(Tree)]
    struct Training {
        model: Dense,
        seen: Tensor,
    }
    four_devices();
    let folder = Folder::new();
    let state = Training {
        model: Dense::new(&random::key(0), 2, 3),
        seen: Tensor::scalar(7),
    };
    weights::Checkpoint::new(&state, 1)
        .unwrap()
        .save(folder.path("saved"))
        .unwrap();
    let other = Dense::new(&random::key(1), 2, 3);
    assert_eq!(
        values(&weights::load(&other, folder.path("saved")).unwrap()),
        values(&state.model)
    );
    assert_eq!(
        values(&weights::load(&state, folder.path("saved")).unwrap()),
        values(&state)
    );
}
