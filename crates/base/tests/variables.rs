//! The table of variables is whole: the manual lists each, and no code reads another.

use std::fs;
use std::path::{Path, PathBuf};

use traxel_base::Variable;

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Adds the Rust files under `folder`, but for those of unit tests.
fn collect_sources(folder: &Path, sources: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() {
            collect_sources(&path, sources);
        } else if name.ends_with(".rs") && !name.ends_with("tests.rs") {
            sources.push(path);
        }
    }
}

#[test]
fn the_manual_has_a_row_for_each_variable() {
    let page = fs::read_to_string(workspace().join("docs/drivers.md")).unwrap();
    for variable in Variable::ALL {
        let row = format!("\n| `{variable}` |");
        assert!(
            page.contains(&row),
            "docs/drivers.md has no row for {variable}"
        );
    }
}

#[test]
fn no_code_reads_a_variable_but_through_the_table() {
    let mut sources = Vec::new();
    collect_sources(&workspace().join("src"), &mut sources);
    for entry in fs::read_dir(workspace().join("crates")).unwrap() {
        collect_sources(&entry.unwrap().path().join("src"), &mut sources);
    }
    assert!(
        sources
            .iter()
            .any(|path| path.ends_with("runtime/src/lib.rs"))
    );

    for path in sources {
        let code = fs::read_to_string(&path).unwrap();
        for reader in ["var", "var_os", "variable"] {
            let is_read_directly = code.contains(&format!("{reader}(\"TRAXEL_"));
            assert!(!is_read_directly, "{} must use `Variable`", path.display());
        }
    }
}
