#include "api/cache/stored_module.h"

#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/base/text.h"
#include "core/module/module_bundle.h"
#include "core/request/module_options.h"
#include "core/targets/cpu_target.h"

namespace heddle::loader {
namespace {

/// "host" takes whatever runs here, and a CPU's cache sizes count only if they are asked for.
bool isTarget(std::string_view compiled, std::string_view asked) {
  if (asked == "host" || asked == compiled) return true;
  const Result<CpuTarget> have = parseCpuTarget(compiled);
  const Result<CpuTarget> want = parseCpuTarget(asked);
  if (!have.ok() || !want.ok() || have->features() != want->features()) return false;
  const auto cachesOf = [](const CpuTarget& x) {
    return std::tie(x.l1Bytes, x.l2Bytes, x.l3Bytes);
  };
  return asked.find('@') == std::string_view::npos || cachesOf(*have) == cachesOf(*want);
}

}  // namespace

Result<Bytes> selectModule(Bytes file, const LoadRequest& request) {
  if (!looksLikeBundle(file)) return file;
  return chooseFromBundle(
      file, [&](std::string_view compiled) { return isTarget(compiled, request.options.target); });
}

Result<MappedFile> copyOut(const MappedFile& file, Bytes part, int output) {
  constexpr size_t kWindow = size_t{4} << 20;
  while (!part.empty()) {
    const Bytes window = part.first(std::min(part.size(), kWindow));
    HEDDLE_TRY(writeAll(output, window).within("copying the module"));
    file.evict(window);
    part = part.subspan(window.size());
  }
  file.evict(file.bytes());
  return MappedFile::map(output);
}

bool isImmutable(int file) {
  constexpr std::array<int64_t, 3> kImages = {OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC,
                                              EROFS_SUPER_MAGIC_V1};
  struct statfs system{};
  return fstatfs(file, &system) == 0 && (system.f_flags & ST_RDONLY) != 0 &&
         std::ranges::count(kImages, system.f_type) != 0;
}

Status checkOptions(const ModuleFile& module, const LoadRequest& request,
                    const runtime::Device* device, bool canCompile) {
  const Options& options = request.options;
  const auto fits = [&](const ExecutableImage& x) { return isTarget(x.target, options.target); };
  // To name the GPU at hand is to say "host".
  const bool isAtHand =
      device != nullptr && options.wantsGpu() && device->target() == options.target;
  if (!isAtHand && !module.executables.empty() && std::ranges::none_of(module.executables, fits)) {
    return unsupported("the module was compiled for the target {}, not {}",
                       module.executables.front().target, options.target);
  }

  CompileOptions asked = compileOptionsOf(options);
  asked.preserveAllTensors = request.preserveAllTensors;
  if (!module.program.meshes.empty()) asked.mesh = module.program.meshes.front().str();
  if (!request.userOperators.empty()) {
    // A plug-in offers more operators than one model has.
    HEDDLE_ASSIGN(const ModuleDetails details, module.details());
    std::ranges::copy_if(
        request.userOperators, std::back_inserter(asked.userOperators), [&](const auto& name) {
          return std::ranges::count(module.program.calls, name, &CallSite::name) == 0 &&
                 std::ranges::any_of(details.subgraphs, [&](const SubgraphInfo& subgraph) {
                   return std::ranges::count(subgraph.operators, name, &OperatorInfo::name) != 0;
                 });
        });
  }
  const std::vector<std::string>& record = module.program.options;
  std::vector<std::string> unmet = recordOf(asked);
  std::erase_if(unmet, [&](const std::string& option) {
    const std::string name = option.substr(0, option.find('='));
    const bool isUnset =
        (name == "optimize" || name == "precision") && !options.given.contains(name);
    return isUnset || std::ranges::count(record, option) != 0;
  });
  if (unmet.empty()) return {};
  const std::string list = joined(unmet, ", ", std::identity());
  if (!record.empty()) {
    return unsupported("the module was not compiled with {}, but with {}", list,
                       joined(record, ", ", std::identity()));
  }
  if (canCompile) return unsupported("the module does not say whether it has {}", list);
  std::fprintf(stderr,
               "heddle: warning: the module is too old to say whether it was compiled with %s. It "
               "runs as it was compiled\n",
               list.c_str());
  return {};
}

}  // namespace heddle::loader
