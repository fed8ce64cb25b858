// Public. A tensor whose pieces live on a mesh, and the ways in and out of one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "api/tensor/array.h"
#include "api/tensor/placement.h"
#include "core/base/function_ref.h"
#include "core/base/status.h"

namespace heddle::tensor {

namespace internal {
struct TensorState;
}

/// An immutable value, cheap to copy. Its shape is always the global one.
///
/// A tensor carries its own failure, so that expressions need no checks in between: an operation
/// that is refused gives a failed tensor, and so does any operation on one. status() tells of a
/// refusal at once. The work itself may run later, and wait() and every read tell how it went.
class Tensor {
 public:
  /// A failed tensor, as a place to assign to.
  Tensor();
  Tensor(const Status& failure);
  /// A *number*: it has no mesh, and takes the type and the mesh of the operands that it meets.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Tensor(T number) : Tensor(fromNumber(widen(number))) {}
  Tensor(std::complex<double> number);

  /// A copy of a scalar, or of a host array of integers or bools. Like a
  /// number, it joins the mesh of the operands that it meets, but it keeps its type.
  static Tensor loose(const Array& array);
  /// This many integers or bools leave even a mesh that they were put on, to join other operands.
  static constexpr int64_t kMaxLooseElements = 256;

  const Status& status() const;
  bool ok() const { return status().ok(); }
  /// Blocks until the tensor is computed. A failure names the operation and the device.
  Status wait() const;
  /// Whether wait() would return at once.
  bool isReady() const;

  /// A failed tensor describes itself as a float32 scalar.
  ElementType type() const;
  const Shape& shape() const;
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  int64_t size() const;

  /// Nothing for a number or a loose array. Inside a Function, nothing too where the compiler has
  /// yet to choose.
  std::optional<Layout> layout() const;
  std::optional<Mesh> mesh() const;
  /// Whether it stands for a value inside a Function, and so has no data.
  bool isSymbolic() const;

 private:
  friend struct internal::Access;
  explicit Tensor(std::shared_ptr<const internal::TensorState> state) : state_(std::move(state)) {}

  template <typename T>
  static auto widen(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      return number;
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<double>(number);
    } else {
      return static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(number);
    }
  }
  static Tensor fromNumber(bool number);
  static Tensor fromNumber(int64_t number);
  static Tensor fromNumber(uint64_t number);
  static Tensor fromNumber(double number);

  std::shared_ptr<const internal::TensorState> state_;
};

using Tensors = std::vector<Tensor>;

/// What one device holds of a tensor.
struct Piece {
  int32_t device = 0;  ///< The global id.
  Shape offset;        ///< Of its first element, in the whole tensor.
  Array array;         ///< A view of the device's memory.
};

/// Copies each local device's part out of a host array, which every process has in full: work that
/// would mix different ones fails. Without a layout, Defaults choose one.
Tensor distribute(const Array& whole, const std::optional<Layout>& layout = std::nullopt);

/// The same without a copy. `whole` needs an owner, and must not change while the tensor lives.
/// Fails unless each local piece is a dense stretch of it, in memory that its device can address.
Tensor borrow(const Array& whole, const Layout& layout);

/// Has `fill` write each distinct local piece, dense and row-major, so that no process needs the
/// whole tensor.
Tensor generate(ElementType type, const Shape& shape, const Layout& layout,
                FunctionRef<Status(const Box& box, std::span<std::byte> elements)> fill);

struct PackOptions {
  /// The global shape. Without it, it follows from the pieces, which takes communication if some
  /// are in other processes.
  std::optional<Shape> shape;
  /// Only needed by a process that has no piece.
  std::optional<ElementType> type;
  /// Refuses pieces that should be replicas of each other, and differ in a bit.
  bool checkReplicas = true;
  /// Says which tensor the pieces belong to, as their data cannot. Work that would mix the pieces
  /// of calls with different names fails.
  std::string name;
};

/// Copies one piece for each of Mesh::localDevices(), in that order.
Tensor pack(const std::vector<Array>& pieces, const Layout& layout,
            const PackOptions& options = {});

/// The local pieces, without a copy or padding. Waits for the tensor.
Result<std::vector<Piece>> unpack(const Tensor& x);
/// The same in host memory, which copies those of a GPU.
Result<std::vector<Piece>> unpackToHost(const Tensor& x);

/// The whole tensor in host memory, dense. It shares the tensor's memory where a local CPU holds
/// all of it. Where pieces are in other processes, all processes of the mesh must call it.
Result<Array> toHost(const Tensor& x);
/// The only element of a real tensor.
Result<double> toDouble(const Tensor& x);

/// The same values in any layout, on any mesh of the same context.
Tensor relayout(const Tensor& x, const Layout& layout);
/// A relayout to `mesh` that keeps each split whose axes `mesh` has too.
Tensor copyToMesh(const Tensor& x, const Mesh& mesh);

/// The type, the layout and the local pieces, long ones shortened. These never communicate, so one
/// process can print alone.
Result<std::string> toString(const Tensor& x);
/// The same as a drawing, for notebooks.
Result<std::string> toHtml(const Tensor& x);

}  // namespace heddle::tensor
