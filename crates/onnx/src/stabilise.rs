//! Finds `Log(ReduceSum(Exp(x)))`, which as written overflows or loses its digits, and makes it one
//! op that does neither.

use crate::graph::{Attribute, Id, Node};
use crate::ops;
use std::collections::HashMap;

/// Rewrites each such `Log`. The other two nodes stay, for whatever else uses them.
pub fn stabilise(nodes: &mut [Node]) {
    let Ok(whole) = ops::find("", "ReduceLogSumExp") else {
        return;
    };
    let mut makers: HashMap<Id, usize> = HashMap::new();
    for position in 0..nodes.len() {
        let (earlier, [node, ..]) = nodes.split_at_mut(position) else {
            return;
        };
        let operand_from = |user: &Node, op: &str| {
            let maker = &earlier[*makers.get(user.inputs.first()?.as_ref()?)?];
            (maker.op.name == op).then_some(maker)
        };
        if node.op.name == "Log"
            && let Some(sum) = operand_from(node, "ReduceSum")
            && let Some(&x) = operand_from(sum, "Exp").and_then(|it| it.inputs.first())
        {
            node.op = whole;
            node.inputs = [&[x], &sum.inputs[1..]].concat();
            for (name, attribute) in &sum.attributes {
                if let Attribute::Plain(plain) = attribute {
                    node.attributes
                        .push((name, Attribute::Plain(plain.clone())));
                }
            }
        }
        makers.extend(node.outputs.iter().flatten().map(|&id| (id, position)));
    }
}
