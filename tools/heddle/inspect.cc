// `heddle inspect`
#include <fmt/format.h>

#include <algorithm>

#include "core/module_file.h"
#include "tools/heddle/json.h"
#include "tools/heddle/session.h"

namespace heddle::cli {
namespace {

/// A module for this machine comes through the cache. Others are only read, never loaded.
Result<ModuleFile> moduleOf(const Session& session) {
  loader::Model& model = *session.model;
  if (model.isModule()) return model.readModule();
  const loader::LoadRequest request = session.interpreter->loadRequest();
  if (request.options.target != "host" || request.options.wantsGpu()) {
    HEDDLE_ASSIGN(MappedFile file, model.emit(request, EmitStage::kModule));
    return ModuleFile::read(std::move(file));
  }
  HEDDLE_ASSIGN(const auto device, model.device(request.options.device, {}));
  HEDDLE_ASSIGN(const auto module, model.load(request, device));
  return module->file();
}

Json describePorts(const std::vector<Port>& ports, const std::vector<TensorInfo>& compiled) {
  Json list = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorInfo& tensor = compiled[i];
    Json& port = list.emplace_back();
    port["name"] = ports[i].name;
    port["tensor"] = tensor.name;
    port["type"] = nameOf(tensor.type);
    port["shape"] = tensor.shape;
    port["shape_signature"] = tensor.shapeSignature.empty() ? tensor.shape : tensor.shapeSignature;
    if (tensor.quantization.scales.empty()) continue;
    port["quantization"] = {{"scales", tensor.quantization.scales},
                            {"zero_points", tensor.quantization.zeroPoints},
                            {"axis", tensor.quantization.axis}};
  }
  return list;
}

Result<Json> describe(const Session& session, const ModuleFile& module) {
  HEDDLE_ASSIGN(const ModuleDetails details, module.details());
  const size_t entry = session.entry->index;
  const std::vector<Variant>& variants = module.program.functions[entry].variants;
  Json json;
  json["inputs"] = describePorts(session.inputs, module.reflection.entries[entry].inputs);
  json["outputs"] = describePorts(session.outputs, module.reflection.entries[entry].outputs);
  json["signatures"] = Json::array();
  for (const Signature& signature : module.reflection.signatures) {
    json["signatures"].push_back(signature.key);
  }
  std::map<std::string, int> operators;
  for (const SubgraphInfo& subgraph : details.subgraphs) {
    for (const OperatorInfo& op : subgraph.operators) ++operators[op.name];
  }
  json["operators"] = operators;
  json["targets"] = Json::array();
  for (const ExecutableImage& image : module.executables) json["targets"].push_back(image.target);
  json["kernels"] = Json::array();
  json["host_calls"] = Json::array();
  int64_t flops = 0;
  for (const StepInfo& step : details.steps) {
    if (step.entry != entry || step.variant != 0) continue;
    flops += step.flops;
    if (std::ranges::count(module.program.calls, step.name, &CallSite::name) != 0) {
      json["host_calls"].push_back({{"name", step.name}, {"operators", step.operators}});
    }
    json["kernels"].push_back({{"name", step.name},
                               {"operators", step.operators},
                               {"flops", step.flops},
                               {"bytes", step.bytes}});
  }
  json["flops"] = flops;
  json["weight_bytes"] = module.constants.size();
  json["arena_bytes"] = variants.empty() ? 0 : variants.front().arenaBytes;
  uint64_t stateBytes = 0;
  for (const Variable& variable : module.program.variables) stateBytes += variable.bytes;
  json["state_bytes"] = stateBytes;
  json["notes"] = module.reflection.notes;
  return json;
}

std::string joined(const Json& strings) {
  return printable(fmt::to_string(fmt::join(strings.get<std::vector<std::string>>(), ", ")));
}

void printText(const Json& json) {
  const auto line = [](std::string_view label, const std::string& text) {
    if (!text.empty()) fmt::print("{:11}{}\n", label, text);
  };
  for (const auto& [label, key] : {std::pair{"input", "inputs"}, {"output", "outputs"}}) {
    for (const Json& port : json[key]) {
      std::string text =
          fmt::format("{}: {}{}", printable(port["name"]), port["type"].get<std::string>(),
                      formatShape(port["shape"].get<Shape>()));
      if (port["shape_signature"] != port["shape"]) {
        text += ", declared " + formatShape(port["shape_signature"].get<Shape>());
      }
      if (port.contains("quantization") && port["quantization"]["scales"].size() == 1) {
        text += fmt::format(", scale {:.6g}, zero point {}",
                            port["quantization"]["scales"][0].get<double>(),
                            port["quantization"]["zero_points"][0].get<int64_t>());
      }
      line(label, text);
    }
  }
  line("signatures", joined(json["signatures"]));
  Json operators = Json::array();
  for (const auto& count : json["operators"].items()) {
    operators.push_back(fmt::format("{} {}", count.value().get<int>(), count.key()));
  }
  line("operators", joined(operators));
  line("target", joined(json["targets"]));
  line("work", fmt::format("{:.3f} MFLOP in {} kernels", json["flops"].get<double>() / 1e6,
                           json["kernels"].size()));
  const auto kibibytes = [&](const char* key) { return json[key].get<double>() / 1024; };
  line("memory",
       fmt::format("{:.1f} KiB of weights, {:.1f} KiB of temporaries, {:.1f} KiB of state",
                   kibibytes("weight_bytes"), kibibytes("arena_bytes"), kibibytes("state_bytes")));
  for (const Json& text : json["notes"]) line("note", printable(text));
  for (const Json& call : json["host_calls"]) {
    line("on host", fmt::format("{}: {}", printable(call["name"]), joined(call["operators"])));
  }
  for (const Json& kernel : json["kernels"]) {
    line("kernel", fmt::format("{}: {}", printable(kernel["name"]), joined(kernel["operators"])));
  }
}

}  // namespace

Status inspect(const ModelArguments& model, bool json) {
  HEDDLE_ASSIGN(const Session session, Session::open(model, /*willRun=*/false));
  HEDDLE_ASSIGN(const ModuleFile module, moduleOf(session));
  HEDDLE_ASSIGN(const Json description, describe(session, module));
  json ? printJson(description) : printText(description);
  return {};
}

}  // namespace heddle::cli
