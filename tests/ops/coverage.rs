//! Runs every op under every transform, and keeps `docs/coverage.md` equal to what happened.

use crate::case::{Case, assert_none, together};
use crate::families;
use std::path::Path;
use traxel::{Tensor, Vmap, jit, pmap, scan, stack};

const COLUMNS: [&str; 7] = ["eager", "jit", "jvp", "grad", "vmap", "pmap", "scan"];
const REGENERATE: &str = "TRAXEL_UPDATE_DOCS=1 cargo test --test ops coverage";

/// What the table says, or why the check failed.
type Cell = Result<&'static str, String>;

fn cell(text: &'static str, failure: Option<String>) -> Cell {
    failure.map_or(Ok(text), Err)
}

/// The cells of one column, in the order of `rows`.
fn column(name: &str, rows: &[&Case]) -> Vec<Cell> {
    let inputs = |case: &Case| case.jax.inputs.clone();
    let outputs = match name {
        "eager" => rows.iter().map(|case| (case.f)(&case.jax.inputs)).collect(),
        "jit" => together(rows, inputs, |case, inputs| (case.f)(&inputs)),
        "jvp" | "grad" => return derivatives(name, rows),
        _ => return batched(name, rows),
    };
    let check = |(Case { jax, .. }, outputs): (&Case, Vec<Tensor>)| {
        cell("✓", jax.compare(name, &outputs, &jax.outputs))
    };
    rows.iter().copied().zip(outputs).map(check).collect()
}

fn derivatives(name: &str, rows: &[&Case]) -> Vec<Cell> {
    let refused = |case: &Case| case.jax.refused.contains(&name);
    let derive = |case: &Case, inputs: Vec<Tensor>| match name {
        "jvp" => case.forward(&inputs),
        _ => case.reverse(&inputs),
    };
    let inputs = |case: &Case| case.jax.inputs.clone();
    let results = together(rows, inputs, |case, x| {
        (!refused(case)).then(|| derive(case, x))
    });
    let check = |(case, results): (&&Case, Option<[Vec<Tensor>; 2]>)| {
        let jax = &case.jax;
        let Some([outputs, derivatives]) = results else {
            return match jit(|inputs| derive(case, inputs)).call(inputs(case)) {
                Err(error) if error.to_string().contains("help: ") => Ok("error"),
                other => Err(format!(
                    "JAX refuses {name} of `{}`, but here {other:?}",
                    jax.name
                )),
            };
        };
        let expected = if name == "jvp" {
            &jax.tangents
        } else {
            &jax.gradients
        };
        let flows = expected
            .iter()
            .any(|x| x.to_vec::<f64>().unwrap().iter().any(|&x| x != 0.0));
        let failure = jax.compare(&format!("value under {name}"), &outputs, &jax.outputs);
        cell(
            if flows { "✓" } else { "zero" },
            failure.or(jax.compare(name, &derivatives, expected)),
        )
    };
    rows.iter().zip(results).map(check).collect()
}

/// Two rows of each tensor, joined on the host.
fn pairs(first: &[Tensor], second: &[Tensor]) -> Vec<Tensor> {
    let pair = |(a, b): (&Tensor, &Tensor)| {
        let bytes = [a.to_bytes().unwrap(), b.to_bytes().unwrap()].concat();
        Tensor::from_bytes(bytes, [&[2], &a.shape()[..]].concat(), a.dtype())
    };
    first.iter().zip(second).map(pair).collect()
}

/// A transform that takes a batch of two different inputs.
fn batched(name: &str, rows: &[&Case]) -> Vec<Cell> {
    type All = Vec<Vec<Tensor>>;
    let all = |inputs: All| -> All {
        rows.iter()
            .zip(inputs)
            .map(|(case, x)| (case.f)(&x))
            .collect()
    };
    let batch: All = rows
        .iter()
        .map(|row| pairs(&row.jax.inputs, &row.jax.second_inputs))
        .collect();
    let outputs = match name {
        // A batch axis that is not the first makes the rules move axes.
        "vmap" => jit(|batch: All| {
            let last = traxel::tree::map(&batch, |x| stack([x.index(0), x.index(1)], -1));
            Vmap::new(all).in_axes(-1).apply(last)
        })
        .call(batch),
        "pmap" => pmap(all).call(batch),
        _ => jit(|batch| scan((), batch, |(), inputs| ((), all(inputs))).1).call(batch),
    };
    let check = |(Case { jax, .. }, outputs): (&Case, Vec<Tensor>)| {
        cell(
            "✓",
            jax.compare(name, &outputs, &pairs(&jax.outputs, &jax.second_outputs)),
        )
    };
    rows.iter()
        .copied()
        .zip(outputs.unwrap())
        .map(check)
        .collect()
}

