#include "core/onnx/operators.h"

#include <fmt/format.h>

namespace heddle::onnx {
namespace {

// The names of the rows in compiler/onnx/operators. A test compares the two.
constexpr std::string_view kStandard =
    " Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention "
    " AveragePool BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr "
    " BitwiseXor BlackmanWindow Cast CastLike CausalConvWithState Ceil Celu CenterCropPad Clip "
    " Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvInteger "
    " ConvTranspose Cos Cosh CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear Div "
    " Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Expm1 EyeLike Flatten Floor "
    " GRU Gather GatherElements GatherND GeGLU Gelu Gemm GlobalAveragePool GlobalLpPool "
    " GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GroupedMatMul "
    " HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If InstanceNormalization "
    " IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual LinearAttention Log "
    " Log1p LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxUnpool "
    " Mean MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg "
    " NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement "
    " OptionalHasElement Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear "
    " RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range "
    " Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
    " ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign "
    " RotaryEmbedding Round STFT Scan Scatter ScatterElements ScatterND Selu SequenceAt "
    " SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap "
    " Shape Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Size Slice Softmax "
    " SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze "
    " Sub Sum SwiGLU Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu "
    " Unique Unsqueeze Upsample Where Xor ";
constexpr std::string_view kMicrosoft =
    " Attention BiasGelu DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul "
    " EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul GatherBlockQuantized Gelu "
    " GroupQueryAttention MatMulIntegerToFloat MatMulNBits MultiHeadAttention QAttention QGemm "
    " QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu "
    " QLinearMul QLinearSigmoid QLinearSoftmax QuantizeLinear QuickGelu RotaryEmbedding "
    " SkipLayerNormalization SkipSimplifiedLayerNormalization ";

}  // namespace

std::string qualifiedName(std::string_view domain, std::string_view name) {
  return domain.empty() || domain == "ai.onnx" ? std::string(name)
                                               : fmt::format("{}.{}", domain, name);
}

bool isSupported(std::string_view domain, std::string_view name, int64_t sinceVersion) {
  const bool isStandard = domain.empty() || domain == "ai.onnx";
  const std::string_view names = isStandard                  ? kStandard
                                 : domain == "com.microsoft" ? kMicrosoft
                                                             : "";
  return sinceVersion <= (isStandard ? kNewestOpset : 1) && !name.empty() &&
         name.find(' ') == std::string_view::npos &&
         names.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

}  // namespace heddle::onnx
