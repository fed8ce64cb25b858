#include "compiler/gpu/lower/assembler.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

namespace heddle::gpu {
namespace {

class TemporaryFile {
 public:
  Status create(llvm::StringRef suffix, llvm::StringRef contents = "") {
    int descriptor = -1;
    std::error_code error = llvm::sys::fs::createTemporaryFile("heddle", suffix, descriptor, path_);
    if (!error) {
      remover_.setFile(path_);
      llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
      stream << contents;
      stream.close();
      error = stream.error();
      stream.clear_error();
    }
    return error ? unsupported("cannot write a file for ptxas: {}", error.message()) : Status();
  }

  llvm::StringRef path() const { return path_; }
  std::string contents() const {
    const auto buffer = llvm::MemoryBuffer::getFile(path_);
    return buffer ? (*buffer)->getBuffer().str() : "";
  }

 private:
  llvm::SmallString<128> path_;
  llvm::FileRemover remover_;
};

}  // namespace

Result<std::string> assemble(const std::string& ptx, const GpuTarget& target) {
  const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("ptxas");
  if (!program) return unsupported("cubin=1 needs the CUDA toolkit's ptxas on the PATH");
  TemporaryFile source;
  TemporaryFile cubin;
  TemporaryFile log;
  HEDDLE_TRY(source.create("ptx", ptx));
  HEDDLE_TRY(cubin.create("cubin"));
  HEDDLE_TRY(log.create("log"));
  const int status = llvm::sys::ExecuteAndWait(
      *program, {*program, "--gpu-name", target.name(), source.path(), "-o", cubin.path()},
      std::nullopt, {llvm::StringRef(), log.path(), log.path()});
  if (status != 0) return unsupported("{} failed: {}", *program, log.contents());
  return cubin.contents();
}

}  // namespace heddle::gpu
