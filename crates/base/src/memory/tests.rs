//! Made-up `/proc` and `/sys` trees, and the memory that each leaves available.

use std::fs;

const MEMINFO: (&str, &str) = ("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");
const V2_MOUNT: (&str, &str) = (
    "proc/self/mountinfo",
    "3 2 0:4 / /cg rw shared:9 - cgroup2 none rw",
);

#[track_caller]
fn check(files: &[(&str, &str)], expected: Option<u64>) {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    assert_eq!(super::available_under(root.path()), expected);
}

#[test]
fn without_limits_it_is_the_machines() {
    check(&[], None);
    check(&[MEMINFO], Some(102_400));
    let group = ("proc/self/cgroup", "0::/\n");
    check(
        &[MEMINFO, V2_MOUNT, group, ("cg/memory.max", "max\n")],
        Some(102_400),
    );
}

#[test]
fn an_ancestor_can_be_the_tightest_and_page_cache_is_not_counted() {
    let files = [
        MEMINFO,
        V2_MOUNT,
        ("proc/self/cgroup", "0::/pod/app\n"),
        ("cg/pod/app/memory.max", "8000\n"),
        ("cg/pod/app/memory.current", "1000\n"),
        ("cg/pod/memory.max", "9000\n"),
        ("cg/pod/memory.current", "7000\n"),
        (
            "cg/pod/memory.stat",
            "anon 5500\nfile 1500\ninactive_file 1000\nactive_file 200\n",
        ),
    ];
    check(&files, Some(3200));
}

#[test]
fn a_group_over_its_limit_has_nothing() {
    let group = ("proc/self/cgroup", "0::/\n");
    check(
        &[
            V2_MOUNT,
            group,
            ("cg/memory.max", "10"),
            ("cg/memory.current", "11"),
        ],
        Some(0),
    );
}

#[test]
fn version_1_in_a_container_that_sees_only_its_subtree() {
    let mut files = vec![
        (
            "proc/self/mountinfo",
            "4 3 0:5 /docker/x /cg/memory rw - cgroup cgroup rw,memory",
        ),
        (
            "proc/self/cgroup",
            "5:cpu:/other\n4:memory:/docker/x/job\n0::/\n",
        ),
        (
            "cg/memory/job/memory.limit_in_bytes",
            "9223372036854771712\n",
        ),
    ];
    check(&files, None);
    files.push(("cg/memory/memory.limit_in_bytes", "5000\n"));
    files.push(("cg/memory/memory.usage_in_bytes", "2000\n"));
    files.push((
        "cg/memory/memory.stat",
        "inactive_file 1\ntotal_inactive_file 500\n",
    ));
    check(&files, Some(3500));
    files.push((
        "cg/memory/job/memory.stat",
        "hierarchical_memory_limit 3000\n",
    ));
    check(&files, Some(3000));
}

#[test]
fn soft_resource_limits_count() {
    let status = ("proc/self/status", "VmSize:\t 4 kB\nVmData:\t 1 kB\n");
    let space = "Max data size  unlimited  unlimited  bytes\nMax address space  5000  9000  bytes";
    check(&[MEMINFO, status, ("proc/self/limits", space)], Some(904));
    check(
        &[
            MEMINFO,
            status,
            ("proc/self/limits", "Max data size  2000  2000  bytes"),
        ],
        Some(976),
    );
}
