#include "core/tflite/delegation.h"

#include <algorithm>
#include <set>
#include <sstream>

namespace heddle::tflite {
namespace {

constexpr std::string_view kPrefix = "DELEGATE[";

/// The inverse of OperatorRun::name.
Result<OperatorRun> parseRun(const Model& model, const std::string& name) {
  const Status wrong = invalidArgument("{} names operators that the model lacks", name);
  std::istringstream text(name.substr(kPrefix.size()));
  OperatorRun run;
  if (!(text >> run.subgraph) || static_cast<size_t>(run.subgraph) >= model.subgraphs.size())
    return wrong;
  char mark = 0;
  for (int first = 0, last = 0, next = 0; text >> mark >> first >> mark >> last; next = last + 1) {
    if (first < next || last >= std::ssize(model.subgraphs[run.subgraph].operators)) return wrong;
    for (int i = first; i <= last; ++i) run.operators.push_back(i);
  }
  if (run.operators.empty() || run.name() != name) return wrong;
  return run;
}

}  // namespace

std::string OperatorRun::name() const {
  std::string text = fmt::format("{}{}", kPrefix, subgraph);
  for (size_t i = 0, start = 0; i < operators.size(); ++i) {
    if (i + 1 < operators.size() && operators[i + 1] == operators[i] + 1) continue;
    text += fmt::format("{}{}-{}", start == 0 ? '.' : '+', operators[start], operators[i]);
    start = i + 1;
  }
  return text + "]";
}

Operator mergedOperator(const Model& model, const OperatorRun& run) {
  const Subgraph& subgraph = model.subgraphs[run.subgraph];
  std::set<int32_t> inputs;
  std::set<int32_t> results;
  std::set<int32_t> needed(subgraph.outputs.begin(), subgraph.outputs.end());
  for (const SignatureDef& signature : model.signatures) {
    if (signature.subgraph != run.subgraph) continue;
    for (const SignatureTensor& output : signature.outputs) needed.insert(output.tensor);
  }
  for (int i = 0; i < std::ssize(subgraph.operators); ++i) {
    const Operator& op = subgraph.operators[i];
    if (!std::ranges::binary_search(run.operators, i)) {
      needed.insert(op.inputs.begin(), op.inputs.end());
      continue;
    }
    for (const int32_t input : op.inputs) {
      if (input == kOmitted || results.contains(input)) continue;
      if (!subgraph.tensors[input].isConstant()) inputs.insert(input);
    }
    results.insert(op.outputs.begin(), op.outputs.end());
  }
  Operator merged{{.name = run.name(),
                   .inputs = {inputs.begin(), inputs.end()},
                   .code = static_cast<int32_t>(schema::BuiltinOperator::CUSTOM)}};
  std::ranges::set_intersection(results, needed, std::back_inserter(merged.outputs));
  return merged;
}

Status mergeDelegatedRuns(Model& model, std::span<const std::string> userOperators) {
  for (const std::string& name : userOperators) {
    if (!name.starts_with(kPrefix)) continue;
    HEDDLE_ASSIGN(const OperatorRun run, parseRun(model, name));
    std::vector<Operator>& operators = model.subgraphs[run.subgraph].operators;
    Operator merged = mergedOperator(model, run);
    for (const int index : run.operators) operators[index] = Operator{.isMerged = true};
    operators[run.operators.back()] = std::move(merged);
  }
  return {};
}

}  // namespace heddle::tflite
