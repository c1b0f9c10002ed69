//! Collectives over hosts as calls from the program, for a platform that has none of its own
//! between processes.
//!
//! Those that do not depend on one another form a round. A round's are packed into buckets, in the
//! order in which their operands can be ready. Each bucket has one call that starts it and one that
//! waits for it. Calls keep their order, so all hosts meet in the same one, but XLA runs each as
//! soon as its operands are there.

use traxel_ir::{
    Axis, Builder, Collective, DType, Host, HostFunction, Instruction, Op, Program, Range,
    ReduceOp, Result, Type, Var,
};

/// A bucket is closed once it has this many bytes. The last one cannot overlap with anything, so
/// they are small.
const BUCKET: usize = 1 << 20;

/// What the hosts do with a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transfer {
    /// [`Collective::Gather`], of any types.
    Gather,
    /// [`Collective::ReduceScatter`], of `f32`.
    SumScatter,
    /// The sum, of `f32`.
    Sum,
}

/// How a program reaches the other hosts. The first operand of each function is the replica's
/// number, and a replica talks only to its like.
pub trait Link {
    /// This host's place among them.
    fn rank(&self) -> usize;
    /// Starts to send its other operands. Its result is a `bool[]` with no meaning.
    fn start(&self, transfer: Transfer) -> HostFunction;
    /// Waits for the replica's oldest transfers, one for each count, and gives so many results of
    /// each.
    fn finish(&self, transfers: Vec<(Transfer, usize)>) -> HostFunction;
}

/// The number of hosts that a program's collectives span, if it has any such.
pub fn hosts_in(program: &Program) -> Option<usize> {
    program.find(&|op| {
        let Op::Collective {
            axis: Axis::Hosts { size },
            ..
        } = op
        else {
            return None;
        };
        Some(*size)
    })
}

/// One replica's `program`, with no [`Axis::Hosts`]. A host that is alone needs no link.
pub fn exchange(program: &Program, replicas: usize, link: Option<&dyn Link>) -> Result<Program> {
    let program = program.rewrite(&mut |b, op, args| {
        let Op::Collective {
            op,
            axis: axis @ Axis::Hosts { .. },
        } = op
        else {
            return Ok(None);
        };
        Ok(Some(vec![by_transfers(
            b,
            op,
            axis,
            args,
            link.map_or(0, Link::rank),
        )]))
    })?;
    match link {
        Some(link) => in_rounds(&program, replicas, link),
        None => Ok(program),
    }
}

/// Any collective, by those that are a [`Transfer`].
fn by_transfers(b: &mut Builder, op: &Collective, axis: &Axis, args: &[Var], rank: usize) -> Var {
    let across = |b: &mut Builder, op, x| {
        b.emit(
            Op::Collective {
                op,
                axis: axis.clone(),
            },
            &[x],
        )
    };
    let all = |b: &mut Builder| match axis.size() {
        1 => b.repeat(args[0], 0, 1),
        _ => across(b, Collective::Gather, args[0]),
    };
    let row = |b: &mut Builder, x, along, index: usize| {
        let row = b.slice_axis(
            x,
            along,
            Range {
                start: index,
                end: index + 1,
                step: 1,
            },
        );
        b.reshape(row, &b.ty(x).without_axis(along).shape)
    };
    let adds = |b: &Builder| axis.size() > 1 && b.ty(args[0]).dtype.widened() == DType::F32;
    match op {
        Collective::Index => b.scalar(DType::I32, rank),
        Collective::Reduce(ReduceOp::Sum) | Collective::ReduceScatter if adds(b) => {
            let wide = b.widen(args[0]);
            let sum = across(b, op.clone(), wide);
            b.convert(sum, b.ty(args[0]).dtype)
        }
        Collective::Gather => all(b),
        Collective::Reduce(op) => {
            let all = all(b);
            b.reduce(*op, all, &[0])
        }
        Collective::AllToAll | Collective::ReduceScatter => {
            let all = all(b);
            let own = row(b, all, 1, rank);
            if *op == Collective::AllToAll {
                own
            } else {
                b.reduce(ReduceOp::Sum, own, &[0])
            }
        }
        Collective::Permute(pairs) => {
            let source = pairs
                .iter()
                .find(|pair| pair.1 == rank)
                .map_or(axis.size(), |pair| pair.0);
            let all = all(b);
            let zeros = b.full(&b.ty(args[0]).with_axis(0, 1), 0);
            let all = b.concat(&[all, zeros], 0);
            row(b, all, 0, source)
        }
    }
}

fn transfer(op: &Op) -> Option<Transfer> {
    let Op::Collective {
        op,
        axis: Axis::Hosts { .. },
    } = op
    else {
        return None;
    };
    Some(match op {
        Collective::Gather => Transfer::Gather,
        Collective::ReduceScatter => Transfer::SumScatter,
        _ => Transfer::Sum,
    })
}

