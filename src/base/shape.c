#include "base/shape.h"

#include <stdio.h>

#include "base/failure.h"

bool shape_check(const Shape *shape) {
  if (shape->members < 0) return FAIL(FAILURE_SHAPE, "a size is negative");
  double count = shape->members > 0 ? (double)shape->members : 1;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    if (shape->size[axis] < 0) return FAIL(FAILURE_SHAPE, "a size is negative");
    if (shape->size[axis] > 0) count *= (double)shape->size[axis];
  }
  return count <= 0x1p48 ||
         FAIL(FAILURE_SHAPE, "%s is more than the limit of 2^48 elements", shape_text(shape).text);
}

bool shape_broadcast(Shape *shape, const Shape *other) {
  if (other->rank > shape->rank) shape->rank = other->rank;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    if (shape->size[axis] == 1) shape->size[axis] = other->size[axis];
    if (other->size[axis] != 1 && other->size[axis] != shape->size[axis]) return false;
  }
  return true;
}

void shape_strides(const Shape *shape, int64_t strides[MAX_AXES]) {
  int64_t stride = 1;
  for (int axis = 0; axis < MAX_AXES; axis++) {
    strides[axis] = shape->size[axis] == 1 ? 0 : stride;
    stride *= shape->size[axis];
  }
}

ShapeText shape_text(const Shape *shape) {
  int shown = MAX_AXES;
  while (shown > 2 && shape->size[shown - 1] == 1) shown--;
  ShapeText result = {""};
  for (int axis = 0; axis < shown; axis++) {
    size_t used = strlen(result.text);
    snprintf(result.text + used, sizeof result.text - used, "%s%.0f", axis ? " x " : "",
             (double)shape->size[axis]);
  }
  if (shape->members != 1) {
    size_t used = strlen(result.text);
    snprintf(result.text + used, sizeof result.text - used, " x %.0f members",
             (double)shape->members);
  }
  return result;
}
