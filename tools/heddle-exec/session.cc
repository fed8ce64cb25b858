#include "tools/heddle-exec/session.h"

#include <memory>
#include <mutex>
#include <utility>

#include "runtime/async/async_runtime.h"
#include "runtime/plugins/plugin_set.h"
#include "tools/files/output.h"
#include "tools/heddle-exec/kernel_runner.h"
#include "tools/heddle-exec/libraries.h"

namespace heddle::exec {
namespace {

Status checkResultType(const Job& job, const jit::Program& program,
                       const std::vector<jit::ResultType>& types) {
  std::string actual;
  for (const jit::ResultType& type : types) actual += (actual.empty() ? "" : ", ") + type.spelling;
  if (types.empty()) actual = "void";
  if (job.resultType.empty() || job.resultType == actual) return {};
  // The second line is mlir-runner's.
  return invalidArgument(
      "{}: error: @{} returns {}, but -entry-point-result says {}\nError: {}", program.entrySite(),
      job.entry, actual, job.resultType,
      job.resultType == "void"
          ? "expected void function"
          : fmt::format("only single {} function result supported", job.resultType));
}

class Execution {
 public:
  Execution(std::unique_ptr<jit::Program> program, int threads)
      : plugins_([this](int change) { async_.scheduler().changeOutsideWork(change); }),
        program_(std::move(program)),
        pool_(threads),
        async_(pool_),
        libraries_(plugins_, async_.mlirInterface()) {
    libraries_.define("abort", {reinterpret_cast<void*>(abortProgram), this});
    libraries_.define("exit", {reinterpret_cast<void*>(exitProgram), this});
  }

  Result<Outcome> run(const Job& job) {
    keepFirst(prepare(job));
    if (failure_.ok()) step([&] { start(); });
    shutDown();
    if (outcome_.exitCode) return Outcome{.exitCode = outcome_.exitCode};
    if (!failure_.ok()) return failure_;
    return std::move(outcome_);
  }

 private:
  Status prepare(const Job& job) {
    for (const files::Array& array : job.arguments) {
      arguments_.push_back({array.type, array.shape, array.data.data()});
    }
    HEDDLE_ASSIGN(outcome_.types, program_->selectEntry(job.entry, arguments_));
    HEDDLE_TRY(checkResultType(job, *program_, outcome_.types));
    HEDDLE_ASSIGN(const std::vector<jit::Kernel> kernels, program_->lower());
    HEDDLE_TRY(loadNativeCode(job, kernels).within("error"));
    HEDDLE_TRY(program_->load(job.optimizationLevel, [this](const std::string& name) {
      return libraries_.resolve(name);
    }));
    if (job.objectPath.empty()) return {};
    return files::writeFile(job.objectPath, program_->object()).within("error");
  }

  Status loadNativeCode(const Job& job, const std::vector<jit::Kernel>& kernels) {
    Environment environment = {.options = job.cache, .device = runtime::openCpuDevice()};
    HEDDLE_ASSIGN(environment.world, runtime::World::create({.threads = job.threads}));
    const auto compiler = std::make_shared<loader::CompilerProcess>();
    for (const jit::Kernel& kernel : kernels) {
      HEDDLE_ASSIGN(kernels_.emplace_back(),
                    KernelRunner::create(kernel, environment, compiler, async_));
      libraries_.define(kernel.symbol, kernels_.back()->function());
    }
    for (const std::string& path : job.plugins) {
      HEDDLE_ASSIGN(runtime::Library library, runtime::Library::open(path));
      HEDDLE_TRY(plugins_.add(std::move(library)));
    }
    for (const std::string& path : job.libraries) HEDDLE_TRY(libraries_.load(path));
    return {};
  }

  void start() {
    keepFirst(program_->runConstructors());
    if (!failure_.ok()) return;
    constructed_ = true;
    program_->call([&](const jit::ArrayView& result) {
      const std::byte* end = result.data + *byteSize(result.type, result.shape);
      outcome_.results.push_back(
          {result.type, {result.shape.begin(), result.shape.end()}, {result.data, end}});
    });
  }

  void shutDown() {
    libraries_.finishForeignTasks();
    if (constructed_) step([&] { keepFirst(program_->runDestructors()); });
    // A step each, since a callback may call into the program and fail there.
    while (const std::optional<runtime::Task> callback = plugins_.takeShutdownCallback()) {
      step([&] { callback->function(callback->argument); });
    }
    plugins_.shutDown();
  }

  /// Runs code that may call into the program, and then every task that it has started.
  void step(FunctionRef<void()> body) { keepFirst(async_.run(body)); }

  void keepFirst(Status status) {
    if (failure_.ok()) failure_ = std::move(status);
  }

  // libc's own would skip the shutdown, or run static destructors under running tasks.
  static void abortProgram(Execution* self, const char* site) {
    self->async_.fail(site, "an assertion failed, or the program called abort");
  }

  static void exitProgram(Execution* self, const char* site, int code) {
    std::call_once(self->exited_, [&] { self->outcome_.exitCode = code; });
    self->async_.fail(site, "the program called exit");
  }

  // Destroyed last to first: no thread is left when the code goes, and the libraries outlive it.
  runtime::PluginSet plugins_;
  std::unique_ptr<jit::Program> program_;
  runtime::ThreadPool pool_;
  runtime::AsyncRuntime async_;
  std::vector<std::unique_ptr<KernelRunner>> kernels_;
  Libraries libraries_;

  std::vector<jit::ArrayView> arguments_;
  bool constructed_ = false;
  std::once_flag exited_;
  Outcome outcome_;
  Status failure_;
};

}  // namespace

Result<Outcome> run(const Job& job) {
  HEDDLE_ASSIGN(std::unique_ptr<jit::Program> program, jit::Program::parse(job.path, job.program));
  return Execution(std::move(program), job.threads).run(job);
}

}  // namespace heddle::exec
