// The calls that the runtime provides to modules: their names, operands and options. A call site's
// options are the bytes of one of these structs. Modules store both, so never change one.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle::calls {

/// () -> strings. The options are the packed strings.
inline constexpr std::string_view kStringConstant = "heddle.string_constant";

/// (sentence) -> [n] strings.
inline constexpr std::string_view kSkipGram = "heddle.skip_gram";
struct SkipGramOptions {
  static constexpr int32_t kMaxWords = 1024;

  int32_t words;
  int32_t maxSkip;
  int32_t includeShorter;
};

// Hash tables, from strings to int64 or back. A table is named by an int32.
/// (table, keys, values) -> (). Only a table's first import counts.
inline constexpr std::string_view kTableImport = "heddle.table_import";
/// (table, keys, default) -> values.
inline constexpr std::string_view kTableFind = "heddle.table_find";
/// (table) -> [1] int64.
inline constexpr std::string_view kTableSize = "heddle.table_size";

// Variables whose shapes change. The options are a variable's name.
/// (value) -> ().
inline constexpr std::string_view kVariableWrite = "heddle.variable_write";
/// () -> the value, with dimensions of 1 in front up to the result's rank, and its own int32 rank.
inline constexpr std::string_view kVariableRead = "heddle.variable_read";

/// (wanted, ascending keys) -> the position of each, or -1. All int32.
inline constexpr std::string_view kBinarySearch = "heddle.binary_search";

/// (values) -> the distinct values in order of appearance, and each value's int32 place among them.
inline constexpr std::string_view kUnique = "heddle.unique";

/// (ids [n], bags [n], weights [n], table [rows, width]) -> [bag count, width].
inline constexpr std::string_view kEmbeddingBags = "heddle.embedding_bags";
struct EmbeddingBagsOptions {
  enum Combiner : uint8_t { kSum, kMean, kSqrtN };
  Combiner combiner;
};

/// (seeds, items, weights [item count]) -> an int32 of 0 or 1 for each seed.
inline constexpr std::string_view kHashSigns = "heddle.hash_signs";

/// (boxes, scores, IoU threshold, score threshold, sigma) -> indices, scores, count.
inline constexpr std::string_view kSuppressBoxes = "heddle.suppress_boxes";

/// (boxes [images, n, 4], scores [images, classes, n], int64 most for each class, IoU threshold,
/// score threshold) -> int64 rows of an image, a class and a box.
inline constexpr std::string_view kSelectBoxes = "heddle.select_boxes";

/// (encodings [n, 4], scores [n, classes], anchors [n, 4], each row's best score) -> boxes,
/// classes, scores, count.
inline constexpr std::string_view kDetectObjects = "heddle.detect_objects";
struct DetectionOptions {
  int32_t maxDetections;
  int32_t classesPerDetection;
  /// Above 0, each class is suppressed on its own and keeps this many boxes.
  int32_t detectionsPerClass;
  float scoreThreshold;
  float iouThreshold;
  float yScale, xScale, heightScale, widthScale;
};

/// () -> float32.
inline constexpr std::string_view kRandomUniform = "heddle.random_uniform";
inline constexpr std::string_view kRandomNormal = "heddle.random_normal";
/// (logits [rows, classes]) -> [rows, samples] int64.
inline constexpr std::string_view kMultinomial = "heddle.multinomial";
/// Two zeros ask for seeds from the system.
struct RandomOptions {
  uint64_t seed;
  uint64_t stream;
};

/// (uint64 state) -> the next state, random bits.
inline constexpr std::string_view kPhiloxBits = "heddle.philox_bits";
inline constexpr std::string_view kThreefryBits = "heddle.threefry_bits";

/// (float32 [..., rows, columns], int32 [2] lengths) -> the complex64 spectrum.
inline constexpr std::string_view kRealFft2d = "heddle.real_fft_2d";

/// (sample rate) -> [bins, bands] float32: how much each frequency bin adds to each mel band.
inline constexpr std::string_view kMelWeights = "heddle.mel_weights";
struct MelOptions {
  double lowestHertz;
  double highestHertz;
};

}  // namespace heddle::calls
