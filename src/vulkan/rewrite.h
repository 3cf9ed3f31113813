// What grouping.c and rewrite.c share.
#pragma once

#include "vulkan/grouping.h"
#include "vulkan/groups/group.h"

// A new plan with the same slots, and about how many cycles it takes. NULL if memory runs out.
const Plan *rewrite_plan(Gpu *gpu, Regrouping *regrouping, const Wishes *wishes, const Plan *plan,
                         const SlotFacts *slots, int slot_count, double *cycles);

// Why that would give the plan as it is; else NULL.
const char *refusal_of_plan(const Plan *plan);

// grouping.c. Leaves `turns_at_once` 0 if not even one turn fits a dispatch.
void size_dispatches(const Gpu *gpu, Dispatches *how);
