#include "core/targets/gpu_target.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace heddle {
namespace {

constexpr std::array<std::string_view, 3> kArchNames = {"sm_80", "sm_90a", "sm_100a"};

struct Setting {
  std::string_view name;
  int least;
  int most;
  bool isPowerOfTwo;
  void (*store)(GpuTuning& tuning, int value);
};

template <auto Field>
void store(GpuTuning& tuning, int value) {
  tuning.*Field = value;
}

constexpr auto kSettings = std::to_array<Setting>({
    {"tile-m", 16, 256, true, store<&GpuTuning::tileM>},
    {"tile-n", 16, 256, true, store<&GpuTuning::tileN>},
    {"tile-k", 16, 256, true, store<&GpuTuning::tileK>},
    {"stages", 1, 8, false, store<&GpuTuning::stages>},
    {"warps", 1, 16, true, store<&GpuTuning::warps>},
    {"cluster", 1, 2, true, store<&GpuTuning::cluster>},
    {"split-k", 1, 64, false, store<&GpuTuning::splitK>},
    {"persistent", 0, 1, false, store<&GpuTuning::persistent>},
    {"specialize", 0, 1, false, store<&GpuTuning::specialize>},
    {"overlap", 0, 1, false, store<&GpuTuning::overlap>},
    {"cubin", 0, 1, false, store<&GpuTuning::cubin>},
});

Status apply(std::string_view item, GpuTuning& tuning) {
  const std::string_view name = item.substr(0, item.find('='));
  const auto* setting = std::ranges::find(kSettings, name, &Setting::name);
  if (setting == kSettings.end()) {
    std::string known;
    for (const Setting& other : kSettings) known.append(known.empty() ? "" : ", ") += other.name;
    return invalidArgument("there is no setting '{}'; the settings are {}", name, known);
  }
  const std::string_view text = item.substr(std::min(item.size(), name.size() + 1));
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < setting->least ||
      value > setting->most ||
      (setting->isPowerOfTwo && !std::has_single_bit(static_cast<unsigned>(value)))) {
    return invalidArgument("{} takes a {} from {} to {}, not '{}'", name,
                           setting->isPowerOfTwo ? "power of two" : "whole number", setting->least,
                           setting->most, text);
  }
  setting->store(tuning, value);
  return {};
}

}  // namespace

std::string_view nameOf(GpuArch arch) { return kArchNames[static_cast<size_t>(arch)]; }

Result<GpuArch> parseGpuArch(std::string_view name) {
  const auto* found = std::ranges::find(kArchNames, name);
  if (found != kArchNames.end()) return static_cast<GpuArch>(found - kArchNames.begin());
  return invalidArgument("unknown GPU target '{}': expected sm_80, sm_90a or sm_100a", name);
}

Result<GpuArch> bestGpuArchFor(int major, int minor) {
  if (major < 8) {
    return unsupported("the GPU has compute capability {}.{}, and Heddle needs 8.0 or later", major,
                       minor);
  }
  if (major == 9 && minor == 0) return GpuArch::kSm90a;
  if (major == 10 && minor == 0) return GpuArch::kSm100a;
  return GpuArch::kSm80;
}

Status checkGpuRuns(GpuArch arch, int major, int minor) {
  HEDDLE_ASSIGN(const GpuArch best, bestGpuArchFor(major, minor));
  if (arch == best || arch == GpuArch::kSm80) return {};
  return unsupported("a GPU of compute capability {}.{} cannot run code for {}; its target is {}",
                     major, minor, nameOf(arch), nameOf(best));
}

Result<GpuTuning> parseGpuTuning(std::string_view text) {
  GpuTuning tuning;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    HEDDLE_TRY(apply(item, tuning));
    text.remove_prefix(std::min(text.size(), item.size() + 1));
  }
  return tuning;
}

}  // namespace heddle