fn is_row(case: &Case) -> bool {
    !case.jax.second_outputs.is_empty()
}

/// One family's table, and what went wrong in it.
fn table(title: &str, cases: &[Case]) -> (String, Vec<String>) {
    let rows: Vec<_> = cases.iter().filter(|case| is_row(case)).collect();
    let columns = COLUMNS.map(|name| column(name, &rows));
    let mut text = format!("\n## {title}\n\n| | cases | {} |\n", COLUMNS.join(" | "));
    text += &format!("| --- | ---: |{}\n", " :-: |".repeat(COLUMNS.len()));
    for (i, row) in rows.iter().enumerate() {
        let name = row.jax.name;
        let count = cases
            .iter()
            .filter(|case| case.jax.name.split('/').next() == Some(name));
        let cells = columns
            .each_ref()
            .map(|column| column[i].clone().unwrap_or("FAILS"));
        text += &format!("| `{name}` | {} | {} |\n", count.count(), cells.join(" | "));
    }
    (
        text,
        columns
            .into_iter()
            .flatten()
            .filter_map(Result::err)
            .collect(),
    )
}

#[test]
fn every_op_works_under_every_transform_as_the_doc_says() {
    let families = families::all();
    let (tables, failures): (String, Vec<_>) = families
        .iter()
        .map(|(title, cases)| table(title, cases))
        .unzip();
    assert_none(failures.concat());

    let cases = || families.iter().flat_map(|(_, cases)| cases);
    let text = include_str!("coverage_head.md")
        .replace(
            "{rows}",
            &cases().filter(|case| is_row(case)).count().to_string(),
        )
        .replace("{cases}", &cases().count().to_string())
        .replace("{regenerate}", REGENERATE)
        + &tables;
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/coverage.md");
    if std::env::var_os("TRAXEL_UPDATE_DOCS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let written = std::fs::read_to_string(path).unwrap_or_default();
    assert!(
        written == text,
        "docs/coverage.md is stale: run `{REGENERATE}`"
    );
}

/// A GPU compiles slowly, and there may be only one.
#[test]
#[ignore = "the GPU bundle runs it, in place of the test above"]
fn every_op_works_under_every_transform_of_one_device() {
    std::thread::scope(|scope| {
        for (_, cases) in families::all()
            .into_iter()
            .filter(|(title, _)| *title != "Collectives")
        {
            scope.spawn(move || {
                let rows: Vec<_> = cases.iter().filter(|case| is_row(case)).collect();
                let cells = COLUMNS
                    .iter()
                    .filter(|&&name| name != "pmap")
                    .flat_map(|name| column(name, &rows));
                assert_none(cells.filter_map(Result::err).collect());
            });
        }
    });
}

/// The documented functions in a directory of the tracer, whether written out or by a macro.
/// Those that take `self` by value or give `Self` set options, or belong to `at`.
fn public_functions(directory: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for path in std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            names.extend(public_functions(&path));
            continue;
        }
        let source = std::fs::read_to_string(path).unwrap();
        let lines: Vec<_> = source
            .lines()
            .map(str::trim)
            .filter(|x| !x.starts_with("#[") || *x == "#[doc(hidden)]")
            .collect();
        let documented = lines.windows(2).filter(|pair| pair[0].starts_with("///"));
        for line in documented.map(|pair| pair[1].trim_start_matches("pub fn ")) {
            let Some((name, rest)) = line.split_once(['(', '<']) else {
                continue;
            };
            let is_name = name
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
            if is_name && name != "pub" && !rest.starts_with("self") && !rest.contains("-> Self") {
                names.push(name.to_owned());
            }
        }
    }
    names
}

#[test]
fn every_public_op_has_a_row() {
    /// No ops on tensors, but used by the cases.
    const OTHERS: [&str; 6] = ["at", "data", "from_data", "key", "next", "promote_types"];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/tracer/src");
    let mut names = ["ops", "nn", "random", "linalg"]
        .map(|name| public_functions(&source.join(name)))
        .concat();
    assert!(
        ["tanh", "sum", "take", "conv"]
            .iter()
            .all(|name| names.iter().any(|x| x == name))
    );
    let families = families::all();
    let rows = || {
        families
            .iter()
            .flat_map(|(_, cases)| cases)
            .filter(|case| is_row(case))
    };
    let has_row = |name: &str| rows().any(|row| row.jax.name.rsplit("::").next() == Some(name));
    names.retain(|name| !has_row(name) && !OTHERS.contains(&name.as_str()));
    assert!(
        names.is_empty(),
        "add cases to tests/ops and scripts/jax_cases for {names:?}"
    );
}
