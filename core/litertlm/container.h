// A .litertlm file: a header, and sections with graphs, weights, a tokenizer and metadata. The file
// is untrusted, and has no checksums: `Container::read` checks its structure.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/module/model_format.h"
#include "core/tflite/model.h"

namespace heddle::litertlm {

/// The format's numbers. A file may have others, which are ignored.
enum class SectionKind : uint8_t {
  kNone = 0,
  kGraph = 3,
  kSentencePiece = 4,
  kLlmMetadata = 5,
  /// The size of a tokenizer.json in 8 bytes, and then the text as a zlib stream.
  kHuggingFaceTokenizer = 6,
  kWeights = 7,
  kExecutorMetadata = 9,
};

/// The role of the graphs that a language model cannot do without.
inline constexpr std::string_view kMainRole = "prefill_decode";

struct Section {
  SectionKind kind{};
  /// The model that it belongs to: its "model_type" in lower case, without "tf_lite_".
  std::string role;
  /// For weights, the name by which a graph's external buffers refer to them.
  std::string group;
  Bytes bytes;
};

/// Its views point into the bytes that it was read from.
struct Container {
  std::vector<Section> sections;

  /// `file` must be aligned to 8 bytes.
  static Result<Container> read(Bytes file);

  /// Null if there is none.
  const Section* find(SectionKind kind, std::string_view role = kMainRole) const;
};

bool looksLikeContainer(Bytes bytes);
/// Whether it looks like a file for readGraph.
bool holdsGraph(Bytes bytes);

/// Reads a .tflite file, or the graph of a container that has this role; the main one if that is
/// empty. Constants' offsets count from the start of `file`. Gives kNotFound if weights are
/// missing.
Result<tflite::Model> readGraph(Bytes file, std::string_view role = {});
Result<ModelDescription> describeGraph(Bytes file, std::string_view role);

/// Maps a .tflite file and the files of its weights as one container, and copies none of them.
Result<MappedFile> mapAsContainer(std::span<const ModelPart> parts);

}  // namespace heddle::litertlm
