"""The small models of tests/train/onnx.

CASES covers each family of ops, and what ONNX's own suite leaves out: older opsets, functions,
loops, and ONNX Runtime's fused ops.
"""

import numpy as np
from notation import Case, real, whole
from onnx import TensorProto
from onnx.helper import make_tensor

__all__ = ["CASES", "REFUSED", "USED_BY_TESTS", "Case"]

IMAGE = real(2, 4, 5, 6)
TOKENS = real(2, 16, 8)
PADDING = (np.arange(16) < [[16], [11]]).astype(np.int32)
ANGLES = {"cos": np.cos(real(32, 2)), "sin": np.sin(real(32, 2))}

STANDARD = {
    "elementwise": Case(
        """y0 = Pow(x, $2.0)  a = Abs(x)  y1 = Pow(a, $0.3)  y2 = Clip(x, , $0.5)
        y3 = Div(i, j)  y4 = Mod(i, j)  y5 = Mod<fmod = 1>(x, $0.7)  y6 = Gelu(x)
        y7 = Gelu<approximate = "tanh">(x)  y8 = HardSigmoid<alpha = 0.3>(x)  y9 = Selu(x)
        y10 = PRelu(x, slope)  y11 = Mean(x, a, x)  y12 = Cast<to = 3>(x)  y13 = CastLike(i, x)
        y14 = Shrink<bias = 0.1>(x)  y15 = Celu<alpha = 2.0>(x)  y16 = Pow(i, $2)
        y17 = Round(x)  y18 = IsInf<detect_negative = 0>(x)  y19 = LeakyRelu(x)""",
        {"x": real(3, 4), "i": whole(20, 6) - 10, "j": np.array([3, -3, 2, -2, 7, 1])},
        {"slope": real(4)},
    ),
    "shapes": Case(
        """s = Shape(x)  n = Gather(s, $0)  first = Unsqueeze(n, $[0])
        flat = Concat<axis = 0>(first, $[-1])  y0 = Reshape(x, flat)  y1 = Range($1, n, $1)
        y2 = ConstantOfShape<value = float[1] {2}>(s)  y3 = Expand(x, $[3, 1, 1, 1, 1])
        y4 = Slice(x, $[-1, -99], $[-9223372036854775807, -99], $[3, 2], $[-2, -1])
        y5, y6 = Split<axis = 2, num_outputs = 2>(x)  y7 = Pad(x, $[1, -1, 2, 0], $3.0, $[2, 3])
        y8 = Pad<mode = "reflect">(x, $[0, 0, 1, 2, 0, 0, 2, 1])  y9 = Trilu<upper = 0>(x, $1)
        y10 = DepthToSpace<blocksize = 2, mode = "CRD">(x)  y11 = Flatten<axis = -1>(x)
        y12 = CenterCropPad<axes = [2, 3]>(x, $[8, 3])  y13 = Tile(y1, $[2])
        odd = Mod(s, $2)  y14 = NonZero(odd)  y15 = Reshape(x, $[0, 0, -1])""",
        {"x": IMAGE},
        symbolic=True,
    ),
    "static_input": Case("y = Reshape(x, shape)", {"x": real(2, 6), "shape": np.array([3, 4])}),
    "opset_11": Case(
        """y0 = Softmax(x)  y1 = Unsqueeze<axes = [0, -1]>(x)  y2 = ReduceSum<axes = [1]>(x)
        y3, y4 = Split<axis = 1, split = [1, 3]>(x)  y5 = Squeeze<axes = [1]>(y3)
        y6 = ReduceMean<axes = [-1], keepdims = 0>(x)  y7 = LogSoftmax<axis = 2>(x)
        y8 = Resize(x, $[], $[1.0, 1.0, 2.0, 0.5])""",
        {"x": IMAGE},
        opset=11,
    ),
    "indexing": Case(
        """y0 = Gather<axis = 1>(x, i)  y1 = GatherElements<axis = 1>(x, i)  y2 = GatherND(x, i)
        y3 = ScatterElements<axis = 1, reduction = "add">(x, i, u)  y4 = ScatterND(x, rows, v)
        y5 = OneHot<axis = 0>(i, $5, $[2.0, 3.0])  y6 = GatherND<batch_dims = 1>(v, rows)
        y7 = ReverseSequence<batch_axis = 0, time_axis = 1>(x, $[1, 4, 3])""",
        {
            "x": real(3, 4),
            "i": np.array([[0, -1], [2, 2]]),
            "u": real(2, 2),
            "rows": np.array([[2], [0]]),
            "v": real(2, 4),
        },
    ),
    "reductions": Case(
        """y0 = ReduceL2(x, $[1, -1])  y1 = ReduceLogSumExp<keepdims = 0>(x)
        y2 = ArgMax<axis = 2, select_last_index = 1>(x)  y3 = Hardmax<axis = 1>(x)
        y4 = CumSum<exclusive = 1, reverse = 1>(x, $3)
        y5, y6 = TopK<axis = 2, largest = 0>(x, $[2])
        y7 = ReduceSum<noop_with_empty_axes = 1>(x)  y8 = Einsum<equation = "bchw,bdhw->bcd">(x, x)
        y9 = Gemm<alpha = 0.5, beta = 2.0, transA = 1>(m, m, $[1.0, 2.0, 3.0])
        y10 = SoftmaxCrossEntropyLoss<ignore_index = 1>(m, $[0, 1, 2, 2], $[1.0, 2.0, 0.5])""",
        {"x": IMAGE, "m": real(4, 3)},
    ),
    "margins": Case(
        """y0 = Pad(x, $[0, -4, 0, 2], $7.0)  y1 = Pad<mode = "edge">(x, $[0, -1, 0, 2])""",
        {"x": real(2, 5)},
    ),
    "corners": Case(
        """least, y0 = TopK<largest = 0>(holes, $[2])  y1 = Cast<to = 2>(large)
        total = ReduceSum<keepdims = 0>(large)  y2 = Clip(total, $[0.0], $[1.0])
        far = Range($9007199254740993, $9007199254740996, $1)  y3 = Sub(far, $9007199254740990)
        y4 = LRN<size = 99, alpha = 20.0>(x)  y5 = com.microsoft.FusedConv(x, kernel)
        y6, y7, y8 = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            q, q, q, , , , past, past)""",
        {
            "holes": np.array([1, np.nan, 3], np.float32),
            "large": np.array([-1, 256, 300], np.float32),
            "x": IMAGE,
            "q": real(1, 2, 4),
            "past": real(1, 2, 3, 2),
        },
        {"kernel": real(2, 4, 1, 1)},
    ),
    "convolutions": Case(
        """y0 = Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, w, b)
        y1 = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, grouped)
        y2 = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w, b)
        y3 = ConvTranspose<group = 2, strides = [2, 2], output_shape = [10, 11]>(x, grouped)
        line = Reshape(x, $[2, 4, 30])  y4 = Conv<strides = [3]>(line, thin)
        y5 = Col2Im<pads = [1, 1, 0, 0]>(line, $[5, 6], $[2, 2])""",
        {"x": IMAGE},
        {"w": real(4, 4, 3, 3), "b": real(4), "grouped": real(4, 2, 3, 2), "thin": real(3, 4, 5)},
    ),
    "pools": Case(
        """y0, y1 = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)
        y2 = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        y3 = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2],
            ceil_mode = 1, count_include_pad = 1>(x)
        y4 = LpPool<kernel_shape = [2, 2], p = 3>(x)  y5 = GlobalAveragePool(x)
        most, at = MaxPool<kernel_shape = [1, 2], strides = [1, 2]>(x)
        y6 = MaxUnpool<kernel_shape = [1, 2], strides = [1, 2]>(most, at)""",
        {"x": IMAGE},
    ),
    "norms": Case(
        """y0 = BatchNormalization(x, scale, bias, mean, variance)
        y1 = InstanceNormalization(x, scale, bias)  y2 = LRN<size = 3, alpha = 0.5>(x)
        y3 = GroupNormalization<num_groups = 2>(x, scale, bias)
        y4, y5, y6 = LayerNormalization<axis = 2>(x, plane)  y7 = LpNormalization<p = 1>(x)""",
        {"x": IMAGE},
        {
            "scale": real(4),
            "bias": real(4),
            "mean": real(4),
            "variance": real(4) + 3,
            "plane": real(5, 6),
        },
    ),
    "images": Case(
        """y0 = Resize<mode = "linear", antialias = 1, axes = [2, 3]>(x, , , $[3, 4])
        y1 = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(
            x, , , $[2, 4, 7, 4])
        y2 = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(
            x, , $[1.0, 1.0, 2.0, 1.5])
        grid = AffineGrid(theta, $[2, 4, 3, 3])  y3 = GridSample(x, grid)
        y4 = GridSample<padding_mode = "reflection", align_corners = 1>(x, grid)
        y5 = GridSample<mode = "cubic">(x, grid)
        y6 = GridSample<mode = "nearest", padding_mode = "border">(x, grid)""",
        {"x": IMAGE, "theta": real(2, 2, 3, scale=0.7)},
    ),
    "signals": Case(
        """window = HannWindow($8)  y0 = STFT(x, $3, window)  y1 = DFT<onesided = 1>(x, $16)
        spectrum = DFT(x)  y2 = DFT<inverse = 1>(spectrum)""",
        {"x": real(2, 20, 1)},
    ),
    "recurrent": Case(
        """y0, y1, y2 = LSTM<hidden_size = 3, direction = "bidirectional">(
            x, w, r, b, lengths, h, h, peepholes)
        y3, y4 = GRU<hidden_size = 4, direction = "reverse">(x, w1, r1, b1, lengths)
        y5, y6 = GRU<hidden_size = 4, linear_before_reset = 1, clip = 1.5>(x, w1, r1, b1)
        y7, y8 = RNN<hidden_size = 12, activations = ["Relu"]>(x, w1, r2)""",
        {"x": real(5, 2, 4), "lengths": np.array([5, 3], np.int32), "h": real(2, 2, 3)},
        {
            "w": real(2, 12, 4),
            "r": real(2, 12, 3),
            "b": real(2, 24),
            "peepholes": real(2, 9),
            "w1": real(1, 12, 4),
            "r1": real(1, 12, 4),
            "b1": real(1, 24),
            "r2": real(1, 12, 12, scale=0.2),
        },
    ),
    "attention": Case(
        """y0 = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(x, k, k)
        y1 = Attention<q_num_heads = 2, kv_num_heads = 2, scale = 0.2>(x, x, x, bias)
        y2 = Attention<q_num_heads = 2, kv_num_heads = 1, softcap = 2.0>(x, k, k)
        y3 = RotaryEmbedding<num_heads = 2, interleaved = 1>(x, cos, sin, positions)
        y4 = RMSNormalization(x, scale)""",
        {"x": TOKENS, "k": real(2, 16, 4), "bias": real(16, 16), "positions": whole(32, 2, 16)},
        {"scale": real(8), **ANGLES},
        opset=23,
    ),
    "written_attention": Case(
        """turned = Transpose<perm = [0, 2, 1]>(k)  products = MatMul(q, turned)
        scaled = Div(products, $3.0)  hidden = Log(seen)  scores = Add(hidden, scaled)
        shares = Softmax(scores)  blind = IsNaN(shares)  guarded = Where(blind, $0.0, shares)
        y0 = MatMul(guarded, v)
        halved = Mul($0.5, products)  biased = Add(halved, bias)  even = Softmax(biased)
        y1 = MatMul(even, v)
        late = Mul(biased, $2.0)  sharp = Softmax(late)  y2 = MatMul(sharp, v)""",
        {
            "q": TOKENS,
            "k": real(2, 20, 8),
            "v": real(2, 20, 3),
            # The first query sees no key.
            "seen": np.tri(16, 20, -1, np.float32),
            "bias": real(2, 1, 20),
        },
    ),
    "quantised": Case(
        """q = QuantizeLinear<axis = 0>(x, $[0.01, 0.02, 0.03], zeros)
        y0 = DequantizeLinear<axis = 0>(q, $[0.01, 0.02, 0.03], zeros)
        y1, y2, y3 = DynamicQuantizeLinear(x)  y4 = MatMulInteger(y1, w, y3, zero)
        y5 = QLinearMatMul(y1, y2, y3, w, $0.01, zero, $0.1, zero)
        y6 = DequantizeLinear<axis = 1, block_size = 2>(nibbles, scales)""",
        {"x": real(3, 40)},
        {
            "zeros": np.array([0, -5, 9], np.int8),
            "w": whole(256, 40, 2, dtype=np.uint8),
            "zero": np.array(120, np.uint8),
            "nibbles": make_tensor("", TensorProto.INT4, [3, 3], [-8, 7, 0, 1, -1, 3, -4, 5, -2]),
            "scales": real(3, 2),
        },
    ),
    "typed_fields": Case(
        """y0 = Add(x, floats)  y1 = Cast<to = 1>(halves)  y2 = Identity(bytes)
        y3 = Identity(doubles)  y4 = Not(flags)  y5 = Cast<to = 1>(brains)""",
        {"x": real(2)},
        {
            "floats": make_tensor("", TensorProto.FLOAT, [2], [1.5, -2]),
            "halves": make_tensor("", TensorProto.FLOAT16, [2], [0.25, -3]),
            "brains": make_tensor("", TensorProto.BFLOAT16, [2], [0.5, -1e10]),
            "bytes": make_tensor("", TensorProto.INT8, [2], [-128, 127]),
            "doubles": make_tensor("", TensorProto.DOUBLE, [1], [0.1]),
            "flags": make_tensor("", TensorProto.BOOL, [2], [True, False]),
        },
    ),
}

