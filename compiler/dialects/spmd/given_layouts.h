// The layouts that a request gives to tensors by name.
#pragma once

#include "compiler/dialects/spmd/dialect.h"
#include "core/module/reflection.h"
#include "core/request/compile_request.h"

namespace heddle::spmd {

/// Whether `text`, of the form TENSOR=LAYOUT, is about the tensor of that name.
inline bool namesTensor(std::string_view text, std::string_view name) {
  return !name.empty() && text.starts_with(name) && text.substr(name.size()).starts_with('=');
}

/// The layout for a tensor that the program holds as `type`, if the options give one.
inline Result<std::optional<Layout>> givenLayout(const CompileOptions& options,
                                                 const TensorInfo& tensor, mlir::Type type) {
  const auto found = llvm::find_if(llvm::reverse(options.shards),
                                   [&](auto& text) { return namesTensor(text, tensor.name); });
  if (found == options.shards.rend()) return std::optional<Layout>();
  const std::string_view text = std::string_view(*found).substr(tensor.name.size() + 1);
  HEDDLE_ASSIGN(const Mesh mesh, options.mesh.empty() ? Mesh() : Mesh::parse(options.mesh));
  Result<Layout> layout = options.mesh.empty() ? Layout::parse(text) : Layout::parse(text, mesh);
  if (!layout.ok()) return layout.status().within(fmt::format("the layout of '{}'", tensor.name));

  const size_t rank = graph::shapeOf(type).size();
  const bool isComplex =
      tensor.type == ElementType::kComplex64 || tensor.type == ElementType::kComplex128;
  if (layout->rank() + isComplex != rank) {
    return invalidArgument("'{}' has {} dimensions, but its layout {} has {}", tensor.name,
                           rank - isComplex, layout->spec(), layout->rank());
  }
  layout->dims.resize(rank);
  return std::optional(*std::move(layout));
}

}  // namespace heddle::spmd
