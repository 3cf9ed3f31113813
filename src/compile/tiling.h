// A small network's layers treat the columns of a batch apart. So on the CPU a thread takes a
// *tile* of a wide batch's columns through a whole *stretch* of steps, while it is in the cache.
// Nothing here depends on the number of threads, so no result does.
#pragma once

#include "compile/passes.h"

// How a step can be cut into tiles.
typedef struct {
  int64_t columns;           // 0 if it cannot
  bool sums;                 // over the columns; otherwise each has its own run of every output
  int64_t steps[MAX_INPUTS]; // from column to column of each input, in elements
} Cut;

Cut cut_of(const Step *step);

// Whether each column reads only its own run of the value that `view`, an input, lies in.
bool reads_own_columns(const Cut *cut, int input, const Node *view);

// Makes the step's kernel one for `width` columns.
void cut_kernel(Kernel *kernel, const Cut *cut, int64_t width);

// Steps in a row that have the same columns, and need only their own columns of each other.
typedef struct Stretch {
  int count;
  int64_t columns, width;
  TilePlan *tiling;
} Stretch;
