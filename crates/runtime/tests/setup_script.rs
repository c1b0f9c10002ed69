//! `scripts/setup-xla-rs` in a scratch checkout, with a made-up archive on a local server.

#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

fn checkout() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts");
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(scripts)
            .arg(root.path())
            .status()
            .unwrap()
            .success()
    );
    root
}

fn archive() -> Vec<u8> {
    let root = tempfile::tempdir().unwrap();
    for folder in ["xla_extension/include", "xla_extension/lib"] {
        fs::create_dir_all(root.path().join(folder)).unwrap();
    }
    fs::write(
        root.path().join("xla_extension/lib/libxla_extension.so"),
        "library",
    )
    .unwrap();
    let mut tar = Command::new("tar");
    tar.current_dir(&root)
        .args(["-czf", "-", "xla_extension"])
        .output()
        .unwrap()
        .stdout
}

/// The URL of a server that answers one request.
fn serve_once(body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/xla.tar.gz", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        write!(
            stream,
            "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )
        .unwrap();
        stream.write_all(&body).unwrap();
    });
    url
}

/// Returns the linked library's contents, or the script's stderr.
fn set_up(root: &TempDir, url: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let output = Command::new(root.path().join("scripts/setup-xla-rs"))
        .env("TRAXEL_HOME", root.path().join("home"))
        .envs([
            ("TRAXEL_XLA_ARCHIVE_URL", url),
            ("no_proxy", "*"),
            ("PIP_NO_INDEX", "1"),
        ])
        .envs([
            ("CXX", "true"),
            ("LIBCLANG_PATH", "/"),
            ("PIP_FIND_LINKS", ""),
        ])
        .envs(variables.to_vec())
        .output()
        .unwrap();
    let library = fs::read_to_string(root.path().join(".xla_extension/lib/libxla_extension.so"));
    assert_eq!(output.status.success(), library.is_ok(), "{output:?}");
    assert!(!root.path().join("home/xla-rs/.staging").exists());
    library.map_err(|_| String::from_utf8(output.stderr).unwrap())
}

#[test]
fn downloads_once_and_links() {
    let root = checkout();
    let url = serve_once(archive());
    assert_eq!(set_up(&root, &url, &[]).unwrap(), "library");
    assert_eq!(set_up(&root, &url, &[]).unwrap(), "library");
}

#[test]
fn failures_name_their_cause() {
    let root = checkout();
    let fails = |url: &str, variables: &[_], cause: &str| {
        let stderr = set_up(&root, url, variables).unwrap_err();
        assert!(
            stderr.contains(cause) && stderr.contains("\n  help: "),
            "{stderr}"
        );
    };
    let closed = format!(
        "http://{}/",
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    );
    fails(
        &closed,
        &[("CXX", "no-such-compiler")],
        "needs a C++ compiler",
    );
    fails(&closed, &[], "Using the XLA in TensorFlow's wheel");
    fails(
        &serve_once(archive()),
        &[("TRAXEL_XLA_ARCHIVE_SHA256", "00")],
        "checksum",
    );
    fails(
        &serve_once(archive()[..60].to_vec()),
        &[],
        "not a whole xla_extension archive",
    );
}
