// Adds up a tensor that lies on two devices.
#include <array>
#include <cstdio>

#include "api/tensor/context.h"
#include "api/tensor/operations.h"

int main() {
  using namespace heddle::tensor;
  heddle::Result<Context> context = Context::create();
  if (!context.ok()) return 1;
  const Layout rows = *Layout::parse(*context->parseMesh("x=2"), "x");
  const std::array values = {1.0F, 2.0F, 4.0F};
  const Array array = {.type = heddle::ElementType::kFloat32, .shape = {3}, .data = values.data()};
  const heddle::Result<double> total = toDouble(sum(distribute(array, rows)));
  std::puts(total.ok() ? std::to_string(*total).c_str()
                       : std::string(total.status().message()).c_str());
  return total.ok() ? 0 : 1;
}
