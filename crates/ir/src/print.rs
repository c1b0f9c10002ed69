//! Programs as text for people: in snapshots, in bug reports, and for users who ask what was
//! traced.

use crate::{
    Axis, CallKind, Collective, Conv, Fft, Instruction, Literal, Op, Precision, Program, Range,
    Routine, Solve, Var, Window,
};
use crate::{Dims, show_dims};
use std::fmt;

/// How many elements of a constant are shown.
const SHOWN_ELEMENTS: usize = 32;

impl Program {
    /// This program as a function called `name`.
    pub fn display<'a>(&'a self, name: &'a str) -> impl fmt::Display + 'a {
        Titled {
            program: self,
            name,
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display("main").fmt(f)
    }
}

struct Titled<'a> {
    program: &'a Program,
    name: &'a str,
}

impl fmt::Display for Titled<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = format!("fn {}", self.name.escape_debug());
        Printer { out, names: 0 }.program(self.program, &title, "")
    }
}

/// How a value appears where it is used.
#[derive(Clone, Default)]
struct Shown {
    /// Its name, or its one element.
    text: String,
    splat: bool,
}

struct Printer<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    /// How many names are taken. None is reused in a nested program.
    names: usize,
}

impl Printer<'_, '_> {
    /// `a` to `z`, then `aa`, and so on, without the words that are values.
    fn fresh_name(&mut self) -> String {
        self.names += 1;
        let mut rest = self.names;
        let mut name = String::new();
        while rest > 0 {
            name.insert(0, char::from(b'a' + ((rest - 1) % 26) as u8));
            rest = (rest - 1) / 26;
        }
        if matches!(&*name, "inf" | "true" | "false") {
            self.fresh_name()
        } else {
            name
        }
    }

    /// Names `vars`, and gives `a: f32[2], b: i32[]`.
    fn define(&mut self, program: &Program, vars: &[Var], shown: &mut [Shown]) -> String {
        join(vars.iter().map(|&var| {
            shown[var.index()].text = self.fresh_name();
            format!("{}: {}", shown[var.index()].text, program.ty(var))
        }))
    }

    fn program(&mut self, program: &Program, title: &str, indent: &str) -> fmt::Result {
        let mut used = vec![false; program.var_count()];
        let args = program
            .instructions()
            .iter()
            .flat_map(|instruction| &instruction.args);
        for var in args.chain(program.results()) {
            used[var.index()] = true;
        }

        let mut shown = vec![Shown::default(); program.var_count()];
        let params = self.define(program, program.params(), &mut shown);
        let returns = match &program.result_types()[..] {
            [] => String::new(),
            [only] => format!(" -> {only}"),
            several => format!(" -> ({})", join(several)),
        };
        writeln!(self.out, "{indent}{title}({params}){returns} {{")?;
        for instruction in program.instructions() {
            // An unused splat keeps its line, so that dead code can be seen.
            match splat(instruction, &shown).filter(|_| used[instruction.results[0].index()]) {
                Some(text) => shown[instruction.results[0].index()] = Shown { text, splat: true },
                None => self.instruction(program, instruction, &mut shown, indent)?,
            }
        }
        let results = join(program.results().iter().map(|var| &shown[var.index()].text));
        write!(
            self.out,
            "{indent}  {}\n{indent}}}",
            format!("return {results}").trim_end()
        )
    }

    fn instruction(
        &mut self,
        program: &Program,
        Instruction {
            op, args, results, ..
        }: &Instruction,
        shown: &mut [Shown],
        indent: &str,
    ) -> fmt::Result {
        write!(self.out, "{indent}  ")?;
        if !results.is_empty() {
            let results = self.define(program, results, shown);
            write!(self.out, "{results} = ")?;
        }
        self.out.write_str(op.name())?;

        for (position, &arg) in args.iter().enumerate() {
            self.out.write_str(if position == 0 { " " } else { ", " })?;
            match &shown[arg.index()] {
                Shown { text, splat: true } if !implies_type(op, args, position, shown) => {
                    write!(self.out, "{}({text})", program.ty(arg))?;
                }
                Shown { text, .. } => self.out.write_str(text)?,
            }
        }
        let attributes = attributes(op);
        if !attributes.is_empty() {
            write!(self.out, "  {}", attributes.join(" "))?;
        }
        writeln!(self.out)?;

        for (number, body) in op.programs().into_iter().enumerate() {
            let title = if matches!(op, Op::Cond(_)) {
                format!("branch{number}")
            } else if matches!(op, Op::While(_)) && number == 0 {
                "cond".into()
            } else {
                "body".into()
            };
            self.program(body, &title, &format!("{indent}    "))?;
            writeln!(self.out)?;
        }
        Ok(())
    }
}

