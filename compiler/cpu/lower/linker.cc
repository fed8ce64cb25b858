#include "compiler/cpu/lower/linker.h"

#include <fcntl.h>
#include <unistd.h>

#include <future>
#include <mutex>

#include "core/base/file.h"
#include "lld/Common/Driver.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"

LLD_HAS_DRIVER(elf)

namespace heddle::cpu {
namespace {

std::string pathOf(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

Result<std::string> link(std::span<const std::string> inputs, const char* name) {
  std::vector<Descriptor> files;
  std::vector<std::string> paths;
  for (const std::string& input : inputs) {
    HEDDLE_ASSIGN(files.emplace_back(), Descriptor::inMemory("heddle-link", bytesOf(input)));
    paths.push_back(pathOf(files.back()));
  }
  // Beside any regular output, even one in memory, lld would make a temporary file.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return systemFailure("cannot make a pipe for the linker");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const std::string output = pathOf(writing);
  llvm::SmallString<0> library;
  auto reader = std::async(std::launch::async, [&] {
    return !llvm::errorToBool(llvm::sys::fs::readNativeFileToEOF(reading.get(), library));
  });

  std::vector<const char*> arguments = {"ld.lld",  "-shared", "--threads=1", "-z",          "now",
                                        "-soname", name,      "-o",          output.c_str()};
  for (const std::string& path : paths) arguments.push_back(path.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const bool linked =
      lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0;
  writing = Descriptor();
  if (reader.get() && linked) return library.str().str();
  return failure(StatusCode::kInternal, "linking the kernels failed: {}", messages);
}

}  // namespace

Result<std::string> linkLibrary(std::vector<std::string> objects, std::string_view architecture,
                                FunctionRef<Result<std::string>()> emptyObject) {
  static std::mutex linkerHasGlobalState;
  static llvm::StringMap<std::string> standIns;
  const std::scoped_lock lock(linkerHasGlobalState);
  // The host program may not have these in its global scope. libgcc converts half floats.
  for (const char* name : {"libm.so.6", "libgcc_s.so.1"}) {
    std::string& standIn = standIns[fmt::format("{}/{}", architecture, name)];
    if (standIn.empty()) {
      HEDDLE_ASSIGN(const std::string empty, emptyObject());
      HEDDLE_ASSIGN(standIn, link({&empty, 1}, name));
    }
    objects.push_back(standIn);
  }
  return link(objects, "heddle-kernels");
}

}  // namespace heddle::cpu
