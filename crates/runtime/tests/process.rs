//! What only a whole process shows: its environment, its output, its memory and its exit.
//!
//! The tests in `child` pass as they are. The others run one of them again, in a new process.

mod common;

use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::process::Command;

use common::{F32, Module, array, read, upload};
use traxel_runtime::{Client, ClientOptions, CompileOptions, Driver, Platform, install_plugin};

mod child {
    use super::*;

    fn client() -> Client {
        Client::new(&ClientOptions::default()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Ends as a program with a global client does: nothing is dropped, and work is in flight.
    #[test]
    fn works() {
        let client = client();
        assert_eq!(
            (client.platform(), client.devices().len()),
            (Platform::Cpu, 1)
        );
        let add = client
            .compile(&Module::add(1 << 20).bytes(), &Default::default())
            .unwrap();
        let x = upload(&client, &vec![1.0; 1 << 20], 0);
        assert_eq!(read(&add.run(&[&x, &x]).unwrap()[0], 1 << 20)[0], 2.0);
        println!("{} has {:?}", client.driver(), client.available_memory(0));
        let unfinished: Vec<_> = (0..20).map(|_| add.run(&[&x, &x]).unwrap()).collect();
        std::mem::forget((client, add, x, unfinished));
    }

    /// 3 GB of results in all, none of them waited for.
    #[test]
    fn never_waits() {
        const LENGTH: usize = 8 << 20;
        let client = client();
        let module = Module::new(
            &array(F32, &[LENGTH]),
            1,
            &[("negate", &[0]), ("tuple", &[1])],
        );
        let negate = client
            .compile(&module.bytes(), &CompileOptions::default())
            .unwrap();
        let mut x = upload(&client, &vec![1.0; LENGTH], 0);
        for _ in 0..101 {
            x = negate.run(&[&x]).unwrap().remove(0);
        }
        let mut bytes = vec![0; LENGTH * 4];
        x.read_into(&mut bytes).unwrap();
        assert_eq!(bytes[..4], (-1f32).to_ne_bytes());
        println!(
            "{}",
            fs::read_to_string("/proc/self/status").unwrap_or_default()
        );
    }
}

fn command(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "--nocapture", test])
        .env_remove("TF_CPP_MIN_LOG_LEVEL");
    command
}

/// Returns stdout and stderr.
#[track_caller]
fn succeeds(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Starts the plugin driver with an empty home.
#[track_caller]
fn fails(variables: &[(&str, &dyn AsRef<OsStr>)], expected: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    let mut command = command("child::works");
    command.env_clear().envs(
        std::env::vars_os()
            .filter(|(name, _)| name == "PATH" || name == "HOME" || name == "LD_LIBRARY_PATH"),
    );
    command
        .env("TRAXEL_HOME", home.path())
        .env("TRAXEL_DRIVER", "plugin");
    let output = command
        .env("PIP_CONFIG_FILE", "/dev/null")
        .envs(variables.to_vec())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(101), "{stderr}");
    assert!(
        expected
            .iter()
            .chain(&["\n  help: "])
            .all(|text| stderr.contains(text)),
        "{stderr}"
    );
    let left = fs::read_dir(home.path().join("plugins"))
        .into_iter()
        .flatten();
    assert!(left.flatten().all(|entry| entry.file_name() == ".lock"));
}

#[test]
fn each_driver_is_silent_and_exits_cleanly() {
    install_plugin(Platform::Cpu).unwrap();
    for driver in std::iter::once("plugin").chain(cfg!(feature = "xla-rs").then_some("xla-rs")) {
        let mut command = command("child::works");
        command
            .env("TRAXEL_DRIVER", driver)
            .env("TRAXEL_MEMORY_LIMIT", "1234");
        if driver == "plugin" {
            // A test has a thread of its own, so the runtime cannot set this.
            command.env("TF_CPP_MIN_LOG_LEVEL", "1");
        }
        let (stdout, stderr) = succeeds(&mut command);
        assert!(
            stdout.contains(&format!("{driver} has Some(1234)")),
            "{stdout}"
        );
        assert_eq!(stderr, "");
    }
}

#[test]
fn the_plugin_is_the_default_driver_whichever_features_are_on() {
    let (stdout, _) = succeeds(command("child::works").env_remove("TRAXEL_DRIVER"));
    assert!(stdout.contains("plugin has "), "{stdout}");
}

#[test]
fn a_named_plugin_needs_no_home() {
    let mut command = command("child::works");
    command.env("TRAXEL_PLUGIN", install_plugin(Platform::Cpu).unwrap());
    succeeds(
        command
            .env("TRAXEL_HOME", "/dev/null/home")
            .env("TRAXEL_DRIVER", "plugin"),
    );
}

#[cfg(target_os = "linux")]
#[test]
fn unwaited_launches_take_bounded_memory() {
    let (stdout, _) = succeeds(&mut command("child::never_waits"));
    let peak = stdout
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kib < 800 << 10, "{kib} KiB");
}

#[test]
fn a_first_use_that_cannot_download_names_the_fix() {
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let fix = "traxel plugin install WHEEL";
    fails(
        &[("PIP_INDEX_URL", &format!("http://{closed}/"))],
        &["cannot reach", fix],
    );
    fails(&[("PATH", &"/nonexistent")], &["pip is not installed", fix]);
    fails(
        &[("TRAXEL_HOME", &"/dev/null/home")],
        &["cannot write to /dev/null/home"],
    );
}

#[test]
fn bad_variables_are_refused() {
    fails(&[("TRAXEL_DRIVER", &"jax")], &["TRAXEL_DRIVER is `jax`"]);
    fails(
        &[("TRAXEL_MEMORY_LIMIT", &"8G")],
        &["TRAXEL_MEMORY_LIMIT is `8G`"],
    );
    #[cfg(not(feature = "xla-rs"))]
    fails(&[("TRAXEL_DRIVER", &"xla-rs")], &["--features xla-rs"]);
}

#[test]
fn what_is_not_a_plugin_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plugin.so");
    let refused = |cause| {
        fails(
            &[("TRAXEL_PLUGIN", &path)],
            &["plugin.so", cause, "TRAXEL_PLUGIN"],
        )
    };
    let build = |source| {
        fs::write(folder.path().join("a.c"), source).unwrap();
        succeeds(Command::new("cc").current_dir(&folder).args([
            "-shared",
            "-fPIC",
            "a.c",
            "-oplugin.so",
        ]));
    };
    refused("No such file");
    fs::write(&path, "text ".repeat(100)).unwrap();
    refused("ELF");
    build("int other;");
    refused("does not export GetPjrtApi");
    build("static long table[5] = {40}; void* GetPjrtApi(void) { return table; }");
    refused("it has PJRT API 0.0");
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(4096)
        .unwrap();
    refused("truncated");
}

#[test]
fn a_missing_platform_is_not_replaced() {
    for driver in [Driver::Plugin, Driver::XlaRs] {
        let error = Client::new(
            &ClientOptions::default()
                .driver(driver)
                .platform(Platform::Tpu),
        );
        let error = error.unwrap_err();
        assert_eq!(error.kind(), traxel_base::ErrorKind::Runtime, "{error}");
        assert!(error.to_string().contains("\n  help: "), "{error}");
    }
}

#[test]
fn only_the_pinned_wheel_is_installed() {
    for (path, cause) in [("Cargo.toml", "checksum"), ("absent.whl", "No such file")] {
        let error = traxel_runtime::install_plugin_wheel(path.as_ref())
            .unwrap_err()
            .to_string();
        assert!(error.contains(path) && error.contains(cause), "{error}");
    }
}
