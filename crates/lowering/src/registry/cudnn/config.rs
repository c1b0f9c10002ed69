//! XLA's `CudnnfMHABackendConfig`, as JSON.

use super::{Mask, Sizes};
use traxel_ir::{Form, MaskKind};

/// Each product, and the axes of its two operands that it contracts.
type Product = (&'static str, [usize; 2]);

const FORWARD: &[Product] = &[("bmm1", [3, 3]), ("bmm2", [3, 2])];
const BACKWARD: &[Product] = &[
    ("bmm1_grad_gemm1", [2, 2]),
    ("bmm1_grad_gemm2", [3, 2]),
    ("bmm2_grad_gemm1", [2, 2]),
    ("bmm2_grad_gemm2", [3, 3]),
];

const ALGORITHM: &str = concat!(
    r#""algorithm":{"math_type":"TENSOR_OP_MATH","tuning_knobs":{"17":1,"24":0},"#,
    r#""is_cudnn_frontend":true,"workspace_size":0}"#,
);

pub(super) fn of(form: Form, sizes: &Sizes, mask: &Mask) -> String {
    let Form::Attention {
        dtype, gradient, ..
    } = form
    else {
        unreachable!("cuDNN has no other form")
    };
    let mask_type = match (mask.kind, mask.kind.is_causal()) {
        (MaskKind::Padding { .. }, true) => "PADDING_CAUSAL",
        (MaskKind::Padding { .. }, false) => "PADDING",
        (_, true) => "CAUSAL",
        (_, false) => "NO_MASK",
    };
    let scores = [
        format!(r#""element_type":"{}""#, dtype.to_string().to_uppercase()),
        format!(r#""dimensions":[$0,$1,{},{}]"#, sizes.queries, sizes.keys),
        r#""layout":{"minor_to_major":[3,2,1,0]}"#.into(),
        r#""is_dynamic_dimension":[false,false,false,false]"#.into(),
    ];
    let mut fields = vec![
        ALGORITHM.into(),
        format!(r#""fmha_scale":{}"#, sizes.scale),
        format!(r#""mask_type":"{mask_type}""#),
        format!(r#""sliding_window_length":{}"#, mask.window),
        r#""is_flash_attention":true"#.into(),
        r#""max_seg_per_batch":1"#.into(),
        format!(r#""intermediate_tensor_shape":{{{}}}"#, scores.join(",")),
    ];
    for (name, [left, right]) in if gradient { BACKWARD } else { FORWARD } {
        let contracted = format!(
            r#""lhs_contracting_dimensions":[{left}],"rhs_contracting_dimensions":[{right}]"#
        );
        let batch = r#""lhs_batch_dimensions":[0,1],"rhs_batch_dimensions":[0,1]"#;
        fields.push(format!(
            r#""{name}_dot_dimension_numbers":{{{contracted},{batch}}}"#
        ));
    }
    format!(
        r#"{{"cudnn_fmha_backend_config":{{{}}}}}"#,
        fields.join(",")
    )
}
