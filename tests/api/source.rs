//! Rules for the library's own source, which the compiler cannot check. The source is read line by
//! line, and so must be as rustfmt leaves it.

use regex::Regex;
use std::collections::BTreeSet;
use std::path::Path;

/// The text of all the Rust files in or at these paths, which are relative to the workspace.
fn source(paths: &[impl AsRef<Path>]) -> String {
    let mut text = String::new();
    for path in paths {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        if path.extension().is_some_and(|extension| extension == "rs") {
            text += &std::fs::read_to_string(path).unwrap();
        } else if path.is_dir() {
            let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
            text += &source(&Vec::from_iter(entries));
        }
    }
    text
}

/// The source of the workspace's crates that this one depends on directly.
fn source_of_dependencies(name: &str) -> String {
    let manifest = format!("{}/crates/{name}/Cargo.toml", env!("CARGO_MANIFEST_DIR"));
    let manifest = std::fs::read_to_string(manifest).unwrap();
    let dependency = Regex::new(r"(?m)^traxel-(\w+)").unwrap();
    let folders = dependency
        .captures_iter(&manifest)
        .map(|it| format!("crates/{}/src", &it[1]));
    source(&Vec::from_iter(folders))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// How code would spell a use of each item that a library declares.
#[derive(Default)]
struct Spellings {
    hidden: BTreeSet<String>,
    public: BTreeSet<String>,
}

impl Spellings {
    fn of(library: &str) -> Spellings {
        let implementation = Regex::new(r"^impl(?:<.*?>)? (\w+)").unwrap();
        let function = Regex::new(r"^\s*pub (?:const )?fn (\w+)").unwrap();
        let item = Regex::new(r"^\s*pub (?:struct|enum|trait|type|const|mod) (\w+)").unwrap();
        let imported = Regex::new(r"(\w+)[,;}]").unwrap();

        let mut spellings = Spellings::default();
        let mut owner = None;
        // The indent of the `#[doc(hidden)]` whose item these lines are in.
        let mut hidden_at = None;
        let mut is_in_import = false;
        let lines: Vec<_> = library.lines().collect();
        for (number, &line) in lines.iter().enumerate() {
            if line.trim() == "#[doc(hidden)]" {
                hidden_at = hidden_at.or(Some(indent(line)));
            } else if let Some(found) = implementation.captures(line) {
                owner = Some(found[1].to_owned());
            } else if line == "}" {
                owner = None;
            }
            is_in_import |= line.trim_start().starts_with("pub use ");

            let mut names = Vec::new();
            if is_in_import {
                names.extend(
                    imported
                        .captures_iter(line)
                        .map(|found| found[1].to_owned()),
                );
                is_in_import = !line.ends_with(';');
            } else if let Some(found) = function.captures(line) {
                let name = &found[1];
                let next = lines.get(number + 1).filter(|_| line.ends_with('('));
                let takes_self = [&line]
                    .into_iter()
                    .chain(next)
                    .any(|it| it.contains("self"));
                names.push(
                    owner
                        .as_ref()
                        .map_or(name.into(), |owner| format!("{owner}::{name}")),
                );
                names.extend(takes_self.then(|| format!(".{name}(")));
            } else if let Some(found) = item.captures(line) {
                names.push(found[1].to_owned());
            }
            match hidden_at {
                Some(_) => spellings.hidden.extend(names),
                None => spellings.public.extend(names),
            }
            if hidden_at == Some(indent(line)) && line.ends_with(['}', ';']) {
                hidden_at = None;
            }
        }
        spellings
    }
}

/// The hidden items of `library` that `user` mentions. A method is passed over if a public one, or
/// one of `user`'s own, has its name: only the compiler could tell the two apart.
fn hidden_items_used(library: &str, user: &str) -> Vec<String> {
    let Spellings { hidden, public } = Spellings::of(library);
    let own = Spellings::of(user);
    let code: Vec<_> = user
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    let code = code.join("\n");
    let imports = Regex::new(r"\btraxel_\w+::[^;(]*").unwrap();
    let imports: Vec<_> = imports
        .find_iter(&code)
        .map(|found| found.as_str())
        .collect();
    let imports = imports.join("\n");

    let is_used = |name: &String| {
        let mentions = |text: &str, prefix: &str| {
            Regex::new(&format!(r"{prefix}\b{name}\b"))
                .unwrap()
                .is_match(text)
        };
        if name.starts_with('.') {
            code.contains(name) && !public.contains(name) && !own.public.contains(name)
        } else if name.contains("::") {
            mentions(&code, "")
        } else {
            mentions(&imports, "") || mentions(&code, r"\b[a-z_]+::")
        }
    };
    hidden.into_iter().filter(is_used).collect()
}

#[test]
fn layers_and_models_use_nothing_hidden() {
    let reexported = source_of_dependencies("tracer");
    for name in ["language", "layers", "models"] {
        let library = source_of_dependencies(name) + &reexported;
        let user = source(&[format!("crates/{name}/src")]);
        assert_eq!(
            hidden_items_used(&library, &user),
            [""; 0],
            "`{name}` uses hidden items"
        );
    }
}

#[test]
fn a_use_of_a_hidden_item_is_found() {
    let library = source_of_dependencies("layers") + &source_of_dependencies("tracer");
    let user = "
        use traxel_tracer::{Message, Tensor};
        // x.is_same(y)
        let y = x.with_weak(true).cast(x.dtype().double());
        x.fail(Error::mismatch(title).help(help))
    ";
    let expected = [".double(", ".with_weak(", "Error::mismatch", "Message"];
    assert_eq!(hidden_items_used(&library, user), expected);
}

/// The names among `names` whose declaration in `library` has no example in its doc comment.
fn lacking_examples(library: &str, names: impl IntoIterator<Item = String>) -> Vec<String> {
    let has_example = |name: &String| {
        let example = r"^ */// ```\n(?: *(?:///|#\[).*\n)*";
        // A macro that declares an item takes its name first.
        let declaration = format!(r"(?:pub (?:fn|struct|enum|trait) {name}\b| +{name},)");
        Regex::new(&format!("(?m){example}{declaration}"))
            .unwrap()
            .is_match(library)
    };
    names
        .into_iter()
        .filter(|name| !has_example(name))
        .collect()
}

fn public_functions(library: &str) -> Vec<String> {
    let function = Regex::new(r"(?m)^pub fn (\w+)").unwrap();
    function
        .captures_iter(library)
        .map(|found| found[1].to_owned())
        .collect()
}

#[test]
fn every_transform_has_an_example() {
    // A collective means nothing outside a map, and is shown there.
    let collectives = public_functions(&source(&["crates/tracer/src/transforms/collectives.rs"]));
    let library = source(&["crates/tracer/src/transforms"]);
    let mut names = public_functions(&library);
    names.retain(|name| !collectives.contains(name));
    assert!(names.contains(&"grad".into()));
    assert_eq!(
        lacking_examples(&library, names),
        [""; 0],
        "these need an example"
    );
}

#[test]
fn every_layer_and_optimiser_has_an_example() {
    // States and traits are shown by the optimisers that use them, and two types by the functions
    // that make them.
    let exempt = [
        "Accumulated",
        "Across",
        "IntoSchedule",
        "Moments",
        "Schedule",
        "Sliced",
        "Velocity",
    ];
    let fronts = source(&[
        "crates/layers/src/lib.rs",
        "crates/layers/src/optim/mod.rs",
        "crates/layers/src/optim/schedule.rs",
    ]);
    let mut names = public_functions(&fronts);
    for export in Regex::new(r"(?m)^pub use \w+::([^;]*);")
        .unwrap()
        .captures_iter(&fronts)
    {
        let words = export[1].split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        names.extend(words.filter(|word| !word.is_empty()).map(String::from));
    }
    names.retain(|name| !exempt.contains(&&**name));
    assert!(names.contains(&"Conv".into()) && names.contains(&"adam".into()));

    let library = source(&[
        "crates/layers/src",
        "crates/tracer/src/nn",
        "crates/tracer/src/quantized",
    ]);
    assert_eq!(
        lacking_examples(&library, names),
        [""; 0],
        "these need an example"
    );
}

#[test]
fn a_missing_example_is_found() {
    let library =
        "/// ```\n/// ```\n#[track_caller]\npub fn shown() {}\n\n/// Text.\npub fn bare() {}";
    assert_eq!(
        lacking_examples(library, public_functions(library)),
        ["bare"]
    );
}
