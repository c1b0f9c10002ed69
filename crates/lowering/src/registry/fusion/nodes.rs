//! The instructions that a fused loop can do, and where each gets its operands.

use super::{GOOD_WIDTH, LEAST_REDUCED, LEAST_WIDTH, codes};
use crate::registry::view::View;
use traxel_fused::{Code, Combine, Layout};
use traxel_ir::{Builder, Class, CompareOp, DType, Instruction, Op, Program, Range, ReduceOp, Var};

/// With fewer rows in each total, clearing and finishing the totals would be most of the work.
pub(super) const LEAST_TERMS: usize = 4;

/// What a value has of a matrix's elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Matrix,
    /// One for each row.
    Column,
    /// One for each column, and for each set of rows that are combined.
    Totals(Combine),
    /// The elements of several matrices, as the parts of one array.
    Joined,
}

pub(super) struct Node {
    /// The rows and the width of the matrix.
    pub shape: [usize; 2],
    pub gives: Extent,
    /// The first takes the inputs, and any other the result so far. With none it is its input.
    pub codes: Vec<Code>,
    pub inputs: Vec<Input>,
    /// Where it writes, if it is stored: its result, or each input if it joins them.
    pub outputs: Vec<Layout>,
    /// For a gather, whose inputs are its table and then its indices: the largest of each index,
    /// and the table's stride along it.
    pub lookups: Vec<[usize; 2]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Input {
    /// Another node. If that gives a column and this one takes a matrix, it is repeated along the
    /// rows.
    Node(Var),
    Stored(Var, Layout),
    Constant(u32),
}

pub(super) struct Nodes(Vec<Option<Node>>);

/// The first of the axes that make up a row. That is the last, unless it is short, as that of a
/// convolution's weights is in PyTorch's layout.
fn row_start(shape: &[usize]) -> usize {
    let width = |first: usize| shape[first..].iter().product::<usize>();
    match shape.last() {
        Some(LEAST_WIDTH..) => shape.len() - 1,
        _ => (0..shape.len())
            .rfind(|&first| width(first) >= GOOD_WIDTH)
            .unwrap_or(0),
    }
}

/// How to read `view` as a matrix or a column.
fn layout(b: &Builder, view: &View, extent: Extent) -> Option<Layout> {
    let rank = view.shape.len();
    let (axes, step) = match (extent, row_start(&view.shape)) {
        (Extent::Column, _) => (0..rank, 0),
        (_, first) => (0..first, view.merged(&Vec::from_iter(first..rank))?.1),
    };
    let layout = Layout {
        element: codes::element(b.ty(view.stored).dtype)?,
        start: view.start,
        rows: view.runs(axes),
        step,
    };
    (step <= 1).then_some(layout)
}

/// How to read an array as it is stored. A column is then also repeated along the rows.
pub(super) fn layout_of(b: &Builder, x: Var, extent: Extent) -> Layout {
    layout(b, &View::of(b, x), extent).expect("it is row-major")
}

/// The rows and the width of an array that is large enough for a loop.
fn any_matrix(b: &Builder, x: Var) -> Option<[usize; 2]> {
    let ty = b.ty(x);
    let width: usize = ty.shape[row_start(&ty.shape)..].iter().product();
    (ty.count() >= LEAST_REDUCED).then(|| [ty.count() / width, width])
}

/// The same, if a row is its last axis alone.
fn matrix(b: &Builder, x: Var) -> Option<[usize; 2]> {
    any_matrix(b, x).filter(|_| b.ty(x).shape.last() >= Some(&LEAST_WIDTH))
}

/// Whether `x` repeats a smaller array in a way that a loop cannot read.
fn is_repeated_within_rows(b: &Builder, x: Var) -> bool {
    let view = View::around(b, x);
    let is_repeated = b.ty(view.stored).count() < b.ty(x).count();
    is_repeated && matrix(b, x).is_none() && layout(b, &view, Extent::Matrix).is_none()
}

/// Whether XLA can compute an operand of this op within the op's own loop, and not store it.
pub(super) fn fuses_operands(op: &Op) -> bool {
    match op.class() {
        Class::Elementwise | Class::Reinterpret | Class::Movement | Class::Derivative => true,
        Class::Reduction => matches!(op, Op::Reduce { .. }),
        Class::Source
        | Class::Sort
        | Class::Contraction
        | Class::Control(_)
        | Class::Host
        | Class::Collective => false,
    }
}

/// For each value, whether something needs it in memory, perhaps in another shape.
pub(super) fn needed(program: &Program, b: &Builder) -> Vec<bool> {
    let mut is_needed = vec![false; program.var_count()];
    let instructions = program.instructions().iter();
    let readers = instructions.filter(|it| !fuses_operands(&it.op));
    for &x in readers.flat_map(|it| &it.args).chain(program.results()) {
        is_needed[unshaped(b, x).index()] = true;
    }
    is_needed
}

impl Nodes {
    /// `is_needed` is the program's [`needed`].
    pub fn of(program: &Program, b: &Builder, is_needed: &[bool]) -> Nodes {
        let mut nodes = Nodes((0..program.var_count()).map(|_| None).collect());
        for instruction in program.instructions() {
            if let [y] = instruction.results[..] {
                nodes.0[y.index()] = nodes.node(b, instruction, is_needed);
            }
        }
        nodes
    }

