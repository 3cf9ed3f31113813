#version 460
// Factors and solves, as in cpu/kernels/matrices.h. A workgroup takes one matrix, and its invocations
// share each step's update. Steps 0 to `size - 1` factor or eliminate, and the next `size` substitute.
#include "common.glsl"
#include "math.glsl"

layout(local_size_x = GROUP) in;

BY_ADDRESS(4) coherent buffer Shared { float at[]; };

layout(push_constant) uniform Arguments {
  Floats a, b;
  Shared result, work;
  uint op, size, sides, is_transposed;
  uint is_first, first_step, end_step; // of this dispatch
  FIRST_GROUP;
};

#define EACH(i, count) for (uint i = gl_LocalInvocationID.x; i < (count); i += GROUP)
#define A(i, j) a.at[(group_index() * size + (j)) * size + (i)]
#define W(i, j) work.at[(group_index() * size + (j)) * size + (i)]
#define X(i, j) result.at[(group_index() * sides + (j)) * size + (i)]

void factor() {
  EACH(e, is_first * size * size) W(e % size, e / size) = e % size <= e / size ? A(e % size, e / size) : 0;
  for (uint k = first_step; k < min(end_step, size); k++) {
    barrier_with_buffers();
    float root = is_greater(W(k, k), 0) ? exact_sqrt(W(k, k)) : NAN;
    uint rest = size - k - 1;
    barrier_with_buffers();
    EACH(j, rest + 1) W(k, k + j) = j == 0 ? root : W(k, k + j) / root;
    barrier_with_buffers();
    EACH(e, rest * rest) {
      uint i = k + 1 + e % rest, j = k + 1 + e / rest;
      if (i <= j) W(i, j) -= W(k, i) * W(k, j);
    }
  }
}

float triangle(uint i, uint j) { return op == OP_SOLVE ? W(i, j) : is_transposed != 0 ? A(j, i) : A(i, j); }

void substitute() {
  for (uint done = max(first_step, size) - size; done + size < end_step; done++) {
    uint k = is_transposed != 0 ? done : size - 1 - done, rest = size - 1 - done;
    barrier_with_buffers();
    EACH(j, sides) X(k, j) = is_equal(triangle(k, k), 0) ? NAN : X(k, j) / triangle(k, k);
    barrier_with_buffers();
    EACH(e, rest * sides) {
      uint i = e % rest + (is_transposed != 0 ? k + 1 : 0);
      X(i, e / rest) -= triangle(i, k) * X(k, e / rest);
    }
  }
}

// Adds to the logarithm of the determinant's size, and to its sign.
vec2 eliminate(vec2 determinant) {
  float largest_pivot = 0;
  for (uint k = 0; k < first_step; k++) largest_pivot = max(largest_pivot, abs(W(k, k)));
  EACH(e, is_first * size * size) W(e % size, e / size) = A(e % size, e / size);
  for (uint k = first_step; k < min(end_step, size); k++) {
    barrier_with_buffers();
    uint best = k, rest = size - k - 1;
    for (uint i = k + 1; i < size; i++) best = magnitude_bits(W(i, k)) > magnitude_bits(W(best, k)) ? i : best;
    float pivot = W(best, k);
    determinant = vec2(determinant.x + exact_log(abs(pivot)), (best != k) != (pivot < 0) ? -determinant.y : determinant.y);
    largest_pivot = max(largest_pivot, abs(pivot));
    if (op == OP_SOLVE && !is_greater(abs(pivot), 2.4e-7 * largest_pivot)) pivot = 0;
    barrier_with_buffers();
    EACH(j, size - k) {
      float displaced = W(k, k + j), taken = j == 0 ? pivot : W(best, k + j);
      W(best, k + j) = displaced;
      W(k, k + j) = taken;
    }
    EACH(j, sides) {
      float displaced = X(k, j);
      X(k, j) = X(best, j);
      X(best, j) = displaced;
    }
    barrier_with_buffers();
    EACH(e, is_equal(pivot, 0) ? 0 : rest * (rest + sides)) {
      uint i = k + 1 + e % rest, j = e / rest;
      if (j < rest) {
        W(i, k + 1 + j) -= W(i, k) / pivot * W(k, k + 1 + j);
      } else {
        X(i, j - rest) -= W(i, k) / pivot * X(k, j - rest);
      }
    }
  }
  return determinant;
}

void main() {
  EACH(e, is_first * size * sides) X(e % size, e / size) = b.at[group_index() * size * sides + e];
  if (op == OP_CHOLESKY) factor();
  if ((op == OP_SOLVE || op == OP_LOG_DETERMINANT) && first_step < size) {
    uint at = 2 * group_index();
    vec2 determinant = eliminate(op == OP_SOLVE || is_first != 0 ? vec2(0, 1) : vec2(result.at[at], result.at[at + 1]));
    EACH(i, op == OP_SOLVE ? 0 : 2) result.at[at + i] = determinant[i];
  }
  substitute();
}
