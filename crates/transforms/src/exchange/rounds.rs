//! Packs a program's transfers into buckets, and places the calls that start them and wait for them.
//!
//! Transfers that do not depend on one another form a round. A round's are packed in the order in
//! which their operands can be ready. Calls keep their order, so all hosts meet in the same one,
//! but XLA runs each call as soon as its operands are there.

use super::pieces::{Piece, pieces};
use super::{Link, Transfer, transfer};
use std::ops::RangeInclusive;
use traxel_ir::{
    Axis, Builder, Collective, DType, Host, HostFunction, Instruction, Op, Program, Result, Type,
    Var, remove_dead_code,
};

/// The bytes at which a bucket is closed. The last bucket cannot overlap with anything, so a round
/// has at least [`FEWEST_BUCKETS`] if these bounds allow it.
const BUCKET_BYTES: RangeInclusive<usize> = 1 << 17..=1 << 20;
const FEWEST_BUCKETS: usize = 8;

/// The instructions that can run once the transfers of all earlier rounds have ended.
#[derive(Default)]
struct Round<'a> {
    local: Vec<&'a Instruction>,
    transfers: Vec<&'a Instruction>,
}

/// Transfers of one kind that one call starts.
struct Bucket<'a> {
    kind: Transfer,
    transfers: Vec<&'a Instruction>,
    bytes: usize,
    /// It sends only this much of its one transfer.
    piece: Option<Piece<'a>>,
}

impl Bucket<'_> {
    fn result_types(&self, program: &Program) -> Vec<Type> {
        let whole = |it: &&Instruction| program.ty(it.results[0]).clone();
        match &self.piece {
            Some(piece) => vec![piece.ty(program)],
            None => self.transfers.iter().map(whole).collect(),
        }
    }
}

pub(super) fn in_rounds(program: &Program, replicas: usize, link: &dyn Link) -> Result<Program> {
    let rewritten = Program::build(program.param_types(), |b, params| {
        let mut values = Values(vec![None; program.var_count()]);
        values.set(program.params(), params.into());
        for round in rounds(program) {
            for instruction in round.local {
                let op = instruction
                    .op
                    .map_programs(|body| in_rounds(body, replicas, link))?;
                b.source = instruction.source.clone();
                let results = b.apply(op, &values.get(&instruction.args));
                values.set(&instruction.results, results);
            }
            send(
                b,
                program,
                &buckets(program, &round.transfers),
                replicas,
                link,
                &mut values,
            );
        }
        Ok(values.get(program.results()))
    })?;
    // A matmul that is sent in pieces is not needed whole.
    Ok(remove_dead_code(&rewritten))
}

/// Each round's transfers are in the order in which they can be ready.
fn rounds(program: &Program) -> Vec<Round<'_>> {
    // For each value: the rounds that it comes after, the longest chain of ops that leads to it,
    // and the first instruction that uses it.
    let mut round_of = vec![0; program.var_count()];
    let mut depth_of = vec![0; program.var_count()];
    let mut first_use = vec![usize::MAX; program.var_count()];
    let mut last_effect = 0;
    let mut rounds = Vec::<Round>::new();
    for (number, instruction) in program.instructions().iter().enumerate() {
        let mut round = 0;
        let mut depth = 0;
        for arg in &instruction.args {
            round = round.max(round_of[arg.index()]);
            depth = depth.max(depth_of[arg.index()]);
            first_use[arg.index()] = first_use[arg.index()].min(number);
        }
        if instruction.op.has_effects() {
            round = round.max(last_effect);
            last_effect = round;
        }
        let is_sent = transfer(&instruction.op).is_some();
        for result in &instruction.results {
            round_of[result.index()] = round + usize::from(is_sent);
            depth_of[result.index()] = depth + 1;
        }
        rounds.resize_with(rounds.len().max(round + 1), Round::default);
        let Round { local, transfers } = &mut rounds[round];
        if is_sent { transfers } else { local }.push(instruction);
    }
    for round in &mut rounds {
        round.transfers.sort_by_key(|instruction| {
            let result = instruction.results[0].index();
            (
                transfer(&instruction.op),
                depth_of[result],
                first_use[result],
            )
        });
    }
    rounds
}

/// What stands for each value of the old program.
struct Values(Vec<Option<Var>>);

