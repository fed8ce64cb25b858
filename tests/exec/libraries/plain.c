/* An ordinary library. It replaces one helper, and a single function of the async runtime. */
#include <stdint.h>
#include <stdio.h>

int32_t plain_answer(void) { return 7; }
void printI64(int64_t value) { printf("<%lld>", (long long)value); }
void mlirAsyncRuntimePrintCurrentThreadId(void) {}
