//! The instances that run a program in step, and what collectives pass between them.

use super::PerInstance;
use super::array::{row, stack};
use super::products::fold;
use crate::{Axis, Collective, DType, Error, Literal, Pmap, ReduceOp, Result, Scalar, Type};

/// The instances that have reached the same instruction.
pub(super) struct Instances {
    replicas: usize,
    /// The enclosing maps, outermost first.
    maps: Vec<Pmap>,
    /// Each instance's replica and index along every map, in ascending order.
    places: Vec<Vec<usize>>,
}

impl Instances {
    pub(super) fn replicas(count: usize) -> Instances {
        Instances {
            replicas: count,
            maps: Vec::new(),
            places: (0..count).map(|r| vec![r]).collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    /// The instances with these ascending numbers: those that take one way through a branch.
    pub(super) fn subset(&self, members: &[usize]) -> Instances {
        let places = members.iter().map(|&i| self.places[i].clone()).collect();
        Instances {
            maps: self.maps.clone(),
            places,
            ..*self
        }
    }

    /// Each instance split into those of `pmap`.
    pub(super) fn mapped(&self, pmap: &Pmap) -> Instances {
        let split = |place| (0..pmap.size).map(move |i| [place, &[i][..]].concat());
        Instances {
            replicas: self.replicas,
            maps: self.maps.iter().chain([pmap]).cloned().collect(),
            places: self
                .places
                .iter()
                .map(Vec::as_slice)
                .flat_map(split)
                .collect(),
        }
    }

    /// The map that `axis` lies along, and the distance between its instances there.
    fn locate(&self, axis: &Axis) -> Result<(usize, usize)> {
        match axis {
            Axis::Named { name, size } => {
                let bindings = (1..)
                    .zip(&self.maps)
                    .filter_map(|(level, map)| Some((level, map.digit(name)?)));
                let Some((level, (stride, actual))) = bindings.last() else {
                    return Err(
                        Error::mismatch(format!("the axis name {name:?} is unbound"))
                            .help("give that name to an enclosing pmap or vmap"),
                    );
                };
                if actual != *size {
                    let title = format!("the axis {name:?} has size {actual}, not {size}");
                    return Err(Error::mismatch(title));
                }
                Ok((level, stride))
            }
            Axis::Hosts { .. } => Err(Error::unsupported("the interpreter has no other hosts")),
            Axis::Replicas { stride, size } => {
                let count = self.replicas;
                if count.checked_rem(stride.saturating_mul(*size)) != Some(0) {
                    return Err(Error::mismatch(format!(
                        "{count} replicas do not divide into groups of {size} that are {stride} \
                         apart"
                    )));
                }
                Ok((0, *stride))
            }
        }
    }

    pub(super) fn collective(
        &self,
        op: &Collective,
        axis: &Axis,
        args: &PerInstance,
        ty: &Type,
    ) -> Result<PerInstance> {
        let (level, stride) = self.locate(axis)?;
        let result = |place: &Vec<usize>| {
            let me = place[level] / stride % axis.size();
            let operand_of = |j: usize| {
                let mut peer = place.clone();
                peer[level] = place[level] - me * stride + j * stride;
                let found = self.places.binary_search(&peer).map_err(|_| {
                    Error::unsupported(format!("only some instances reach this {}", op.name()))
                        .help("make the enclosing cond or while_loop decide alike on all of them")
                })?;
                Ok(args[found][0].clone())
            };
            let all = || (0..axis.size()).map(operand_of).collect::<Result<Vec<_>>>();
            let my_rows = || all().map(|all| all.iter().map(|x| row(x, me)).collect::<Vec<_>>());
            Ok(vec![match op {
                Collective::Index => Literal::scalar(DType::I32, me),
                Collective::Reduce(op) => combine(*op, &all()?, ty),
                Collective::Gather => stack(&all()?, ty),
                Collective::ReduceScatter => combine(ReduceOp::Sum, &my_rows()?, ty),
                Collective::AllToAll => stack(&my_rows()?, ty),
                Collective::Permute(pairs) => match pairs.iter().find(|pair| pair.1 == me) {
                    Some(&(from, _)) => operand_of(from)?,
                    None => Literal::from_scalars(ty.clone(), vec![Scalar::Int(0); ty.count()]),
                },
            }])
        };
        self.places.iter().map(result).collect()
    }
}

fn combine(op: ReduceOp, parts: &[Literal], ty: &Type) -> Literal {
    let total = |i| fold(op, ty.dtype, parts.iter().map(|part| part.get(i)));
    Literal::from_scalars(ty.clone(), (0..ty.count()).map(total))
}
