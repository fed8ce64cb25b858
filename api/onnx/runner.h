// A model that any number of threads run at once on memory of their own, as ONNX Runtime's users
// expect. heddle.onnx and the execution provider are both translations onto this.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "api/session/session.h"

namespace heddle::ort {

/// One session of a runner, in the hands of one thread. A run sets every input, resizes unless it
/// isSized(), sets the outputs that it has memory for, and invokes.
class Worker {
 public:
  explicit Worker(const std::shared_ptr<loader::Model>& model, Environment environment);

  void setInput(size_t position, ShapeView shape, Bytes data);
  std::span<const Shape> inputShapes() const { return shapes_; }
  bool isSized() const { return isSized_; }
  /// May compile.
  Status resize();

  /// Whether output() has the shape only after the invoke.
  bool isSizedByData(size_t position) const { return isSizedByData_[position]; }
  /// For the next invoke alone. The others stay in the worker's memory.
  void setOutput(size_t position, std::span<std::byte> memory) { outputs_[position] = memory; }
  runtime::TensorView output(size_t position) const { return session_.output(0, position); }

  Status invoke();
  /// For any thread. It has no effect on an invoke that has yet to start.
  void cancel() const { session_.cancel(); }

 private:
  friend class Runner;

  Session session_;
  std::vector<Shape> shapes_;
  std::vector<std::span<std::byte>> inputs_;
  std::vector<std::span<std::byte>> outputs_;
  std::vector<bool> isSizedByData_;
  bool isSized_ = false;

  std::atomic<bool> isTaken_ = false;
  std::atomic<Worker*> next_ = nullptr;
};

/// Has as many workers as have run at once. They share the code and the weights. It takes no lock,
/// so a forked child can go on using it.
class Runner {
 public:
  struct Release {
    void operator()(Worker* worker) const;
  };
  using Lease = std::unique_ptr<Worker, Release>;

  /// `threads` counts unless the options set them. Unless `seed` is 0, it seeds the random
  /// operators that have none of their own.
  static Result<std::unique_ptr<Runner>> create(std::shared_ptr<loader::Model> model,
                                                loader::Options options, int threads,
                                                uint64_t seed = 0);
  Runner(const Runner&) = delete;
  ~Runner();

  const EntryPoint& ports() const { return model_->reflection().entries.front(); }

  /// For the declared shapes, and before any worker is taken. Optional, since a resize compiles
  /// too.
  Status compile() { return first_.session_.load(); }

  /// Null if all workers are taken.
  Lease takeIdle();
  /// Adds a worker if need be, or waits for the only one of a job with several ranks.
  Result<Lease> take();

 private:
  Runner(const std::shared_ptr<loader::Model>& model, Environment environment, int threads)
      : model_(model), threads_(threads), first_(model, std::move(environment)) {}

  std::shared_ptr<loader::Model> model_;
  int threads_;
  Worker first_;  ///< The head of a list that only grows.
};

}  // namespace heddle::ort
