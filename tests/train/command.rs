//! Runs the `traxel` binary in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::common::assert_mentions;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    /// Writes a file of a data set, such as `train-images`.
    pub fn write_idx(&self, name: &str, shape: &[usize], bytes: &[u8]) {
        let mut file = vec![0, 0, 8, shape.len() as u8];
        file.extend(shape.iter().flat_map(|&size| (size as u32).to_be_bytes()));
        file.extend(bytes);
        let rank = if shape.len() == 1 { 1 } else { 3 };
        fs::write(self.path(&format!("{name}-idx{rank}-ubyte")), file).unwrap();
    }

    /// Writes a set of 40 training and 40 test images, grey and square.
    pub fn write_images(&self, side: usize) {
        let pixels: Vec<u8> = (0..40 * side * side)
            .map(|index| (index * index % 251) as u8)
            .collect();
        let labels: Vec<u8> = (0..10).cycle().take(40).collect();
        for split in ["train", "t10k"] {
            self.write_idx(&format!("{split}-images"), &[40, side, side], &pixels);
            self.write_idx(&format!("{split}-labels"), &[40], &labels);
        }
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_traxel"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0);
        // No server has port 0, so no test can download a data set.
        command.env("TRAXEL_DATA_MIRROR", "http://127.0.0.1:0");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn stdout(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The events of one kind. Every line has to be JSON.
    #[track_caller]
    pub fn events(&self, arguments: &str, kind: &str) -> Vec<Value> {
        let stdout = self.stdout(&format!("{arguments} --json"));
        let events = stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, status: i32, parts: &[&str]) {
        assert_fails(&mut self.command(arguments), status, parts);
    }
}

/// The command must fail, say why, and finish no epoch.
#[track_caller]
pub fn assert_fails(command: &mut Command, status: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{command:?}: {stderr}");
    assert_mentions(&stderr, &[&["error: "], parts].concat());
    assert!(
        !String::from_utf8_lossy(&output.stdout).contains("images/s"),
        "{command:?} trained"
    );
}
