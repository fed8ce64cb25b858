#include "core/tflite/result_types.h"

#include <algorithm>

namespace heddle::tflite {
namespace {

/// Nothing where the declared type counts.
std::optional<ElementType> resultType(const Operator& op, size_t output, const Subgraph& subgraph) {
  using enum schema::BuiltinOperator;
  const auto typeOf = [&](size_t input) -> std::optional<ElementType> {
    if (input >= op.inputs.size() || op.inputs[input] == kOmitted) return std::nullopt;
    return subgraph.tensors[op.inputs[input]].type;
  };
  switch (op.builtin()) {
    case ADD:
    case ADD_N:
    case BITWISE_XOR:
    case CEIL:
    case DENSIFY:
    case DIV:
    case DYNAMIC_UPDATE_SLICE:
    case EXP:
    case EXPAND_DIMS:
    case FAKE_QUANT:
    case FLOOR:
    case FLOOR_DIV:
    case FLOOR_MOD:
    case GATHER:
    case GATHER_ND:
    case MATRIX_DIAG:
    case MATRIX_SET_DIAG:
    case MAXIMUM:
    case MINIMUM:
    case NEG:
    case POW:
    case PRELU:
    case RANGE:
    case RESIZE_BILINEAR:
    case RESIZE_NEAREST_NEIGHBOR:
    case RIGHT_SHIFT:
    case ROUND:
    case SPLIT_V:
    case SQUARED_DIFFERENCE:
    case STABLEHLO_SHIFT_LEFT:
    case SUB:
    case ZEROS_LIKE:
      return typeOf(0);
    case FILL:
    case SCATTER_ND:
    case SELECT:
    case SELECT_V2:
    case SPLIT:
      return typeOf(1);
    case ONE_HOT:
    case SPARSE_TO_DENSE:
      return typeOf(2);
    case TOPK_V2:
      return output == 0 ? typeOf(0) : std::nullopt;
    case WHILE:
      return typeOf(output);
    case EQUAL:
    case GREATER:
    case GREATER_EQUAL:
    case LESS:
    case LESS_EQUAL:
    case LOGICAL_AND:
    case LOGICAL_OR:
    case NOT_EQUAL:
      return ElementType::kBool;
    case BUCKETIZE:
    case RANK:
      return ElementType::kInt32;
    case WHERE:
      return ElementType::kInt64;
    case DEQUANTIZE:
      return ElementType::kFloat32;
    case RFFT2D:
      return ElementType::kComplex64;
    case NON_MAX_SUPPRESSION_V4:
      return ElementType::kInt32;
    case NON_MAX_SUPPRESSION_V5:
      return output == 1 ? ElementType::kFloat32 : ElementType::kInt32;
    case ARG_MAX:
      if (const auto* options = op.findOptions<schema::ArgMaxOptions>()) {
        return elementTypeOf(options->output_type());
      }
      return std::nullopt;
    case ARG_MIN:
      if (const auto* options = op.findOptions<schema::ArgMinOptions>()) {
        return elementTypeOf(options->output_type());
      }
      return std::nullopt;
    case SHAPE:
      if (const auto* options = op.findOptions<schema::ShapeOptions>()) {
        return elementTypeOf(options->out_type());
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

void deriveResultTypes(Subgraph& subgraph) {
  // A tensor that is known before its operator runs, or that has been read, keeps its type.
  std::vector<bool> isFixed(subgraph.tensors.size());
  for (const int32_t input : subgraph.inputs) isFixed[input] = true;
  for (const Operator& op : subgraph.operators) {
    for (const int32_t input : op.inputs) {
      if (input != kOmitted) isFixed[input] = true;
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      Tensor& result = subgraph.tensors[op.outputs[i]];
      if (isFixed[result.index] || result.isConstant() || result.isVariable) continue;
      result.type = resultType(op, i, subgraph).value_or(result.type);
      isFixed[result.index] = true;
    }
  }
}

}  // namespace heddle::tflite
