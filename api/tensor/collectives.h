// Public. Communication along a named axis, in the body of a shardMap() or of a vmap().
//
// A gradient that is taken inside that body is of the sum of all the members' outputs.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "api/tensor/tensor.h"

namespace heddle::tensor::collectives {

Result<int64_t> axisSize(std::string_view axis);
/// This member's position along the axis, as int32.
Tensor axisIndex(std::string_view axis);

// The sum, mean, maximum and minimum over the members, element by element.
Tensor psum(const Tensor& x, std::string_view axis);
Tensor pmean(const Tensor& x, std::string_view axis);
Tensor pmax(const Tensor& x, std::string_view axis);
Tensor pmin(const Tensor& x, std::string_view axis);

/// All the members' tensors, joined along `dim`.
Tensor allGather(const Tensor& x, std::string_view axis, int64_t dim = 0);
/// This member's part of psum(), which is cut evenly along `dim`.
Tensor psumScatter(const Tensor& x, std::string_view axis, int64_t dim = 0);
/// Sends each member its part along `splitDim`, and joins what arrives along `concatDim`.
Tensor allToAll(const Tensor& x, std::string_view axis, int64_t splitDim, int64_t concatDim);
/// Sends `x` along each pair of a source and a destination. A member that gets nothing has zeros.
Tensor ppermute(const Tensor& x, std::string_view axis,
                const std::vector<std::pair<int64_t, int64_t>>& pairs);

}  // namespace heddle::tensor::collectives
