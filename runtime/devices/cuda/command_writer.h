// The two places that commands go to: a stream, or a graph that is being built.
#pragma once

#include "core/module/gpu_executable.h"
#include "runtime/devices/cuda/gpu.h"

namespace heddle::runtime::cuda {

/// A launch's shape, with the attributes that it points to.
struct Configuration {
  /// The attributes are the cluster, if it has one, and then the overlap, if it is allowed.
  Configuration(const LaunchRecord& record, uint32_t blocks, abi::Stream stream, bool overlaps);
  Configuration(const Configuration&) = delete;

  std::array<abi::LaunchAttribute, 2> attributes;
  abi::LaunchConfig config;
};

/// Each command follows the one before it. The GPU's context must be current.
class CommandWriter {
 public:
  virtual ~CommandWriter() = default;

  virtual Status copy(abi::Address to, abi::Address from, size_t bytes) = 0;
  virtual Status zero(abi::Address to, size_t bytes) = 0;
  virtual Status launch(abi::Function function, const LaunchRecord& record, uint32_t blocks,
                        void** parameters) = 0;
  const Gpu& gpu() const { return gpu_; }

 protected:
  explicit CommandWriter(const Gpu& gpu) : gpu_(gpu) {}

 private:
  const Gpu& gpu_;
};

class StreamWriter final : public CommandWriter {
 public:
  StreamWriter(const Gpu& gpu, abi::Stream stream) : CommandWriter(gpu), stream_(stream) {}

  Status copy(abi::Address to, abi::Address from, size_t bytes) override;
  Status zero(abi::Address to, size_t bytes) override;
  Status launch(abi::Function function, const LaunchRecord& record, uint32_t blocks,
                void** parameters) override;

 private:
  abi::Stream stream_;
};

/// Adds nodes itself, since any library in the process could spoil the capture of a stream.
class GraphWriter final : public CommandWriter {
 public:
  GraphWriter(const Gpu& gpu, abi::Graph graph) : CommandWriter(gpu), graph_(graph) {}

  Status copy(abi::Address to, abi::Address from, size_t bytes) override;
  Status zero(abi::Address to, size_t bytes) override;
  Status launch(abi::Function function, const LaunchRecord& record, uint32_t blocks,
                void** parameters) override;

 private:
  abi::Graph graph_;
  abi::GraphNode last_ = nullptr;
  bool endsInKernel_ = false;
};

}  // namespace heddle::runtime::cuda
