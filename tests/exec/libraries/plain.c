/* An ordinary library. It replaces one helper, and a single function of the async runtime. */
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>

int32_t plain_answer(void) { return 7; }
int64_t allocated_bytes(void) { return (int64_t)mallinfo2().uordblks; }
void printI64(int64_t value) { printf("<%lld>", (long long)value); }
void mlirAsyncRuntimePrintCurrentThreadId(void) {}
