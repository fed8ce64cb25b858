// Adds up a tensor that lies on two devices, and says how many processes took part.
#include <array>
#include <cstdio>

#include "api/tensor/context.h"
#include "api/tensor/operations.h"

int main() {
  using namespace heddle::tensor;
  heddle::Result<Context> context = Context::create();
  if (!context.ok()) return 1;
  const heddle::Result<Mesh> mesh = context->parseMesh("x=2");
  if (!mesh.ok()) {
    std::puts(std::string(mesh.status().message()).c_str());
    return 1;
  }
  const Layout rows = *Layout::parse(*mesh, "x");
  const std::array values = {1.0F, 2.0F, 4.0F};
  const Array array = {.type = heddle::ElementType::kFloat32, .shape = {3}, .data = values.data()};
  const heddle::Result<double> total = toDouble(sum(distribute(array, rows)));
  if (!total.ok()) {
    std::puts(std::string(total.status().message()).c_str());
    return 1;
  }
  std::printf("%g on %d\n", *total, context->processCount());
  return 0;
}
