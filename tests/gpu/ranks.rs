//! Jobs of two ranks, on a made-up machine.

use std::fs;

use crate::machine::Machine;

const TRAIN: &str = "train --platform cuda --model mlp --epochs 1 --limit 64";

/// Each rank runs a line of the shell before it starts.
fn two_ranks(first: &str) -> Machine {
    let mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader \
                  --mca pml ob1 -np 2";
    let script = format!("{first}\nexec \"$0\" \"$@\"");
    let mut machine = Machine::new();
    machine.launcher = mpirun
        .split(' ')
        .chain(["sh", "-c", &script])
        .map(String::from)
        .collect();
    machine
}

/// The made-up plugin has no collectives between processes and takes no calls, so the ranks then
/// train through the host.
#[test]
fn ranks_with_their_own_gpus_meet_through_pjrts_table() {
    let machine = two_ranks("");
    let met = [
        "0 got 1048576 of 1, and errors 4 and 5;",
        "1 got 1048576 of 0,",
        "num_nodes = 2",
        "epoch",
    ];
    let text = machine.run(TRAIN, 0, &met);
    assert!(
        text.contains("= 0 1 2 3;node_id = 0") && text.contains("= 4 5 6 7;node_id = 1"),
        "{text}"
    );

    // As under `srun --gpus-per-task=1`, each sees one GPU, and they are not the same.
    let text = machine.run(&format!("GPUS=1 HIDDEN=1 {TRAIN}"), 0, &met);
    assert!(
        !text.contains("note:") && !text.contains("preallocate = 0"),
        "{text}"
    );

    let text = machine.run(&format!("GPUS=1 {TRAIN}"), 0, &["preallocate = 0", "epoch"]);
    assert!(!text.contains("node_id"), "{text}");
    assert_eq!(
        text.matches("some ranks open the same GPU").count(),
        1,
        "{text}"
    );
}

/// `srun --mpi=pmix` gives MPI all that it needs, and sets none of `mpirun`'s own variables.
#[test]
fn slurms_tasks_train_together() {
    let machine =
        two_ranks("unset OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE OMPI_COMM_WORLD_RANK");
    let expected = ["node_id = 0;num_nodes = 2", "node_id = 1;num_nodes = 2"];
    let text = machine.run(&format!("SLURM_STEP_NUM_TASKS=2 {TRAIN}"), 0, &expected);
    assert_eq!(text.matches("epoch  1").count(), 1, "{text}");
}

/// XLA's ranks wait for one another while they compile, so one that loads instead hangs the job.
#[test]
fn all_ranks_load_a_program_or_all_compile_it() {
    let machine = two_ranks("export TRAXEL_HOME=home$PMIX_RANK");
    let cache = |name: &str| machine.folder.path().join(name);
    let compiled = || {
        let text = machine.run(&format!("SPANS=1 DEVICES=2 {TRAIN}"), 0, &["epoch"]);
        for line in text.lines().filter(|line| line.contains("compiles for")) {
            // Only what a rank compiles by itself is tuned by itself.
            assert_eq!(
                line.contains("xla_gpu_shard_autotuning"),
                line.contains("for 1"),
                "{line}"
            );
        }
        [0, 1].map(|rank| text.matches(&format!("rank {rank} compiles for 2")).count())
    };
    let all = compiled();
    assert!(all[0] > 0 && all[0] == all[1], "{all:?}");
    assert_eq!(compiled(), [0, 0]);

    fs::rename(cache("home1"), cache("older")).unwrap();
    assert_eq!(compiled(), all);
    assert_eq!(compiled(), [0, 0]);

    // Both caches are full now, but from compilations that may have chosen differently.
    fs::remove_dir_all(cache("home1")).unwrap();
    fs::rename(cache("older"), cache("home1")).unwrap();
    assert_eq!(compiled(), all);
}
