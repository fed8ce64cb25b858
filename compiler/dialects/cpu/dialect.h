// The cpu dialect. ops.td defines and documents its operations.
#pragma once

#include "compiler/dialects/graph/dialect.h"

// clang-format off
#include "compiler/dialects/cpu/dialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/cpu/ops.h.inc"
// clang-format on
