// Element-wise operators of two inputs.
#include "compiler/import/operator_table.h"

namespace heddle::import {

namespace {

Status bitwiseXor(Node& node) {
  HEDDLE_TRY(node.expectType(1, node.input(0).type()));
  HEDDLE_TRY(node.broadcastShape({node.input(0).shape(), node.input(1).shape()}).status());
  return node.setOutput(node.b.map(node.input(0), node.input(1), std::bit_xor<Scalar>()));
}

constexpr OperatorRow kRows[] = {
    {"BITWISE_XOR", bitwiseXor, 2, kIntegers},
};

}  // namespace

OperatorRows arithmeticOperators() { return kRows; }

}  // namespace heddle::import
