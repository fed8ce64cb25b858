#include "api/tensor/export.h"

#include <algorithm>
#include <set>

#include "api/tensor/internal/region.h"

namespace heddle::tensor {
namespace {

using flat::Op;
using internal::Trace;

/// Copies what a trace's results need into a function that takes only the trace's own arguments.
class Exporter {
 public:
  Exporter(const Trace& trace, const std::optional<heddle::Mesh>& mesh)
      : trace_(trace), all_(trace.function()), mesh_(mesh), copies_(all_.types.size()) {}

  Result<flat::Function> run(const Tensors& examples, const flat::Values& results) {
    std::vector<int32_t> roots;
    for (const flat::Value result : results) roots.push_back(result.id());
    std::vector<size_t> checks;
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      if (all_.nodes[i].op == Op::kCheck) checks.push_back(i);
    }
    const Trace::Reach needed = trace_.reach(roots, checks, Trace::kGraphBreaks);

    flat::Values arguments;
    for (const Tensor& x : examples) arguments.push_back(b_.argument(internal::specOf(x).type));
    for (const flat::Port& port : all_.arguments) {
      const Trace::Source& source = trace_.sources().at(port.value);
      if (!needed.values[port.value] || source.isGraphBreak) continue;
      HEDDLE_ASSIGN(const flat::Value value,
                    source.argument >= 0 ? arguments[source.argument] : constantOf(source));
      const std::optional<Layout> layout = source.tensor.layout();
      copies_[port.value] = layout ? placed(value, internal::coreOf(*layout)) : value;
    }
    // A copy between meshes stands where its output does.
    std::map<int32_t, int32_t> originals;
    for (const Trace::GraphBreak& step : trace_.graphBreaks()) {
      if (step.model)
        return unsupported("it calls a module, or a model with state or external calls");
      originals[step.outputs[0]] = step.inputs[0];
    }
    for (size_t i = 0; i < all_.nodes.size(); ++i) {
      const flat::Node& node = all_.nodes[i];
      if (!needed.nodes[i]) continue;
      if (node.op != Op::kArgument) {
        copy(node);
      } else if (originals.contains(node.firstValue)) {
        copies_[node.firstValue] = b_.identity(copies_[originals[node.firstValue]]);
      }
    }
    for (const int32_t root : roots) b_.result(copies_[root]);
    return b_.finish();
  }

 private:
  Result<flat::Value> constantOf(const Trace::Source& source) {
    const Trace::Pause untraced;
    const Tensor x = source.variable ? *source.variable->get() : source.tensor;
    HEDDLE_ASSIGN(const Array array, toHost(x));
    const size_t bytes = x.size() * (bitsOf(x.type()) / 8);
    return b_.constant(internal::specOf(x).type,
                       {static_cast<const std::byte*>(array.data), bytes});
  }

  flat::Value placed(flat::Value value, const heddle::Layout& layout) {
    return mesh_ && layout.mesh.str() == mesh_->str() ? b_.reshard(value, layout)
                                                      : b_.identity(value);
  }

  void copy(flat::Node node) {
    const auto first = copies_.begin() + node.firstValue;
    b_.label(node.label < 0 ? std::string_view() : all_.labels[node.label]);
    if (node.op == Op::kReshard) {
      *first = placed(copies_[node.operands[0]], all_.layouts[node.layout]);
      return;
    }
    for (int32_t& operand : node.operands) operand = copies_[operand].id();
    std::ranges::copy(b_.add(std::move(node)), first);
  }

  const Trace& trace_;
  const flat::Function& all_;
  const std::optional<heddle::Mesh>& mesh_;
  flat::Builder b_;
  flat::Values copies_;
};

Result<std::vector<std::string>> namesOf(std::vector<std::string> names, std::string_view kind,
                                         size_t count) {
  for (size_t i = names.empty() ? 0 : count; i < count; ++i)
    names.push_back(fmt::format("{}{}", kind, i));
  const std::set distinct(names.begin(), names.end());
  if (names.size() == count && distinct.size() == count && !distinct.contains("")) return names;
  return invalidArgument("{} {}s need as many distinct names", count, kind);
}

/// `function`, with names for its ports, and perhaps with a batch.
Result<flat::Function> withPorts(const flat::Function& function, const ExportOptions& options) {
  HEDDLE_ASSIGN(const auto inputs, namesOf(options.inputNames, "input", function.arguments.size()));
  HEDDLE_ASSIGN(const auto outputs,
                namesOf(options.outputNames, "output", function.results.size()));
  if (options.batched && inputs.empty()) return invalidArgument("a batch needs an input");
  const Expr batch = Expr::symbol(0);
  flat::Builder b;
  flat::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto [element, shape] = function.types[function.arguments[i].value];
    if (options.batched) shape.insert(shape.begin(), batch);
    std::ranges::copy(b.add({.op = Op::kArgument,
                             .sizes = {shape},
                             .lists = {{static_cast<int64_t>(element)}},
                             .text = inputs[i]}),
                      std::back_inserter(values));
  }
  if (options.batched) values = b.beginTransform(flat::Transform::kBatch, values, batch, -1);
  values = b.call(function, values);
  if (options.batched) values = b.endTransform(values);
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const flat::Value named : b.add({.op = Op::kIdentity,
                                          .operands = {values[i].id()},
                                          .lists = {{1}},
                                          .text = outputs[i]}))
      b.result(named);
  }
  return b.finish();
}

Result<flat::Function> traced(Body body, const Tensors& given,
                              const std::optional<heddle::Mesh>& mesh) {
  if (Trace::staging() != nullptr) return invalidArgument("it is called inside a function");
  const Tensors examples = internal::allStronglyTyped(given);
  Trace trace(Trace::Kind::kFunction);
  Tensors standIns;
  for (const Tensor& x : examples) {
    HEDDLE_TRY(x.status());
    // One that was given no mesh goes to that of the weights which it meets.
    HEDDLE_ASSIGN(auto spec, internal::specOf(internal::specOf(x).type, std::nullopt));
    const bool isPlaced = x.mesh() && !internal::stateOf(*x.mesh()).isPrivate;
    standIns.push_back(trace.addArgument(isPlaced ? x : internal::tensorOf({.spec = spec})));
  }
  HEDDLE_ASSIGN(Tensors results, body(standIns));
  if (results.empty()) return invalidArgument("the function gives no result");
  if (!trace.assignments().empty())
    return unsupported("the function assigns to a variable: give the new value as a result");
  HEDDLE_ASSIGN(const flat::Values values,
                trace.valuesOf(internal::allStronglyTyped(std::move(results))));
  return Exporter(trace, mesh).run(examples, values);
}

}  // namespace

Result<std::string> exportModule(Body body, const Tensors& examples, const ExportOptions& options) {
  const auto run = [&]() -> Result<std::string> {
    HEDDLE_ASSIGN(const loader::Options resolved, loader::Options::resolve(options.settings));
    HEDDLE_ASSIGN(flat::Function function, traced(body, examples, resolved.mesh));
    HEDDLE_ASSIGN(function, withPorts(function, options));
    HEDDLE_ASSIGN(std::string source, flat::encodeWithFiles(function));
    const auto program =
        loader::Model::ofProgram(SourceKind::kPrimitives, std::move(source), "the function");
    HEDDLE_ASSIGN(const MappedFile module, program->emit({resolved}, EmitStage::kModule));
    return std::string(textOf(module.bytes()));
  };
  Result<std::string> module = run();
  return module.ok() ? std::move(module) : module.status().within("export");
}

}  // namespace heddle::tensor
