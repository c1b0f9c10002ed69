//! The templates' filter `tojson`, as transformers defines it.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::template::failure;

/// As Python's `json.dumps`, which escapes nothing for HTML and has a space after each separator.
pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("`tojson` has no `ensure_ascii`"));
    }
    options.assert_all_used()?;
    dumps(value, indent, 0)
}

fn dumps(value: &Value, indent: Option<usize>, depth: usize) -> Result<String, Error> {
    let inner = |value: &Value| dumps(value, indent, depth + 1);
    let entry = |key: Value| {
        Ok(format!(
            "{}: {}",
            inner(&key)?,
            inner(&value.get_item(&key)?)?
        ))
    };
    let ([open, close], items): (_, Result<Vec<_>, Error>) = match value.kind() {
        ValueKind::Map => (['{', '}'], value.try_iter()?.map(entry).collect()),
        ValueKind::Seq | ValueKind::Iterable => (
            ['[', ']'],
            value.try_iter()?.map(|item| inner(&item)).collect(),
        ),
        _ => return serde_json::to_string(value).map_err(failure),
    };
    let items = items?;
    let Some(indent) = indent.filter(|_| !items.is_empty()) else {
        return Ok(format!("{open}{}{close}", items.join(", ")));
    };
    let [outside, inside] = [depth, depth + 1].map(|it| format!("\n{}", " ".repeat(indent * it)));
    Ok(format!(
        "{open}{inside}{}{outside}{close}",
        items.join(&format!(",{inside}"))
    ))
}
