#include "tools/heddle/gpu_estimate.h"

#include <algorithm>

#include "core/targets/gpu_rates.h"

namespace heddle::cli {
namespace {

/// The name of a kernel that uses tensor cores ends in the type that they multiply, and in how many
/// such products make one, as in kernel_3_gemm_bf16x6.
double operationsPerNanosecond(const GpuRates& rates, const std::string& kernel) {
  const std::string ending = kernel.substr(kernel.rfind('_') + 1);
  const size_t times = ending.find('x');
  const int passes = times == std::string::npos
                         ? 1
                         : std::max<int>(std::strtol(&ending[times + 1], nullptr, 10), 1);
  for (const auto& [type, bytes] : {std::pair{"i8", 1}, {"f16", 2}, {"bf16", 2}, {"tf32", 4}}) {
    if (ending.substr(0, times) == type) return rates.byteOperations / (bytes * passes);
  }
  return rates.floatOperations;
}

}  // namespace

void addGpuEstimate(Json& report) {
  if (report["targets"].empty()) return;
  const Result<GpuArch> arch = parseGpuArch(report["targets"][0].get<std::string>());
  if (!arch.ok()) return;
  const GpuRates rates = ratesOf(*arch);
  int64_t launches = 0;
  int64_t bytes = 0;
  double microseconds = 0;
  for (Json& kernel : report["kernels"]) {
    if (std::ranges::any_of(report["host_calls"],
                            [&](const Json& call) { return call["name"] == kernel["name"]; }))
      continue;
    const double least =
        std::max(kernel["flops"].get<double>() / operationsPerNanosecond(rates, kernel["name"]),
                 kernel["bytes"].get<double>() / rates.memoryBytes) /
        1e3;
    kernel["estimated_us"] = least;
    ++launches;
    bytes += kernel["bytes"].get<int64_t>();
    microseconds += least;
  }
  report["gpu"] = {{"launches", launches},
                   {"bytes_moved", bytes},
                   {"estimated_us", microseconds},
                   {"estimated_for", rates.gpu}};
}

std::string describeGpuEstimate(const Json& gpu) {
  return fmt::format(
      "{} launches, {:.3f} MB moved at most; roofline estimate {:.1f} us on the {}, not measured",
      gpu["launches"].get<int64_t>(), gpu["bytes_moved"].get<double>() / 1e6,
      gpu["estimated_us"].get<double>(), gpu["estimated_for"].get<std::string>());
}

}  // namespace heddle::cli
