#include "compiler/tflite/operator_table.h"

#include <map>

#include "compiler/tflite/importer.h"

namespace heddle::import {

namespace {

constexpr std::array kFamilies = {
    arithmeticOperators,  audioOperators,         controlFlowOperators, conversionOperators,
    convolutionOperators, detectionOperators,     indexingOperators,    logicOperators,
    matmulOperators,      normalizationOperators, paddingOperators,     poolingOperators,
    randomOperators,      recurrentOperators,     reductionOperators,   resizeOperators,
    searchOperators,      shapeOperators,         slicingOperators,     spectralOperators,
    stablehloOperators,   tableOperators,         unaryOperators,
};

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

}  // namespace

const OperatorRow* findOperator(const tflite::Operator& op) {
  const auto found = table().find({op.isCustom(), op.name});
  return found == table().end() ? nullptr : found->second;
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
