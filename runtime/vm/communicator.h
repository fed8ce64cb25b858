// Carries out the instructions that communicate, for one device.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/module/program.h"
#include "runtime/collectives/transport.h"
#include "runtime/vm/frame.h"

namespace heddle::runtime {

/// One device's place in a mesh. What it points to outlives the device's VM.
struct DeviceAssignment {
  uint32_t mesh = 0;  ///< Among Program::meshes.
  int32_t position = 0;
  std::span<Transport* const> transports;  ///< One for each collective site.
  /// Shared by all devices, so that they stop together.
  std::atomic<bool>* cancelled = nullptr;
};

class Communicator {
 public:
  static Result<std::unique_ptr<Communicator>> create(const Program& program,
                                                      const DeviceAssignment& assignment,
                                                      Device& device, Queue& queue);

  /// `operands` are a kStart's, from the site on.
  Status start(const Frame& frame, const uint32_t* operands);
  /// See Endpoint for these two.
  Result<bool> poll(uint32_t site);
  Status progress();

  /// Forgets the last run.
  void reset();
  bool hasUnfinished() const { return unfinished_ != 0; }
  int64_t exchangeCount() const { return exchangeCount_; }
  /// From other devices.
  int64_t bytesReceived() const { return bytesReceived_; }

 private:
  struct Site {
    Endpoint* endpoint = nullptr;
    std::optional<ExchangePlan> plan;
    int64_t bytesReceived = 0;
    bool isUnfinished = false;
  };

  Communicator(const Program& program, const DeviceAssignment& assignment)
      : program_(program), assignment_(assignment) {}
  Status plan(uint32_t index);

  const Program& program_;
  DeviceAssignment assignment_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::vector<Site> sites_;
  std::vector<ExchangeDim> dims_;  ///< Scratch.
  int64_t unfinished_ = 0;
  int64_t exchangeCount_ = 0;
  int64_t bytesReceived_ = 0;
};

}  // namespace heddle::runtime
