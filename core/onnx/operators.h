// Which operators the importer has, for programs that must know without the compiler.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace heddle::onnx {

/// The versions of the default domain that a model may import.
inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 29;

/// Such as "Add", or "com.microsoft.Gelu".
std::string qualifiedName(std::string_view domain, std::string_view name);

/// `sinceVersion` is the opset in which the operator last changed. The importer may still refuse a
/// node for its attributes or types.
bool isSupported(std::string_view domain, std::string_view name, int64_t sinceVersion = 1);

}  // namespace heddle::onnx
