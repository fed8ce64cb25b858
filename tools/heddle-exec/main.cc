// heddle-exec: runs an MLIR program. `heddle exec` hands over to it. See docs/guide/exec.md.
#include <fmt/format.h>

#include <cstdio>

#include "api/base/options.h"
#include "core/targets/cpu_target.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/ScopedPrinter.h"
#include "tools/files/npy.h"
#include "tools/files/output.h"
#include "tools/heddle-exec/session.h"

namespace heddle::exec {
namespace {

namespace cl = llvm::cl;

constexpr const char* kOverview = R"(Compiles an MLIR program to native code, and runs it.

  heddle exec program.mlir
  heddle exec program.mlir -e start -entry-point-result=i32 -shared-libs=libmine.so
  heddle exec matmul.mlir --input a.npy --input b.npy --output-dir results
)";

constexpr size_t kMostElementsShown = 16;

/// LLVM's parser, since it takes every flag with one dash or two, as mlir-runner does.
struct Flags {
  cl::OptionCategory category{"Options"};
  cl::cat listed{category};

  cl::opt<std::string> path{cl::Positional, cl::desc("[FILE.mlir]"), cl::init("-"), listed};
  cl::opt<std::string> entry{"e", cl::desc("The function to call (main)"), cl::value_desc("name"),
                             cl::init("main"), listed};
  cl::opt<std::string> resultType{"entry-point-result",
                                  cl::desc("Insist on this result type: f32, i32, i64, void"),
                                  cl::value_desc("type"), listed};
  cl::list<std::string> libraries{"shared-libs", cl::desc("Libraries to link the program with"),
                                  cl::value_desc("file,..."), cl::CommaSeparated, listed};
  cl::list<std::string> plugins{"plugins", cl::desc("Heddle plug-ins to load"),
                                cl::value_desc("file,..."), listed};
  cl::opt<std::string> threads{"threads", cl::desc("Threads in all (every core)"),
                               cl::value_desc("count"), listed};
  cl::list<std::string> inputs{"input", cl::desc("The next argument of the function"),
                               cl::value_desc("file.npy"), listed};
  cl::opt<std::string> outputDir{"output-dir", cl::desc("Write the results there as .npy files"),
                                 cl::value_desc("folder"), listed};
  cl::opt<bool> dumpObject{"dump-object-file", cl::desc("Write the compiled object"), listed};
  cl::opt<std::string> objectPath{"object-filename", cl::desc("Where to write it (FILE.mlir.o)"),
                                  cl::value_desc("file"), listed};
  cl::opt<std::string> architecture{"march", cl::desc("Insist on this architecture"),
                                    cl::value_desc("name"), listed};
  cl::list<std::string> features{"mattr", cl::desc("CPU features to turn on or off"),
                                 cl::value_desc("+a,-b,..."), cl::CommaSeparated, listed};
  enum Topic : uint8_t { kRunner };
  cl::opt<Topic> debug{"debug-only", cl::desc("What to print on standard error"),
                       cl::values(clEnumValN(kRunner, "jit-runner", "The target")), listed};
  cl::opt<bool> askForJit{"host-supports-jit", cl::desc("Only print whether programs can run here"),
                          listed};
  cl::opt<bool> noImplicitModule{"no-implicit-module",
                                 cl::desc("Put no module around the text's operations"), listed};
  cl::opt<bool> linkNested{"link-nested-modules",
                           cl::desc("Link the one module inside the program"), listed};
  enum Level : uint8_t { kO0, kO1, kO2, kO3 };
  cl::opt<Level> level{
      cl::desc("Optimization"),
      cl::values(clEnumValN(kO0, "O0", "None"), clEnumValN(kO1, "O1", "Some"),
                 clEnumValN(kO2, "O2", "The default"), clEnumValN(kO3, "O3", "All")),
      cl::init(kO2), listed};
};

Result<Job> makeJob(const Flags& flags) {
  loader::Options::Settings settings;
  if (flags.threads.getNumOccurrences() > 0) settings.emplace_back("threads", flags.threads);
  if (!flags.plugins.empty()) settings.emplace_back("plugins", llvm::join(flags.plugins, ","));
  HEDDLE_ASSIGN(const loader::Options options, loader::Options::resolve(settings));

  Job job;
  job.path = flags.path;
  job.program = {.implicitModule = !flags.noImplicitModule,
                 .linkNestedModule = flags.linkNested,
                 .architecture = flags.architecture,
                 .features = {flags.features.begin(), flags.features.end()},
                 .showTarget = flags.debug.getNumOccurrences() > 0};
  job.entry = flags.entry;
  job.resultType = flags.resultType;
  job.plugins = options.plugins;
  job.libraries = {flags.libraries.begin(), flags.libraries.end()};
  job.threads = options.threads.value_or(0) > 0 ? *options.threads : availableCores();
  job.cache = {.cacheDir = options.cacheDir,
               .cacheBytes = options.cacheBytes,
               .compiler = options.compiler,
               .given = options.given};
  job.optimizationLevel = flags.level;
  if (flags.dumpObject) {
    job.objectPath = flags.objectPath.empty() ? job.path + ".o" : flags.objectPath.getValue();
  }
  for (const std::string& path : flags.inputs) {
    HEDDLE_ASSIGN(job.arguments.emplace_back(), files::readNpy(path));
  }
  return job;
}

/// Numbers look as mlir-runner prints them.
std::string formatElement(const files::Array& array, size_t index) {
  if (array.type == ElementType::kComplex64 || array.type == ElementType::kComplex128) {
    const bool isDouble = array.type == ElementType::kComplex128;
    const size_t bytes = bitsOf(array.type) / 8;
    const auto first = array.data.begin() + index * bytes;
    const files::Array parts = {
        isDouble ? ElementType::kFloat64 : ElementType::kFloat32, {2}, {first, first + bytes}};
    return fmt::format("({}, {})", formatElement(parts, 0), formatElement(parts, 1));
  }
  if (!files::isFloat(array.type)) return fmt::format("{:.0f}", array.get(index));
  return llvm::to_string(static_cast<double>(array.get(index)));
}

std::string formatArray(const files::Array& array) {
  std::string elements;
  for (size_t i = 0; i < std::min(array.size(), kMostElementsShown); ++i) {
    elements += " " + formatElement(array, i);
  }
  return fmt::format("{}:{}{}", files::describe(array.type, array.shape), elements,
                     array.size() > kMostElementsShown ? " ..." : "");
}

Status report(const Outcome& outcome, const std::string& outputDir) {
  if (!outputDir.empty()) HEDDLE_TRY(files::makeFolder(outputDir));
  for (size_t i = 0; i < outcome.results.size(); ++i) {
    const files::Array& result = outcome.results[i];
    if (!outputDir.empty()) {
      HEDDLE_TRY(files::writeNpy(fmt::format("{}/result_{}.npy", outputDir, i), result));
    }
    if (outcome.types[i].isScalar) {
      std::puts(formatElement(result, 0).c_str());
    } else if (outputDir.empty()) {
      std::puts(formatArray(result).c_str());
    }
  }
  return files::flushStandardOutput();
}

int fail(const Status& status) {
  std::fflush(stdout);
  fmt::print(stderr, "{}\n", status.message());
  return 1;
}

int runCommand(const Flags& flags) {
  if (flags.askForJit) {
    const Status supported = jit::checkHostSupportsJit();
    std::puts(supported.ok() ? "true" : "false");
    return supported.ok() ? 0 : fail(supported.within("error"));
  }
  const Result<Job> job = makeJob(flags);
  if (!job.ok()) return fail(job.status().within("error"));
  // Copied now, since the linker resets every flag when it links a kernel.
  const std::string outputDir = flags.outputDir;
  const Result<Outcome> outcome = run(*job);
  if (!outcome.ok()) return fail(outcome.status());
  if (outcome->exitCode) return *outcome->exitCode;
  const Status reported = report(*outcome, outputDir);
  return reported.ok() ? 0 : fail(reported.within("error"));
}

}  // namespace
}  // namespace heddle::exec

int main(int argc, char** argv) {
  // The LLVM library may have flags of these names. Its others stay: the CPU back end sets some.
  for (const char* name : {"threads", "debug-only"}) {
    if (auto* theirs = llvm::cl::getRegisteredOptions().lookup(name)) theirs->removeArgument();
  }
  heddle::exec::Flags flags;
  llvm::cl::HideUnrelatedOptions(flags.category);
  if (!llvm::cl::ParseCommandLineOptions(argc, argv, heddle::exec::kOverview, &llvm::errs())) {
    return 2;
  }
  // The linker adds flags of these names when it first links a kernel.
  flags.architecture.removeArgument();
  flags.features.removeArgument();
  return heddle::exec::runCommand(flags);
}
