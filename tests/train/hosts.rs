//! Several processes under `mpirun`.

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_train_several_times_over() {
    let folder = crate::command::Folder::new();
    let mut command = folder.command("train");
    crate::command::assert_fails(
        command.env("OMPI_COMM_WORLD_SIZE", "2"),
        1,
        &["--features mpi"],
    );
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use traxel::parallel::Hosts;
    use traxel::run::RunOptions;
    use traxel::sharding::{Mesh, Slices, device_put, from_local, shard_map};
    use traxel::weights::load_all;
    use traxel::{
        CustomOp, DType, Tensor, Vmap, all_gather, all_to_all, axis_index, fori_loop, grad, jit,
        pmap, pmax, pmean, ppermute, psum, psum_scatter, tree, vmap,
    };

    use crate::command::Folder;
    use crate::common::{assert_close, assert_mentions, four_devices, made_up, values};
    use crate::own_loop;

    const TRAIN: &str =
        "train --model mlp --limit 64 --batch 16 --mixup --augment --measure-every 3";

    /// A process for each list of arguments, talking through shared memory alone.
    fn mpirun(folder: &Folder, ranks: [&str; 2]) -> Command {
        mpirun_of(env!("CARGO_BIN_EXE_traxel"), folder, &ranks)
    }

    fn mpirun_of(program: &str, folder: &Folder, ranks: &[&str]) -> Command {
        let mut command = Command::new("mpirun");
        command.args(
            "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1"
                .split(' '),
        );
        for (index, rank) in ranks.iter().enumerate() {
            command
                .args((index > 0).then_some(":"))
                .args(["-np", "1", program])
                .args(rank.split(' '));
        }
        command
            .current_dir(folder.path(""))
            .env("TRAXEL_PATIENCE", "5");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn succeeds(folder: &Folder, ranks: [&str; 2]) -> String {
        let output = mpirun(folder, ranks).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// One run, an epoch by each strategy in turn. Only rank 0 has the first weights, and its own
    /// folder.
    #[test]
    fn two_ranks_match_one_device_by_every_strategy() {
        let folder = Folder::new();
        folder.stdout("train --model mlp --epochs 0 --seed 5 --save first");
        folder.stdout(&format!(
            "{TRAIN} --init first --epochs 4 --out alone --save expected"
        ));
        for (epochs, update) in
            (1..).zip(["sharded", "parameter-server", "fully-sharded", "replicated"])
        {
            let flags = format!(
                "{TRAIN} --devices 2 --variable-update {update} --epochs {epochs} --resume --json"
            );
            let ranks = [
                "--init first --out run --save found",
                "--init none --out unused --save none",
            ]
            .map(|own| format!("{flags} {own}"));
            let stdout = succeeds(&folder, [&ranks[0], &ranks[1]]);
            assert_eq!(stdout.matches(r#""event":"epoch""#).count(), 1, "{stdout}");
        }
        assert!(!folder.path("unused").exists() && !folder.path("none").exists());
        let [found, expected] = ["run", "alone"].map(|run| {
            let mut saved =
                load_all(folder.path(&format!("{run}/checkpoint-00000016.safetensors"))).unwrap();
            let mut log = values(&saved.remove("log").unwrap());
            // The columns 5 and 7 are sums of squares, which are in the hundreds.
            for entry in log
                .chunks_mut(3)
                .filter(|entry| [5.0, 7.0].contains(&entry[1]))
            {
                entry[2] /= 1000.0;
            }
            [values(&saved), log].concat()
        });
        assert_close("the checkpoint", &found, &expected, 1e-5);
    }

    #[test]
    fn bench_train_shares_its_batch_between_ranks() {
        let folder = Folder::new();
        let flags = "bench train --model mlp --image-size 4 --steps 2 --input dataset";
        folder.stdout(&format!("{flags} --batch 4 --save expected"));
        succeeds(&folder, [&format!("{flags} --batch 2 --save found"); 2]);
        let [found, expected] =
            ["found", "expected"].map(|name| values(&load_all(folder.path(name)).unwrap()));
        assert_close("the weights", &found, &expected, 1e-5);
    }

    #[test]
    fn other_settings_end_the_job() {
        let folder = Folder::new();
        let output = mpirun(&folder, [TRAIN, &format!("{TRAIN} --lr 0.5")])
            .output()
            .unwrap();
        assert!(!output.status.success());
        assert_mentions(
            String::from_utf8_lossy(&output.stderr),
            &["rank 1", "--lr is 0.5 here, and 0.01 on rank 0"],
        );
    }

    #[test]
    fn a_rank_that_dies_or_stalls_ends_the_job_and_it_resumes_to_the_bit() {
        let folder = Folder::new();
        let train = "train --model mlp --limit 64 --batch 16 --json --resume";
        let stdout = succeeds(&folder, [&format!("{train} --epochs 2 --out first"); 2]);
        assert_eq!(stdout.matches(r#""launches":1"#).count(), 2, "{stdout}");
        let mut epochs = 0;
        for (signal, words) in [
            ("KILL", ["rank 1", "signal 9"]),
            (
                "STOP",
                ["rank 1 has given no sign of life for 5 s", "--resume"],
            ),
        ] {
            let mut job = mpirun(&folder, [&format!("{train} --epochs 1000000 --out run"); 2])
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(job.stdout.take().unwrap())
                .lines()
                .map(Result::unwrap);
            let is_epoch = |line: &String| line.contains(r#""event":"epoch""#);
            lines.by_ref().filter(is_epoch).nth(2).unwrap();
            let ranks =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap();
            let kill = format!(
                "kill -{signal} {}",
                ranks.split_whitespace().last().unwrap()
            );
            Command::new("sh").args(["-c", &kill]).status().unwrap();
            let rest = lines.collect::<Vec<_>>();
            let output = job.wait_with_output().unwrap();
            assert!(!output.status.success());
            assert_mentions(
                rest.concat() + &String::from_utf8_lossy(&output.stderr),
                &words,
            );
            epochs += 4 + rest.iter().filter(|line| is_epoch(line)).count();
        }
        let [resumed, unbroken] = ["run", "first"].map(|run| {
            let stdout = succeeds(
                &folder,
                [&format!("{train} --epochs {epochs} --out {run} --save {run}.weights"); 2],
            );
            assert!(stdout.contains(r#""event":"resume""#), "{stdout}");
            values(&load_all(folder.path(&format!("{run}.weights"))).unwrap())
        });
        assert_eq!(resumed, unbroken);
    }

    /// This test binary as so many ranks, each of which runs one test.
    fn ranks_of(test: &str, count: usize, folder: &Folder) -> Command {
        let arguments = format!("hosts::with_mpi::{test} --exact --nocapture");
        let program = std::env::current_exe().unwrap();
        mpirun_of(
            program.to_str().unwrap(),
            folder,
            &vec![arguments.as_str(); count],
        )
    }

    /// What the ranks printed. All of them must pass.
    fn all_pass(command: &mut Command, count: usize) -> String {
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() && text.matches("1 passed").count() == count,
            "{text}"
        );
        text
    }

    #[test]
    fn a_users_loop_with_sharded_state_crosses_hosts_and_resumes() {
        let hosts = Hosts::connect().unwrap();
        four_devices();
        if hosts.count() > 1 {
            own_loop::train_sliced(hosts, 2, std::env::var("RUN_IN").unwrap().as_ref());
            return hosts.finish();
        }
        let folder = Folder::new();
        let job = |name: &str, count: usize| {
            let test = "a_users_loop_with_sharded_state_crosses_hosts_and_resumes";
            let mut command = ranks_of(test, count, &folder);
            command.env("RUN_IN", name);
            command
        };
        let result = |name: &str| own_loop::result(&folder.path(name));
        let expected = own_loop::expected();
        assert_mentions(
            all_pass(&mut job("unbroken", 2), 2),
            &["each device keeps 12"],
        );
        assert_close("two hosts", &result("unbroken"), &expected, 1e-6);

        for name in ["same", "more", "alone"] {
            assert!(
                !job(name, 2)
                    .env("KILL_AT", "5")
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            assert!(
                folder
                    .path(&format!("{name}/checkpoint-00000004.safetensors"))
                    .exists()
            );
        }
        all_pass(&mut job("same", 2), 2);
        assert_eq!(result("same"), result("unbroken"));
        assert_eq!(folder.read("same/log.csv"), folder.read("unbroken/log.csv"));
        all_pass(&mut job("more", 3), 3);
        assert_close("three hosts", &result("more"), &expected, 1e-6);
        own_loop::train_sliced(Hosts::alone(), 1, &folder.path("alone"));
        assert_close("one device", &result("alone"), &expected, 1e-6);
    }

    #[test]
    fn an_array_that_is_sharded_over_hosts_is_gathered_before_it_is_read() {
        let hosts = Hosts::connect().unwrap();
        if hosts.count() == 1 {
            let test = "an_array_that_is_sharded_over_hosts_is_gathered_before_it_is_read";
            all_pass(&mut ranks_of(test, 2, &Folder::new()), 2);
            return;
        }
        four_devices();
        let mesh = hosts.mesh([("data", 2)]).unwrap();
        let whole = mesh.sharding(());
        let x = made_up("x", &[4, 1030]);
        for sharding in [
            mesh.sharding(["data", "hosts"]),
            mesh.sharding(("data", "hosts")),
        ] {
            let placed = device_put(&x, &sharding);
            assert_mentions(
                placed.to_vec::<f32>().unwrap_err(),
                &["other hosts", "device_put"],
            );
            assert_mentions(
                (&placed + 1.0).wait().unwrap_err(),
                &["not one `shard_map`"],
            );
            assert_eq!(values(&device_put(&placed, &whole)), values(&x));
        }

        let rows = mesh.sharding(["hosts", "data"]);
        let own = x.slice(0, 2 * hosts.rank()..2 * hosts.rank() + 2);
        let placed = from_local(&own, &rows);
        assert_eq!(
            values(&(device_put(&placed, &whole) * 2.0)),
            values(&(&x * 2.0))
        );
        // Each device sends only a slice of so long a row to the other host.
        let total = shard_map(
            |row: Tensor| psum(&row.index(0), ["hosts", "data"]),
            &rows,
            &whole,
        );
        assert_close(
            "the sum",
            &values(&total(placed.clone())),
            &values(&x.sum(0)),
            1e-6,
        );
        let outside = jit(grad(|x: Tensor| total(x).sum(..)))
            .call(x.clone())
            .unwrap_err();
        assert_mentions(
            outside,
            &["crosses hosts", "with any `grad` or `scan` inside", file!()],
        );

        // Four devices pad an axis of six, so the hosts' halves are not their devices' blocks.
        let six = made_up("six", &[6]);
        let padded = Slices::new(&six, ["hosts", "data"]).rules(&mesh);
        let uneven = from_local(&six.slice(0, ..3), &padded);
        assert_mentions(uneven.wait().unwrap_err(), &["of size 6", "device_put"]);

        let normalize = pmap(|x: Tensor| &x / psum(&x, "i")).axis_name("i");
        let pair = device_put(&Tensor::from(vec![1f32, 3.0]), &whole);
        let shares = jit(|x| normalize.apply(x)).call(pair).unwrap();
        assert_eq!(values(&shares), [0.25, 0.75]);

        // A check fails on the host whose rows fail it.
        let checked = |row: Tensor| {
            traxel::check(&row.max(..).less(1), "{} is too large", &row.max(..));
            row
        };
        let own = Tensor::full([2, 1], hosts.rank() as f64, DType::F32);
        let outcome = jit(shard_map(checked, &rows, &rows)).call(from_local(&own, &rows));
        assert_eq!(outcome.is_err(), hosts.rank() == 1);
        hosts.finish();
    }

    /// The state is on no mesh, so only the job can tell the run of the other host.
    #[test]
    fn a_run_belongs_to_the_job_that_the_process_has_joined() {
        let hosts = Hosts::connect().unwrap();
        if hosts.count() == 1 {
            let folder = Folder::new();
            let test = "a_run_belongs_to_the_job_that_the_process_has_joined";
            all_pass(&mut ranks_of(test, 2, &folder), 2);
            assert!(folder.path("0/checkpoint-00000004.safetensors").exists());
            assert!(!folder.path("1").exists());
            return;
        }
        // As if the hosts had no disk in common.
        let folder = hosts.rank().to_string();
        let options = RunOptions::new().signals(false);
        options.check(&folder).unwrap();
        for steps in [2, 4] {
            let mut total = Tensor::scalar(0f32);
            let mut run = options.open(&folder, steps, &mut total).unwrap();
            while run.next(&total).unwrap().is_some() {
                total = &total + psum(&Tensor::scalar(1f32), "hosts");
            }
            assert_eq!(values(&total), [2.0 * steps as f32]);
        }
        hosts.finish();
    }

    #[test]
    fn no_transfer_follows_a_launch_that_failed_part_way() {
        let hosts = Hosts::connect().unwrap();
        if hosts.count() == 1 {
            let test = "no_transfer_follows_a_launch_that_failed_part_way";
            all_pass(&mut ranks_of(test, 2, &Folder::new()), 2);
            return;
        }
        let refuse = CustomOp::new(
            "refuse",
            |args: &[Tensor]| Ok(args.to_vec()),
            |_, _| Err("it always fails".into()),
        );
        let x = Tensor::scalar(1f32);
        let failing = jit(|x: Tensor| psum(&refuse.apply([&x])[0], "hosts"));
        assert_mentions(failing.call(x.clone()).unwrap_err(), &["always fails"]);
        let later = jit(|x: Tensor| psum(&x, "hosts")).call(x);
        assert_mentions(later.unwrap_err(), &["out of step", "always fails"]);
        hosts.finish();
    }

    /// Neither the rows nor the columns of the gradient divide into its pieces evenly.
    #[test]
    fn a_large_gradient_is_sent_in_pieces_and_sums_to_the_whole_batchs() {
        let hosts = Hosts::connect().unwrap();
        if hosts.count() == 1 {
            let test = "a_large_gradient_is_sent_in_pieces_and_sums_to_the_whole_batchs";
            all_pass(&mut ranks_of(test, 2, &Folder::new()), 2);
            return;
        }
        let batch = made_up("x", &[2, 5, 787]);
        let own = batch.index(hosts.rank());
        let slope = |w: &Tensor, x: &Tensor| grad(|w| x.matmul(&w).sin().sum(..))(w.clone());
        let summed = jit(|(w, x): (Tensor, Tensor)| psum(&slope(&w, &x), "hosts"));
        for (columns, pieces) in [(7, 1), (301, 4)] {
            let w = made_up("w", &[787, columns]) * 0.01;
            let args = (w.clone(), own.clone());
            let hlo = summed.hlo(&args).unwrap();
            // One call starts a piece, and another waits for it.
            assert_eq!(hlo.matches("traxel_callback").count(), 2 * pieces, "{hlo}");

            // Each piece but the first is cut at a place that the call before it gives.
            assert_eq!(
                hlo.matches("dynamic-slice(").count() >= 3,
                pieces > 1,
                "{hlo}"
            );

            let expected = slope(&w.cast(DType::F64), &batch.cast(DType::F64));
            let found = summed.call(args).unwrap();
            assert_close("the gradient", &values(&found), &values(&expected), 1e-5);
        }
        hosts.finish();
    }

    /// Every collective, of several types, with arrays that fill a bucket and one that is empty.
    fn talk(axis: &'static str) -> impl Fn(Tensor) -> Vec<Tensor> {
        move |x| {
            let small = x.slice(1, ..5);
            let whole = (&x * 100.0).cast(DType::I32);
            let sum = psum(&x.sin(), axis);
            let slope =
                grad(|x: Tensor| all_gather(&x, axis).sin().sum(..) * (axis_index(axis) + 1))(
                    small.clone(),
                );
            let twice = fori_loop(0, 2, small.clone(), |_, x| {
                pmean(&x.square(), axis) + &small
            });
            vec![
                psum_scatter(&(&sum * &x), axis),
                sum,
                slope,
                twice,
                psum(&x.slice(1, ..0), axis),
                psum(&small.cast(DType::F64), axis),
                pmax(&whole, axis),
                psum_scatter(&whole, axis),
                all_gather(&small.greater(0), axis),
                all_to_all(&small, axis, 0, 1),
                ppermute(&small, axis, &[(0, 1), (1, 2)]),
            ]
        }
    }

    /// It runs itself as three ranks, each of which compares what it gets with its row of a `vmap`.
    #[test]
    fn collectives_reach_the_hosts_from_any_program() {
        let hosts = Hosts::connect().unwrap();
        if hosts.count() == 1 {
            let folder = Folder::new();
            let mut job = ranks_of("collectives_reach_the_hosts_from_any_program", 3, &folder);
            all_pass(job.env("TRAXEL_DRIVER", "plugin"), 3);
            return;
        }
        four_devices();
        let all = made_up("x", &[3, 2, 3, 100_001]);
        let expected = jit(|all| Vmap::new(vmap(talk("i"))).axis_name("i").apply(all))
            .call(all.clone())
            .unwrap();
        let own = all.index(hosts.rank());
        let expected = tree::map(&expected, |it| it.index(hosts.rank()));
        let rows = Mesh::new([("rows", 2)]).unwrap().sharding("rows");
        let on_mesh = shard_map(vmap(talk("hosts")), &rows, &rows);
        let found = [
            jit(vmap(talk("hosts"))).call(own.clone()),
            pmap(talk("hosts")).call(own.clone()),
            jit(on_mesh).call(own.clone()),
        ];
        found.into_iter().for_each(|found| {
            assert_close(
                "the results",
                &values(&found.unwrap()),
                &values(&expected),
                1e-5,
            )
        });
        assert_eq!(
            psum(&device_put(&Tensor::arange(2), &rows), "hosts")
                .to_vec::<i32>()
                .unwrap(),
            [0, 3]
        );
        let report = jit(|x: Tensor| psum(&x, "hosts")).explain(&own).unwrap();
        assert_mentions(report, &["psum over hosts", "among 3", file!()]);
        hosts.finish();
    }
}
