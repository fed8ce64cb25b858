#include "core/cpu_target.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace heddle {
namespace {

constexpr std::array<std::string_view, 4> kFamilyNames = {"sse4", "avx2", "avx512", "neon"};

/// The words in which CPUID and the auxiliary vector report features.
enum Word : uint8_t { kLeaf1Ecx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Sub1Eax, kExtEcx, kHwcap, kHwcap2 };

struct Feature {
  std::string_view name;
  CpuFamily family;  ///< The first that has it or, for an extension, may have it.
  bool isExtension;
  Word word;
  int bit;
};

using enum CpuFamily;
constexpr auto kFeatures = std::to_array<Feature>({
    {"sse3", kSse4, false, kLeaf1Ecx, 0},        {"ssse3", kSse4, false, kLeaf1Ecx, 9},
    {"sse4.1", kSse4, false, kLeaf1Ecx, 19},     {"sse4.2", kSse4, false, kLeaf1Ecx, 20},
    {"popcnt", kSse4, false, kLeaf1Ecx, 23},     {"avx", kAvx2, false, kLeaf1Ecx, 28},
    {"avx2", kAvx2, false, kLeaf7Ebx, 5},        {"fma", kAvx2, false, kLeaf1Ecx, 12},
    {"f16c", kAvx2, false, kLeaf1Ecx, 29},       {"bmi", kAvx2, false, kLeaf7Ebx, 3},
    {"bmi2", kAvx2, false, kLeaf7Ebx, 8},        {"lzcnt", kAvx2, false, kExtEcx, 5},
    {"movbe", kAvx2, false, kLeaf1Ecx, 22},      {"avx512f", kAvx512, false, kLeaf7Ebx, 16},
    {"avx512dq", kAvx512, false, kLeaf7Ebx, 17}, {"avx512cd", kAvx512, false, kLeaf7Ebx, 28},
    {"avx512bw", kAvx512, false, kLeaf7Ebx, 30}, {"avx512vl", kAvx512, false, kLeaf7Ebx, 31},
    {"avxvnni", kAvx2, true, kLeaf7Sub1Eax, 4},  {"avx512vnni", kAvx512, true, kLeaf7Ecx, 11},
    {"avx512vbmi", kAvx512, true, kLeaf7Ecx, 1}, {"avx512bf16", kAvx512, true, kLeaf7Sub1Eax, 5},
    {"neon", kNeon, false, kHwcap, 1},           {"dotprod", kNeon, true, kHwcap, 20},
    {"fullfp16", kNeon, true, kHwcap, 10},       {"i8mm", kNeon, true, kHwcap2, 13},
});

bool includes(CpuFamily family, CpuFamily other) {
  return family == other || (family != kNeon && other < family);
}

struct Host {
  CpuFamily widest = kSse4;  ///< Whose registers the operating system saves.
  std::array<uint64_t, kHwcap2 + 1> words = {};

  bool has(const Feature& feature) const {
    return includes(widest, feature.family) && ((words[feature.word] >> feature.bit) & 1) != 0;
  }
};

Host probeHost() {
  Host host;
#if defined(__x86_64__)
  const auto query = [](unsigned leaf, unsigned subleaf) {
    std::array<unsigned, 4> out = {};
    __get_cpuid_count(leaf, subleaf, out.data(), &out[1], &out[2], &out[3]);
    return out;
  };
  const auto leaf7 = query(7, 0);
  host.words = {query(1, 0)[2], leaf7[1], leaf7[2], leaf7[0] >= 1 ? query(7, 1)[0] : 0,
                query(0x80000001, 0)[2]};
  if ((host.words[kLeaf1Ecx] & bit_OSXSAVE) != 0) {
    constexpr unsigned kYmmState = 0x06;
    constexpr unsigned kZmmState = 0xe6;
    unsigned saved = 0;
    __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    if ((saved & kYmmState) == kYmmState) host.widest = kAvx2;
    if ((saved & kZmmState) == kZmmState) host.widest = kAvx512;
  }
#else
  host.widest = kNeon;
  host.words[kHwcap] = getauxval(AT_HWCAP);
  host.words[kHwcap2] = getauxval(AT_HWCAP2);
#endif
  return host;
}

/// CPUID traps in virtual machines, so it is asked once.
const Host& host() {
  static const Host kHost = probeHost();
  return kHost;
}

CpuTarget detectHostTarget() {
  CpuTarget target{.family = host().widest};
  while (target.family != kSse4 && target.family != kNeon && !checkHostRuns(target).ok()) {
    target.family = target.family == kAvx512 ? kAvx2 : kSse4;
  }
  for (const Feature& feature : kFeatures) {
    if (feature.isExtension && includes(target.family, feature.family) && host().has(feature)) {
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
  const std::string_view here = CpuTarget{.family = host().widest}.architecture();
  if (here != target.architecture()) {
    return unsupported("target {} is for {}, and this machine is {}", family, target.architecture(),
                       here);
  }
  std::string missing;
  for (const Feature& feature : kFeatures) {
    if (!needs(target, feature) || host().has(feature)) continue;
    missing += missing.empty() ? "" : ", ";
    missing += feature.name;
  }
  if (missing.empty()) return {};
  return unsupported("target {} needs CPU features that this machine lacks: {}", family, missing);
}

int availableCores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN)));
}

}  // namespace heddle
