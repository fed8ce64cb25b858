#include "runtime/devices/device.h"

#include <charconv>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cuda/cuda_device.h"

namespace heddle::runtime {

DriverRegistry::DriverRegistry() {
  drivers_.emplace("cpu", openCpuDevice);
  drivers_.emplace("cuda", [] { return openCudaDevice(0); });
}

Status DriverRegistry::add(const std::string& name, Driver driver) {
  if (drivers_.emplace(name, std::move(driver)).second) return {};
  return invalidArgument("there is already a driver named '{}'", name);
}

Result<std::shared_ptr<Device>> DriverRegistry::open(const std::string& name) const {
  if (const auto found = drivers_.find(name); found != drivers_.end()) return found->second();
  if (constexpr std::string_view kGpu = "cuda:"; name.starts_with(kGpu)) {
    const std::string_view digits = std::string_view(name).substr(kGpu.size());
    int ordinal = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), ordinal);
    if (error == std::errc() && end == digits.end() && ordinal >= 0) return openCudaDevice(ordinal);
    return invalidArgument("the device '{}' needs a GPU's number, as in cuda:1", name);
  }
  std::string known;
  for (const std::string& other : names()) known += (known.empty() ? "" : ", ") + other;
  return failure(StatusCode::kNotFound, "no driver for the device '{}'; there is: {}", name, known);
}

std::vector<std::string> DriverRegistry::names() const {
  std::vector<std::string> names;
  names.reserve(drivers_.size());
  for (const auto& [name, driver] : drivers_) names.push_back(name);
  return names;
}

}  // namespace heddle::runtime
