//! Installing, with a small made-up wheel in place of pip's download.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

/// A wheel in which each file holds its own name, and its checksum.
fn wheel(files: &[(&str, &str)]) -> (Vec<u8>, String) {
    let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for (folder, name) in files {
        zip.start_file(
            format!("{folder}/{name}"),
            zip::write::SimpleFileOptions::default(),
        )
        .unwrap();
        zip.write_all(name.as_bytes()).unwrap();
    }
    let bytes = zip.finish().unwrap().into_inner();
    let sha256 = format!("{:x}", Sha256::digest(&bytes));
    (bytes, sha256)
}

fn save(folder: &Path, wheel: &[u8]) -> Result<PathBuf> {
    assert_eq!(folder.read_dir().unwrap().count(), 0);
    fs::write(folder.join("a.whl"), wheel).unwrap();
    Ok(folder.join("a.whl"))
}

/// The lock belongs to an open file, so threads contend for it just as processes do.
#[test]
fn eight_at_once_download_once() {
    let home = tempfile::tempdir().unwrap();
    let (bytes, sha256) = wheel(&FILES);
    let left_by_a_killed_process = home.path().join("plugins/.staging/old.whl");
    fs::create_dir_all(left_by_a_killed_process).unwrap();
    let downloads = AtomicUsize::new(0);
    let download = |folder: &Path| {
        downloads.fetch_add(1, Relaxed);
        std::thread::sleep(std::time::Duration::from_millis(100));
        save(folder, &bytes)
    };
    let install = || {
        let path = install_once(home.path(), &sha256, download).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), LIBRARY);
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(install))));
    assert_eq!(downloads.into_inner(), 1);
}

#[test]
fn a_failure_leaves_only_the_lock() {
    let (partial, its_sha256) = wheel(&FILES[..1]);
    for (sha256, expected) in [(SHA256, "checksum is"), (&its_sha256, "not found")] {
        let home = tempfile::tempdir().unwrap();
        let error = install_once(home.path(), sha256, |folder| save(folder, &partial)).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        let left = home.path().join("plugins").read_dir().unwrap();
        assert_eq!(
            left.map(|entry| entry.unwrap().file_name())
                .collect::<Vec<_>>(),
            [".lock"]
        );
    }
}
