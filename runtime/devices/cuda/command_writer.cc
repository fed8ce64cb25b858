#include "runtime/devices/cuda/command_writer.h"

namespace heddle::runtime::cuda {

Configuration::Configuration(const LaunchRecord& record, uint32_t blocks, abi::Stream stream,
                             bool overlaps)
    : config{.grid = {blocks, 1, 1},
             .block = {record.threads, 1, 1},
             .sharedBytes = record.sharedBytes,
             .stream = stream,
             .attributes = attributes.data()} {
  if (record.clusterBlocks > 1) {
    attributes[config.attributeCount++] = {abi::kLaunchAttributeClusterDimension,
                                           {record.clusterBlocks, 1, 1}};
  }
  if (overlaps) {
    attributes[config.attributeCount++] = {abi::kLaunchAttributeProgrammaticStreamSerialization,
                                           {1}};
  }
}

Status StreamWriter::copy(abi::Address to, abi::Address from, size_t bytes) {
  return HEDDLE_CUDA(gpu(), cuMemcpyAsync, to, from, bytes, stream_);
}

Status StreamWriter::zero(abi::Address to, size_t bytes) {
  return HEDDLE_CUDA(gpu(), cuMemsetD8Async, to, 0, bytes, stream_);
}

Status StreamWriter::launch(abi::Function function, const LaunchRecord& record, uint32_t blocks,
                            void** parameters) {
  const Configuration shape(record, blocks, stream_, record.overlaps);
  return HEDDLE_CUDA(gpu(), cuLaunchKernelEx, &shape.config, function, parameters, nullptr);
}

Status GraphWriter::copy(abi::Address to, abi::Address from, size_t bytes) {
  const abi::CopyNode node = {{.address = from}, {.address = to}, {bytes, 1, 1}};
  const abi::GraphNode before = last_;
  endsInKernel_ = false;
  return HEDDLE_CUDA(gpu(), cuGraphAddMemcpyNode, &last_, graph_, &before, before != nullptr, &node,
                     gpu().context());
}

Status GraphWriter::zero(abi::Address to, size_t bytes) {
  const abi::FillNode node = {.address = to, .width = bytes};
  const abi::GraphNode before = last_;
  endsInKernel_ = false;
  return HEDDLE_CUDA(gpu(), cuGraphAddMemsetNode, &last_, graph_, &before, before != nullptr, &node,
                     gpu().context());
}

Status GraphWriter::launch(abi::Function function, const LaunchRecord& record, uint32_t blocks,
                           void** parameters) {
  const bool overlaps = std::exchange(endsInKernel_, true) && record.overlaps &&
                        gpu().api().cuGraphAddDependencies != nullptr;
  const Configuration shape(record, blocks, nullptr, /*overlaps=*/false);
  const abi::KernelNode node = {function, shape.config.grid, shape.config.block, record.sharedBytes,
                                parameters};
  const abi::GraphNode before = last_;
  HEDDLE_TRY(HEDDLE_CUDA(gpu(), cuGraphAddKernelNode, &last_, graph_, &before,
                         before != nullptr && !overlaps, &node));
  for (const auto& [id, value] : std::span(shape.attributes).first(shape.config.attributeCount)) {
    HEDDLE_TRY(HEDDLE_CUDA(gpu(), cuGraphKernelNodeSetAttribute, last_, id, value.data()));
  }
  if (!overlaps) return {};
  const abi::GraphEdge edge = {.fromPort = abi::kGraphKernelNodePortProgrammatic,
                               .type = abi::kGraphDependencyTypeProgrammatic};
  return HEDDLE_CUDA(gpu(), cuGraphAddDependencies, graph_, &before, &last_, &edge, 1);
}

}  // namespace heddle::runtime::cuda
