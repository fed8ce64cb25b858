#include "core/module/module_bundle.h"

#include <array>
#include <cstring>
#include <vector>

#include "core/base/hash.h"
#include "core/targets/cpu_target.h"

namespace heddle {
namespace {

constexpr std::string_view kBundleMagic = "\x89HEDDLES";
constexpr uint32_t kBundleVersion = 1;
/// Each module starts on a page, whatever the page size.
constexpr uint64_t kBundleAlignment = 64 << 10;

struct BundleHeader {
  std::array<char, kBundleMagic.size()> magic;
  uint32_t version;
  uint32_t count;
  uint64_t checksum;  ///< Of the entries.
};

struct BundleEntry {
  uint64_t offset;
  uint64_t bytes;
  std::array<char, 240> target;  ///< Ends in a zero.
};

Status brokenBundle(std::string_view what) {
  return failure(StatusCode::kDataLoss, "the module is damaged: its list of targets {}", what);
}

}  // namespace

bool looksLikeBundle(Bytes bytes) { return textOf(bytes).starts_with(kBundleMagic); }

Status writeBundle(int fd, std::span<const BundledModule> modules) {
  std::vector<BundleEntry> entries(modules.size());
  const Bytes list = std::as_bytes(std::span(entries));
  uint64_t end = sizeof(BundleHeader) + list.size();
  for (size_t i = 0; i < modules.size(); ++i) {
    const auto& [target, module] = modules[i];
    if (target.size() >= entries[i].target.size())
      return invalidArgument("'{}' is too long", target);
    entries[i] = {(end + kBundleAlignment - 1) / kBundleAlignment * kBundleAlignment,
                  module.size()};
    target.copy(entries[i].target.data(), target.size());
    end = entries[i].offset + module.size();
  }
  BundleHeader header = {
      {}, kBundleVersion, static_cast<uint32_t>(entries.size()), hashOf(list).low};
  kBundleMagic.copy(header.magic.data(), header.magic.size());
  HEDDLE_TRY(writeAll(fd, std::as_bytes(std::span(&header, 1))));
  HEDDLE_TRY(writeAll(fd, list));
  end = sizeof(header) + list.size();
  for (size_t i = 0; i < modules.size(); ++i) {
    HEDDLE_TRY(writeAll(fd, std::vector<std::byte>(entries[i].offset - end)));
    HEDDLE_TRY(writeAll(fd, modules[i].module));
    end = entries[i].offset + entries[i].bytes;
  }
  return {};
}

Result<Bytes> chooseFromBundle(Bytes bundle, FunctionRef<bool(std::string_view target)> isWanted) {
  BundleHeader header = {};
  if (bundle.size() < sizeof(header)) return brokenBundle("is cut short");
  std::memcpy(&header, bundle.data(), sizeof(header));
  if (header.version != kBundleVersion) {
    return unsupported("the module's list of targets has version {}, and this Heddle reads {}",
                       header.version, kBundleVersion);
  }
  if (header.count == 0 || header.count > (bundle.size() - sizeof(header)) / sizeof(BundleEntry))
    return brokenBundle("is cut short");
  const Bytes list = bundle.subspan(sizeof(header), header.count * sizeof(BundleEntry));
  if (hashOf(list).low != header.checksum) return brokenBundle("has the wrong checksum");
  std::vector<BundleEntry> entries(header.count);
  std::memcpy(entries.data(), list.data(), list.size());

  const BundleEntry* chosen = entries.data();
  int best = 0;
  for (const BundleEntry& entry : entries) {
    if (entry.offset % kBundleAlignment != 0 || entry.offset > bundle.size() ||
        entry.bytes > bundle.size() - entry.offset || entry.target.back() != 0)
      return brokenBundle("points outside the file");
    const Result<CpuTarget> target = parseCpuTarget(entry.target.data());
    const int merit = (isWanted(entry.target.data()) ? 2 : 0) +
                      (target.ok() && checkHostRuns(*target).ok() ? 1 : 0);
    if (merit <= best) continue;
    best = merit;
    chosen = &entry;
  }
  return bundle.subspan(chosen->offset, chosen->bytes);
}

}  // namespace heddle
