#include "api/onnx/runner.h"

#include <algorithm>

namespace heddle::ort {

Worker::Worker(const std::shared_ptr<loader::Model>& model, Environment environment)
    : session_(model, std::move(environment)) {
  const EntryPoint& ports = model->reflection().entries.front();
  shapes_.resize(ports.inputs.size());
  inputs_.resize(ports.inputs.size());
  outputs_.resize(ports.outputs.size());
  isSizedByData_.resize(ports.outputs.size());
}

void Worker::setInput(size_t position, ShapeView shape, Bytes data) {
  inputs_[position] = {const_cast<std::byte*>(data.data()), data.size()};
  if (std::ranges::equal(shapes_[position], shape)) return;
  shapes_[position].assign(shape.begin(), shape.end());
  isSized_ = false;
}

Status Worker::resize() {
  HEDDLE_TRY(session_.resize(0, shapes_));
  for (size_t i = 0; i < outputs_.size(); ++i) {
    isSizedByData_[i] = std::ranges::count(output(i).shape, kDynamicDim) != 0;
  }
  isSized_ = true;
  return {};
}

Status Worker::invoke() {
  for (size_t i = 0; i < inputs_.size(); ++i) session_.bindInput(0, i, inputs_[i]);
  for (size_t i = 0; i < outputs_.size(); ++i) session_.bindOutput(0, i, outputs_[i]);
  return session_.environment().traced("Run", [&] { return session_.invoke(0); });
}

void Runner::Release::operator()(Worker* worker) const {
  std::ranges::fill(worker->outputs_, std::span<std::byte>());
  worker->isTaken_.store(false, std::memory_order_release);
  worker->isTaken_.notify_one();
}

Result<std::unique_ptr<Runner>> Runner::create(std::shared_ptr<loader::Model> model,
                                               loader::Options options, int threads,
                                               uint64_t seed) {
  HEDDLE_ASSIGN(Environment environment, Environment::open(*model, std::move(options), threads));
  if (seed != 0) environment.entropy = seed;
  return std::unique_ptr<Runner>(new Runner(model, std::move(environment), threads));
}

Runner::~Runner() {
  for (Worker* worker = first_.next_; worker != nullptr;) {
    delete std::exchange(worker, worker->next_.load());
  }
}

Runner::Lease Runner::takeIdle() {
  Worker* worker = &first_;
  while (worker && worker->isTaken_.exchange(true, std::memory_order_acquire)) {
    worker = worker->next_;
  }
  return Lease(worker);
}

Result<Runner::Lease> Runner::take() {
  const Environment& shared = first_.session_.environment();
  for (;;) {
    if (Lease idle = takeIdle()) return idle;
    if (shared.world->rankCount() == 1) break;
    first_.isTaken_.wait(true);
  }
  // In a world of its own, so that it can be cancelled alone.
  HEDDLE_ASSIGN(Environment environment, Environment::open(*model_, shared.options, threads_));
  auto* added = new Worker(model_, std::move(environment));
  added->isTaken_ = true;
  Worker* next = first_.next_;
  do {
    added->next_ = next;
  } while (!first_.next_.compare_exchange_weak(next, added));
  return Lease(added);
}

}  // namespace heddle::ort
