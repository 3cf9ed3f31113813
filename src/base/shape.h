// Shapes. Axis 0 varies fastest, as in R. The rank is the number of axes in use, and the others
// have size 1. So a vector and a matrix of one column have equal sizes, and mix freely in an op.
//
// A population is many models that are computed together. Its tensors hold one array for each
// member, one after the other. Ops are written for one array, and transform/map.c applies them to
// all.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { MAX_AXES = 6, LAST_AXIS = MAX_AXES - 1 };

typedef struct {
  int64_t size[MAX_AXES];
  int64_t members; // 1 outside a population
  int64_t rank;
} Shape;

static inline Shape shape_matrix(int64_t rows, int64_t columns) {
  return (Shape){{rows, columns, 1, 1, 1, 1}, 1, 2};
}

static inline Shape shape_vector(int64_t length) { return (Shape){{length, 1, 1, 1, 1, 1}, 1, 1}; }

static inline Shape shape_scalar(void) { return (Shape){{1, 1, 1, 1, 1, 1}, 1, 0}; }

// The product of the sizes of axes `first` up to, but not including, `end`.
static inline int64_t shape_span(const Shape *shape, int first, int end) {
  int64_t count = 1;
  for (int axis = first; axis < end; axis++) count *= shape->size[axis];
  return count;
}

// How many elements each member has, and all of them together.
static inline int64_t shape_count_each(const Shape *shape) {
  return shape_span(shape, 0, MAX_AXES);
}

static inline int64_t shape_count(const Shape *shape) {
  return shape_count_each(shape) * shape->members;
}

static inline Shape shape_with_members(Shape shape, int64_t members) {
  shape.members = members;
  return shape;
}

static inline Shape shape_resized(Shape shape, int64_t axis, int64_t size) {
  shape.size[axis] = size;
  if (size != 1 && axis >= shape.rank) shape.rank = axis + 1;
  return shape;
}

// The last axis whose size is not 1, or else the first.
static inline int shape_last_axis(const Shape *shape) {
  int axis = LAST_AXIS;
  while (axis > 0 && shape->size[axis] == 1) axis--;
  return axis;
}

// Raises the rank until it covers every axis whose size is not 1.
static inline Shape shape_settled(Shape shape) {
  int64_t rank = MAX_AXES;
  while (rank > shape.rank && shape.size[rank - 1] == 1) rank--;
  shape.rank = rank;
  return shape;
}

// In sizes and members; the ranks may differ.
static inline bool shape_equal(const Shape *a, const Shape *b) {
  return memcmp(a, b, offsetof(Shape, rank)) == 0;
}

// Fails unless every size is non-negative and no product of them passes 2^48.
bool shape_check(const Shape *shape);

// Stretches the axes of `shape` that have size 1 to `other`'s. False if another axis differs.
bool shape_broadcast(Shape *shape, const Shape *other);

// The strides of dense storage. An axis of size 1 gets stride 0, which also broadcasts it.
void shape_strides(const Shape *shape, int64_t strides[MAX_AXES]);

// "2 x 3", for messages.
typedef struct {
  char text[(MAX_AXES + 1) * 26];
} ShapeText;

ShapeText shape_text(const Shape *shape);
