#include "api/tensor/kernel.h"

#include "api/tensor/internal/operation.h"
#include "api/tensor/internal/trace.h"
#include "core/targets/gpu_target.h"

namespace heddle::tensor {

Result<Tensors> launchKernel(std::string_view name, std::string_view source, const Tensors& inputs,
                             const Tensors& updates) {
  Tensors operands = inputs;
  operands.insert(operands.end(), updates.begin(), updates.end());
  for (const Tensor& x : operands) HEDDLE_TRY(x.status());
  const std::optional<Mesh> common = internal::commonMesh(operands);
  HEDDLE_ASSIGN(const Mesh mesh, common ? *common : internal::defaultMesh());
  const heddle::Mesh& devices = internal::stateOf(mesh).core;
  if (devices.driver() != kCudaDriver || devices.size() != 1) {
    return unsupported("{}: a kernel runs on one device of the driver cuda, not on the mesh {}",
                       name, mesh.str());
  }
  return internal::applySeveral(
      {.name = name, .operands = operands, .attributes = {std::ssize(updates)}, .text = source},
      [&](flat::Builder& b, const flat::Values& in) -> Result<flat::Values> {
        return b.kernel(std::string(source), in, updates.size());
      });
}

}  // namespace heddle::tensor
