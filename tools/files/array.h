// A tensor that was read from a file or will be written to one.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/types/element_type.h"
#include "core/types/shape.h"

namespace heddle::files {

/// Dense and row-major. Strings are laid out as core/types/string_tensor.h says.
struct Array {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  std::vector<std::byte> data;

  static Result<Array> zeros(ElementType type, Shape shape);
  static Result<Array> ofStrings(std::span<const std::string_view> strings, Shape shape);

  /// The number of elements.
  size_t size() const;

  /// For the types that `isFloat` or `isInteger` accepts, and bool. Long double holds any of their
  /// values exactly. Storing an integer rounds to nearest, and saturates.
  long double get(size_t index) const;
  void set(size_t index, long double value);
};

bool isFloat(ElementType type);
/// Those of whole bytes.
bool isInteger(ElementType type);

/// Such as "float32[1, 224, 224, 3]".
std::string describe(ElementType type, ShapeView shape);

}  // namespace heddle::files
