#version 460
// One pass of a merge sort: each element counts those that go before it among `end` neighbours.
// The first pass compares it with all of them. Later ones search the other half of `second`.
#include "common.glsl"
#include "axis.glsl"

uint line;

uint rank_of(uint position) { return sorting_rank(x.at[line + position]); }

bool goes_before(uint position, uint own, uint own_rank) {
  uint rank = rank_of(position);
  return rank < own_rank || (rank == own_rank && position < own);
}

uint sorted_so_far(uint element) { return loaded_position(Words(second).at[element]); }

void main() {
  uint element = invocation_index(), j = element % length;
  if (element / length >= outer) return;
  line = element - j;
  uint run = j / end * end, stop = min(run + end, length), place = run;
  uint own = first == 0 ? j : sorted_so_far(element), rank = rank_of(own);
  if (first == 0) {
    for (uint i = run; i < stop; i++) place += uint(goes_before(i, own, rank));
  } else {
    uint middle = min(run + end / 2, length);
    uint low = j < middle ? middle : run, high = j < middle ? stop : middle;
    while (low < high) {
      uint probe = (low + high) / 2;
      if (goes_before(sorted_so_far(line + probe), own, rank)) {
        low = probe + 1;
      } else {
        high = probe;
      }
    }
    place = j + low - middle;
  }
  Words(result).at[line + place] = stored_position(own);
}