DOUBLING = """body = turn (int64 i, bool on, float[2, 3] a) => (bool more, float[2, 3] b)"""

CONTROL = {
    "functions": Case(
        """y0 = local.Twice<slope = 0.5>(x)  y1 = local.Leak(x)""",
        {"x": real(2, 3)},
        functions="""
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope: float = 0.1> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <slope> (a) => (c) {
            b = local.Leak<slope: float = @slope>(a)  c = local.Leak<slope: float = @slope>(b)
        }""",
    ),
    "branches": Case(
        """total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, $0.0)
        y0 = If<then_branch = t () => (a) { a = Exp(x) }, else_branch = e () => (b) { b = Neg(x) }>(
            positive)
        count = Size(x)  small = Less(count, $4)
        y1 = If<then_branch = t () => (c) { c = Identity(x) },
            else_branch = e () => (d) { s = Shape(x)  d = Tile(x, s) }>(small)""",
        {"x": real(2, 3)},
    ),
    "steered": Case(
        f"""y0 = If<then_branch = t () => (a) {{ a = Concat<axis = 0>(x, x) }},
            else_branch = e () => (b) {{ b = Neg(x) }}>(flag)
        y1 = Loop<body = turn (int64 i, bool on, float[?, 3] a) => (more, b) {{
            b = Concat<axis = 0>(a, x)  more = Identity(on)
        }}>(count, $true, x)
        y2 = Loop<{DOUBLING} {{ b = Add(a, a)  more = Less(i, $2) }}>($10, , x)
        positions = Range($0, $2000, $1)  last = ReduceMax<keepdims = 0>(positions)
        long = Greater(last, $50)
        y3 = If<then_branch = t () => (c) {{ c = Flatten<axis = 0>(x) }},
            else_branch = e () => (d) {{ d = Neg(x) }}>(long)""",
        {"x": real(2, 3), "flag": np.array(True), "count": np.array(3)},
    ),
    "counted_loop": Case(
        f"""y = Loop<{DOUBLING} {{ b = Mul(a, w)  more = Less(i, $2) }}>($10, $true, x)""",
        {"x": real(2, 3)},
        {"w": real(3)},
    ),
    "loops": Case(
        f"""y0 = Loop<{DOUBLING} {{
            b = Add(a, a)  most = ReduceMax<keepdims = 0>(b)  more = Less(most, $100.0)
        }}>(, $true, x)
        y1, y2 = Loop<body = turn (int64 i, bool on, float[2, 3] a) => (more, b, row) {{
            b = Sin(a)  row = Gather(b, i)  more = Identity(on)
        }}>($2, , x)
        y3 = Loop<body = turn (int64 i, bool on, float[?, 3] a) => (more, b) {{
            b = Concat<axis = 0>(a, x)  more = Less(i, $1)
        }}>(, $true, x)
        empty = SequenceEmpty()  rows = SplitToSequence<keepdims = 0>(x)
        all = Loop<body = turn (int64 i, bool on, seq(float[3]) s) => (more, t) {{
            row = SequenceAt(rows, i)  t = SequenceInsert(s, row, $0)  more = Identity(on)
        }}>($2, $true, empty)
        y4 = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        y5, y6 = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = step (float[2] s, float[2] column) => (t, u) {{
                t = Add(s, column)  u = Mul(s, column)
            }}>($[1.0, 2.0], x)""",
        {"x": real(2, 3)},
    ),
}

