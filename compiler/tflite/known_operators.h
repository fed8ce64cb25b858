// Which operators of a file have a meaning that the importer knows.
#pragma once

#include "core/tflite/model.h"

namespace heddle::import {

/// Fails with the operator's name and why it cannot run: it is not in the table, or it has a later
/// version than LiteRT 2.3.0 runs, which may give its operands or options another meaning.
Status checkKnown(const tflite::Operator& op);

}  // namespace heddle::import
