//! Attention in 16 bits and its gradient, as the calls that XLA hands to cuDNN.

use super::Site;
use super::attention::{band_of, is_worth_a_kernel, within};
use traxel_ir::{Call, CallKind, DType, Op, Type, Var};

/// The largest head that cuDNN takes on every GPU from the A100 on.
const LARGEST_HEAD: usize = 128;

pub(super) fn attention(site: &mut Site) -> Option<Vec<Var>> {
    // The operands in cuDNN's order, and each of its products with the axes that it contracts.
    let (name, order, products): (_, &[usize], &[_]) = match site.kind()? {
        CallKind::Attention => {
            ("__cudnn$fmhaSoftmax", &[0, 1, 2], &[("bmm1", [3, 3]), ("bmm2", [3, 2])])
        }
        CallKind::AttentionTangent { transposed: true } => (
            "__cudnn$fmhaSoftmaxBackward",
            &[0, 1, 2, 5, 6, 4],
            &[
                ("bmm1_grad_gemm1", [2, 2]),
                ("bmm1_grad_gemm2", [3, 2]),
                ("bmm2_grad_gemm1", [2, 2]),
                ("bmm2_grad_gemm2", [3, 3]),
            ],
        ),
        _ => return None,
    };
    let (b, mut args) = (&mut *site.b, site.args.to_vec());
    let (dtype, shape, of_values) = (b.ty(args[0]).dtype, b.shape(args[0]), b.shape(args[2]));
    let ([batch @ .., queries, size], [.., keys, value_size]) = (&shape[..], &of_values[..]) else {
        return None;
    };
    let suits = size == value_size && size.is_multiple_of(8) && *size <= LARGEST_HEAD;
    (suits && dtype.size() == 2 && is_worth_a_kernel(*queries, *keys)).then_some(())?;
    let (band @ [first, last], None) = band_of(b, args[3]) else { return None };
    let mask = match last {
        _ if first > 1 - *queries as isize => return None,
        0 if queries == keys => "CAUSAL",
        _ if last >= *keys as isize - 1 => "NO_MASK",
        _ => return None,
    };
    let all = b.full(&Type::new(DType::Bool, &b.shape(args[3])), 1);
    args[3] = within(b, band, all);

    // cuDNN has two leading axes. The body goes back to ours.
    let heads = batch.last().copied().unwrap_or(1);
    let leading = [batch.iter().product::<usize>() / heads, heads];
    let folded = |shape: &[usize]| [&leading, &shape[batch.len()..]].concat();
    let mut inputs = Vec::new();
    for &at in order {
        let shape = b.shape(args[at]);
        inputs.push(b.reshape(args[at], &folded(&shape)));
        args[at] = b.reshape(inputs[inputs.len() - 1], &shape);
    }
    let results = b.apply(site.op.clone(), &args);
    let outputs: Vec<_> = results.iter().map(|&y| b.reshape(y, &folded(&b.shape(y)))).collect();

    let product = |(name, [left, right]): &(&str, [usize; 2])| {
        format!(
            r#""{name}_dot_dimension_numbers":{{"lhs_contracting_dimensions":[{left}],"rhs_contracting_dimensions":[{right}],"lhs_batch_dimensions":[0,1],"rhs_batch_dimensions":[0,1]}}"#
        )
    };
    let fields = [
        r#""algorithm":{"math_type":"TENSOR_OP_MATH","tuning_knobs":{"17":1,"24":0},"is_cudnn_frontend":true,"workspace_size":0}"#.into(),
        format!(r#""fmha_scale":{},"mask_type":"{mask}""#, (*size as f64).sqrt().recip()),
        r#""is_flash_attention":true,"max_seg_per_batch":1"#.into(),
        format!(
            r#""intermediate_tensor_shape":{{"element_type":"{}","dimensions":{:?},"layout":{{"minor_to_major":[3,2,1,0]}},"is_dynamic_dimension":{:?}}}"#,
            dtype.to_string().to_uppercase(),
            [leading[0], heads, *queries, *keys],
            [false; 4],
        ),
    ];
    let fields: Vec<_> = fields.into_iter().chain(products.iter().map(product)).collect();
    let config = format!(r#"{{"cudnn_fmha_backend_config":{{{}}}}}"#, fields.join(","));
    let (kind, body) = (CallKind::Library(config.into()), b.extract(&inputs, &outputs).into());
    let outputs = b.apply(Op::Call(Call { name, kind, body }), &inputs);
    Some(outputs.into_iter().zip(results).map(|(y, like)| b.reshape(y, &b.shape(like))).collect())
}
