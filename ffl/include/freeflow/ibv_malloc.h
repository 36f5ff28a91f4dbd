/* Memory that FreeFlow can register without moving it. Link with -lffl.
 *
 * ibv_reg_mr() takes any memory, but copies private pages when it first registers them. Memory
 * from here is shared with the router from the start. Both functions are thread-safe, and work
 * outside a container too. After fork(), the child has its own copy.
 */
#ifndef FREEFLOW_IBV_MALLOC_H
#define FREEFLOW_IBV_MALLOC_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns `size` zeroed bytes on pages of their own, or NULL with errno set. */
void* ibv_malloc(size_t size);

/* Frees what ibv_malloc() returned. NULL is ignored. A region that is still registered keeps its
 * pages until it is deregistered. */
void ibv_free(void* memory);

#ifdef __cplusplus
}
#endif

#endif
