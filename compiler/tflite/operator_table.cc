#include "compiler/tflite/operator_table.h"

#include <map>

#include "compiler/tflite/importer.h"

namespace heddle::import {

namespace {

constexpr std::array kFamilies = {controlFlowOperators, detectionOperators, elementwiseOperators,
                                  imageOperators,       linearOperators,    movementOperators,
                                  randomOperators,      recurrentOperators, reductionOperators,
                                  stablehloOperators,   tableOperators,     variableOperators};

bool isBuiltinName(std::string_view name) {
  return llvm::any_of(schema::EnumValuesBuiltinOperator(), [&](schema::BuiltinOperator code) {
    return name == schema::EnumNameBuiltinOperator(code);
  });
}

/// Rows by whether they are custom, then by name.
using RowsByName = std::map<std::pair<bool, std::string_view>, const OperatorRow*>;

const RowsByName& table() {
  static const RowsByName kTable = [] {
    RowsByName rows;
    for (const auto family : kFamilies) {
      for (const OperatorRow& row : family()) rows[{!isBuiltinName(row.name), row.name}] = &row;
    }
    return rows;
  }();
  return kTable;
}

std::string describeMissing(const tflite::Operator& op) {
  if (op.builtin() == schema::BuiltinOperator::DELEGATE || op.name == "edgetpu-custom-op" ||
      op.name == "DISPATCH_OP" || op.name == "ethos-u") {
    return op.name + " (compiled for an accelerator: use the model from before that step)";
  }
  if (!op.isCustom()) return op.name;
  if (op.name.starts_with("Flex")) {
    return op.name + " (a Flex operator, which needs TensorFlow itself)";
  }
  return op.name + " (a custom operator, which the program or a plug-in must register)";
}

}  // namespace

Result<const OperatorRow*> findOperator(const tflite::Operator& op) {
  const auto found = table().find({op.isCustom(), op.name});
  if (found == table().end()) return unsupported("{}", describeMissing(op));
  if (op.version <= found->second->version) return found->second;
  return unsupported("{} version {} (the last that Heddle knows is {})", op.name, op.version,
                     found->second->version);
}

std::string describeOperators() {
  std::string text;
  for (const auto& [key, row] : table()) {
    text += fmt::format("| `{}`{} | {} | {} |\n", row->name, key.first ? " (custom)" : "",
                        row->types.str(), row->remark);
  }
  return "| Operator | Types | Remarks |\n|---|---|---|\n" + text;
}

}  // namespace heddle::import
