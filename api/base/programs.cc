#include "api/base/programs.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "core/base/file.h"

namespace heddle::loader {
namespace {

std::string folderOf(const std::string& path) { return path.substr(0, path.rfind('/')); }

Result<std::string> realFolderOf(const std::string& file) {
  std::array<char, PATH_MAX> buffer{};
  if (!realpath(file.c_str(), buffer.data())) return systemFailure("cannot locate " + file);
  return folderOf(buffer.data());
}

/// The folder of the file that holds this code, with links followed.
Result<std::string> ownFolder() {
  // The process's link is gone once its main thread has ended, and emulators fake only that one.
  std::string file =
      access("/proc/self/exe", F_OK) == 0 ? "/proc/self/exe" : "/proc/thread-self/exe";
  std::array<char, PATH_MAX> buffer{};
  Dl_info info{};
  link_map* library = nullptr;
  dladdr1(reinterpret_cast<void*>(&ownFolder), &info, reinterpret_cast<void**>(&library),
          RTLD_DL_LINKMAP);
  // A library's own name may be relative to a working directory that has since changed.
  if (library && library->l_name[0] != '\0' &&
      dlinfo(library, RTLD_DI_ORIGIN, buffer.data()) == 0) {
    const std::string_view name = library->l_name;
    file = fmt::format("{}/{}", buffer.data(), name.substr(name.rfind('/') + 1));
  }
  return realFolderOf(file);
}

Result<std::string> findFrom(const std::string& folder, std::string_view name,
                             std::string_view siblingName, int mode) {
  const std::string sibling = fmt::format("{}/{}", folderOf(folder), siblingName);
  for (const std::string& place : {folder, sibling}) {
    std::string path = fmt::format("{}/{}", place, name);
    if (access(path.c_str(), mode) == 0) return path;
  }
  return failure(StatusCode::kNotFound, "{} is not in {}", name,
                 folder == sibling ? folder : folder + " or " + sibling);
}

}  // namespace

Result<std::string> findProgram(std::string_view name) {
  HEDDLE_ASSIGN(const std::string folder, ownFolder());
  return findFrom(folder, name, "bin", X_OK);
}

Result<std::string> findLibrary(std::string_view name, const std::string& compiler) {
  HEDDLE_ASSIGN(const std::string folder, ownFolder());
  Result<std::string> found = findFrom(folder, name, "lib", R_OK);
  if (found.ok() || compiler.empty()) return found;
  HEDDLE_ASSIGN(const std::string installed, realFolderOf(compiler));
  return findFrom(installed, name, "lib", R_OK);
}

}  // namespace heddle::loader