/// Whether the context gives the type of the operand at `position`. If it does not, a splat there
/// carries its type, as in `f32[2,3](1)`.
fn implies_type(op: &Op, args: &[Var], position: usize, shown: &[Shown]) -> bool {
    if let Op::Compare(_) = op {
        return !shown[args[1 - position].index()].splat;
    }
    matches!(
        op,
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::StopGradient
    ) || matches!(op, Op::Broadcast { axes, .. } if axes.is_empty())
        || matches!((op, position), (Op::Pad(_), 1) | (Op::Scatter { .. }, 0))
        || op.control().is_some()
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

fn element(literal: &Literal, index: usize) -> String {
    let text = literal.show(index);
    text.strip_suffix(".0").unwrap_or(&text).into()
}

/// The one element of the result, if the instruction makes a constant with only one.
fn splat(instruction: &Instruction, shown: &[Shown]) -> Option<String> {
    if let Op::Constant(literal) = &instruction.op {
        return literal.as_splat().map(|scalar| element(&scalar, 0));
    }
    let Op::Broadcast { .. } = instruction.op else {
        return None;
    };
    let operand = &shown[instruction.args[0].index()];
    operand.splat.then(|| operand.text.clone())
}

/// What the types do not already say about an op, without the defaults.
fn attributes(op: &Op) -> Vec<String> {
    let attributes = match op {
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::StopGradient => vec![],
        Op::Convert(_) | Op::Bitcast(_) | Op::Reshape(_) => vec![],
        Op::Complex | Op::Real | Op::Imag | Op::Host(_) => vec![],
        Op::Fft(Fft { kind, lengths }) => {
            vec![Some(format!("{kind:?}").to_lowercase()), dims(lengths)]
        }
        Op::Cond(_) | Op::Custom(_) | Op::Callback(_) => vec![],
        Op::Check(check) => check
            .0
            .iter()
            .map(|it| Some(format!("{:?}", it.text)))
            .collect(),
        Op::Constant(literal) => {
            let count = literal.ty().count();
            let elements = join((0..count.min(SHOWN_ELEMENTS)).map(|i| element(literal, i)));
            let rest = if count > SHOWN_ELEMENTS { ", ..." } else { "" };
            vec![Some(format!("{{{elements}{rest}}}"))]
        }
        Op::Iota { ty, axis } => vec![(ty.rank() > 1).then(|| format!("axis={axis}"))],
        Op::Concat(axis) | Op::Sort(axis) => vec![Some(format!("axis={axis}"))],
        Op::Broadcast { axes, .. } | Op::Transpose(axes) | Op::Reverse(axes) => vec![dims(axes)],
        Op::Gather { axes, .. } => vec![dims(axes)],
        Op::Slice(ranges) => {
            let show = |&Range { start, end, step }| match step {
                1 => format!("{start}:{end}"),
                _ => format!("{start}:{end}:{step}"),
            };
            vec![Some(show_dims(
                &ranges.iter().map(show).collect::<Vec<_>>(),
            ))]
        }
        Op::Pad(padding) => vec![
            list("low", padding, |padding| padding.low, 0),
            list("high", padding, |padding| padding.high, 0),
            list("interior", padding, |padding| padding.interior, 0),
        ],
        Op::Scatter { op, axes } => {
            let combiner = op.binary().map_or("set", |op| op.name());
            vec![Some(combiner.into()), dims(axes)]
        }
        Op::Reduce { op, axes } => vec![Some(op.name().into()), dims(axes)],
        Op::Pool { op, windows } => {
            let size = list("window", windows, |window| window.size, 1);
            [
                vec![Some(op.name().into()), size],
                sliding(windows),
                padding(windows),
            ]
            .concat()
        }
        Op::Dot(dot) => {
            let pairs = |name, [left, right]: &[Dims; 2]| {
                (!left.is_empty())
                    .then(|| format!("{name}={}x{}", show_dims(left), show_dims(right)))
            };
            vec![
                pairs("batch", &dot.batch),
                pairs("contract", &dot.contract),
                rounded(dot.precision),
            ]
        }
        Op::Conv(conv) => [conv_attributes(conv), vec![rounded(conv.precision)]].concat(),
        Op::Scan(scan) => vec![
            Some(format!("length={}", scan.length)),
            number("constants", scan.constants, 0),
            number("carries", scan.carries, 0),
            scan.reverse.then(|| "reverse".into()),
            number("unroll", scan.unroll, 1),
        ],
        Op::While(loop_) => vec![number("constants", loop_.constants, 0)],
        Op::Call(call) => vec![call_attribute(&call.kind)],
        Op::Checkpoint(checkpoint) => vec![checkpoint.recomputed.then(|| "recomputed".into())],
        Op::CustomLinear(linear) => vec![number("residuals", linear.residuals, 0)],
        Op::Pmap(pmap) => vec![
            pmap.name.as_ref().map(|name| format!("axis={name:?}")),
            pmap.mesh.as_ref().map(|mesh| format!("mesh=({mesh})")),
            Some(format!("size={}", pmap.size)),
            pmap.mapped
                .contains(&false)
                .then(|| format!("mapped={}", show_dims(&pmap.mapped))),
        ],
        Op::Collective { op, axis } => {
            let mut attributes = match axis {
                Axis::Named { name, .. } => vec![Some(format!("axis={name:?}"))],
                Axis::Hosts { size } => vec![Some(format!("hosts={size}"))],
                Axis::Replicas { stride, size } => {
                    vec![
                        Some(format!("replicas={size}")),
                        number("stride", *stride, 1),
                    ]
                }
            };
            if let Collective::Permute(pairs) = op {
                let pairs: Vec<_> = pairs
                    .iter()
                    .map(|(from, to)| format!("{from}->{to}"))
                    .collect();
                attributes.push(Some(format!("pairs={}", show_dims(&pairs))));
            }
            attributes
        }
    };
    attributes.into_iter().flatten().collect()
}

type Attribute = Option<String>;

fn call_attribute(kind: &CallKind) -> Attribute {
    match *kind {
        CallKind::Running { op, after, reverse } => {
            let direction = if reverse { " reverse" } else { "" };
            Some(format!("{} after={after}{direction}", op.name()))
        }
        CallKind::Ragged(ragged) => Some(format!("gives={:?}", ragged.role).to_lowercase()),
        CallKind::Sharded { ref sharding, .. } => Some(format!("spec={sharding}")),
        CallKind::AttentionTangent {
            transposed: true, ..
        }
        | CallKind::Linalg(Routine::LowerProduct { transposed: true })
        | CallKind::Quantized {
            transposed: true, ..
        }
        | CallKind::PoolTangent {
            transposed: true, ..
        } => Some("transposed".into()),
        CallKind::Linalg(Routine::Solve(Solve {
            lower,
            unit,
            transposed,
            right,
        })) => {
            let mut words = vec![if lower { "lower" } else { "upper" }];
            for (is_set, word) in [(unit, "unit"), (transposed, "transposed"), (right, "right")] {
                if is_set {
                    words.push(word);
                }
            }
            Some(words.join(" "))
        }
        _ => None,
    }
}

fn dims(axes: &[usize]) -> Attribute {
    (!axes.is_empty()).then(|| format!("axes={}", show_dims(axes)))
}

fn number(name: &str, value: usize, default: usize) -> Attribute {
    (value != default).then(|| format!("{name}={value}"))
}

fn list<T>(name: &str, items: &[T], field: fn(&T) -> usize, default: usize) -> Attribute {
    let values: Vec<_> = items.iter().map(field).collect();
    values
        .iter()
        .any(|&value| value != default)
        .then(|| format!("{name}={}", show_dims(&values)))
}

fn sliding(windows: &[Window]) -> Vec<Attribute> {
    vec![
        list("stride", windows, |w| w.stride, 1),
        list("dilation", windows, |w| w.dilation, 1),
    ]
}

fn padding(windows: &[Window]) -> Vec<Attribute> {
    vec![
        list("low", windows, |w| w.low, 0),
        list("high", windows, |w| w.high, 0),
    ]
}

fn rounded(precision: Precision) -> Option<String> {
    (precision != Precision::F32).then(|| format!("precision={precision:?}").to_lowercase())
}

fn conv_attributes(conv: &Conv) -> Vec<Attribute> {
    // "Same" is the least padding that gives ceil(input / stride) positions, the larger half last.
    let same = conv.axes.iter().all(|axis| {
        let window = axis.window;
        let input = axis.dilated();
        let last_start = input.div_ceil(window.stride).saturating_sub(1) * window.stride;
        let total = last_start
            .saturating_add(window.span())
            .saturating_sub(input);
        (window.low, window.high) == (total / 2, total - total / 2)
    });
    let windows: Vec<_> = conv.axes.iter().map(|axis| axis.window).collect();
    let mut padding = padding(&windows);
    if same && padding.iter().any(Option::is_some) {
        padding = vec![Some("padding=same".into())];
    }
    let input_dilation = list("input_dilation", &conv.axes, |axis| axis.input_dilation, 1);
    [
        sliding(&windows),
        padding,
        vec![input_dilation, number("groups", conv.groups, 1)],
    ]
    .concat()
}
