// The prefill and decode graphs of one module, which all sessions take turns to run.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "api/llm/cache.h"
#include "api/llm/embedder.h"
#include "api/llm/mask.h"
#include "api/llm/signatures.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::llm {

/// Threads may share one.
class Decoder {
 public:
  struct Parts {
    const Signatures& signatures;
    int64_t slidingWindow = 0;
    std::map<Role, std::shared_ptr<Embedder>> embedders;
    /// The sizes of batch, ascending, that the module was asked to decode.
    std::vector<int64_t> batches;
  };
  static Result<std::shared_ptr<Decoder>> create(std::unique_ptr<heddle::Session> session,
                                                 const Parts& parts);

  int64_t vocabularySize() const { return vocabularySize_; }
  /// Whether the compiler made some float32 cache float16, in which a value may overflow.
  bool hasNarrowCaches() const { return hasNarrowCaches_; }
  Result<Cache> newCache() const { return Cache::create(layouts_, session_->environment().device); }

  /// Whether tokens get the same bits however they are grouped into steps. Otherwise they do only
  /// in equal steps.
  bool isGroupingInvariant() const;
  /// Whether every cache can forget its last tokens.
  bool canRewind() const { return mayPad_; }

  struct Step {
    size_t graph = 0;  ///< 0 decodes one token.
    int64_t start = 0;
    int64_t end = 0;

    bool operator==(const Step&) const = default;
  };
  /// The next step of a sequence of `length` tokens, which fit the context, and of which the cache
  /// holds `start`. The last token is decoded.
  Step plan(int64_t start, int64_t length) const;

  struct Work {
    Cache* cache = nullptr;
    Step step;
    std::span<const Token> tokens;  ///< Of the step.
    std::span<float> logits;        ///< Empty if they are not wanted.
    /// Set if a narrowed cache overflowed. After that or a failure, the cache is of no use.
    bool hasOverflowed = false;
  };
  /// Runs one step of any kind, or decodes a token for each of several sequences. A sequence's
  /// results do not depend on the others.
  Status run(std::span<Work> batch);

 private:
  struct StatePort {
    size_t state = 0;
    uint32_t position = 0;
  };
  /// One sequence's part of a graph's ports.
  struct Slot {
    std::vector<std::pair<Role, runtime::TensorView>> inputs;
    std::vector<Mask> masks;
    std::vector<StatePort> stateInputs;
    std::vector<StatePort> stateOutputs;
    const std::byte* boundCache = nullptr;
  };
  struct Graph {
    std::string key;
    size_t entry = 0;
    int64_t rows = 0;  ///< Of each sequence.
    uint32_t logitsPosition = 0;
    std::vector<Slot> slots;
  };

  Status layOutStates(const Signature& decode, const Signatures& signatures);
  /// `sequences` is 0 for a signature of the file.
  Status addGraph(const Signature& signature, const Parts& parts, int64_t sequences);
  Status addSlot(Graph& graph, const Signature& signature, const Parts& parts, int64_t sequences);
  Status addInput(Slot& slot, int64_t rows, Role role, const runtime::TensorView& input,
                  const Parts& parts);
  Status fillInputs(Slot& slot, int64_t rows, int64_t start, std::span<const Token> tokens);
  void bind(const Graph& graph, Slot& slot, const Cache& cache);
  bool isRowInvariant() const;
  Status prefill(Work& work);
  Status decode(std::span<Work> batch);
  Status invoke(Graph& graph, std::span<Work> batch);
  Status findOverflows(std::span<Work> batch, int64_t rows);

  std::mutex mutex_;
  std::unique_ptr<heddle::Session> session_;
  std::unique_ptr<runtime::ThreadPool> pool_;
  std::map<Role, std::shared_ptr<Embedder>> embedders_;
  std::vector<Graph> graphs_;   ///< `decode` is the first.
  std::vector<Graph> batches_;  ///< The smallest first.
  std::vector<Cache> spares_;   ///< For the slots of a batch that no sequence fills.
  std::vector<StateLayout> layouts_;
  int64_t vocabularySize_ = 0;
  int64_t contextLength_ = 0;
  int64_t ringSlots_ = 0;  ///< Of the shortest cache; the context's length if none is a ring.
  /// Whether every state has a row for each position, so that padding overwrites nothing.
  bool mayPad_ = true;
  bool hasNarrowCaches_ = false;
};

}  // namespace heddle::llm