    pub fn get(&self, x: Var) -> Option<&Node> {
        self.0[x.index()].as_ref()
    }

    pub fn remove(&mut self, x: Var) {
        self.0[x.index()] = None;
    }

    /// Each node with its value, in the program's order.
    pub fn each(&self, program: &Program) -> impl DoubleEndedIterator<Item = (Var, &Node)> {
        let instructions = program.instructions().iter();
        let results = instructions.filter_map(|it| it.results.first());
        results.filter_map(|&y| Some((y, self.get(y)?)))
    }

    fn node(&self, b: &Builder, instruction: &Instruction, is_needed: &[bool]) -> Option<Node> {
        let Instruction { op, args, .. } = instruction;
        let y = instruction.results[0];
        let from = b.ty(*args.last()?).dtype;
        codes::element(from).and(codes::element(b.ty(y).dtype))?;
        if let Op::Reduce { op, axes } = op {
            return self.reduction(b, *op, axes, args[0], y);
        }
        if let Op::Gather { axes, sizes } = op {
            return gather(b, [args[0], args[1]], [axes, sizes], y, is_needed);
        }
        if let Op::Concat(axis) = op {
            return self.joined(b, *axis, args, y);
        }
        // A loop reads through these ops, so they are copies only where XLA would make one.
        let widens = *op == Op::Convert(DType::F32) && from.widened() == DType::F32;
        let only_moves = matches!(op, Op::Transpose(_) | Op::Slice(_));
        if only_moves || widens && self.get(unshaped(b, args[0])).is_none() {
            return copy(b, y).filter(|_| is_needed[y.index()]);
        }

        let codes = codes::elementwise(op, from)?;
        let mut operands = args.iter().filter_map(|&x| self.get(unshaped(b, x)));
        let (shape, extent) = match operands.find(|operand| operand.gives == Extent::Column) {
            Some(column) => (column.shape, Extent::Column),
            None if args.iter().any(|&x| is_repeated_within_rows(b, x)) => return None,
            None => (any_matrix(b, y)?, Extent::Matrix),
        };
        let mut inputs = Vec::from_iter(args.iter().map(|&x| self.input(b, x, shape, extent)));
        if matches!(op, Op::Compare(CompareOp::Gt | CompareOp::Ge)) {
            inputs.reverse();
        }
        Some(Node {
            shape,
            gives: extent,
            codes,
            inputs,
            outputs: vec![layout_of(b, y, extent)],
            lookups: Vec::new(),
        })
    }

    /// One along the last axis alone, or along any others.
    fn reduction(&self, b: &Builder, op: ReduceOp, axes: &[usize], x: Var, y: Var) -> Option<Node> {
        let shape = matrix(b, x)?;
        let ty = b.ty(x);
        let combine = codes::combine(op, ty.dtype)?;
        let last = ty.rank() - 1;
        let (gives, codes, output) = if axes == [last] {
            let output = layout_of(b, y, Extent::Column);
            (Extent::Column, vec![Code::RowTotal(combine)], output)
        } else {
            let terms = ty.count() / b.ty(y).count();
            if axes.contains(&last) || ty.dtype != DType::F32 || terms < LEAST_TERMS {
                return None;
            }
            let kept = traxel_ir::dims_except(ty.rank(), axes);
            let repeated = View::of(b, y).repeated(&ty.shape, &kept);
            let output = layout(b, &repeated, Extent::Matrix)?;
            (Extent::Totals(combine), Vec::new(), output)
        };
        Some(Node {
            shape,
            gives,
            codes,
            inputs: vec![self.input(b, x, shape, Extent::Matrix)],
            outputs: vec![output],
            lookups: Vec::new(),
        })
    }

