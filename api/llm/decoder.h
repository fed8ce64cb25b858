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

namespace heddle::llm {

/// Threads may share one.
class Decoder {
 public:
  struct Parts {
    const Signatures& signatures;
    int64_t slidingWindow = 0;
    std::map<Role, std::shared_ptr<Embedder>> embedders;
  };
  static Result<std::shared_ptr<Decoder>> create(std::unique_ptr<heddle::Session> session,
                                                 const Parts& parts);

  int64_t vocabularySize() const { return vocabularySize_; }
  /// Whether the compiler made some float32 cache float16, in which a value may overflow.
  bool hasNarrowCaches() const { return hasNarrowCaches_; }
  Result<Cache> newCache() const { return Cache::create(layouts_, session_->environment().device); }

  /// Runs one graph on the first of `tokens`, which follow the `start` that `cache` holds and fit
  /// the context. Gives how many it took. The last is taken alone, and then `logits` are written.
  /// It gives 0 if a narrowed cache overflowed. After that or a failure, the cache is of no use.
  Result<int64_t> step(Cache& cache, int64_t start, std::span<const Token> tokens,
                       std::span<float> logits);

 private:
  struct StatePort {
    size_t state = 0;
    uint32_t position = 0;
  };
  struct Graph {
    std::string key;
    size_t entry = 0;
    int64_t rows = 0;
    std::vector<std::pair<Role, runtime::TensorView>> inputs;
    std::vector<Mask> masks;
    std::vector<StatePort> stateInputs;
    std::vector<StatePort> stateOutputs;
    const std::byte* boundCache = nullptr;
  };

  Status layOutStates(const Signature& decode, const Signatures& signatures);
  Status addGraph(const Signature& signature, const Parts& parts);
  Status addInput(Graph& graph, Role role, const runtime::TensorView& input, const Parts& parts);
  Graph& cheapestGraph(int64_t start, int64_t count);
  Status fillInputs(Graph& graph, int64_t start, std::span<const Token> tokens);
  void bind(Graph& graph, const Cache& cache);

  std::mutex mutex_;
  std::unique_ptr<heddle::Session> session_;
  std::map<Role, std::shared_ptr<Embedder>> embedders_;
  std::vector<Graph> graphs_;  ///< `decode` is the first.
  std::vector<StateLayout> layouts_;
  uint32_t logitsPosition_ = 0;
  int64_t vocabularySize_ = 0;
  int64_t contextLength_ = 0;
  int64_t ringSlots_ = 0;  ///< Of the shortest cache; the context's length if none is a ring.
  /// Whether every state has a row for each position, so that padding overwrites nothing.
  bool mayPad_ = true;
  bool hasNarrowCaches_ = false;
};

}  // namespace heddle::llm
