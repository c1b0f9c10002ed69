//! No `match` on `Op` in the workspace has a catch-all arm, which would take a new op in silence.

use std::path::Path;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Expr, ExprMatch, ItemImpl, Macro, Pat, Token, UsePath, UseTree};

/// The way from the root of a pattern to one of its parts: a variant or a field at each step.
type Position = Vec<String>;

/// Where a pattern names an op, and where it takes anything.
#[derive(Default)]
struct Parts {
    ops: Vec<Position>,
    wildcards: Vec<Position>,
}

#[derive(Default)]
struct Finder {
    /// Whether `Self` is `Op` here.
    is_in_op: bool,
    lines: Vec<usize>,
}

impl Finder {
    fn is_op(&self, path: &syn::Path) -> bool {
        let Some(owner) = path.segments.iter().nth_back(1) else {
            return false;
        };
        owner.ident == "Op" || (self.is_in_op && owner.ident == "Self")
    }

    fn take_apart(&self, pattern: &Pat, at: Position, parts: &mut Parts) {
        let below = |step: String| [at.clone(), vec![step]].concat();
        let name = |path: &syn::Path| path.segments.last().unwrap().ident.to_string();
        match pattern {
            Pat::Path(it) if self.is_op(&it.path) => parts.ops.push(at),
            Pat::Struct(it) if self.is_op(&it.path) => parts.ops.push(at),
            Pat::TupleStruct(it) if self.is_op(&it.path) => parts.ops.push(at),
            Pat::Wild(_) => parts.wildcards.push(at),
            Pat::Ident(it) => match &it.subpat {
                Some((_, inner)) => self.take_apart(inner, at, parts),
                None if it.ident == "None" => {}
                None => parts.wildcards.push(at),
            },
            Pat::Paren(it) => self.take_apart(&it.pat, at, parts),
            Pat::Reference(it) => self.take_apart(&it.pat, at, parts),
            Pat::Or(it) => {
                for case in &it.cases {
                    self.take_apart(case, at.clone(), parts);
                }
            }
            Pat::Tuple(it) => self.take_list_apart(&it.elems, at, parts),
            Pat::Slice(it) => self.take_list_apart(&it.elems, at, parts),
            Pat::TupleStruct(it) => self.take_list_apart(&it.elems, below(name(&it.path)), parts),
            Pat::Struct(it) => {
                for field in &it.fields {
                    if let syn::Member::Named(member) = &field.member {
                        self.take_apart(&field.pat, below(member.to_string()), parts);
                    }
                }
            }
            _ => {}
        }
    }

    fn take_list_apart(&self, list: &Punctuated<Pat, Token![,]>, at: Position, parts: &mut Parts) {
        for (index, element) in list.iter().enumerate() {
            // A `..` that comes first may stand for any of the elements.
            if index == 0 && matches!(element, Pat::Rest(_)) {
                parts.wildcards.push(at.clone());
            }
            self.take_apart(
                element,
                [at.clone(), vec![index.to_string()]].concat(),
                parts,
            );
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_expr_match(&mut self, expr: &ExprMatch) {
        let mut arms = Vec::new();
        for arm in &expr.arms {
            let mut parts = Parts::default();
            self.take_apart(&arm.pat, Position::new(), &mut parts);
            arms.push((arm.pat.span().start().line, parts));
        }
        let ops: Vec<_> = arms.iter().flat_map(|(_, parts)| &parts.ops).collect();
        let covers_an_op = |wildcard: &Position| ops.iter().any(|op| op.starts_with(wildcard));
        for (line, parts) in &arms {
            if parts.wildcards.iter().any(covers_an_op) {
                self.lines.push(*line);
            }
        }
        visit::visit_expr_match(self, expr);
    }

    fn visit_item_impl(&mut self, item: &ItemImpl) {
        let is_op = matches!(&*item.self_ty, syn::Type::Path(ty) if ty.path.is_ident("Op"));
        let outer = std::mem::replace(&mut self.is_in_op, is_op);
        visit::visit_item_impl(self, item);
        self.is_in_op = outer;
    }

    /// The arguments of `vec!`, `format!` and their like are expressions.
    fn visit_macro(&mut self, call: &Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
    }

    /// Variants that are imported could be matched unseen.
    fn visit_use_path(&mut self, path: &UsePath) {
        if path.ident == "Op" && !matches!(*path.tree, UseTree::Rename(_)) {
            self.lines.push(path.span().start().line);
        }
        visit::visit_use_path(self, path);
    }
}

/// The lines of `source` that have a catch-all arm, or import the variants of `Op`.
fn catch_alls(source: &str) -> Vec<usize> {
    let mut finder = Finder::default();
    finder.visit_file(&syn::parse_file(source).unwrap());
    finder.lines
}

/// Adds each catch-all under `path` to `found`, and gives the number of files that name an op.
fn search(path: &Path, found: &mut Vec<String>) -> usize {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return entries
            .map(|entry| search(&entry.unwrap().path(), found))
            .sum();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return 0;
    }
    let source = std::fs::read_to_string(path).unwrap();
    if !source.contains("Op::") {
        return 0;
    }
    found.extend(
        catch_alls(&source)
            .iter()
            .map(|line| format!("{}:{line}", path.display())),
    );
    1
}

#[test]
fn no_match_on_op_has_a_catch_all_arm() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap();
    let mut found = Vec::new();
    let mut files = 0;
    for folder in ["benches", "crates", "examples", "scripts", "src", "tests"] {
        files += search(&root.join(folder), &mut found);
    }
    assert!(files > 100, "only {files} files were searched");
    assert!(
        found.is_empty(),
        "a new op would fall into these arms unnoticed:\n{}\nhelp: list every op, go by \
         `Op::properties`, or look for one op with `if let`",
        found.join("\n")
    );
}

fn in_function(body: &str) -> Vec<usize> {
    catch_alls(&format!("fn f() {{ {body} }}"))
}

#[test]
fn each_form_of_catch_all_is_found() {
    let samples = [
        "match op { Op::Select => 1,\n _ => 0 }",
        "match op { ir::Op::Sort(_) => 1,\n other => 0 }",
        "match op { all @ (Op::Real | Op::Imag) => 1,\n _ if flag => 0 }",
        "match origin { Some((&Op::Iota { .. }, _)) => 1,\n Some(_) => 0, None => 0 }",
        "match (op, dtype) { (Op::Select, _) => 1,\n (_, F32) => 0 }",
        "match (op, dtype) { (Op::Select, _) => 1,\n (..) => 0 }",
        "match it { Instruction { op: Op::Select, .. } => 1,\n Instruction { op, .. } => 0 }",
        "vec![match op { Op::Select => 1,\n _ => 0 }]",
        "impl Op { fn f(&self) { match self { Self::Select => 1,\n _ => 0 } } }",
        "\n use Op::*;",
    ];
    for sample in samples {
        assert_eq!(in_function(sample), [2], "{sample}");
    }
}

#[test]
fn other_wildcards_are_let_through() {
    let samples = [
        "match op { Op::Sort(_) => 1, Op::Reduce { op, .. } => 0 }",
        "match origin { Some((Op::Select, _)) => 1, Some((Op::Real, args)) => 1, None => 0 }",
        "match op { UnaryOp::Neg => 1, _ => 0 }",
        "match op { Op::Call(call) => match call.kind { CallKind::Plain => 1, _ => 0 } }",
    ];
    for sample in samples {
        assert_eq!(in_function(sample), [], "{sample}");
    }
}
