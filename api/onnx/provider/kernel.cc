#include "api/onnx/provider/kernel.h"

#include <algorithm>

#include "api/onnx/provider/model_writer.h"

namespace heddle::ort {

using namespace abi;

Result<std::unique_ptr<Kernel>> Kernel::create(const Host& host, const OrtGraph* graph,
                                               const Partition& partition,
                                               const loader::Options& options) try {
  std::unique_ptr<Kernel> self(new Kernel(host));
  self->model_ = modelOf(host, graph, partition);
  const char* path = host.get(host.Graph_GetModelPath, graph);
  HEDDLE_ASSIGN(auto model, loader::Model::borrow(
                                bytesOf(self->model_), /*allowModule=*/false,
                                fmt::format("a part of {}", path && *path ? path : "a model")));
  HEDDLE_ASSIGN(self->runner_, Runner::create(std::move(model), options, /*threads=*/0));
  HEDDLE_TRY(self->runner_->compile());
  return self;
} catch (const std::runtime_error& error) {
  return unsupported("{}", error.what());
}

Status Kernel::attach(const OrtNode* fused) {
  const auto locate = [&](const std::vector<TensorInfo>& ports, const Values& values,
                          std::vector<size_t>& positions) -> Status {
    for (const TensorInfo& port : ports) {
      const auto found = std::ranges::find_if(
          values, [&](const OrtValueInfo* value) { return port.name == host_.name(value); });
      if (found == values.end())
        return failure(StatusCode::kInternal, "the fused node lacks '{}'", port.name);
      positions.push_back(found - values.begin());
    }
    return {};
  };
  HEDDLE_TRY(locate(runner_->ports().inputs, host_.inputs(fused), inputPositions_));
  const Values outputs = host_.outputs(fused);
  HEDDLE_TRY(locate(runner_->ports().outputs, outputs, outputPositions_));
  if (outputs.size() == outputPositions_.size()) return {};
  return {StatusCode::kInternal, "the fused node has an output that its partition lacks"};
}

Status Kernel::run(OrtKernelContext* context) const {
  HEDDLE_ASSIGN(const Runner::Lease worker, runner_->take());
  for (size_t i = 0; i < inputPositions_.size(); ++i) {
    const OrtValue* value = nullptr;
    host_.check(host_.KernelContext_GetInput(context, inputPositions_[i], &value));
    if (!value)
      return invalidArgument("the input '{}' is missing", runner_->ports().inputs[i].name);
    const Host::Tensor input = host_.read(value);
    worker->setInput(i, input.shape, input.data);
  }
  if (!worker->isSized()) HEDDLE_TRY(worker->resize());
  for (size_t i = 0; i < outputPositions_.size(); ++i) {
    if (!worker->isSizedByData(i)) worker->setOutput(i, allocate(context, i, worker->output(i)));
  }
  HEDDLE_TRY(worker->invoke());
  for (size_t i = 0; i < outputPositions_.size(); ++i) {
    if (!worker->isSizedByData(i)) continue;
    const runtime::TensorView output = worker->output(i);
    std::copy_n(output.data, output.bytes, allocate(context, i, output).data());
  }
  return {};
}

std::span<std::byte> Kernel::allocate(OrtKernelContext* context, size_t position,
                                      const runtime::TensorView& output) const {
  OrtValue* value = nullptr;
  host_.check(host_.KernelContext_GetOutput(context, outputPositions_[position],
                                            output.shape.data(), output.shape.size(), &value));
  if (value == nullptr || host_.get(host_.GetTensorSizeInBytes, value) != output.bytes) {
    throw std::runtime_error(fmt::format("ONNX Runtime expects another type for '{}'",
                                         runner_->ports().outputs[position].name));
  }
  return {static_cast<std::byte*>(host_.get(host_.GetTensorMutableData, value)), output.bytes};
}

}  // namespace heddle::ort
