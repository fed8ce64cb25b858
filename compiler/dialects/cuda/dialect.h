// The cuda dialect. ops.td defines and documents its operations.
#pragma once

#include "compiler/dialects/graph/dialect.h"

// clang-format off
#include "compiler/dialects/cuda/dialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/cuda/ops.h.inc"
// clang-format on
