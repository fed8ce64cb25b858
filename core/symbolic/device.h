// The one symbol that is no dimension.
#pragma once

#include "core/symbolic/expr.h"

namespace heddle {

/// Stands for the position, in its mesh, of the device that runs a function. Nothing binds it, and
/// it prints as `device`.
inline constexpr int kDeviceSymbol = 1 << 30;

inline Expr deviceSymbol() { return Expr::symbol(kDeviceSymbol); }

/// `expr` on the device at `position`.
inline Expr onDevice(const Expr& expr, int64_t position) {
  return expr.substitute([&](const Atom& leaf) {
    const bool matches = leaf.kind == Atom::Kind::kSymbol && leaf.id == kDeviceSymbol;
    return matches ? std::optional<Expr>(position) : std::nullopt;
  });
}

}  // namespace heddle
