// A compiled partition, as the node that takes its place in ONNX Runtime's graph.
#pragma once

#include "api/onnx/provider/partitions.h"
#include "api/onnx/runner.h"

namespace heddle::ort {

class Kernel {
 public:
  /// Compiles the partition, or finds it in the cache.
  static Result<std::unique_ptr<Kernel>> create(const Host& host, const abi::OrtGraph* graph,
                                                const Partition& partition,
                                                const loader::Options& options);

  /// Learns where the fused node has each port.
  Status attach(const abi::OrtNode* fused);
  /// On ONNX Runtime's own tensors. Only an output whose size depends on data is copied.
  Status run(abi::OrtKernelContext* context) const;

 private:
  explicit Kernel(const Host& host) : host_(host) {}
  std::span<std::byte> allocate(abi::OrtKernelContext* context, size_t position,
                                const runtime::TensorView& output) const;

  const Host& host_;
  std::string model_;
  std::unique_ptr<Runner> runner_;
  std::vector<size_t> inputPositions_;
  std::vector<size_t> outputPositions_;
};

}  // namespace heddle::ort
