#include "runtime/devices/cpu_executable.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace heddle::runtime {
namespace {

struct LibraryFile {
  Descriptor descriptor;
  std::string path;
};

Result<LibraryFile> writeToMemory(Bytes elf) {
  HEDDLE_ASSIGN(Descriptor file, Descriptor::inMemory("heddle-kernels", elf));
  // Not the link itself, which a debugger would take to mean its own thread. Nor /proc/self, which
  // has no descriptors once the main thread has ended.
  std::array<char, 64> thread = {};
  struct stat facts = {};
  if (::readlink("/proc/thread-self", thread.data(), thread.size() - 1) < 0 ||
      ::fstat(file.get(), &facts) != 0) {
    return systemFailure("cannot load kernels without /proc; set HEDDLE_KERNEL_DIR to a folder");
  }
  // dlopen knows libraries by path, and descriptor numbers are reused. Spelling the inode number
  // with steps that go nowhere makes the path unique, so the descriptor need not stay open.
  std::string path = fmt::format("/proc/{}/fd/", thread.data());
  for (uint64_t bits = facts.st_ino; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "./" : "/";
  path += std::to_string(file.get());
  return LibraryFile{std::move(file), std::move(path)};
}

Result<LibraryFile> writeToFolder(Bytes elf, std::string_view folder) {
  constexpr std::string_view kSuffix = ".so";
  const std::string action = fmt::format("cannot write kernels to HEDDLE_KERNEL_DIR ({})", folder);
  std::string path = fmt::format("{}/heddle-kernels-XXXXXX{}", folder, kSuffix);
  Descriptor file(::mkostemps(path.data(), kSuffix.size(), O_CLOEXEC));
  if (!file.valid()) return systemFailure(action);
  HEDDLE_TRY(writeAll(file.get(), elf).within(action));
  return LibraryFile{std::move(file), std::move(path)};
}

}  // namespace

Result<std::unique_ptr<Executable>> CpuExecutable::load(Bytes elf) {
  const char* folder = ::secure_getenv("HEDDLE_KERNEL_DIR");
  HEDDLE_ASSIGN(const LibraryFile file, folder != nullptr && *folder != '\0'
                                            ? writeToFolder(elf, folder)
                                            : writeToMemory(elf));
  void* handle = ::dlopen(file.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return failure(StatusCode::kUnavailable, "cannot load the kernels: {}", ::dlerror());
  }
  auto executable = std::make_unique<CpuExecutable>();
  executable->library_.reset(handle, ::dlclose);

  const auto* library =
      static_cast<const HeddleKernelLibrary*>(::dlsym(handle, HEDDLE_KERNEL_LIBRARY_SYMBOL));
  if (library == nullptr) {
    return failure(StatusCode::kDataLoss, "the kernels lack " HEDDLE_KERNEL_LIBRARY_SYMBOL);
  }
  if (library->abi_version != HEDDLE_KERNEL_ABI_VERSION) {
    return unsupported("the kernels have ABI version {}, and this Heddle runs version {}",
                       library->abi_version, HEDDLE_KERNEL_ABI_VERSION);
  }
  executable->kernels_ = {library->kernels, library->kernel_count};
  return executable;
}

}  // namespace heddle::runtime
