#version 460
// One pass of a merge sort: each element counts those that go before it among `end` neighbours.
// The first pass compares it with all of them. Later ones search sorted runs of `first` elements.
// Between passes an element is its rank and its position. The last pass has a `variant` of 1.
#include "common.glsl"
#include "axis.glsl"

const uint MERGED_RUNS = 8; // as in encode_axis.c

BY_ADDRESS(8) buffer Pairs { uvec2 at[]; };

uint count_in_all(uint line, uint from, uint stop, uvec2 own) {
  uint count = 0;
  for (uint i = from; i < stop; i++) {
    uint rank = sorting_rank(x.at[line + i]);
    count += uint(rank < own.x || (rank == own.x && i < own.y));
  }
  return count;
}

// The searches advance together, so that their loads overlap. Equal elements keep their order.
uint count_in_runs(uint line, uint from, uint stop, uint j, uint own_rank) {
  uint counts[MERGED_RUNS], count = 0;
  [[unroll]] for (uint run = 0; run < MERGED_RUNS; run++) counts[run] = 0;
  for (uint step = first; step > 0; step /= 2) {
    [[unroll]] for (uint run = 0; run < MERGED_RUNS; run++) {
      uint probe = from + run * first + counts[run] + step - 1;
      uint rank = Pairs(second).at[line + min(probe, stop - 1)].x;
      bool precedes = rank < own_rank || (rank == own_rank && probe < j);
      if (counts[run] + step <= first && probe < stop && precedes) counts[run] += step;
    }
  }
  [[unroll]] for (uint run = 0; run < MERGED_RUNS; run++) count += counts[run];
  return count;
}

void main() {
  uint element = invocation_index(), j = element % length;
  if (element / length >= outer) return;
  uint line = element - j, from = j / end * end, stop = min(from + end, length);
  uvec2 own = first == 0 ? uvec2(sorting_rank(x.at[element]), j) : Pairs(second).at[element];
  uint place = line + from + (first == 0 ? count_in_all(line, from, stop, own)
                                         : count_in_runs(line, from, stop, j, own.x));
  if (variant == 1) {
    Words(result).at[place] = stored_position(own.y);
  } else {
    Pairs(result).at[place] = own;
  }
}
