//! Calls of a GPU's libraries, on one device and on a mesh.

use super::Emitter;
use crate::hlo::{Attribute, Id, Shape};
use traxel_ir::{DType, Dims, Library, Result, Type};

/// The call that the runtime helps XLA's partitioner to cut up, along its arrays' first two axes.
const BY_BLOCKS: &str = "traxel_by_blocks";

impl Emitter {
    pub(super) fn library(
        &mut self,
        target: &'static str,
        library: &Library,
        args: &[Id],
    ) -> Result<Vec<Id>> {
        if !self.forms.contains(&library.form) {
            self.forms.push(library.form);
        }
        let operands = Vec::from_iter(args.iter().map(|&x| self.ty(x)));
        let results = library.finish.param_types();
        let (shapes, call) = if self.options.partitioning.is_some() {
            let config = Some(for_one_device(target, library, &operands, &results));
            let operands = operands.into_iter().map(Shape::from).collect();
            let call = Attribute::Call {
                target: BY_BLOCKS,
                operands,
                has_effect: false,
                config,
            };
            (results.into_iter().map(Shape::from).collect(), call)
        } else {
            let config = configured(library, |axis| operands[0].shape[axis].to_string());
            let operands = laid_out(operands, &library.operands);
            let call = Attribute::Call {
                target,
                operands,
                has_effect: false,
                config,
            };
            (laid_out(results, &library.results), call)
        };
        let call = self.add("custom-call", Shape::Tuple(shapes), args, [call]);
        let element = |(at, ty): (usize, Type)| {
            self.add(
                "get-tuple-element",
                ty,
                &[call],
                [Attribute::TupleIndex(at)],
            )
        };
        let own = Vec::from_iter(
            library
                .finish
                .param_types()
                .into_iter()
                .enumerate()
                .map(element),
        );
        self.inline(&library.finish, &own)
    }
}

fn laid_out(types: Vec<Type>, orders: &[Dims]) -> Vec<Shape> {
    types
        .into_iter()
        .zip(orders)
        .map(|(ty, order)| Shape::LaidOut(ty, order.clone()))
        .collect()
}

fn configured(library: &Library, size: impl Fn(usize) -> String) -> Option<String> {
    Some(
        library
            .config
            .as_ref()?
            .replace("$0", &size(0))
            .replace("$1", &size(1)),
    )
}

/// A device's part of the call, in StableHLO, which is what the partitioner takes. `$0(n)` and
/// `$1(n)` stand for its part of `n` along each of the first two axes.
fn for_one_device(target: &str, library: &Library, operands: &[Type], results: &[Type]) -> String {
    let part = |axis: usize, size: usize| format!("${axis}({size})");
    // An operand of size 1 is repeated. A result of size 1 would have to be added up, so it forbids
    // a cut.
    let tensor = |ty: &Type, least: usize| {
        let sizes = ty.shape.iter().enumerate().map(|(axis, &size)| match axis {
            0 | 1 if size >= least => part(axis, size) + "x",
            _ => format!("{size}x"),
        });
        let element = if ty.dtype == DType::U8 {
            "ui8".to_owned()
        } else {
            ty.dtype.to_string()
        };
        format!("tensor<{}{element}>", String::from_iter(sizes))
    };
    let layouts = |orders: &[Dims]| {
        let layout = |it: &Dims| format!("dense<{:?}> : tensor<{}xindex>", &it[..], it.len());
        list(orders.iter().map(layout))
    };
    let taken = Vec::from_iter(operands.iter().map(|ty| tensor(ty, 2)));
    let parameters = list(
        taken
            .iter()
            .enumerate()
            .map(|(at, ty)| format!("%x{at}: {ty}")),
    );
    let arguments = list((0..taken.len()).map(|at| format!("%x{at}")));
    let taken = list(taken);
    let count = results.len();
    let given = list(results.iter().map(|ty| tensor(ty, 1)));
    let returned = list((0..count).map(|at| format!("%y#{at}")));

    let config = configured(library, |axis| part(axis, operands[0].shape[axis]));
    let attributes = format!(
        "api_version = 2 : i32, backend_config = {:?}, operand_layouts = [{}], result_layouts = \
         [{}]",
        config.unwrap_or_default(),
        layouts(&library.operands),
        layouts(&library.results),
    );
    // The target's own `$` would be taken for a size.
    let target = target.replace('$', "\\24");
    format!(
        "func.func @main({parameters}) -> ({given}) {{ %y:{count} = stablehlo.custom_call \
         @\"{target}\"({arguments}) {{{attributes}}} : ({taken}) -> ({given}) return {returned} : \
         {given} }}"
    )
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
