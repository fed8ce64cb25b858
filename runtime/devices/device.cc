#include "runtime/devices/device.h"

#include "runtime/devices/cpu_device.h"

namespace heddle::runtime {

DriverRegistry::DriverRegistry() { drivers_.emplace("cpu", openCpuDevice); }

Status DriverRegistry::add(const std::string& name, Driver driver) {
  if (drivers_.emplace(name, std::move(driver)).second) return {};
  return invalidArgument("there is already a driver named '{}'", name);
}

Result<std::shared_ptr<Device>> DriverRegistry::open(const std::string& name) const {
  if (const auto found = drivers_.find(name); found != drivers_.end()) return found->second();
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
