//! The call of a ragged matmul or of either of its transposes, with a body of plain ops.
//!
//! The body is a loop over pieces of rows. A piece lies within one group, and is no longer than a
//! group's mean. So the loop does at most about twice the multiplications that are needed.

use traxel_ir::{
    BinaryOp, Builder, Call, CallKind, CompareOp, DType, Dot, Op, Precision, Program, Ragged,
    RaggedRole, ReduceOp, Result, Scan, ScatterOp, Type, Var,
};

/// The op that computes this, from operands of these types.
pub fn ragged_call(ragged: Ragged, operands: Vec<Type>) -> Result<Op> {
    let body = Program::build(operands, |b, params| {
        Ok(vec![in_pieces(b, ragged, params)?])
    })?;
    Ok(Op::Call(Call {
        name: "ragged_matmul",
        kind: CallKind::Ragged(ragged),
        body: body.into(),
    }))
}

/// Adds a [`ragged_call`] on these operands.
pub(crate) fn ragged_matmul(b: &mut Builder, ragged: Ragged, args: [Var; 3]) -> Result<Var> {
    let op = ragged_call(ragged, b.types(&args))?;
    Ok(b.emit(op, &args))
}

fn in_pieces(b: &mut Builder, ragged: Ragged, args: &[Var]) -> Result<Var> {
    let groups = b.shape(args[0])[0];
    let first = b.ty(args[1]).clone();
    let second = b.shape(args[2]);
    let rows = first.shape[0];
    let total = match ragged.role {
        RaggedRole::Output => Type::new(first.dtype, &[rows, second[2]]),
        RaggedRole::Input => Type::new(first.dtype, &[rows, second[1]]),
        // A group's sum may have several pieces, and must be rounded only once.
        RaggedRole::Weights => {
            Type::new(first.dtype.widened(), &[groups, first.shape[1], second[1]])
        }
    };
    let zeros = b.full(&total, 0);
    if args.iter().any(|&x| b.ty(x).count() == 0) {
        return Ok(b.convert(zeros, first.dtype));
    }

    let height = rows.div_ceil(groups);
    let start = b.scalar(DType::I32, 0);
    let operands = [args, &[start, zeros]].concat();
    let body = Program::build(b.types(&operands), |b, params| {
        let piece = Piece::starting_at(b, params[3], params[0], [rows, height]);
        let total = piece.add_product(b, ragged, [params[1], params[2]], params[4]);
        Ok(vec![piece.end, total])
    })?;
    let scan = Scan {
        body: body.into(),
        constants: 3,
        carries: 2,
        // Only the last piece of a group can be short.
        length: (rows + groups.min(rows) * (height - 1)) / height,
        reverse: false,
        unroll: 1,
    };
    let total = b.apply(Op::Scan(scan), &operands)[1];
    Ok(b.convert(total, first.dtype))
}

/// Some rows of one group, in a block of a fixed height. After the last group it has no rows.
struct Piece {
    group: Var,
    /// The block's first row.
    top: Var,
    /// Which of the block's rows are the piece's.
    is_own: Var,
    /// The row after the piece's last.
    end: Var,
}

impl Piece {
    fn starting_at(b: &mut Builder, start: Var, ends: Var, [rows, height]: [usize; 2]) -> Piece {
        let starts = b.broadcast(start, &b.shape(ends), &[]);
        let has_ended = b.compare(CompareOp::Le, ends, starts);
        let has_ended = b.convert(has_ended, DType::I32);
        let group = b.reduce(ReduceOp::Sum, has_ended, &[0]);
        let group_end = block(b, ends, group, 1);
        let group_end = b.reshape(group_end, &[]);

        let top = b.binary_scalar(BinaryOp::Min, start, (rows - height) as i32);
        let bottom = b.binary_scalar(BinaryOp::Add, top, height as i32);
        let end = b.binary(BinaryOp::Min, group_end, bottom);
        let [tops, starts, ends] = [top, start, end].map(|x| b.broadcast(x, &[height], &[]));
        let places = b.iota(DType::I32, &[height], 0);
        let places = b.add(places, tops);
        let has_started = b.compare(CompareOp::Ge, places, starts);
        let goes_on = b.compare(CompareOp::Lt, places, ends);
        Piece {
            group,
            top,
            is_own: b.binary(BinaryOp::And, has_started, goes_on),
            end,
        }
    }

    /// A block with zeros in the other rows. They are selected, since a product would keep a NaN.
    fn masked(&self, b: &mut Builder, block: Var) -> Var {
        let is_own = b.broadcast(self.is_own, &b.shape(block), &[0]);
        b.mask(is_own, block)
    }

    fn rows_of(&self, b: &mut Builder, x: Var) -> Var {
        let height = b.shape(self.is_own)[0];
        let block = block(b, x, self.top, height);
        self.masked(b, block)
    }

    /// `total`, with the piece's product added in its place.
    fn add_product(&self, b: &mut Builder, ragged: Ragged, [x, y]: [Var; 2], total: Var) -> Var {
        let left = self.rows_of(b, x);
        if ragged.role == RaggedRole::Weights {
            let right = self.rows_of(b, y);
            let precision = match b.ty(x).dtype {
                DType::Bf16 => Precision::Bf16,
                DType::F16 => Precision::Tf32,
                _ => ragged.precision,
            };
            let factors = [left, right].map(|x| b.widen(x));
            let product = dot(b, factors, [0, 0], precision);
            let product = b.reshape(product, &b.ty(product).with_axis(0, 1).shape);
            return add_block(b, total, self.group, product);
        }
        let weights = block(b, y, self.group, 1);
        let weights = b.reshape(weights, &b.shape(y)[1..]);
        let summed = usize::from(ragged.role == RaggedRole::Input);
        let product = dot(b, [left, weights], [1, summed], ragged.precision);
        let product = self.masked(b, product);
        add_block(b, total, self.top, product)
    }
}

fn dot(b: &mut Builder, factors: [Var; 2], summed: [usize; 2], precision: Precision) -> Var {
    let dot = Dot {
        contract: summed.map(|axis| [axis][..].into()),
        precision,
        ..Dot::default()
    };
    b.emit(Op::Dot(dot.into()), &factors)
}

/// So many entries of the leading axis, from `start` on. A start that is too late is clamped.
fn block(b: &mut Builder, x: Var, start: Var, count: usize) -> Var {
    let mut sizes = b.shape(x);
    sizes[0] = count;
    let axes = [0][..].into();
    let start = b.reshape(start, &[1]);
    b.emit(Op::Gather { axes, sizes }, &[x, start])
}

fn add_block(b: &mut Builder, x: Var, start: Var, block: Var) -> Var {
    let op = Op::Scatter {
        op: ScatterOp::Add,
        axes: [0][..].into(),
    };
    let start = b.reshape(start, &[1]);
    b.emit(op, &[x, start, block])
}
