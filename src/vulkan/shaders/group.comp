#version 460
// The functions that generated code calls, by name: see groups/group.h. Their parameters are
// `const`, so that they are passed by value. All values travel as bits.
#pragma use_vulkan_memory_model
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define HAS_SPECIAL_FUNCTIONS
#include "common.glsl"
#include "lines.glsl"
#include "op_functions.glsl"
#include "random.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SHARED_WORDS = 4;
layout(constant_id = 2) const uint ADDRESS_COUNT = 2;
layout(constant_id = 3) const uint FETCH_ROUNDS = 0;

BY_ADDRESS(4) nonprivate buffer Elements { uint at[]; };
BY_ADDRESS(16) nonprivate buffer Fours { uvec4 at[]; };

BY_ADDRESS(16) buffer Table {
  uint tickets; // 0 between runs
  uvec2 addresses[];
};

// See Fetch in groups/group.h, and encode_group.c.
BY_ADDRESS(16) readonly buffer Fetches { uvec4 at[]; };

layout(push_constant) uniform Arguments {
  Table table;
  Fetches fetches;
  uint first_turn, end_turn, first_part, zero;
};

shared uint words[SHARED_WORDS];
shared uvec2 addresses[ADDRESS_COUNT];
shared bool is_last;

// ---- The workgroup ----

uint own_invocation() { return gl_LocalInvocationID.x; }
uint own_part() { return first_part + gl_WorkGroupID.x; }
uint first_of_turns() { return first_turn; }
uint end_of_turns() { return end_turn; }
uint hidden_zero() { return zero; }

void meet() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
}

// Quicker, where the tasks before it pass nothing on but in shared memory.
void meet_in_shared() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
}

// Says that this part has loaded its operands, and gives how many parts had done so before. Nothing
// waits for the answer until is_last_part().
uint take_ticket() {
  return own_invocation() == 0 ? atomicAdd(table.tickets, 1u, gl_ScopeQueueFamily, 0, 0) : 0;
}

// If so, no other part still needs the old value of an operand.
bool is_last_part(const uint ticket, const uint parts) {
  if (own_invocation() == 0) {
    is_last = ticket == parts - 1;
    if (is_last) table.tickets = 0;
  }
  meet_in_shared();
  return is_last;
}

// Makes the driver load the bits, though nothing needs them.
void pretend_to_use(const uint bits) {
  if ((bits & zero) != 0) is_last = true;
}

// ---- Memory. The position of four elements counts fours, so that they are seen to be aligned ----

uint load_shared(const uint i) { return words[i]; }
void store_shared(const uint i, const uint bits) { words[i] = bits; }

uvec4 load_four_shared(const uint i) {
  return uvec4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
}

void store_four_shared(const uint i, const uvec4 bits) {
  words[4 * i] = bits.x, words[4 * i + 1] = bits.y;
  words[4 * i + 2] = bits.z, words[4 * i + 3] = bits.w;
}

uvec2 address_of(const uint home) { return addresses[home]; }

// Positions are added to an address ahead of the loads, so that theirs are constants.
uvec2 address_after(const uvec2 address, const uint count) {
  return unpackUint2x32(packUint2x32(address) + uint64_t(count) * 4);
}

uint load_global(const uvec2 address, const uint i) { return Elements(address).at[i]; }
uvec4 load_four_global(const uvec2 address, const uint i) { return Fours(address).at[i]; }
void store_global(const uvec2 address, const uint i, const uint bits) { Elements(address).at[i] = bits; }

void store_four_global(const uvec2 address, const uint i, const uvec4 bits) {
  Fours(address).at[i] = bits;
}

// Every load here starts before any is waited for. A warp takes one fetch in each round.
void fetch_operands() {
  const uint WARP = 32, SECTOR = 8, MOST_ROUNDS = 16, NO_PLACE = 0xffffff;
  const uint lane = own_invocation() % WARP, warp = own_invocation() / WARP;
  uvec4 own[MOST_ROUNDS];
  uint bits[MOST_ROUNDS], touched = 0;
  [[unroll]] for (uint i = 0; i < FETCH_ROUNDS; i++) {
    own[i] = fetches.at[i * (gl_WorkGroupSize.x / WARP) + warp];
  }
  [[unroll]] for (uint first = 0; first < ADDRESS_COUNT; first += gl_WorkGroupSize.x) {
    uint i = first + own_invocation();
    if (i < ADDRESS_COUNT) addresses[i] = table.addresses[i];
  }
  [[unroll]] for (uint i = 0; i < FETCH_ROUNDS; i++) {
    uint step = (own[i].w & NO_PLACE) == NO_PLACE ? SECTOR : 1;
    uint position = own_part() * own[i].z + min(lane, own[i].w >> 24) * step;
    bits[i] = load_global(address_after(own[i].xy, position), 0);
  }
  [[unroll]] for (uint i = 0; i < FETCH_ROUNDS; i++) {
    uint place = own[i].w & NO_PLACE;
    if (place != NO_PLACE && lane <= own[i].w >> 24) store_shared(place + lane, bits[i]);
    touched |= bits[i];
  }
  pretend_to_use(touched);
  meet_in_shared();
}

// A run of elements: their home, and where in it they start.
#define Run const uvec2
const uint HOME_SHARED = ~0u;

uint load(Run run, const uint i) {
  return run.x == HOME_SHARED ? load_shared(run.y + i) : load_global(address_of(run.x), run.y + i);
}

void store(Run run, const uint i, const uint bits) {
  if (run.x == HOME_SHARED) {
    store_shared(run.y + i, bits);
  } else {
    store_global(address_of(run.x), run.y + i, bits);
  }
}

float load_real(Run run, const uint i) { return uintBitsToFloat(load(run, i)); }
void store_real(Run run, const uint i, const float x) { store(run, i, floatBitsToUint(x)); }

