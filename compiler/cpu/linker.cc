#include "compiler/cpu/linker.h"

#include <mutex>

#include "core/file.h"
#include "lld/Common/Driver.h"
#include "llvm/Support/MemoryBuffer.h"

LLD_HAS_DRIVER(elf)

namespace heddle::cpu {
namespace {

/// Files in memory, under names that lld can open.
class Files {
 public:
  Result<std::string> add(std::string_view contents) {
    HEDDLE_ASSIGN(Descriptor file, Descriptor::inMemory("heddle-link", bytesOf(contents)));
    return fmt::format("/proc/self/fd/{}", files_.emplace_back(std::move(file)).get());
  }

 private:
  std::vector<Descriptor> files_;
};

Status link(const std::string& output, const std::vector<std::string>& more) {
  std::vector<const char*> arguments = {"ld.lld", "-shared", "--threads=1", "--no-mmap-output-file",
                                        "-z",     "now",     "-o",          output.c_str()};
  for (const std::string& argument : more) arguments.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex linkerHasGlobalState;
  const std::scoped_lock lock(linkerHasGlobalState);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0)
    return {};
  return failure(StatusCode::kInternal, "linking the kernels failed: {}", messages);
}

}  // namespace

Result<std::string> linkLibrary(std::span<const std::string> objects,
                                const std::string& emptyObject) {
  Files files;
  std::vector<std::string> inputs;
  for (const std::string& object : objects) {
    HEDDLE_ASSIGN(inputs.emplace_back(), files.add(object));
  }
  // The host program may not have these in its global scope. libgcc converts half floats.
  HEDDLE_ASSIGN(const std::string empty, files.add(emptyObject));
  for (const char* name : {"libm.so.6", "libgcc_s.so.1"}) {
    HEDDLE_ASSIGN(inputs.emplace_back(), files.add({}));
    HEDDLE_TRY(link(inputs.back(), {"-soname", name, empty}));
  }
  HEDDLE_ASSIGN(const std::string output, files.add({}));
  HEDDLE_TRY(link(output, inputs));
  const auto library = llvm::MemoryBuffer::getFile(output);
  if (!library)
    return failure(StatusCode::kUnavailable, "cannot read the linked kernels: {}",
                   library.getError().message());
  return (*library)->getBuffer().str();
}

}  // namespace heddle::cpu
