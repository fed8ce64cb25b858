// `heddle inspect`
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "core/module/bytecode.h"
#include "core/module/module_file.h"
#include "tools/files/output.h"
#include "tools/heddle/bench.h"
#include "tools/heddle/gpu_estimate.h"
#include "tools/heddle/html.h"
#include "tools/heddle/kernel_tensors.h"
#include "tools/heddle/workload.h"

namespace heddle::cli {
namespace {

/// A module for this machine comes through the cache. Others are only read, never loaded.
Result<ModuleFile> moduleOf(const Workload& workload) {
  loader::Model& model = *workload.model;
  loader::LoadRequest request = workload.session->request();
  if (model.isModule()) return model.readModule(request);
  // With no local device, the compiler plans for all and evaluates the weights of none.
  if (request.options.mesh) request.placedMesh = request.options.mesh->withLocalIds({});
  if (request.placedMesh || request.options.target != "host" || request.options.wantsGpu()) {
    HEDDLE_ASSIGN(MappedFile file, model.emit(request, EmitStage::kModule));
    return ModuleFile::read(std::move(file));
  }
  HEDDLE_TRY(workload.session->load());
  return workload.session->module().file();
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

/// Adds what each device does, and where the devices communicate.
void describeMesh(const Program& program, Json& json) {
  json["meshes"] = Json::array();
  json["devices"] = Json::array();
  int64_t weightBytes = 0;
  auto load = program.deviceLoads.begin();
  for (const Mesh& mesh : program.meshes) {
    json["meshes"].push_back(mesh.str());
    for (int32_t position = 0; position < mesh.size() && load != program.deviceLoads.end();
         ++position, ++load) {
      Json coordinates = Json::object();
      for (int axis = 0; axis < std::ssize(mesh.axes()); ++axis) {
        coordinates[mesh.axes()[axis].name] = mesh.coordinate(position, axis);
      }
      json["devices"].push_back({{"id", mesh.ids()[position]},
                                 {"mesh", json["meshes"].size() - 1},
                                 {"coordinates", coordinates},
                                 {"macs", load->macs},
                                 {"weight_bytes", load->weightBytes},
                                 {"arena_bytes", load->arenaBytes}});
      weightBytes += load->weightBytes;
    }
  }
  json["weight_bytes"] = weightBytes;
}

/// Those that the variants for an entry point's declared shapes start, in the order of the code.
Json describeCollectives(const Program& program, const Function& function) {
  Json list = Json::array();
  std::set<uint32_t> meshes;
  std::set<uint32_t> sites;
  for (const Variant& variant : function.variants) {
    if (!meshes.insert(variant.mesh).second) continue;
    const std::vector<uint32_t>& code = variant.mainCode;
    for (size_t at = 0; at + 2 < code.size(); at += std::max(1U, bytecode::wordsOf(code[at]))) {
      const uint32_t index = code[at + 2];
      if (bytecode::opcodeOf(code[at]) != bytecode::Opcode::kStart ||
          index >= program.collectives.size() || !sites.insert(index).second) {
        continue;
      }
      const CollectiveSite& site = program.collectives[index];
      list.push_back({{"kind", nameOf(site.kind)},
                      {"bytes", site.bytes},
                      {"operator", site.cause},
                      {"from", site.from},
                      {"to", site.to}});
    }
  }
  return list;
}

void describeLayouts(const std::vector<Layout>& layouts, bool namesMesh, Json& ports) {
  for (size_t i = 0; i < std::min(layouts.size(), ports.size()); ++i) {
    ports[i]["layout"] = namesMesh ? layouts[i].str() : layouts[i].spec();
  }
}

Json describeOperands(const std::vector<StepOperand>& operands, const bytecode::SlotLayout& slots) {
  Json list = Json::array();
  for (const auto& [slot, offset, bytes] : operands) {
    const std::string memory =
        slot == slots.kConstants ? "weights"
        : slot == slots.kArena   ? "arena"
        : slot < slots.input(0)  ? fmt::format("variable {}", slot - slots.variable(0))
        : slot < slots.output(0) ? fmt::format("input {}", slot - slots.input(0))
        : slot < slots.buffer(0) ? fmt::format("output {}", slot - slots.output(0))
                                 : fmt::format("buffer {}", slot - slots.buffer(0));
    list.push_back({{"memory", memory}, {"offset", offset}, {"bytes", bytes}});
  }
  return list;
}

Result<Json> describe(const Workload& workload, const ModuleFile& module) {
  HEDDLE_ASSIGN(const ModuleDetails details, module.details());
  const size_t entry = workload.entry;
  const std::vector<Variant>& variants = module.program.functions[entry].variants;
  Json json;
  json["inputs"] = describePorts(workload.inputs, module.reflection.entries[entry].inputs);
  json["outputs"] = describePorts(workload.outputs, module.reflection.entries[entry].outputs);
  for (const Alias& alias : variants.empty() ? std::vector<Alias>() : variants.front().aliases) {
    if (alias.output < workload.outputs.size() && alias.input < workload.inputs.size())
      json["outputs"][alias.output]["in_place_of"] = workload.inputs[alias.input].name;
  }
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
  const bytecode::SlotLayout slots = {
      static_cast<uint32_t>(module.program.variables.size()),
      static_cast<uint32_t>(module.reflection.entries[entry].inputs.size()),
      static_cast<uint32_t>(module.reflection.entries[entry].outputs.size())};
  int64_t flops = 0;
  for (const StepInfo& step : details.steps) {
    if (step.entry != entry || step.variant >= variants.size()) continue;
    // Each stage of a pipeline has variants of its own.
    const Variant& variant = variants[step.variant];
    if (&*std::ranges::find(variants, variant.mesh, &Variant::mesh) != &variant) continue;
    flops += step.flops;
    if (std::ranges::count(module.program.calls, step.name, &CallSite::name) != 0) {
      json["host_calls"].push_back({{"name", step.name}, {"operators", step.operators}});
    }
    json["kernels"].push_back({{"step", &step - details.steps.data()},
                               {"name", step.name},
                               {"operators", step.operators},
                               {"flops", step.flops},
                               {"bytes", step.bytes},
                               {"inputs", describeOperands(step.inputs, slots)},
                               {"outputs", describeOperands(step.outputs, slots)}});
  }
  addTensors(details, json["kernels"]);
  json["flops"] = flops;
  addGpuEstimate(json);
  json["weight_bytes"] = module.constants.size();
  json["arena_bytes"] = variants.empty() ? 0 : variants.front().arenaBytes;
  uint64_t stateBytes = 0;
  for (const Variable& variable : module.program.variables) stateBytes += variable.bytes;
  json["state_bytes"] = stateBytes;
  json["notes"] = module.reflection.notes;
  if (const Program& program = module.program; !program.meshes.empty() && !variants.empty()) {
    describeMesh(program, json);
    json["collectives"] = describeCollectives(program, program.functions[entry]);
    describeLayouts(variants.front().inputLayouts, program.meshes.size() > 1, json["inputs"]);
    describeLayouts(variants.front().outputLayouts, program.meshes.size() > 1, json["outputs"]);
  }
  return json;
}

std::string listOf(const Json& strings) {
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
      if (port.contains("layout")) text += ", layout " + printable(port["layout"]);
      line(label, text);
    }
  }
  line("signatures", listOf(json["signatures"]));
  Json operators = Json::array();
  for (const auto& count : json["operators"].items()) {
    operators.push_back(fmt::format("{} {}", count.value().get<int>(), count.key()));
  }
  line("operators", listOf(operators));
  line("target", listOf(json["targets"]));
  line("work", fmt::format("{:.3f} MFLOP in {} kernels", json["flops"].get<double>() / 1e6,
                           json["kernels"].size()));
  if (json.contains("gpu")) line("gpu", describeGpuEstimate(json["gpu"]));
  const auto kibibytes = [&](const char* key) { return json[key].get<double>() / 1024; };
  line("memory",
       fmt::format("{:.1f} KiB of weights, {:.1f} KiB of temporaries, {:.1f} KiB of state",
                   kibibytes("weight_bytes"), kibibytes("arena_bytes"), kibibytes("state_bytes")));
  for (const Json& text : json["notes"]) line("note", printable(text));
  if (json.contains("meshes")) {
    for (const Json& mesh : json["meshes"]) line("mesh", printable(mesh));
    for (const Json& device : json["devices"]) {
      const auto number = [&](const char* key) { return device[key].get<double>(); };
      line("device",
           fmt::format(
               "{}: {:.3f} million multiply-adds, {:.1f} KiB of weights, {:.1f} KiB of temporaries",
               device["id"].get<int>(), number("macs") / 1e6, number("weight_bytes") / 1024,
               number("arena_bytes") / 1024));
    }
    for (const Json& site : json["collectives"]) {
      line("collective", fmt::format("{} of {} bytes for {}: {} to {}", printable(site["kind"]),
                                     site["bytes"].get<int64_t>(), printable(site["operator"]),
                                     printable(site["from"]), printable(site["to"])));
    }
  }
  for (const Json& call : json["host_calls"]) {
    line("on host", fmt::format("{}: {}", printable(call["name"]), listOf(call["operators"])));
  }
  for (const Json& kernel : json["kernels"]) {
    line("kernel",
         fmt::format("{}: {}{}", printable(kernel["name"]), listOf(kernel["operators"]),
                     kernel.contains("tensor") ? " -> " + printable(tensorOf(kernel)) : ""));
  }
}

/// A model that cannot run here, or not on random inputs, still gets its page, which says why.
void addTimes(const ModelArguments& model, Json& report) {
  constexpr double kSeconds = 0.3;
  const Result<Json> measured = measureModel(model, {}, {.seconds = kSeconds, .profile = true});
  if (!measured.ok()) {
    report["not_timed"] = measured.status().message();
    note("the kernels are not timed: {}", measured.status().message());
    return;
  }
  if (measured->is_null()) return;
  std::map<int64_t, const Json*> byStep;
  for (const Json& timing : measured->at("kernels")) byStep[timing["step"]] = &timing;
  for (Json& kernel : report["kernels"]) {
    if (const auto found = byStep.find(kernel["step"]); found != byStep.end())
      kernel.update(*found->second);
  }
}

}  // namespace

Status inspect(const ModelArguments& model, const InspectArguments& arguments) {
  HEDDLE_TRY(model.checkOutput(arguments.output));
  HEDDLE_ASSIGN(const Workload workload, Workload::open(model, /*willRun=*/false));
  HEDDLE_ASSIGN(const ModuleFile module, moduleOf(workload));
  if (const auto& trace = workload.session->environment().trace) HEDDLE_TRY(trace->flush());
  HEDDLE_ASSIGN(Json description, describe(workload, module));
  if (arguments.html) {
    description["model"] = model.path.substr(model.path.rfind('/') + 1);
    addTimes(model, description);
    const std::string page = pageFor(description);
    return arguments.output.empty() || arguments.output == "-"
               ? writeAll(STDOUT_FILENO, bytesOf(page))
               : files::writeFile(arguments.output, bytesOf(page));
  }
  arguments.json ? printJson(description) : printText(description);
  return {};
}

}  // namespace heddle::cli