    /// A concatenation of parts that have one shape.
    fn joined(&self, b: &Builder, axis: usize, parts: &[Var], y: Var) -> Option<Node> {
        let shape = matrix(b, parts[0])?;
        let size = b.ty(parts[0]).shape[axis];
        if parts.iter().any(|&x| b.ty(x).shape[axis] != size) {
            return None;
        }
        let output = |index: usize| {
            let mut ranges = Range::whole(&b.shape(y));
            ranges[axis] = Range::new(index * size, (index + 1) * size);
            layout(b, &View::of(b, y).sliced(&ranges), Extent::Matrix)
        };
        let input = |&x: &Var| self.input(b, x, shape, Extent::Matrix);
        Some(Node {
            shape,
            gives: Extent::Joined,
            codes: Vec::new(),
            inputs: parts.iter().map(input).collect(),
            outputs: (0..parts.len()).map(output).collect::<Option<_>>()?,
            lookups: Vec::new(),
        })
    }

    fn input(&self, b: &Builder, x: Var, shape: [usize; 2], takes: Extent) -> Input {
        self.inner(b, x, shape, takes)
            .unwrap_or_else(|| outer(b, x, takes))
    }

    fn inner(&self, b: &Builder, x: Var, shape: [usize; 2], takes: Extent) -> Option<Input> {
        let mut x = unshaped(b, x);
        let mut gives = takes;
        if let Some((Op::Broadcast { shape: whole, axes }, &[column])) = b.origin(x)
            && takes == Extent::Matrix
            && whole.last() == Some(&shape[1])
            && axes.last() != Some(&(whole.len() - 1))
            && b.ty(column).count() == shape[0]
        {
            x = unshaped(b, column);
            gives = Extent::Column;
        }
        self.get(x)
            .filter(|it| (it.shape, it.gives) == (shape, gives))
            .map(|_| Input::Node(x))
    }
}

/// A gather of several blocks from an array that is in memory anyway.
fn gather(
    b: &Builder,
    [table, indices]: [Var; 2],
    [axes, sizes]: [&[usize]; 2],
    y: Var,
    is_needed: &[bool],
) -> Option<Node> {
    let shape = matrix(b, y)?;
    let table_view = View::around(b, table);
    let stored = table_view.stored;
    let is_computed = b.origin(stored).is_some_and(|(op, _)| fuses_operands(op));
    // XLA computes only the elements that it gathers.
    let is_sparse = b.ty(y).count() < b.ty(stored).count();
    let is_lone = b.ty(indices).count() <= axes.len();
    if is_lone || is_computed && is_sparse && !is_needed[stored.index()] {
        return None;
    }
    let whole = b.shape(y);
    let all = Vec::from_iter(0..whole.len());
    let (batch, block) = all.split_at(whole.len() - sizes.len());
    let lookup = |&axis: &usize| {
        let last = b.ty(table).shape[axis] - sizes[axis];
        [last, table_view.strides[axis]]
    };
    let lookups = axes.iter().map(lookup).collect();
    let mut views = vec![table_view.repeated(&whole, block)];
    for column in 0..axes.len() {
        let mut ranges = Range::whole(&b.shape(indices));
        ranges[batch.len()] = Range::new(column, column + 1);
        let column = View::around(b, indices).sliced(&ranges);
        views.push(column.repeated(&whole, batch));
    }
    let input = |view: &View| Some(Input::Stored(view.stored, layout(b, view, Extent::Matrix)?));
    Some(Node {
        shape,
        gives: Extent::Matrix,
        codes: Vec::new(),
        inputs: views.iter().map(input).collect::<Option<_>>()?,
        outputs: vec![layout_of(b, y, Extent::Matrix)],
        lookups,
    })
}

fn copy(b: &Builder, y: Var) -> Option<Node> {
    let view = View::around(b, y);
    let source = layout(b, &view, Extent::Matrix).filter(|_| view.stored != y)?;
    Some(Node {
        shape: matrix(b, y)?,
        gives: Extent::Matrix,
        codes: Vec::new(),
        inputs: vec![Input::Stored(view.stored, source)],
        outputs: vec![layout_of(b, y, Extent::Matrix)],
        lookups: Vec::new(),
    })
}

pub(super) fn unshaped(b: &Builder, x: Var) -> Var {
    if let Some((Op::Reshape(_), &[x])) = b.origin(x) {
        unshaped(b, x)
    } else {
        x
    }
}

fn outer(b: &Builder, x: Var, takes: Extent) -> Input {
    if let Some(constant) = b.constant(x).filter(|it| it.ty().count() == 1) {
        return Input::Constant(codes::bits(b.ty(x).dtype, constant.get(0).to_f64()));
    }
    let view = View::around(b, x);
    match layout(b, &view, takes) {
        Some(layout) => Input::Stored(view.stored, layout),
        None => Input::Stored(x, layout_of(b, x, takes)),
    }
}
