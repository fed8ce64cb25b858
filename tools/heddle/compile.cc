// `heddle compile`
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "api/cache/deployment.h"
#include "core/module/module_bundle.h"
#include "core/targets/cpu_target.h"
#include "tools/files/output.h"
#include "tools/heddle/workload.h"

namespace heddle::cli {
namespace {

Result<MappedFile> emit(const ModelArguments& model, const CompileArguments& arguments,
                        EmitStage stage) {
  if (model.isText()) {
    if (!model.shapes.empty()) return invalidArgument("text states its own shapes: drop --shape");
    HEDDLE_ASSIGN(const loader::Options options, resolveOptions(model));
    HEDDLE_ASSIGN(const auto text, openText(model.path));
    return text->emit({options}, stage);
  }
  HEDDLE_ASSIGN(const Workload workload,
                Workload::open(model, /*willRun=*/false, arguments.userOperators));
  const loader::LoadRequest request = workload.session->request();
  Result<MappedFile> compiled = workload.model->emit(request, stage);
  if (request.trace) HEDDLE_TRY(request.trace->flush());
  return compiled;
}

/// The same arguments once for each target that --target lists.
std::vector<ModelArguments> forEachTarget(const ModelArguments& model) {
  const auto setting =
      std::ranges::find_if(model.settings, [](const auto& item) { return item.first == "target"; });
  if (setting == model.settings.end()) return {model};
  const std::string& list = setting->second;
  std::vector<ModelArguments> each;
  for (size_t start = 0, end = 0; end != list.size(); start = end + 1) {
    // The commas between a target's cache sizes have digits after them.
    end = start;
    while (end < list.size() &&
           (list[end] != ',' || std::isdigit(static_cast<unsigned char>(list[end + 1])) != 0))
      ++end;
    each.emplace_back(model).settings[setting - model.settings.begin()].second =
        list.substr(start, end - start);
  }
  return each.empty() ? std::vector{model} : each;
}

Result<MappedFile> emitBundle(const std::vector<ModelArguments>& each,
                              const CompileArguments& arguments) {
  std::vector<MappedFile> files;
  std::vector<BundledModule> modules;
  for (const ModelArguments& model : each) {
    HEDDLE_ASSIGN(const loader::Options options, resolveOptions(model));
    if (options.wantsGpu()) return unsupported("a module holds several targets only for CPUs");
    HEDDLE_ASSIGN(const CpuTarget target, parseCpuTarget(options.target));
    HEDDLE_ASSIGN(MappedFile file, emit(model, arguments, EmitStage::kModule));
    modules.push_back({target.name(), files.emplace_back(std::move(file)).bytes()});
  }
  HEDDLE_ASSIGN(const Descriptor bundle, Descriptor::inMemory("heddle-bundle"));
  HEDDLE_TRY(writeBundle(bundle.get(), modules));
  return MappedFile::map(bundle.get());
}

Status storeInCache(const ModelArguments& model, const CompileArguments& arguments, Bytes module) {
  HEDDLE_ASSIGN(const Workload workload,
                Workload::open(model, /*willRun=*/false, arguments.userOperators));
  HEDDLE_ASSIGN(const Digest content, workload.model->contentHash());
  return loader::deploy(content, workload.session->request(), module);
}

}  // namespace

Status compile(const ModelArguments& model, const CompileArguments& arguments) {
  EmitStage stage = EmitStage::kModule;
  if (!arguments.emit.empty()) {
    HEDDLE_ASSIGN(stage, parseEmitStage(arguments.emit));
  }
  const std::string& output = arguments.output;
  if (output.empty() && stage == EmitStage::kModule && !arguments.toCache) {
    return invalidArgument("name the module to write with -o FILE");
  }
  if (arguments.toCache && model.isText())
    return invalidArgument("text is not cached, only a model is");
  HEDDLE_TRY(model.checkOutput(output));
  const std::vector<ModelArguments> each = forEachTarget(model);
  if (each.size() > 1 && stage != EmitStage::kModule)
    return invalidArgument("--emit shows one target at a time");
  HEDDLE_ASSIGN(const MappedFile compiled,
                each.size() > 1 ? emitBundle(each, arguments) : emit(model, arguments, stage));
  if (arguments.toCache) return storeInCache(each.front(), arguments, compiled.bytes());
  if (output.empty() || output == "-") return writeAll(STDOUT_FILENO, compiled.bytes());
  return files::writeFile(output, compiled.bytes());
}

}  // namespace heddle::cli
