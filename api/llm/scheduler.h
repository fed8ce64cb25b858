// Continuous batching: requests join and leave between steps, and share passes over the weights.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "api/llm/generation.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::llm {

/// Runs as many requests as the model's batch holds, in their order, and keeps as many finished
/// caches for the prompts that begin alike. No request's tokens depend on another's. Its decisions
/// follow from its calls alone, so ranks that make the same calls stay in step. For one thread at a
/// time.
class Scheduler {
 public:
  explicit Scheduler(std::shared_ptr<Model> model);
  Scheduler(const Scheduler&) = delete;

  /// A request's last event has a finish or a failure.
  struct Event {
    int64_t id = 0;
    std::optional<Token> token;
    Finish finish = Finish::kNotYet;
    int64_t reused = 0;  ///< How many tokens of the prompt were not computed again.
    Status status;
    Logprobs logprobs;  ///< Of the token, if they were asked for.
  };

  /// Fails if the prompt does not suit the model.
  Status add(int64_t id, const std::vector<Token>& prompt, const Generation& generation);
  /// Frees a request, if it has not ended. It gets no more events.
  void cancel(int64_t id);
  /// How many requests run or wait.
  size_t size() const { return running_.size() + waiting_.size(); }

  /// Runs at most one step of one prompt's prefill, and then decodes a token for all the others.
  std::vector<Event> step();

 private:
  struct Request {
    Event event;
    Session session;
    Generation generation;
    int64_t promptLength = 0;
  };
  struct Finished {
    Session session;
    int64_t promptLength = 0;
  };

  void admit();
  bool awaitsPrefix(const Request& request) const;
  Status reusePrefix(Request& request);
  void prefill();
  void decode();
  void sample();
  void keep(Session session, int64_t promptLength);

  std::shared_ptr<Model> model_;
  runtime::ThreadPool pool_;
  std::list<Request> waiting_;
  std::list<Request> running_;
  std::list<Finished> finished_;  ///< The most recently used last.
};

}  // namespace heddle::llm
