/* What the stand-in driver offers the stand-in libraries. Each call needs a current context. */

#include <stddef.h>

extern long long standin_products, standin_convolutions, standin_on_tensor_cores, standin_all_reduces;
extern long long standin_algorithm;

/* Queues or captures a call of `task` on a copy of `payload`. Returns a CUresult. */
int standin_enqueue(void *stream, void (*task)(const void *), const void *payload, size_t size);
int standin_owns(const void *address, size_t size);
int standin_may_allocate(void);
int standin_refuses(const char *function); /* Whether STANDIN_REFUSE says that this call is to fail. */
int standin_card(void); /* Of the current context, or -1. */
