// One user of a sharded module: it runs the program on each of this process's devices.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "core/sharding/layout.h"
#include "runtime/collectives/world.h"
#include "runtime/vm/instance.h"

namespace heddle::runtime {

/// Whether it has collectives, or checks of which each device may see only its own part.
bool needsEveryRank(const Program& program);

/// Takes and gives blocks in the caller's memory. For one thread at a time, except for cancel().
/// Shapes are those of whole tensors. `entry` and `position` are as in Instance.
class MeshInstance {
 public:
  /// Talks to no other rank. `module` is loaded on World::deviceFor its first mesh, and holds the
  /// constants of this rank's devices. One with no mesh runs on its own device, in this process
  /// alone, with layouts on Mesh().
  static Result<std::unique_ptr<MeshInstance>> create(std::shared_ptr<World> world,
                                                      std::shared_ptr<const Module> module,
                                                      const CallResolver& resolver = nullptr);
  virtual ~MeshInstance() = default;

  /// As Instance::resize, but it allocates no ports. Talks to no other rank.
  virtual Status resize(size_t entry, std::span<const Shape> inputShapes) = 0;

  /// These need a resize first. The layouts' meshes are placed.
  virtual const Layout& inputLayout(size_t entry, size_t position) const = 0;
  virtual const Layout& outputLayout(size_t entry, size_t position) const = 0;
  /// Until invoke, and on a rank with no device, it has kDynamicDim where it depends on data.
  virtual ShapeView outputShape(size_t entry, size_t position) const = 0;

  /// For each port in turn, the spans have a block for each local position of that port's mesh.
  /// Blocks are device memory, of Layout::blockShape, aligned as Instance::bindInput asks. Inputs
  /// are never written, and may share memory. A null output stays in the instance: see outputBlock.
  ///
  /// If the module needsEveryRank(), all ranks of its meshes call this, and all fail if one does,
  /// or if they give different `history`s, which stand for what the inputs are. The failure is the
  /// first that was not a cancellation, and names its device. Small runs stay on the calling
  /// thread. Once sizes have settled, it allocates nothing.
  virtual Status invoke(size_t entry, std::span<const std::byte* const> inputs,
                        std::span<std::byte* const> outputs, uint64_t history = 0) = 0;
  /// Lasts until the entry point's next resize or invoke.
  virtual std::span<std::byte> outputBlock(size_t entry, size_t position, size_t local) const = 0;

  /// Makes an invoke that is running now end with kCancelled, on every rank.
  virtual void cancel() = 0;
  virtual Status resetState() = 0;

  struct Traffic {
    int64_t collectives = 0;  ///< That a device ran; the most among the local ones.
    int64_t bytes = 0;        ///< That the local devices got from other devices, together.
  };
  /// Of the last invoke.
  virtual Traffic traffic() const = 0;
};

}  // namespace heddle::runtime
