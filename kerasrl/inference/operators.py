"""Which operations a model may hold: to be imported by Unity, and to be run here."""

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

_TENSORFLOW = """
    Abs Acos Acosh AddN AddV2 All Any ArgMax ArgMin Asin Asinh AssignVariableOp Atan Atan2 Atanh
    AvgPool AvgPool3D BatchMatMulV2 BatchToSpaceND BiasAdd BroadcastTo Cast Ceil ClipByValue
    ConcatV2 Const Conv2D Conv2DBackpropInput Conv3D Cos Cosh Cumsum DepthToSpace
    DepthwiseConv2dNative DivNoNan Einsum Elu Equal Erf Erfc Exp ExpandDims Expm1 Fill Floor
    FloorDiv FloorMod FusedBatchNormV3 GatherNd GatherV2 Greater GreaterEqual Identity IdentityN If
    IsFinite IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr
    LogSoftmax MatMul Max Maximum MaxPool MaxPool3D Mean Min Minimum MirrorPad Mul Multinomial Neg
    NoOp NotEqual OneHot OnesLike Pack Pad PadV2 PartitionedCall Placeholder PlaceholderWithDefault
    Pow Prod RandomStandardNormal RandomUniform Range ReadVariableOp RealDiv Reciprocal Relu Relu6
    Reshape ResizeBilinear ResizeNearestNeighbor RestoreV2 ReverseV2 Round Rsqrt Select SelectV2
    Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToBatchND
    SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StatefulPartitionedCall
    StatelessIf StatelessWhile StopGradient StridedSlice Sub Sum Tan Tanh TensorListFromTensor
    TensorListGetItem TensorListReserve TensorListSetItem TensorListStack Tile TopKV2 Transpose
    Unpack VarHandleOp While ZerosLike
"""

TENSORFLOW = frozenset(_TENSORFLOW.split())
"""What our SavedModels use to restore and to decide, with encoders made of Keras' layers."""

ONNX_STANDARD = frozenset(x.name for x in onnx.defs.get_all_schemas() if not x.domain)
"""All only compute. A runtime's own operators, in other domains, may load a library."""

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
