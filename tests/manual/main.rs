//! Checks the manual's text: that its links resolve, and that its examples are tested.
//!
//! The examples themselves run as doctests, through the module `manual` of `src/lib.rs`.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A Markdown file, split into prose and fenced blocks.
struct Page {
    path: PathBuf,
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    /// What follows the opening fence, such as `rust,no_run`.
    language: String,
    code: String,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Page {
        let text = fs::read_to_string(&path).unwrap();
        let fenced = Regex::new(r"(?ms)^```([^\n]*)\n(.*?)^```$").unwrap();
        let mut blocks = Vec::new();
        for found in fenced.captures_iter(&text) {
            blocks.push(Block {
                language: found[1].into(),
                code: found[2].into(),
            });
        }
        let prose = fenced.replace_all(&text, "").into_owned();
        Page {
            path: path.as_ref().into(),
            prose,
            blocks,
        }
    }

    /// The anchor that GitHub gives each heading.
    fn anchors(&self) -> Vec<String> {
        let dropped = Regex::new(r"[^\w\- ]").unwrap();
        let mut anchors = Vec::new();
        for heading in first_groups(r"(?m)^#+ (.*)$", &self.prose) {
            anchors.push(
                dropped
                    .replace_all(&heading, "")
                    .to_lowercase()
                    .replace(' ', "-"),
            );
        }
        anchors
    }

    fn relative_links(&self) -> Vec<String> {
        let without_code = Regex::new("`[^`]*`").unwrap().replace_all(&self.prose, "");
        let mut links = first_groups(r"\]\(([^)]+)\)", &without_code);
        links.retain(|link| !link.contains("://"));
        links
    }

    fn resolves(&self, link: &str) -> bool {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() {
            self.path.clone()
        } else {
            self.path.with_file_name(file)
        };
        if !target.exists() {
            return false;
        }
        anchor.is_empty() || Page::read(target).anchors().iter().any(|it| it == anchor)
    }

    /// The blocks that rustdoc compiles, which include those that name no language.
    fn examples(&self) -> impl Iterator<Item = &Block> {
        let is_rust = |language: &str| language.is_empty() || language.starts_with("rust");
        self.blocks
            .iter()
            .filter(move |block| is_rust(&block.language))
    }
}

/// The first group of each match.
fn first_groups(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|found| found[1].to_string())
        .collect()
}

/// The Markdown files of `docs/`.
fn docs() -> Vec<PathBuf> {
    let entries = fs::read_dir("docs").unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "md"));
    paths
}

fn pages() -> Vec<Page> {
    let at_the_root = [
        "README.md",
        "ARCHITECTURE.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
    ];
    let mut paths = docs();
    paths.extend(at_the_root.map(PathBuf::from));
    paths.into_iter().map(Page::read).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in page.relative_links() {
            if !page.resolves(&link) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let links = Page::read("README.md").relative_links();
    for path in docs() {
        let is_linked = links.iter().any(|link| Path::new(link) == path);
        assert!(is_linked, "README.md has no link to {}", path.display());
    }
}

#[test]
fn every_page_with_a_rust_example_is_a_doctest() {
    let library = fs::read_to_string("src/lib.rs").unwrap();
    for page in pages() {
        let path = page.path.display();
        let is_included = library.contains(&format!("include_str!(\"../{path}\")"));
        for example in page.examples() {
            assert!(
                is_included,
                "add {path} to the module `manual` of src/lib.rs"
            );
            assert!(
                !example.language.contains("ignore"),
                "{path} has an ignored example"
            );
        }
    }
}

/// A reader pastes each example into `src/main.rs` of a crate that depends on traxel alone.
#[test]
fn the_tutorials_examples_are_whole_programs() {
    let tutorial = Page::read("docs/tutorial.md");
    assert!(tutorial.examples().next().is_some());
    for Block { code, .. } in tutorial.examples() {
        assert!(code.contains("\nfn main()"), "no `main` in:\n{code}");
        let has_hidden_line = code.lines().any(|line| line.trim_start().starts_with("# "));
        assert!(!has_hidden_line, "a hidden line in:\n{code}");
        for name in first_groups(r"(?m)^use (\w+)", code) {
            assert!(
                name == "std" || name == "traxel",
                "the crate `{name}` in:\n{code}"
            );
        }
    }
}
