#include "core/targets/cpu_target.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/targets/cpu_quota.h"

// The C library has asked the CPU already, and knows which registers the kernel saves.
#if defined(__x86_64__)
#define _Bool bool  // The header is written for C.
#include <sys/platform/x86.h>
#undef _Bool
#define HEDDLE_X86(name) [] { return CPU_FEATURE_ACTIVE(name); }
#define HEDDLE_ARM(word, name) [] { return false; }
#else
#include <sys/auxv.h>
#define HEDDLE_X86(name) [] { return false; }
#define HEDDLE_ARM(word, name) [] { return (getauxval(AT_##word) & word##_##name) != 0; }
#endif

namespace heddle {
namespace {

constexpr std::array<std::string_view, 4> kFamilyNames = {"sse4", "avx2", "avx512", "neon"};

struct Feature {
  std::string_view name;
  CpuFamily family;  ///< The first that has it or, for an extension, may have it.
  bool isExtension;
  bool (*isOnHost)();
};

using enum CpuFamily;
constexpr auto kFeatures = std::to_array<Feature>({
    {"sse3", kSse4, false, HEDDLE_X86(SSE3)},
    {"ssse3", kSse4, false, HEDDLE_X86(SSSE3)},
    {"sse4.1", kSse4, false, HEDDLE_X86(SSE4_1)},
    {"sse4.2", kSse4, false, HEDDLE_X86(SSE4_2)},
    {"popcnt", kSse4, false, HEDDLE_X86(POPCNT)},
    {"avx", kAvx2, false, HEDDLE_X86(AVX)},
    {"avx2", kAvx2, false, HEDDLE_X86(AVX2)},
    {"fma", kAvx2, false, HEDDLE_X86(FMA)},
    {"f16c", kAvx2, false, HEDDLE_X86(F16C)},
    {"bmi", kAvx2, false, HEDDLE_X86(BMI1)},
    {"bmi2", kAvx2, false, HEDDLE_X86(BMI2)},
    {"lzcnt", kAvx2, false, HEDDLE_X86(LZCNT)},
    {"movbe", kAvx2, false, HEDDLE_X86(MOVBE)},
    {"avx512f", kAvx512, false, HEDDLE_X86(AVX512F)},
    {"avx512dq", kAvx512, false, HEDDLE_X86(AVX512DQ)},
    {"avx512cd", kAvx512, false, HEDDLE_X86(AVX512CD)},
    {"avx512bw", kAvx512, false, HEDDLE_X86(AVX512BW)},
    {"avx512vl", kAvx512, false, HEDDLE_X86(AVX512VL)},
    {"avxvnni", kAvx2, true, HEDDLE_X86(AVX_VNNI)},
    {"avx512vnni", kAvx512, true, HEDDLE_X86(AVX512_VNNI)},
    {"avx512vbmi", kAvx512, true, HEDDLE_X86(AVX512_VBMI)},
    {"avx512bf16", kAvx512, true, HEDDLE_X86(AVX512_BF16)},
    {"neon", kNeon, false, HEDDLE_ARM(HWCAP, ASIMD)},
    {"dotprod", kNeon, true, HEDDLE_ARM(HWCAP, ASIMDDP)},
    {"fullfp16", kNeon, true, HEDDLE_ARM(HWCAP, ASIMDHP)},
    {"i8mm", kNeon, true, HEDDLE_ARM(HWCAP2, I8MM)},
    {"bf16", kNeon, true, HEDDLE_ARM(HWCAP2, BF16)},
});

#if defined(__x86_64__)
constexpr CpuFamily kWidestFamily = kAvx512;
#else
constexpr CpuFamily kWidestFamily = kNeon;
#endif

bool includes(CpuFamily family, CpuFamily other) {
  return family == other || (family != kNeon && other < family);
}

CpuTarget detectHostTarget() {
  CpuTarget target{.family = kWidestFamily};
  while (target.family != kSse4 && target.family != kNeon && !checkHostRuns(target).ok()) {
    target.family = target.family == kAvx512 ? kAvx2 : kSse4;
  }
  for (const Feature& feature : kFeatures) {
    if (feature.isExtension && includes(target.family, feature.family) && feature.isOnHost()) {
      target.extensions.emplace_back(feature.name);
    }
  }
  const auto measure = [](int name, int64_t& bytes) {
    if (const int64_t found = ::sysconf(name); found >= 1024) bytes = found / 1024 * 1024;
  };
  measure(_SC_LEVEL1_DCACHE_SIZE, target.l1Bytes);
  measure(_SC_LEVEL2_CACHE_SIZE, target.l2Bytes);
  measure(_SC_LEVEL3_CACHE_SIZE, target.l3Bytes);
  return target;
}

/// Removes and returns the text before `separator`, which it drops.
std::string_view takeUntil(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

bool parseCaches(std::string_view text, CpuTarget& target) {
  for (int64_t* bytes : {&target.l1Bytes, &target.l2Bytes, &target.l3Bytes}) {
    const std::string_view field = takeUntil(text, ',');
    int32_t kibibytes = 0;
    const char* end = field.data() + field.size();
    if (std::from_chars(std::to_address(field.begin()), end, kibibytes).ptr != end) return false;
    if (kibibytes <= 0) return false;
    *bytes = int64_t{kibibytes} << 10;
  }
  return text.empty();
}

bool needs(const CpuTarget& target, const Feature& feature) {
  return feature.isExtension ? std::ranges::count(target.extensions, feature.name) != 0
                             : includes(target.family, feature.family);
}

}  // namespace

std::string_view CpuTarget::architecture() const { return family == kNeon ? "aarch64" : "x86_64"; }

std::vector<std::string> CpuTarget::features() const {
  std::vector<std::string> names;
  for (const Feature& feature : kFeatures) {
    if (needs(*this, feature)) names.emplace_back(feature.name);
  }
  return names;
}

bool CpuTarget::has(std::string_view feature) const {
  const auto* found = std::ranges::find(kFeatures, feature, &Feature::name);
  return found != kFeatures.end() && needs(*this, *found);
}

std::string CpuTarget::name() const {
  std::string text(kFamilyNames[static_cast<size_t>(family)]);
  for (const std::string& extension : extensions) text += "+" + extension;
  return fmt::format("{}@{},{},{}", text, l1Bytes >> 10, l2Bytes >> 10, l3Bytes >> 10);
}

Result<CpuTarget> parseCpuTarget(std::string_view name) {
  if (name == "host") {
    static const CpuTarget kTarget = detectHostTarget();
    return kTarget;
  }
  std::string_view caches = name;
  std::string_view parts = takeUntil(caches, '@');
  const auto* family = std::ranges::find(kFamilyNames, takeUntil(parts, '+'));
  if (family == kFamilyNames.end()) {
    return invalidArgument("unknown target '{}': expected host, sse4, avx2, avx512 or neon", name);
  }
  CpuTarget target{.family = static_cast<CpuFamily>(family - kFamilyNames.begin())};
  while (!parts.empty()) {
    const std::string_view extension = takeUntil(parts, '+');
    const auto* found = std::ranges::find(kFeatures, extension, &Feature::name);
    if (found == kFeatures.end() || !includes(target.family, found->family)) {
      return invalidArgument("target {} has no extension '{}'", *family, extension);
    }
    if (!needs(target, *found)) target.extensions.emplace_back(extension);
  }
  if (!caches.empty() && !parseCaches(caches, target)) {
    return invalidArgument("target '{}': expected three cache sizes in KiB after '@'", name);
  }
  return target;
}

Status checkHostRuns(const CpuTarget& target) {
  const std::string_view family = kFamilyNames[static_cast<size_t>(target.family)];
  const std::string_view here = CpuTarget{.family = kWidestFamily}.architecture();
  if (here != target.architecture()) {
    return unsupported("target {} is for {}, and this machine is {}", family, target.architecture(),
                       here);
  }
  std::string missing;
  for (const Feature& feature : kFeatures) {
    if (!needs(target, feature) || feature.isOnHost()) continue;
    missing += missing.empty() ? "" : ", ";
    missing += feature.name;
  }
  if (missing.empty()) return {};
  return unsupported("target {} needs CPU features that this machine lacks: {}", family, missing);
}

int availableCores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof(cores), &cores) == 0) return limitToCpuQuota(CPU_COUNT(&cores));
  return limitToCpuQuota(std::max(1, static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN))));
}

}  // namespace heddle
