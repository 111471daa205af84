"""The ONNX operators that Unity's engines import."""

import onnx

from kerasrl.inference.onnx_file import DEFAULT_DOMAINS, all_nodes

_BOTH = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout
    Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity
    InstanceNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LRN LSTM MatMul Max MaxPool Mean
    Min Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or Pad Pow PRelu RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sin Sinh Slice Softmax
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose Unsqueeze Upsample Where
    Xor
"""
_SENTIS_ONLY = """
    Bernoulli CastLike Celu Compress CumSum Einsum Erf GatherElements GatherND GreaterOrEqual
    GridSample Hardmax HardSigmoid HardSwish IsInf IsNaN LayerNormalization Mod Range ReduceL1
    ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare RoiAlign Scatter ScatterElements ScatterND
    Shrink Sign Size Softplus Softsign ThresholdedRelu Trilu
"""

EVERY_ENGINE = frozenset(_BOTH.split())
"""Barracuda (ML-Agents 2) has these too."""

SENTIS = EVERY_ENGINE | frozenset(_SENTIS_ONLY.split())
"""Sentis, later named Inference Engine, runs the models of ML-Agents 3 and 4."""


def missing_operators(model: onnx.ModelProto, supported: frozenset[str]) -> list[str]:
    used = {
        node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in all_nodes(model.graph.node)
    }
    return sorted(used - supported)
