#include "runtime/devices/cuda/batch.h"

#include <algorithm>

namespace heddle::runtime::cuda {
namespace {

/// Host calls, loads of sizes and collectives cut an invocation into several batches.
constexpr size_t kMaxGraphs = 256;

Result<Owned<abi::GraphExec>> graphOf(Gpu& gpu, const Batch& batch) {
  abi::Graph graph = nullptr;
  HEDDLE_TRY(HEDDLE_CUDA(gpu, cuGraphCreate, &graph, 0));
  const auto owner = gpu.own(graph, "cuGraphDestroy", gpu.api().cuGraphDestroy);
  GraphWriter writer(gpu, graph);
  HEDDLE_TRY(batch.write(writer));
  abi::GraphExec executable = nullptr;
  HEDDLE_TRY(HEDDLE_CUDA(gpu, cuGraphInstantiateWithFlags, &executable, owner.get(), 0));
  return gpu.own(executable, "cuGraphExecDestroy", gpu.api().cuGraphExecDestroy);
}

}  // namespace

void Batch::addLaunch(const std::shared_ptr<const Kernel>& kernel, uint32_t blocks,
                      const Dispatch& dispatch, const void* scratch) {
  words_.insert(words_.end(),
                {kLaunch, abi::addressOf(kernel.get()), blocks, abi::addressOf(scratch)});
  for (uint32_t i = 0; i < kernel->record.bindings; ++i) {
    words_.push_back(abi::addressOf(dispatch.bindings[i]));
  }
  words_.insert(words_.end(), dispatch.sizes, dispatch.sizes + kernel->record.sizes);
  kernels_.push_back(kernel);
  ++size_;
}

void Batch::addCopy(void* to, uint64_t toAllocation, const void* from, uint64_t fromAllocation,
                    size_t bytes) {
  words_.insert(words_.end(), {kCopy, abi::addressOf(to), abi::addressOf(from), bytes, toAllocation,
                               fromAllocation});
  ++size_;
}

void Batch::addZero(void* to, uint64_t allocation, size_t bytes) {
  words_.insert(words_.end(), {kZero, abi::addressOf(to), bytes, allocation});
  ++size_;
}

void Batch::clear() {
  words_.clear();
  kernels_.clear();
  size_ = 0;
}

Status Batch::write(CommandWriter& writer) const {
  auto nextKernel = kernels_.begin();
  for (std::span<const uint64_t> words = words_; !words.empty();) {
    size_t length = 4;
    if (words[0] == kCopy) {
      HEDDLE_TRY(writer.copy(words[1], words[2], words[3]));
      length = 6;
    } else if (words[0] == kZero) {
      HEDDLE_TRY(writer.zero(words[1], words[2]));
    } else {
      const Kernel& kernel = **nextKernel++;
      const auto arguments = words.subspan(length, kernel.record.bindings + kernel.record.sizes);
      const Status status = kernel.launch(writer, words[2], arguments, words[3]);
      if (!status.ok()) return status.within("kernel " + kernel.record.name);
      length += arguments.size();
    }
    words = words.subspan(length);
  }
  return {};
}

Status GraphCache::issue(Gpu& gpu, abi::Stream stream, const Batch& batch) {
  StreamWriter writer(gpu, stream);
  if (batch.size() < 2) return batch.write(writer);
  const auto found = std::ranges::find(entries_, batch, &Entry::batch);
  if (found == entries_.end()) {
    HEDDLE_TRY(batch.write(writer));
    if (entries_.size() == kMaxGraphs) entries_.pop_back();
    entries_.insert(entries_.begin(), {batch, nullptr});
    return {};
  }
  std::rotate(entries_.begin(), found, found + 1);
  Owned<abi::GraphExec>& graph = entries_.front().graph;
  if (!graph) {
    HEDDLE_ASSIGN(graph, graphOf(gpu, batch));
  }
  return HEDDLE_CUDA(gpu, cuGraphLaunch, graph.get(), stream);
}

}  // namespace heddle::runtime::cuda
