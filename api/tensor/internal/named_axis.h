// The batches that are being traced on this thread, as collectives see them.
#pragma once

#include <string>

#include "api/tensor/tensor.h"

namespace heddle::tensor::internal {

/// Is open while it lives.
class NamedAxis {
 public:
  NamedAxis(std::string name, int64_t extent);
  NamedAxis(const NamedAxis&) = delete;
  ~NamedAxis();

  /// The innermost one of that name.
  static Result<const NamedAxis*> find(std::string_view name);

  /// See the operators of these names in core/flat/operators.h.
  Tensor collect(std::string_view operation, const Tensor& x) const;
  Tensor spread(std::string_view operation, const Tensor& x) const;
  Tensor uniform(std::string_view operation, const Tensor& x) const;

 private:
  const NamedAxis* const outer_;

 public:
  const std::string name;
  const int64_t extent;
  const int64_t number;
  /// Made where the batch begins, since a branch that the members disagree on could not.
  Tensor index;
};

}  // namespace heddle::tensor::internal
