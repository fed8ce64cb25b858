// One user of a module: its buffers, its state, and the shapes that it runs at.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/base/status.h"
#include "core/types/shape.h"
#include "runtime/calls/external_call.h"
#include "runtime/vm/context.h"
#include "runtime/vm/module.h"

namespace heddle::runtime {

/// Times steps, which index ModuleDetails::steps, in nanoseconds of std::chrono::steady_clock.
class Profiler {
 public:
  virtual ~Profiler() = default;
  virtual void onStep(uint32_t step, int64_t start, int64_t end) = 0;
  /// One thread's stretch of a dispatch. Called from that thread, so several may run at once.
  virtual void onShare(uint32_t step, int thread, int64_t start, int64_t end) {}
};

/// For one thread at a time, except for cancel(). `entry` indexes Reflection::entries, and
/// `position` that entry point's inputs or outputs; both must be in range.
class Instance {
 public:
  /// Fails if `resolver` leaves a call site unresolved, and names them all.
  static Result<std::unique_ptr<Instance>> create(std::shared_ptr<Context> context,
                                                  std::shared_ptr<const Module> module,
                                                  const CallResolver& resolver = nullptr);
  virtual ~Instance() = default;

  virtual const Module& module() const = 0;

  /// Picks the variant for these input shapes, works out the output shapes and allocates. An
  /// entry point needs this once before any of the methods below. A buffer moves only if it must
  /// grow. Gives kNotFound if no variant takes such shapes and kInvalidArgument if they break a
  /// constraint of the model; in both cases the earlier shapes stay in force.
  virtual Status resize(size_t entry, std::span<const Shape> inputShapes) = 0;

  /// Views last until the next resize, bind or invoke of that entry point; so does the data of an
  /// output whose size depends on data. Other data stays put until a resize or bind. Until invoke,
  /// an output has kDynamicDim, and no bytes, where its shape depends on data.
  virtual TensorView input(size_t entry, size_t position) const = 0;
  virtual TensorView output(size_t entry, size_t position) const = 0;

  /// Uses the caller's memory from now on, or the instance's own again if `memory.data()` is null.
  /// It must be aligned for its elements; invoke fails if it is too small. Ports may overlap: the
  /// outputs are then as if written after all inputs were read, in the order of their positions.
  /// It may be host memory, or the device's, which is used in place if it is aligned to 64 bytes.
  /// A string input gets its contents this way. A string output stays in the instance's memory.
  virtual void bindInput(size_t entry, size_t position, std::span<std::byte> memory) = 0;
  virtual void bindOutput(size_t entry, size_t position, std::span<std::byte> memory) = 0;

  /// Writes to no memory of the caller's but the outputs. Once sizes have settled, it allocates
  /// nothing.
  virtual Status invoke(size_t entry) = 0;

  /// Makes an invoke that is running now end with kCancelled. Later ones are not affected.
  virtual void cancel() = 0;

  /// Gives TFLite's variable tensors their first values, and leaves other state alone.
  virtual Status resetVariableTensors() = 0;
  /// Makes all state that of a new instance.
  virtual Status resetState() = 0;
  /// The memory of one of Program::variables. It never moves. That of a TFLite variable tensor is
  /// the host's, and that of other state is the device's.
  virtual std::span<std::byte> variable(size_t index) const = 0;
  /// Copies each variable of `other` that has the same name and size here: for use after the same
  /// model was compiled again.
  virtual Status copyVariablesFrom(const Instance& other) = 0;

  /// Null stops profiling. The profiler must outlive its use.
  virtual void setProfiler(Profiler* profiler) = 0;
};

}  // namespace heddle::runtime