FUSED = {
    "fused": Case(
        """y0 = com.microsoft.BiasGelu(x, bias)  y1 = com.microsoft.FastGelu(x, bias)
        y2 = com.microsoft.QuickGelu(x)  y3 = com.microsoft.Gelu(x)
        y4 = com.microsoft.FusedMatMul<alpha = 0.5, transA = 1>(x, x)
        y5, , , y6 = com.microsoft.SkipLayerNormalization(x, y0, scale, bias, bias)
        y7, , , y8 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, y0, scale)
        y9 = SimplifiedLayerNormalization(x, scale)
        y10, y11 = com.microsoft.EmbedLayerNormalization(
            ids, segments, table, places, table, scale, bias, mask)
        y12 = com.microsoft.FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.2>(
            table, table)
        y13 = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.0, 6.0]>(
            image, kernel)""",
        {
            "x": TOKENS,
            "ids": whole(5, 2, 16, dtype=np.int32),
            "segments": whole(2, 2, 16, dtype=np.int32),
            "mask": PADDING,
            "image": IMAGE,
        },
        {
            "bias": real(8),
            "scale": real(8),
            "table": real(5, 8),
            "places": real(20, 8),
            "kernel": real(2, 4, 3, 3),
        },
    ),
    "fused_attention": Case(
        """y0 = com.microsoft.Attention<num_heads = 2>(x, w, bias, mask)
        y1, y2 = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(
            x, w, bias, lengths, past)
        y3 = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.3>(
            x, y0, y0, bias, mask, scores)
        y4 = com.microsoft.RotaryEmbedding(x, $[3], cos, sin)""",
        {
            "x": TOKENS,
            "mask": PADDING,
            "lengths": np.array([19, 12], np.int32),
            "past": real(2, 2, 2, 3, 4),
            "scores": real(1, 2, 16, 16),
        },
        {"w": real(8, 24, scale=0.3), "bias": real(24), **ANGLES},
    ),
    "grouped_queries": Case(
        """y0, y1, y2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
            do_rotary = 1>(q, k, k, none, none, ends, five, cos, sin)
        y3, y4, y5 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
            do_rotary = 1, local_window_size = 3>(packed, , , y1, y2, next, six, cos, sin)""",
        {
            "q": real(2, 5, 32),
            "k": real(2, 5, 16),
            "none": real(2, 1, 0, 16),
            "ends": np.array([4, 4], np.int32),
            "five": np.array(5, np.int32),
            "packed": real(2, 1, 64),
            "next": np.array([5, 5], np.int32),
            "six": np.array(6, np.int32),
        },
        {"cos": np.cos(real(8, 8)), "sin": np.sin(real(8, 8))},
    ),
    "fused_quantised": Case(
        """y0 = com.microsoft.MatMulNBits<K = 40, N = 2, bits = 4, block_size = 16>(
            x, codes, scales, zeros)
        y1 = com.microsoft.MatMulNBits<K = 40, N = 2, bits = 4, block_size = 16>(x, codes, scales)
        y2 = com.microsoft.DynamicQuantizeMatMul(x, w, $[0.01, 0.02], , $[1.0, 2.0])
        bytes, scale, zero = DynamicQuantizeLinear(x)
        y3 = com.microsoft.MatMulIntegerToFloat(bytes, w, scale, $0.01, zero)""",
        {"x": real(3, 40)},
        {
            "codes": whole(256, 2, 3, 8, dtype=np.uint8),
            "scales": real(2, 3),
            "zeros": whole(256, 2, 2, dtype=np.uint8),
            "w": whole(128, 40, 2, dtype=np.uint8),
        },
    ),
}

