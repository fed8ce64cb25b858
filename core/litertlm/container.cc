#include "core/litertlm/container.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/align.h"
#include "core/base/flatbuffer_fields.h"
#include "core/base/text.h"
#include "core/litertlm/header_generated.h"
#include "core/tflite/description.h"

namespace heddle::litertlm {
namespace {

constexpr std::string_view kMagic = "LITERTLM";
constexpr uint32_t kMajorVersion = 1;
/// The one group that LiteRT-LM gives each graph.
constexpr std::string_view kDefaultGroup = "tflite_weights";
/// Far above what real files need. Sections may share their items, so these bound the work.
constexpr size_t kMaxSections = 4096;
constexpr size_t kMaxNameBytes = 4096;

/// The header's FlatBuffer follows this.
struct Preamble {
  std::array<char, kMagic.size()> magic{};
  uint32_t major = kMajorVersion;
  uint32_t minor = 0;
  uint32_t patch = 0;
  uint32_t padding = 0;
  uint64_t headerEnd = 0;
};
static_assert(sizeof(Preamble) == 32);

Status damaged(std::string_view why) {
  return failure(StatusCode::kDataLoss, "the .litertlm file is damaged or cut short: {}", why);
}

std::string roleOf(std::string type) {
  for (char& letter : type) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  constexpr std::string_view kPrefix = "tf_lite_";
  return type.starts_with(kPrefix) ? type.substr(kPrefix.size()) : type;
}

std::string itemOf(const schema::Section& section, std::string_view key, std::string_view absent) {
  for (size_t i = 0; section.items() && i < section.items()->size(); ++i) {
    const schema::Item& item = *section.items()->Get(i);
    const schema::Text* text = item.value_as_Text();
    if (item.key() && item.key()->string_view() == key && text && text->value()) {
      return std::string(text->value()->string_view().substr(0, kMaxNameBytes));
    }
  }
  return std::string(absent);
}

Result<const Section*> findGraph(const Container& container, std::string_view role) {
  std::vector<const Section*> graphs;
  for (const Section& section : container.sections) {
    if (section.kind == SectionKind::kGraph) graphs.push_back(&section);
  }
  if (role.empty() && graphs.size() == 1) return graphs.front();
  const std::string wanted = roleOf(std::string(role.empty() ? kMainRole : role));
  if (const Section* found = container.find(SectionKind::kGraph, wanted)) return found;
  const auto quoted = [](const Section* graph) { return fmt::format("'{}'", graph->role); };
  return invalidArgument("there is no graph section '{}'; the file has {}", wanted,
                         graphs.empty() ? "none" : joined(graphs, ", ", quoted));
}

}  // namespace

bool looksLikeContainer(Bytes bytes) { return textOf(bytes).starts_with(kMagic); }
bool holdsGraph(Bytes bytes) { return looksLikeContainer(bytes) || tflite::looksLikeTflite(bytes); }

Result<Container> Container::read(Bytes file) {
  if (!looksLikeContainer(file)) {
    return invalidArgument("not a .litertlm file: it does not start with \"{}\"", kMagic);
  }
  Preamble preamble;
  if (file.size() < sizeof(preamble)) return damaged("it has no header");
  std::memcpy(&preamble, file.data(), sizeof(preamble));
  if (preamble.major != kMajorVersion) {
    return unsupported("the .litertlm file has version {}.{}, and only {}.x can be read",
                       preamble.major, preamble.minor, kMajorVersion);
  }
  if (preamble.headerEnd < sizeof(preamble) || preamble.headerEnd > file.size()) {
    return damaged("its header does not lie inside it");
  }
  const auto* header =
      fields::verified<schema::Header>(file.first(preamble.headerEnd).subspan(sizeof(preamble)));
  if (header == nullptr) return damaged("its header is not valid");
  const auto& tables = *header->sections()->entries();
  if (tables.size() > kMaxSections) return damaged("it lists too many sections");

  Container container;
  std::vector<std::pair<uint64_t, uint64_t>> ranges = {{0, preamble.headerEnd}};
  for (const schema::Section* table : tables) {
    const uint64_t begin = table->begin();
    const uint64_t end = table->end();
    if (begin > end || end > file.size() || begin % alignof(int64_t) != 0) {
      return damaged(fmt::format("section {} claims bytes {} to {}, and the file has {}",
                                 container.sections.size(), begin, end, file.size()));
    }
    ranges.emplace_back(begin, end);
    container.sections.push_back(
        {static_cast<SectionKind>(table->kind()), roleOf(itemOf(*table, "model_type", kMainRole)),
         itemOf(*table, "group", kDefaultGroup), file.subspan(begin, end - begin)});
  }
  std::ranges::sort(ranges);
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (std::ranges::adjacent_find(ranges, overlap) != ranges.end()) {
    return damaged("its sections overlap");
  }
  return container;
}

const Section* Container::find(SectionKind kind, std::string_view role) const {
  const auto found = std::ranges::find_if(sections, [&](const Section& section) {
    return section.kind == kind && section.role == role;
  });
  return found == sections.end() ? nullptr : &*found;
}

Result<tflite::Model> readGraph(Bytes file, std::string_view role) {
  if (!looksLikeContainer(file)) {
    if (!role.empty()) return invalidArgument("only a .litertlm file has a section '{}'", role);
    return tflite::Model::read(file);
  }
  HEDDLE_ASSIGN(const Container container, Container::read(file));
  HEDDLE_ASSIGN(const Section* graph, findGraph(container, role));
  tflite::WeightGroups groups;
  for (const Section& section : container.sections) {
    if (section.kind == SectionKind::kWeights && section.role == graph->role) {
      groups.emplace(section.group, section.bytes);
    }
  }
  return tflite::Model::read(file, graph->bytes, groups);
}

Result<ModelDescription> describeGraph(Bytes file, std::string_view role) {
  HEDDLE_ASSIGN(const tflite::Model model, readGraph(file, role));
  ModelDescription description = {.subgraphs = tflite::subgraphsOf(model)};
  HEDDLE_ASSIGN(description.reflection, tflite::reflectionOf(model));
  for (const auto& [name, data] : model.metadata) description.metadata[name] = data;
  return description;
}

Result<MappedFile> mapAsContainer(std::span<const ModelPart> parts) {
  // A multiple of every page size, so that the bytes are the same on every machine.
  constexpr uint64_t kAlignment = 64 << 10;
  // The header's size is bounded first, since it holds the offsets that follow from it.
  uint64_t end = kAlignment;
  for (const ModelPart& part : parts) end += 256 + part.name.size();

  fields::Builder b;
  std::vector<flatbuffers::Offset<schema::Section>> sections;
  std::vector<uint64_t> offsets;
  for (const ModelPart& part : parts) {
    offsets.push_back(alignUp(end, kAlignment));
    end = offsets.back() + part.bytes;
    const auto name = schema::CreateText(b, fields::put(b, part.name));
    const auto item = schema::CreateItemDirect(b, "group", schema::Value::Text, name.Union());
    const SectionKind kind = part.name.empty() ? SectionKind::kGraph : SectionKind::kWeights;
    sections.push_back(schema::CreateSection(b, b.CreateVector(&item, 1), offsets.back(), end,
                                             static_cast<uint8_t>(kind)));
  }
  b.Finish(schema::CreateHeader(b, 0, schema::CreateSectionsDirect(b, &sections)));
  Preamble preamble{.headerEnd = sizeof(Preamble) + b.GetSize()};
  std::ranges::copy(kMagic, preamble.magic.begin());

  // The rest of this file is a hole, over which the parts are mapped.
  HEDDLE_ASSIGN(const Descriptor header,
                Descriptor::inMemory("heddle-header", std::as_bytes(std::span(&preamble, 1))));
  HEDDLE_TRY(writeAll(header.get(), fields::finished(b)));
  if (ftruncate(header.get(), end) != 0) return systemFailure("cannot size a file in memory");
  HEDDLE_ASSIGN(MappedFile file, MappedFile::map(header.get()));
  for (size_t i = 0; i < parts.size(); ++i) {
    void* place = const_cast<std::byte*>(file.bytes().data()) + offsets[i];
    if (parts[i].bytes != 0 && mmap(place, parts[i].bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED,
                                    parts[i].descriptor, 0) == MAP_FAILED) {
      return systemFailure("cannot map " + (parts[i].name.empty() ? "the file" : parts[i].name));
    }
  }
  return file;
}

}  // namespace heddle::litertlm