// All invocations have looked before any goes on to change a flag.
bool is_any_set(Run flags, const uint count) {
  uint bits = 0;
  for (uint i = 0; i < count; i++) bits |= magnitude_bits(load_real(flags, i));
  meet();
  return bits != 0;
}

// ---- Ops along an axis, on one outer position. `item` says which invocation of that this is ----

// The fields of AxisWork, whether positions are integers, and how many items there are.
#define AXIS                                                                                       \
  const uint item, const uint items, const uint inner, const uint length,                          \
      const uint result_length, const uint start, const uint is_reversed, const uint has_integers
#define LINE_OP(op) void line_of_##op(Run x, Run second, Run result, AXIS)
#define INDEX(j, limit) clamp_index(load(second, j), has_integers != 0, limit)

LINE_OP(OP_GATHER) { store(result, item, load(x, INDEX(item / inner, length) * inner + item % inner)); }

LINE_OP(OP_SCATTER_INTO) {
  store(result, INDEX(item / inner, result_length) * inner + item % inner, load(x, item));
}

LINE_OP(OP_PAD) {
  uint j = item / inner;
  store(result, item, j < start || j >= start + length ? 0 : load(x, item - start * inner));
}

// An item owns every `items`-th element of the result, so the order of the additions is fixed.
LINE_OP(OP_ADD_INTO) {
  for (uint j = 0; j < length; j++) {
    uint at = INDEX(j, result_length) * inner + item % inner;
    if (at % items != item) continue;
    store_real(result, at, exact_sum(load_real(result, at), load_real(x, j * inner + item % inner)));
  }
}

LINE_OP(OP_SCATTER_ADD) {
  for (uint at = item; at < inner * result_length; at += items) store(result, at, 0);
  line_of_OP_ADD_INTO(x, second, result, item, items, inner, length, result_length, start,
                      is_reversed, has_integers);
}

// A long line is taken in heats. With a `result_length` of 2 this is one, and gives its winner and
// that one's position. With a `start`, x holds the winners of heats of so many elements.
LINE_OP(OP_ARGMAX) {
  float largest = MINUS_INFINITY;
  uint position = 0, step = start == 0 ? inner : 2;
  for (uint j = 0; j < length; j++) {
    float element = load_real(x, j * step + item);
    if (!is_nan(element) && element > largest) largest = element, position = j;
  }
  if (start != 0) position = position * start + load(x, 2 * position + 1);
  if (result_length == 2) {
    store_real(result, 0, largest), store(result, 1, position);
  } else {
    store(result, item, position_bits(position, has_integers != 0));
  }
}

// Each element counts those that go before it.
LINE_OP(OP_ARGSORT) {
  uint own = sorting_rank(load_real(x, item)), place = 0;
  [[dont_unroll]] for (uint first = 0; first < length; first += 4) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
      uint j = first + i, rank = sorting_rank(load_real(x, min(j, length - 1)));
      place += uint(j < length) & (uint(rank < own) | (uint(rank == own) & uint(j < item)));
    }
  }
  store(result, place, position_bits(item, has_integers != 0));
}

LINE_OP(OP_RECURRENCE) {
  float y = 0, owed = 0;
  for (uint t = 0; t < length; t++) {
    uint at = (is_reversed != 0 ? length - 1 - t : t) * inner + item;
    y = recur(y, load_real(x, at), load_real(second, at), t == 0, owed);
    store_real(result, at, y);
  }
}

LINE_OP(OP_LOG_SOFTMAX) {
  float largest = MINUS_INFINITY, total = 0;
  for (uint j = 0; j < length; j++) {
    float element = load_real(x, j);
    if (is_greater(element, largest)) largest = element;
  }
  for (uint j = 0; j < length; j++) total += exact_exp(shifted(load_real(x, j), largest));
  float log_total = exact_log(total);
  for (uint j = 0; j < length; j++) {
    precise float value = shifted(load_real(x, j), largest) - log_total;
    store_real(result, j, value);
  }
}

LINE_OP(OP_LOG_SOFTMAX_BACKWARD) {
  float total = 0;
  for (uint j = 0; j < length; j++) total += load_real(x, j);
  for (uint j = 0; j < length; j++) {
    store_real(result, j, load_real(x, j) - exact_exp(load_real(second, j)) * total);
  }
}

uint draw(Run key, const uint position, const uint stream, const uint word) {
  return floatBitsToUint(uniform_number(uvec2(load(key, 0), load(key, 1)), position, stream, word));
}

// The generator replaces this. The compiler keeps only the functions that it calls.
void main() {
  Run run = uvec2(0);
  own_part(), first_of_turns(), end_of_turns(), hidden_zero(), fetch_operands();
  is_last_part(take_ticket(), 0), pretend_to_use(0), address_after(run, 0);
  store_four_shared(0, load_four_shared(0)), store_four_global(run, 0, load_four_global(run, 0));
  is_any_set(run, 0), draw(run, 0, 0, 0);
#define KEEP(op) line_of_##op(run, run, run, 0, 0, 0, 0, 0, 0, 0, 0)
  KEEP(OP_GATHER), KEEP(OP_SCATTER_INTO), KEEP(OP_PAD), KEEP(OP_SCATTER_ADD), KEEP(OP_ARGMAX);
  KEEP(OP_ARGSORT), KEEP(OP_RECURRENCE), KEEP(OP_LOG_SOFTMAX), KEEP(OP_LOG_SOFTMAX_BACKWARD);
#define REAL_OP(name, expression) bits_of_##name(0, 0, 0);
#define BITS_OP(name, expression) bits_of_##name(0, 0, 0);
#include "generated/op_cases.glsl"
}