CASES = STANDARD | CONTROL | FUSED

USED_BY_TESTS = {
    "logarithms": Case(
        "y0 = LogSoftmax(x)  powers = Exp(x)  total = ReduceSum(powers, $[-1])  y1 = Log(total)",
        {"x": np.array([[0, -20], [200, 200]], np.float32)},
    ),
    "overcropped": Case("y = Pad(x, $[-4, 2], $7.0)", {"x": real(3)}),
    "dropout": Case("y = Dropout(x, $0.25, $true)", {"x": np.ones((40, 50), np.float32)}),
    "embedding": Case(
        '["embed"] rows = Gather(table, ids)  ["project"] y = MatMul(rows, w)',
        {"ids": whole(5, 4, 3)},
        {"table": real(5, 2), "w": real(2, 7)},
        symbolic=True,
    ),
}

REFUSED = {
    "unsupported": Case(
        """["find"] a = NonZero(x)  ["once"] b = Unique(x)  ["own"] c = local.Mystery(x)
        ["twist"] d = Relu<twist = 1>(x)  most = ArgMax(x)  flat = Reshape(most, $[-1])
        ["fill"] y = ConstantOfShape(flat)  ["narrow"] e = Cast<to = 17>(x)""",
        {"x": real(2, 3)},
    ),
    "recursive": Case(
        "y = local.Again(x)",
        {"x": real(2)},
        functions="""<domain: "local", opset_import: ["local" : 1]>
        Again (a) => (c) { b = local.Again(a)  c = local.Again(b) }""",
    ),
}
