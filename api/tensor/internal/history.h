// How ranks know that they mean the same tensor.
//
// A tensor on a mesh that spans processes has a *history*: a hash of the host data that it stems
// from, and of the work that led from there to it. Every rank works it out for itself, and whatever
// moves data between ranks compares it, in messages that are sent anyway.
#pragma once

#include <cstdint>

#include "api/tensor/array.h"
#include "core/flat/function.h"

namespace heddle::tensor::internal {

/// The history that `next` makes of `history`.
constexpr uint64_t extended(uint64_t history, uint64_t next) {
  // SplitMix64's finalizer.
  uint64_t bits = history * 0x9e3779b97f4a7c15 + next + 1;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Of a host array's type, shape and elements, whatever its strides.
uint64_t historyOf(const Array& host);
/// Of what it computes, wherever in the program it was written.
uint64_t historyOf(flat::Function function);

}  // namespace heddle::tensor::internal
