// `heddle compile`
#include <unistd.h>

#include <filesystem>

#include "tools/heddle/session.h"

namespace heddle::cli {
namespace {

Result<MappedFile> emit(const ModelArguments& model, const CompileArguments& arguments,
                        EmitStage stage) {
  if (model.isText()) {
    if (!model.shapes.empty()) return invalidArgument("text states its own shapes: drop --shape");
    HEDDLE_ASSIGN(const loader::Options options, resolveOptions(model));
    return loader::Model::compileText(model.path, {options}, stage);
  }
  HEDDLE_ASSIGN(const Session session, Session::open(model, /*willRun=*/false));
  loader::LoadRequest request = session.interpreter->loadRequest();
  request.userOperators.insert(request.userOperators.end(), arguments.userOperators.begin(),
                               arguments.userOperators.end());
  Result<MappedFile> compiled = session.model->emit(request, stage);
  if (request.trace) HEDDLE_TRY(request.trace->flush());
  return compiled;
}

}  // namespace

Status compile(const ModelArguments& model, const CompileArguments& arguments) {
  EmitStage stage = EmitStage::kModule;
  if (!arguments.emit.empty()) {
    HEDDLE_ASSIGN(stage, parseEmitStage(arguments.emit));
  }
  const std::string& output = arguments.output;
  if (output.empty() && stage == EmitStage::kModule) {
    return invalidArgument("name the module to write with -o FILE");
  }
  std::error_code ignored;
  if (std::filesystem::equivalent(output, model.path, ignored)) {
    return invalidArgument("{} is the model itself: name another file with -o", output);
  }
  HEDDLE_ASSIGN(const MappedFile compiled, emit(model, arguments, stage));
  if (output.empty() || output == "-") return writeAll(STDOUT_FILENO, compiled.bytes());

  // A running program may have the old module mapped, so that file is replaced, not rewritten.
  if (std::filesystem::is_regular_file(std::filesystem::symlink_status(output, ignored))) {
    std::filesystem::remove(output, ignored);
  }
  return files::writeFile(output, compiled.bytes());
}

}  // namespace heddle::cli
