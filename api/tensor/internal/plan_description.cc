// What a plan does, for people.
#include <map>

#include "api/tensor/internal/plan.h"

namespace heddle::tensor::internal {
namespace {

Plan::Row rowOf(std::string what, const Spec& spec) {
  return {std::move(what), flat::toString(spec.type), spec.layout ? spec.layout->str() : ""};
}

flat::Function withLines(flat::Function function, const std::vector<std::string>& lines,
                         std::span<const int32_t> lineOfNode) {
  std::map<std::pair<int32_t, int32_t>, int32_t> labels;
  for (size_t i = 0; i < lineOfNode.size(); ++i) {
    int32_t& label = function.nodes[i].label;
    if (label < 0 || lines[lineOfNode[i]].empty()) continue;
    const auto [entry, isNew] = labels.try_emplace({label, lineOfNode[i]}, function.labels.size());
    if (isNew) function.labels.push_back(function.labels[label] + " at " + lines[lineOfNode[i]]);
    label = entry->second;
  }
  return function;
}

}  // namespace

Result<std::vector<Plan::Row>> Plan::describe() const {
  std::vector<Row> rows;
  for (const auto& [into, source] : loads_) {
    rows.push_back(rowOf(source.argument >= 0 ? fmt::format("argument {}", source.argument)
                         : source.variable    ? "variable"
                                              : "constant",
                         *specs_[into]));
  }
  for (const Step& step : steps_) {
    if (!step.callable) {
      const Spec& from = *specs_[step.inputs[0]];
      Row& row = rows.emplace_back(rowOf("copy", from));
      row.layout += " -> " + step.destination->str();
      row.bytes = *byteSize(from.type.element, from.type.shape);
      if (!step.lines.empty()) row.source = lines_[step.lines[0]];
      continue;
    }
    const auto& executable = static_cast<const Executable&>(*step.callable);
    rows.push_back({executable.function() ? "run" : "run a model", step.mesh.str()});
    if (step.mesh.size() == 1) continue;
    std::shared_ptr<const Session> session = executable.session();
    if (executable.function()) {
      Engine& engine = engineOf(step.mesh);
      const auto lines = engine.labelsHaveLines() ? std::span<const int32_t>() : step.lines;
      HEDDLE_ASSIGN(
          session,
          engine.compile("plan", withLines(*executable.function(), lines_, lines), step.mesh));
    }
    for (const CollectiveSite& site : session->module().program().collectives) {
      rows.push_back({std::string(nameOf(site.kind)), std::string(nameOf(site.type)),
                      site.from + " -> " + site.to, site.bytes, site.cause});
    }
  }
  for (size_t i = 0; i + assigned_.size() < results_.size(); ++i)
    rows.push_back(rowOf(fmt::format("result {}", i), *specs_[results_[i]]));
  return rows;
}

}  // namespace heddle::tensor::internal
