/* What Heddle adds to the TFLite C API. A program that must also run on LiteRT can look these
 * functions up with dlsym. */
#ifndef HEDDLE_TFLITE_H_
#define HEDDLE_TFLITE_H_

#include "tensorflow/lite/c/c_api.h"

TFL_CAPI_EXPORT const char* HeddleVersion(void);

/* Sets one of Heddle's options, named as on the command line without the dashes ("exact",
 * "cache-dir"), for the interpreters made from `options`. It overrides the HEDDLE_* variable. */
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterOptionsSet(TfLiteInterpreterOptions* options,
                                                         const char* name, const char* value);

/* Gives the interpreter the state of a new one: variable tensors, resource variables, hash tables
 * and custom operators start again, and one-time initializers run again. Shapes stay. */
TFL_CAPI_EXPORT TfLiteStatus HeddleInterpreterReset(TfLiteInterpreter* interpreter);

#endif
