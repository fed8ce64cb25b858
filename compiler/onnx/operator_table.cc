#include "compiler/onnx/operator_table.h"

#include "compiler/onnx/importer.h"
#include "core/onnx/operators.h"

namespace heddle::onnx {

namespace {

constexpr std::array kFamilies = {
    attentionOperators,   controlFlowOperators, convolutionOperators, detectionOperators,
    elementwiseOperators, indexingOperators,    movementOperators,    normalizationOperators,
    productOperators,     quantizedOperators,   randomOperators,      recurrentOperators,
    reductionOperators,   samplingOperators,    sequenceOperators,    signalOperators};

const std::map<std::string_view, const OperatorRow*>& table() {
  static const auto kTable = [] {
    std::map<std::string_view, const OperatorRow*> rows;
    for (const auto family : kFamilies) {
      for (const OperatorRow& row : family()) rows[row.name] = &row;
    }
    return rows;
  }();
  return kTable;
}

}  // namespace

const OperatorRow* findOperator(std::string_view domain, std::string_view name) {
  if (!isSupported(domain, name)) return nullptr;
  const auto found = table().find(qualifiedName(domain, name));
  return found == table().end() ? nullptr : found->second;
}

std::string describeOperators() {
  std::string text = "| Operator | Remarks |\n|---|---|\n";
  std::vector<std::string> plain;
  for (const auto& [name, row] : table()) {
    if (row->remark.empty()) {
      plain.push_back(fmt::format("`{}`", name));
    } else {
      text += fmt::format("| `{}` | {} |\n", name, row->remark);
    }
  }
  return fmt::format("{}.\n\n{}", fmt::join(plain, ", "), text);
}

}  // namespace heddle::onnx
