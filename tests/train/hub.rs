//! Downloads from a Hub on loopback. They run the command, since the variables are a process's.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{env, fs};

use traxel::weights::Repository;

use crate::command::{Folder, assert_fails};
use crate::common::assert_mentions;
use server::{STALL, Server};

#[path = "../../crates/data/tests/mock/server.rs"]
mod server;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// A config that `classify` refuses by name, which shows that it came whole.
const CONFIG: &str = r#"{"architecture": "mocknet"}"#;
/// From `sha256sum`.
const SHA256: &str = "e9e33a2a8af11dfea2c67fd6b5108d34e54cf5736d9debbb0437b580333e7d2c";

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} Any\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// It serves as the answer to `HEAD` too.
fn whole() -> String {
    reply(200, &format!("X-Repo-Commit: {COMMIT}\r\n"), CONFIG)
}

fn classify(folder: &Folder, hub: &str, flags: &str) -> Command {
    on_hub(
        folder.command(&format!("classify --weights some/model {flags} a.png")),
        folder,
        hub,
    )
}

/// `command` with no settings for the Hub but this server, and a cache in `folder`.
fn on_hub(mut command: Command, folder: &Folder, hub: &str) -> Command {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.starts_with("HF_") || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
        .env("HF_HOME", folder.path("home"))
        .env("HF_ENDPOINT", hub);
    command
}

#[track_caller]
fn check_fetched(command: &mut Command) {
    assert_fails(command, 2, &["mocknet"]);
}

#[test]
fn a_stall_a_cut_and_a_busy_hub_are_outlasted() {
    let whole = whole();
    let cut = &whole[..whole.len() - 7];
    let rest = reply(206, "", &CONFIG[CONFIG.len() - 7..]);
    let busy = reply(429, "Retry-After: 0\r\n", "");
    let stalled = format!("{cut}{STALL}");
    let hub = Server::in_turn(&[STALL, &busy, &whole, &stalled, "", &busy, &rest]);
    let timeouts = [
        ("HF_HUB_DOWNLOAD_TIMEOUT", "3"),
        ("HF_HUB_ETAG_TIMEOUT", "3"),
    ];
    check_fetched(classify(&Folder::new(), &hub.url, "").envs(timeouts));
    assert_eq!(
        hub.headers("range")[3..],
        ["", "bytes=20-", "bytes=20-", "bytes=20-"]
    );
}

#[test]
fn a_second_process_waits_for_the_first() {
    let folder = Folder::new();
    let (go, gate) = mpsc::channel();
    let hub = Server::answering(move |turn, _| {
        if turn == 1 {
            gate.recv().unwrap();
        }
        whole()
    });
    let start = |says: &str| {
        let mut command = classify(&folder, &hub.url, "");
        let mut child = command
            .env("HF_HUB_DOWNLOAD_TIMEOUT", "600")
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        assert!(lines.next().unwrap().starts_with(says));
        (child, lines)
    };
    let both = [start("downloading"), start("waiting")];
    go.send(()).unwrap();
    for (mut child, mut lines) in both {
        assert!(lines.any(|line| line.contains("mocknet")));
        child.wait().unwrap();
    }
    assert_eq!(hub.requests().len(), 2);
}

#[test]
fn a_revision_is_asked_for_and_cached_as_other_clients_do() {
    let folder = Folder::new();
    let hub = Server::replying(&whole());
    check_fetched(&mut classify(&folder, &hub.url, "--revision refs/pr/1"));
    assert_eq!(
        hub.requests(),
        ["/some/model/resolve/refs%2Fpr%2F1/config.json"; 2]
    );
    let cached = |name: &str| folder.read(&format!("home/hub/models--some--model/{name}"));
    assert_eq!(cached("refs/refs/pr/1"), COMMIT.as_bytes());
    assert_eq!(
        cached(&format!("snapshots/{COMMIT}/config.json")),
        CONFIG.as_bytes()
    );
    for revision in ["refs/pr/1", COMMIT] {
        check_fetched(&mut classify(
            &folder,
            &hub.url,
            &format!("--revision {revision}"),
        ));
    }
    assert_eq!(hub.requests().len(), 2);
    assert_fails(
        classify(&folder, &hub.url, "").env("HF_HUB_OFFLINE", "1"),
        1,
        &["OFFLINE"],
    );
    assert_fails(
        &mut classify(&folder, &hub.url, "--revision ../x"),
        2,
        &["of a revision"],
    );
    let hub = Server::replying(&reply(404, "", ""));
    assert_fails(
        &mut classify(&folder, &hub.url, "--revision v9"),
        2,
        &["at `v9`", "404"],
    );
}

