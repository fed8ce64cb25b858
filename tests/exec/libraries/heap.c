/* Tells a program how much it has allocated. */
#include <malloc.h>
#include <stdint.h>

int64_t heap_bytes(void) { return (int64_t)mallinfo2().uordblks; }
