#include "api/tensor/internal/named_axis.h"

#include "api/tensor/internal/operation.h"
#include "core/flat/complex.h"

namespace heddle::tensor::internal {
namespace {

thread_local const NamedAxis* innermost = nullptr;

Tensor call(std::string_view operation, std::string_view collective, const Tensor& x,
            const std::vector<flat::Integers>& attributes) {
  return apply({.name = operation, .operands = {x}}, [&](flat::Builder& b, const flat::Values& in) {
    const auto of = [&](flat::Value part) {
      return b.callOperator(collective, {part}, attributes);
    };
    if (!flat::isComplex(in[0].element())) return of(in[0]);
    const flat::Value real = of(flat::realPart(in[0]));
    return flat::complexOf(real, of(flat::imaginaryPart(in[0])));
  });
}

}  // namespace

NamedAxis::NamedAxis(std::string name, int64_t extent)
    : outer_(std::exchange(innermost, this)),
      name(std::move(name)),
      extent(extent),
      number(outer_ != nullptr ? outer_->number + 1 : 0) {}

NamedAxis::~NamedAxis() { innermost = outer_; }

Result<const NamedAxis*> NamedAxis::find(std::string_view name) {
  for (const NamedAxis* axis = innermost; axis != nullptr; axis = axis->outer_) {
    if (axis->name == name && !name.empty()) return axis;
  }
  return invalidArgument("no shard_map or vmap around this has an axis named '{}'", name);
}

Tensor NamedAxis::collect(std::string_view operation, const Tensor& x) const {
  return call(operation, "collect", x, {{number}, {extent}});
}

Tensor NamedAxis::spread(std::string_view operation, const Tensor& x) const {
  return call(operation, "spread", x, {{number}});
}

Tensor NamedAxis::uniform(std::string_view operation, const Tensor& x) const {
  return call(operation, "uniform", x, {{number}});
}

}  // namespace heddle::tensor::internal
