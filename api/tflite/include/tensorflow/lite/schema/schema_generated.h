// The operators' codes and names, which are all that Heddle ships of the file's schema.
#pragma once

#include <cstdint>

#include "heddle/builtin_operators.h"

#define TFLITE_SCHEMA_VERSION 3

namespace tflite {

enum BuiltinOperator : int32_t {
#define HEDDLE_ENUMERATOR(name) BuiltinOperator_##name,
  HEDDLE_BUILTIN_OPERATORS(HEDDLE_ENUMERATOR)
#undef HEDDLE_ENUMERATOR
      BuiltinOperator_END,
  BuiltinOperator_MIN = 0,
  BuiltinOperator_MAX = BuiltinOperator_END - 1
};

inline const char* EnumNameBuiltinOperator(BuiltinOperator code) {
#define HEDDLE_NAME(name) #name,
  static const char* const kNames[] = {HEDDLE_BUILTIN_OPERATORS(HEDDLE_NAME)};
#undef HEDDLE_NAME
  return code >= BuiltinOperator_MIN && code <= BuiltinOperator_MAX ? kNames[code] : "";
}

}  // namespace tflite
