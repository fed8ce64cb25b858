#include "runtime/module/own_constants.h"

#include <algorithm>
#include <map>

#include "core/base/align.h"
#include "runtime/module/verifier.h"

namespace heddle::runtime {
namespace {

/// The sizes of the constants that differ between devices, by offset.
std::map<int64_t, uint64_t> deviceRanges(const Program& program) {
  std::map<int64_t, uint64_t> ranges;
  const auto add = [&](const std::vector<int64_t>& offsets, uint64_t bytes) {
    for (const int64_t offset : offsets) ranges[offset] = std::max(ranges[offset], bytes);
  };
  for (const Function& function : program.functions) {
    for (const Variant& variant : function.variants) {
      for (const DeviceConstant& constant : variant.deviceConstants)
        add(constant.offsets, constant.bytes);
    }
  }
  for (const Variable& variable : program.variables) add(variable.deviceOffsets, variable.bytes);
  return ranges;
}

/// Makes the variant this device's alone, and gives each offset among the constants a register that
/// serves for nothing else. They are the registers from the returned one on.
size_t isolateOffsets(const ModuleFile& module, const Executable* executable, Variant& variant,
                      size_t local) {
  const std::vector<const uint32_t*> words = constantOffsetWords(module, executable, variant);
  for (const DeviceConstant& constant : std::exchange(variant.deviceConstants, {})) {
    variant.registers[constant.offsetRegister] = constant.offsets[local];
  }
  const size_t first = variant.registers.size();
  std::map<uint32_t, uint32_t> replacements;
  for (const uint32_t* word : words) {
    const auto [entry, isNew] = replacements.try_emplace(*word, variant.registers.size());
    if (isNew) variant.registers.push_back(int64_t{variant.registers[*word]});
    *const_cast<uint32_t*>(word) = entry->second;
  }
  return first;
}

}  // namespace

bool hasConstantsOfSeveralDevices(const Program& program) {
  size_t devices = 0;
  for (const Mesh& mesh : program.meshes) devices += mesh.localPositions().size();
  return devices > 1 && !deviceRanges(program).empty();
}

std::vector<std::byte> keepOwnConstants(ModuleFile& module, const Executable* executable,
                                        uint32_t mesh, int32_t position) {
  Program& program = module.program;
  const size_t local = program.meshes[mesh].localIndexOf(position).value_or(0);
  const std::map<int64_t, uint64_t> candidates = deviceRanges(program);

  std::vector<int64_t*> offsets;
  for (Function& function : program.functions) {
    for (Variant& variant : function.variants) {
      if (variant.mesh != mesh) continue;
      const size_t first = isolateOffsets(module, executable, variant, local);
      for (int64_t& offset : std::span(variant.registers).subspan(first))
        offsets.push_back(&offset);
    }
  }
  for (Variable& variable : program.variables) {
    const std::vector<int64_t> own = std::exchange(variable.deviceOffsets, {});
    if (variable.layout && variable.layout->mesh != program.meshes[mesh]) {
      variable.initialOffset = -1;
    } else if (!own.empty()) {
      variable.initialOffset = own[local];
    }
    if (variable.initialOffset >= 0) offsets.push_back(&variable.initialOffset);
  }
  std::ranges::sort(offsets, {}, [](const int64_t* offset) { return *offset; });

  // Equal constants are stored once, so another device's may be this one's too.
  const Bytes all = module.constants;
  std::vector<std::byte> kept;
  int64_t done = 0;
  auto next = offsets.begin();
  const auto keepUpTo = [&](int64_t end) {
    for (; next != offsets.end() && **next < end; ++next) **next -= done - std::ssize(kept);
    const Bytes part = all.subspan(done, std::min(end, std::ssize(all)) - done);
    kept.insert(kept.end(), part.begin(), part.end());
    module.file.evict(part);
    done += std::ssize(part);
  };
  for (const auto& [start, bytes] : candidates) {
    if (start < done) continue;
    keepUpTo(start);
    const int64_t end =
        std::min(start + static_cast<int64_t>(alignUp(bytes, kModuleAlignment)), std::ssize(all));
    if (next == offsets.end() || **next >= end) done = end;
  }
  keepUpTo(INT64_MAX);
  return kept;
}

}  // namespace heddle::runtime
