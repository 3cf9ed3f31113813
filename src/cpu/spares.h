// Memory for tensors. A system maps a fresh block page by page, which can take longer than the op
// that fills it. So large blocks that are released wait as spares for the next step of a loop.
#pragma once

#include <stddef.h>

// As memory_allocate() and memory_free(). A new large block displaces as many bytes of spares.
void *spares_take(size_t bytes);
void spares_give(void *block, size_t bytes);

void spares_drop(void);