impl Values {
    fn get(&self, old: &[Var]) -> Vec<Var> {
        let new = |var: &Var| self.0[var.index()].expect("a round follows those that it needs");
        old.iter().map(new).collect()
    }

    fn set(&mut self, old: &[Var], new: Vec<Var>) {
        for (old, new) in old.iter().zip(new) {
            self.0[old.index()] = Some(new);
        }
    }
}

/// The size of what a transfer sends.
pub(super) fn bytes(program: &Program, transfer: &Instruction) -> usize {
    program
        .ty(transfer.args[0])
        .bytes()
        .unwrap_or(*BUCKET_BYTES.end())
}

fn buckets<'a>(program: &'a Program, transfers: &[&'a Instruction]) -> Vec<Bucket<'a>> {
    let total = transfers
        .iter()
        .map(|it| bytes(program, it))
        .fold(0, usize::saturating_add);
    let limit = (total / FEWEST_BUCKETS).clamp(*BUCKET_BYTES.start(), *BUCKET_BYTES.end());
    let mut buckets = Vec::<Bucket>::new();
    for &instruction in transfers {
        let Some(kind) = transfer(&instruction.op) else {
            continue;
        };
        if let Some(pieces) = pieces(program, instruction, total) {
            buckets.extend(pieces.into_iter().map(|piece| Bucket {
                kind,
                transfers: vec![instruction],
                bytes: limit,
                piece: Some(piece),
            }));
            continue;
        }
        let open = buckets.pop_if(|open| open.kind == kind && open.bytes < limit);
        let mut bucket = open.unwrap_or(Bucket {
            kind,
            transfers: Vec::new(),
            bytes: 0,
            piece: None,
        });
        bucket.transfers.push(instruction);
        bucket.bytes = bucket.bytes.saturating_add(bytes(program, instruction));
        buckets.push(bucket);
    }
    buckets
}

/// Starts all the buckets, and then waits for them.
fn send(
    b: &mut Builder,
    program: &Program,
    buckets: &[Bucket],
    replicas: usize,
    link: &dyn Link,
    values: &mut Values,
) {
    let mut started = None;
    for bucket in buckets {
        let operands = match &bucket.piece {
            Some(piece) => {
                b.source = piece.matmul.source.clone();
                vec![piece.compute(b, &values.get(&piece.matmul.args), started)]
            }
            None => values.get(&Vec::from_iter(
                bucket.transfers.iter().map(|it| it.args[0]),
            )),
        };
        b.source = bucket.transfers[0].source.clone();
        let zero = Type::new(DType::I32, &[1]);
        let start = host_op("start_transfer", link.start(bucket.kind), vec![zero]);
        started = Some(call(b, start, &operands, replicas)[0]);
    }
    // A wait holds one of XLA's threads, and so does a collective among replicas. There are not
    // enough threads for both at once.
    let awaited_at_once = if replicas == 1 { 1 } else { usize::MAX };
    let mut received = Vec::new();
    for together in buckets.chunks(awaited_at_once) {
        let counts = together.iter().map(|it| (it.kind, it.transfers.len()));
        let types = together.iter().flat_map(|it| it.result_types(program));
        let finish = host_op(
            "finish_transfer",
            link.finish(counts.collect()),
            types.collect(),
        );
        let transfers = together.iter().flat_map(|bucket| &bucket.transfers);
        let results = transfers.map(|it| it.results[0]);
        received.extend(results.zip(call(b, finish, &[], replicas)));
    }
    for parts in received.chunk_by(|left, right| left.0 == right.0) {
        let whole = match parts {
            [(_, whole)] => *whole,
            _ => b.concat(&Vec::from_iter(parts.iter().map(|part| part.1)), 0),
        };
        values.set(&[parts[0].0], vec![whole]);
    }
}

fn host_op(name: &'static str, function: HostFunction, results: Vec<Type>) -> Op {
    Op::Host(Host {
        name,
        function,
        results,
        is_ordered: true,
    })
}

/// Applies `op` to the replica's number and `args`.
fn call(b: &mut Builder, op: Op, args: &[Var], replicas: usize) -> Vec<Var> {
    let replica = if replicas == 1 {
        b.scalar(DType::I32, 0)
    } else {
        let axis = Axis::Replicas {
            stride: 1,
            size: replicas,
        };
        b.emit(
            Op::Collective {
                op: Collective::Index,
                axis,
            },
            &[],
        )
    };
    b.apply(op, &[&[replica], args].concat())
}