/// Python's client and hf-hub keep each file in `blobs`, and link to it.
#[cfg(unix)]
#[test]
fn a_cache_of_links_is_read() {
    let folder = Folder::new();
    let hub = Server::replying("");
    let at = |name: &str| folder.path(&format!("home/hub/models--some--model/{name}"));
    for name in ["blobs", "refs", &format!("snapshots/{COMMIT}")] {
        fs::create_dir_all(at(name)).unwrap();
    }
    fs::write(at("refs/main"), COMMIT).unwrap();
    fs::write(at("blobs/1"), CONFIG).unwrap();
    std::os::unix::fs::symlink(
        "../../blobs/1",
        at(&format!("snapshots/{COMMIT}/config.json")),
    )
    .unwrap();
    check_fetched(&mut classify(&folder, &hub.url, ""));
    assert!(hub.requests().is_empty());
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_storage_whose_file_is_checked() {
    for (body, status, part) in [
        (CONFIG, 2, "mocknet"),
        (&CONFIG.replace('m', "n"), 1, SHA256),
    ] {
        let folder = Folder::new();
        let storage = Server::replying(&reply(200, "", body));
        let stored = format!(
            "Location: {}/1\r\nX-Repo-Commit: {COMMIT}\r\nX-Linked-Etag: \"{SHA256}\"\r\n",
            storage.url
        );
        let renamed = reply(307, "Location: /new/name\r\n", "");
        let hub = Server::in_turn(&[renamed, reply(302, &stored, "")]);
        fs::write(folder.path("token"), "made-up\r\n").unwrap();
        let mut command = classify(&folder, &hub.url, "");
        assert_fails(
            command.env("HF_TOKEN_PATH", folder.path("token")),
            status,
            &[part],
        );
        assert_eq!(hub.requests()[1..], ["/new/name"; 2]);
        assert_eq!(hub.headers("authorization"), ["Bearer made-up"; 3]);
        assert_eq!(storage.headers("authorization"), [""]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_host() {
    let hub = Server::replying(&whole());
    let proxy = Server::replying(&reply(403, "", ""));
    // The same address, spelled so that it is not known for loopback, which no proxy is asked for.
    let folder = Folder::new();
    let url = hub.url.replace("127.0.0.1", "127.1");
    let mut command = classify(&folder, &url, "");
    assert_fails(command.env("http_proxy", &proxy.url), 1, &["proxy"]);
    check_fetched(command.env("no_proxy", "localhost,127.1"));
    assert_eq!([proxy.requests().len(), hub.requests().len()], [1, 2]);
}

#[test]
fn a_cache_that_cannot_be_written_is_not_blamed_on_the_network() {
    let folder = Folder::new();
    let hub = Server::replying(&whole());
    // Permissions would not stop root.
    fs::write(folder.path("home"), "").unwrap();
    assert_fails(
        &mut classify(&folder, &hub.url, ""),
        1,
        &["cannot write", "HF_HUB_CACHE"],
    );
    assert!(hub.requests().is_empty());
}

#[test]
fn the_token_stays_at_home_if_it_is_disabled_or_the_origin_changes() {
    let hub = Server::replying(&whole());
    let disabled = [
        ("HF_TOKEN", "made-up"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
    ];
    check_fetched(classify(&Folder::new(), &hub.url, "").envs(disabled));
    assert_eq!(hub.headers("authorization"), [""; 2]);

    // A mirror sends its callers to a Hub on another port.
    let mirror = Server::replying(&reply(308, &format!("Location: {}/moved\r\n", hub.url), ""));
    check_fetched(classify(&Folder::new(), &mirror.url, "").env("HF_TOKEN", "made-up"));
    assert_eq!(mirror.headers("authorization"), ["Bearer made-up"]);
    assert_eq!(hub.headers("authorization"), [""; 4]);
}

#[test]
fn an_absolute_redirect_within_the_hub_is_followed_with_the_token() {
    let (tell, own) = mpsc::channel::<String>();
    let hub = Server::answering(move |turn, _| match turn {
        0 => reply(
            307,
            &format!("Location: {}/new/name\r\n", own.recv().unwrap()),
            "",
        ),
        _ => whole(),
    });
    tell.send(hub.url.clone()).unwrap();
    check_fetched(classify(&Folder::new(), &hub.url, "").env("HF_TOKEN", "made-up"));
    assert_eq!(hub.requests()[1..], ["/new/name"; 2]);
    assert_eq!(hub.headers("authorization"), ["Bearer made-up"; 3]);
}

#[test]
fn a_redirect_to_storage_on_the_same_host_may_be_the_last_to_name_the_commit() {
    let hub = Server::answering(|_, line| match line.contains("/storage") {
        true => reply(200, "", CONFIG),
        false => reply(
            302,
            &format!("Location: /storage\r\nX-Repo-Commit: {COMMIT}\r\n"),
            "",
        ),
    });
    check_fetched(&mut classify(&Folder::new(), &hub.url, ""));
}

#[test]
fn a_file_is_not_taken_from_a_branch_that_moved_after_it_was_listed() {
    let later = reply(
        200,
        &format!("X-Repo-Commit: {}\r\n", "2".repeat(40)),
        &CONFIG.replace('m', "n"),
    );
    let hub = Server::answering(move |turn, line| match turn == 0 || line.contains(COMMIT) {
        true => whole(),
        false => later.clone(),
    });
    let folder = Folder::new();
    assert_fails(
        &mut classify(&folder, &hub.url, ""),
        1,
        &["moved on, so try again"],
    );
    check_fetched(&mut classify(&folder, &hub.url, ""));
}

#[test]
fn the_rate_limit_says_how_long_to_wait() {
    let hub = Server::in_turn(&[
        reply(429, "RateLimit: \"resolvers\";r=0;t=1\r\n", ""),
        whole(),
    ]);
    assert_fails(
        &mut classify(&Folder::new(), &hub.url, ""),
        2,
        &["trying again in 2s", "mocknet"],
    );
}

#[test]
fn a_tilde_is_the_home_folder() {
    let folder = Folder::new();
    let hub = Server::replying(&whole());
    let mut command = classify(&folder, &hub.url, "");
    check_fetched(
        command
            .env("HOME", folder.path("me"))
            .env("HF_HOME", "~/hf"),
    );
    assert!(folder.path("me/hf/hub/models--some--model").is_dir() && !folder.path("~").exists());
}

/// A Hub whose `main` is the commit of forty times that digit. Each file's text is its commit's
/// digit, except that `same` never changes. It lacks `model.safetensors`, and fails to give the
/// index.
fn moving_hub(main: Arc<AtomicU8>) -> Server {
    Server::answering(move |_, line| {
        let digit = if line.contains(&"1".repeat(40)) {
            1
        } else {
            main.load(SeqCst)
        }
        .to_string();
        let commit = format!("X-Repo-Commit: {}\r\n", digit.repeat(40));
        let (etag, body) = if line.contains("/same") {
            ("f", "same")
        } else {
            (&*digit, &*digit)
        };
        let file = if line.contains("/a ") { "a" } else { "b" };
        match line {
            _ if line.contains("index.json") => reply(400, "", ""),
            _ if line.contains("model.safetensors") => reply(404, &commit, ""),
            _ => reply(
                200,
                &format!("{commit}ETag: \"{}{file}\"\r\n", etag.repeat(39)),
                body,
            ),
        }
    })
}

const ONE_COMMIT: &str = "hub::a_models_files_are_of_one_commit";

/// What the test below runs, in a process that has its variables.
fn read_in_child(task: &str) {
    let files = Repository::open("some/model").unwrap();
    let text = |name: &str| files.text(name).unwrap_or_else(|error| error.to_string());
    for word in task.split(' ') {
        match word {
            "unref" => {
                fs::remove_file(env::var("HF_HOME").unwrap() + "/hub/models--some--model/refs/main")
                    .unwrap()
            }
            "weights" => print!("<{}>", files.tensor_names().unwrap_err()),
            name => print!("<{}>", text(name)),
        }
    }
}

#[test]
fn a_models_files_are_of_one_commit() {
    if let Ok(task) = env::var("HUB_TASK") {
        return read_in_child(&task);
    }
    let folder = Folder::new();
    let main = Arc::new(AtomicU8::new(1));
    let hub = moving_hub(main.clone());
    let read = |task: &str, is_offline: &str| {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args([ONE_COMMIT, "--exact", "--nocapture"])
            .env("HUB_TASK", task);
        let output = on_hub(command, &folder, &hub.url)
            .env("HF_HUB_OFFLINE", is_offline)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    };
    // That the index failed is told, and not that a whole file is missing.
    assert_mentions(
        read("a same weights", "0"),
        &["<1><same><", "index.json", "status 400"],
    );
    assert_mentions(
        read("model.safetensors", "1"),
        &["the Hub has no `model.safetensors`"],
    );

    // The commit stays when `main` moves, and even when another client changes the cache's
    // reference.
    main.store(2, SeqCst);
    assert_mentions(read("a b unref c", "0"), &["<1><1><1>"]);
    fs::remove_file(folder.path("home/hub/models--some--model/refs/main")).unwrap();
    let before = hub.requests().len();
    assert_mentions(read("same a", "0"), &["<same><2>"]);
    assert_eq!(
        hub.requests().len() - before,
        3,
        "a file that has not changed is only asked about"
    );
    let link = folder.path(&format!(
        "home/hub/models--some--model/snapshots/{}/same",
        "2".repeat(40)
    ));
    assert_eq!(
        fs::read_link(link).unwrap().to_str().unwrap(),
        format!("../../blobs/{}b", "f".repeat(39))
    );
}
