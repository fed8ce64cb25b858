// A tensor that every rank holds in full, in host memory, while each device holds a block of it.
#pragma once

#include <span>
#include <vector>

#include "runtime/mesh/mesh_runner.h"

namespace heddle::runtime {

class GlobalTensor {
 public:
  using LocalDevice = MeshRunner::LocalDevice;
  /// Gives a device's block, in host memory, with the shape of the global tensor.
  using BlockOf = FunctionRef<Result<TensorView>(const LocalDevice&)>;
  /// Tells its packets from those of the other tensors that move in the same round.
  struct Tag {
    uint32_t topic;
    size_t index;
  };

  /// Allocates, unless the size depends on data. `runner` must outlive this.
  Status describe(const MeshRunner& runner, const Layout& layout, ElementType type,
                  ShapeView shape);
  /// After describe(): from now on it holds only the local devices' blocks, one after another, and
  /// they use it in place.
  Status makeResident();
  bool isResident() const { return isResident_; }
  /// As Instance::bindInput.
  void bind(std::span<std::byte> memory);

  TensorView view() const { return {type_, shape_, memory_.data(), memory_.size()}; }
  const Slot& memory() const { return memory_; }
  bool isSizedByData() const { return isSizedByData_; }
  std::span<const LocalDevice> devices() const { return devices_; }

  /// Its own memory for a device's block, if that is a full one that lies in one piece.
  std::span<std::byte> inPlace(const LocalDevice& device) const;
  /// Whether gather() reads this device's block, and not that of a replica.
  bool isSource(const LocalDevice& device) const;
  void copyToBlock(const LocalDevice& device, std::byte* block) const;

  /// Every rank sends its blocks to those that lack them, and then gathers, within one round.
  Status send(Tag tag, BlockOf blockOf) const;
  Status gather(Tag tag, BlockOf blockOf);

 private:
  /// One of the distinct shards, and how it reaches every rank.
  struct Route {
    int32_t position = 0;                 ///< Of some device that holds it.
    const LocalDevice* source = nullptr;  ///< One of this rank's that does, if any.
    int32_t fromRank = 0;                 ///< Who sends it here otherwise.
    std::vector<int32_t> toRanks;
    Region region;
  };

  size_t elementBytes() const { return bitsOf(type_) / 8; }
  void planRoutes();
  void setShape(ShapeView shape);
  Status insert(Tag tag, const Route& route, const TensorView& block);

  World* world_ = nullptr;
  std::shared_ptr<Device> host_ = openCpuDevice();
  std::span<const LocalDevice> devices_;
  Layout layout_;  ///< On a placed mesh.
  ElementType type_ = ElementType::kUInt8;
  Shape shape_;
  Shape blockShape_;
  Slot memory_;
  std::vector<Route> routes_;
  std::vector<Region> shards_;  ///< For each of `devices_`.
  bool isSplit_ = false;        ///< If not, a block is all of it, and moves as bytes.
  bool isSizedByData_ = false;
  bool isResident_ = false;
};

}  // namespace heddle::runtime