fn in_rounds(program: &Program, replicas: usize, link: &dyn Link) -> Result<Program> {
    // For each value, the rounds that it comes after, and the longest chain of ops that leads to
    // it.
    let mut marks = vec![(0, 0); program.var_count()];
    let mut last_effect = 0;
    let mut first_use = vec![usize::MAX; program.var_count()];
    let mut rounds = Vec::<[Vec<_>; 2]>::new();
    for (number, it) in program.instructions().iter().enumerate() {
        let later = |(a, b): (usize, usize), x: &Var| {
            (a.max(marks[x.index()].0), b.max(marks[x.index()].1))
        };
        let (mut round, depth) = it.args.iter().fold((0, 0), later);
        if it.op.has_effects() {
            round = round.max(last_effect);
            last_effect = round;
        }
        let is_sent = usize::from(transfer(&it.op).is_some());
        it.args
            .iter()
            .for_each(|x| first_use[x.index()] = first_use[x.index()].min(number));
        it.results
            .iter()
            .for_each(|y| marks[y.index()] = (round + is_sent, depth + 1));
        rounds.resize_with(rounds.len().max(round + 1), Default::default);
        rounds[round][is_sent].push(it);
    }
    Program::build(program.param_types(), |b, params| {
        let mut values = Values(vec![None; program.var_count()]);
        values.set(program.params(), params.into());
        for [own, mut sent] in rounds {
            for it in own {
                let op = it.op.map_programs(|body| in_rounds(body, replicas, link))?;
                b.source = it.source.clone();
                values.set(&it.results, b.apply(op, &values.get(&it.args)));
            }
            let y = |it: &Instruction| it.results[0].index();
            sent.sort_by_key(|it| (transfer(&it.op), marks[y(it)].1, first_use[y(it)]));
            send(
                b,
                program,
                &buckets(program, &sent),
                (replicas, link),
                &mut values,
            );
        }
        Ok(values.get(program.results()))
    })
}

/// What stands for each value of the old program.
struct Values(Vec<Option<Var>>);

impl Values {
    fn get(&self, old: &[Var]) -> Vec<Var> {
        old.iter()
            .map(|x| self.0[x.index()].expect("a round follows those that it needs"))
            .collect()
    }

    fn set(&mut self, old: &[Var], new: Vec<Var>) {
        old.iter()
            .zip(new)
            .for_each(|(old, new)| self.0[old.index()] = Some(new));
    }
}

/// A transfer, and its collectives.
type Bucket<'a> = (Transfer, Vec<&'a Instruction>);

fn buckets<'a>(program: &Program, sent: &[&'a Instruction]) -> Vec<Bucket<'a>> {
    let mut buckets = Vec::<Bucket>::new();
    let mut bytes = 0;
    for (it, kind) in sent.iter().filter_map(|it| Some((*it, transfer(&it.op)?))) {
        let size = program.ty(it.args[0]).bytes().unwrap_or(BUCKET);
        match buckets
            .last_mut()
            .filter(|open| open.0 == kind && bytes < BUCKET)
        {
            Some(open) => open.1.push(it),
            None => {
                buckets.push((kind, vec![it]));
                bytes = 0;
            }
        }
        bytes += size;
    }
    buckets
}

fn send(
    b: &mut Builder,
    program: &Program,
    buckets: &[Bucket],
    (replicas, link): (usize, &dyn Link),
    values: &mut Values,
) {
    let call = |b: &mut Builder, name, function, args: &[Var], results| {
        let axis = Axis::Replicas {
            stride: 1,
            size: replicas,
        };
        let replica = match replicas {
            1 => b.scalar(DType::I32, 0),
            _ => b.emit(
                Op::Collective {
                    op: Collective::Index,
                    axis,
                },
                &[],
            ),
        };
        let op = Op::Host(Host {
            name,
            function,
            results,
            is_ordered: true,
        });
        b.apply(op, &[&[replica], args].concat())
    };
    for (kind, all) in buckets {
        b.source = all[0].source.clone();
        let args = values.get(&Vec::from_iter(all.iter().map(|it| it.args[0])));
        call(
            b,
            "start_transfer",
            link.start(*kind),
            &args,
            vec![Type::scalar(DType::Bool)],
        );
    }
    // A wait holds one of XLA's threads, and so does a collective among replicas. There are not
    // enough for both at once.
    for together in buckets.chunks(if replicas == 1 { 1 } else { usize::MAX }) {
        let results = Vec::from_iter(together.iter().flat_map(|it| &it.1).map(|it| it.results[0]));
        let function = link.finish(
            together
                .iter()
                .map(|(kind, all)| (*kind, all.len()))
                .collect(),
        );
        values.set(
            &results,
            call(b, "finish_transfer", function, &[], program.types(&results)),
        );
    }
}
