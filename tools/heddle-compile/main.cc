// The compiler's process. Libraries and `heddle` start it with --serve and send it requests; see
// core/request/compile_request.h. Given a file instead, it compiles that, which suits a debugger.
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <new>
#include <thread>

#include "compiler/driver/compilation.h"
#include "compiler/driver/importers.h"
#include "core/targets/cpu_target.h"
#include "core/targets/gpu_target.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/thread.h"
#include "tools/heddle-compile/progress.h"

namespace heddle {
namespace {

namespace cl = llvm::cl;

cl::OptionCategory category("Heddle");
cl::opt<int> socketFlag("serve", cl::desc("Answer requests on this socket"), cl::value_desc("fd"),
                        cl::init(-1), cl::cat(category));
cl::opt<std::string> fileFlag(cl::Positional, cl::desc("[.tflite or .mlir file]"),
                              cl::cat(category));
cl::opt<std::string> emitFlag("emit", cl::desc("What goes to standard output"), cl::init("module"),
                              cl::cat(category));
cl::opt<std::string> targetFlag("target", cl::desc("The CPU or GPU"), cl::init("host"),
                                cl::cat(category));
cl::opt<std::string> precisionFlag("precision", cl::desc("For a GPU"), cl::init("f32"),
                                   cl::cat(category));
cl::opt<std::string> tuneFlag("tune", cl::desc("For a GPU"), cl::cat(category));
cl::opt<std::string> meshFlag("mesh", cl::desc("The mesh to shard over"), cl::cat(category));
cl::opt<bool> exactFlag("exact", cl::desc("Match the reference kernels"), cl::cat(category));
cl::opt<bool> plainFlag("plain", cl::desc("Do not optimize"), cl::cat(category));
cl::opt<bool> timesFlag("times", cl::desc("Report each phase's time"), cl::cat(category));
cl::opt<std::string> listFlag("list-operators", cl::ValueOptional,
                              cl::desc("Print a format's table of operators: tflite, or onnx"),
                              cl::cat(category));

/// A program that has stopped asking should not keep a compiler in memory.
constexpr int kIdleMilliseconds = 5000;
/// MLIR and LLVM recurse over the program. Untouched stack costs nothing.
constexpr unsigned kStackBytes = 256 << 20;

/// Memory to give back when there is no more, so that the reply can still be made.
void* emergencyReserve = nullptr;

void report(const Status& status) {
  llvm::errs() << "heddle-compile: " << status.message() << "\n";
}

/// LLVM's state cannot be trusted after such an error, so the reply is this process's last.
[[noreturn]] void die(StatusCode code, const char* reason) {
  static std::recursive_mutex firstThreadOnly;
  static bool dying = false;
  firstThreadOnly.lock();
  if (!std::exchange(dying, true)) {
    std::free(emergencyReserve);
    const Status status = failure(code, "the compiler failed: {}", reason);
    if (socketFlag < 0 || !sendReply(socketFlag, {status}).ok()) report(status);
  }
  ::_exit(EXIT_FAILURE);
}

void turnFaultsIntoErrors() {
  emergencyReserve = std::malloc(size_t{1} << 20);
  std::set_new_handler([] { die(StatusCode::kUnavailable, "out of memory"); });
  llvm::install_bad_alloc_error_handler(
      [](void*, const char*, bool) { die(StatusCode::kUnavailable, "out of memory"); });
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { die(StatusCode::kInternal, reason); });
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

/// Ends the process once nobody can receive a reply, in the middle of a compilation too.
void exitOnHangUp(int socket) {
  pollfd closed = {.fd = socket, .events = POLLRDHUP};
  if (::poll(&closed, 1, -1) > 0) ::_exit(EXIT_SUCCESS);
}

/// Delivers the reply before it takes the program apart, which is slow.
Status answer(mlir::MLIRContext& context, const CompileRequest& request, int source,
              Descriptor output, llvm::function_ref<Status(const CompileReply&)> deliver) {
  const Result<MappedFile> file = MappedFile::map(source);
  if (!file.ok()) return deliver({file.status().within(request.sourceName)});
  Compilation compilation(request.options);
  compilation.setSourceFile(*file);
  std::optional<Progress> progress;
  if (const char* wanted = std::getenv("HEDDLE_PROGRESS"); wanted && wanted == std::string("1")) {
    progress.emplace(request.sourceName);
    compilation.setPhaseListener(
        [&](const CompilePhase& phase) { progress->phaseEnded(phase.name); });
  }
  const Bytes program = request.kind == SourceKind::kMlir
                            ? bytesOf(withoutByteOrderMark(textOf(file->bytes())))
                            : file->bytes();
  const Status status =
      compilation.compile(context, request.kind, request.sourceName, program, output.get());
  progress.reset();
  // The loader may hold a lock on the output, which would last as long as this descriptor.
  output = {};
  return deliver({status, compilation.phases()});
}

Status serve(int socket) {
  std::thread(exitOnHangUp, socket).detach();
  llvm::DefaultThreadPool threads(llvm::hardware_concurrency(availableCores()));
  for (;;) {
    // Made ready while no one waits for it.
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.setThreadPool(threads);
    loadDialects(context);
    pollfd waiting = {.fd = socket, .events = POLLIN};
    if (::poll(&waiting, 1, kIdleMilliseconds) == 0) return {};
    HEDDLE_ASSIGN(std::optional<ReceivedRequest> received, receiveRequest(socket));
    if (!received) return {};
    const Status sent =
        answer(context, received->request, received->source.get(), std::move(received->output),
               [&](const CompileReply& reply) { return sendReply(socket, reply); });
    // A loader that has gone away needs no explanation.
    if (!sent.ok()) return {};
  }
}

Status compileFile(const std::string& path) {
  if (path.empty()) return invalidArgument("expected a file or --serve; try `heddle compile`");
  CompileRequest request = {
      .kind = path.ends_with(".mlir") ? SourceKind::kMlir : SourceKind::kModel,
      .sourceName = path,
      .options = {
          .target = targetFlag, .exact = exactFlag, .optimize = !plainFlag, .tuning = tuneFlag}};
  if (parseGpuArch(request.options.target).ok()) request.options.device = kCudaDriver;
  HEDDLE_ASSIGN(request.options.precision, parsePrecision(precisionFlag.getValue()));
  request.options.mesh = meshFlag;
  HEDDLE_ASSIGN(request.options.emit, parseEmitStage(emitFlag.getValue()));
  if (request.options.emit == EmitStage::kModule && ::isatty(STDOUT_FILENO) != 0) {
    return invalidArgument("a module is not text: redirect the output to a file");
  }
  HEDDLE_ASSIGN(const Descriptor source, Descriptor::openForReading(path));
  const bool showTimes = timesFlag;  // Linking resets the flags.
  mlir::MLIRContext context;
  loadDialects(context);
  return answer(context, request, source.get(), Descriptor(STDOUT_FILENO),
                [&](const CompileReply& reply) {
                  for (const auto& [name, start, end] : reply.phases) {
                    if (showTimes)
                      llvm::errs() << fmt::format("{:8.1f} ms  {}\n", (end - start) / 1e6, name);
                  }
                  return reply.status;
                });
}

}  // namespace
}  // namespace heddle

int main(int argc, char** argv) {
  using namespace heddle;
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv,
                              "Heddle's compiler\n\n"
                              "  heddle-compile model.tflite --times > model.heddle\n"
                              "  heddle-compile model.tflite --emit graph\n");
  if (listFlag.getNumOccurrences() > 0) {
    const auto found = std::ranges::find(importers(), listFlag.getValue(), &Importer::name);
    llvm::outs() << (found != importers().end() ? *found : importers().back()).describeOperators();
    return EXIT_SUCCESS;
  }
  turnFaultsIntoErrors();
  Status status;
  llvm::thread(std::optional(kStackBytes), [&] {
    status = socketFlag >= 0 ? serve(socketFlag) : compileFile(fileFlag);
  }).join();
  if (!status.ok()) report(status);
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
