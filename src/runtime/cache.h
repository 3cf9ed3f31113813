// The plan cache, which makes an eager op cost one lookup.
#pragma once

#include "compile/compile.h"

// The plan for every trace with this structure. It lasts until the next call.
const Plan *plan_cached(const Trace *trace);
void plan_cache_clear(void);
