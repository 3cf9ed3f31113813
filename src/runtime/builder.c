#include "runtime/builder.h"

#include "base/failure.h"

Builder *builder;

Builder *outermost_builder(void) {
  Builder *outermost = builder;
  while (outermost && outermost->outer) outermost = outermost->outer;
  return outermost;
}

bool is_listing(void) { return builder && outermost_builder()->kind == BUILDS_LISTING; }

bool builder_open(Builder *opened) {
  if (builder && builder->depth == DEEPEST_BUILDER) {
    return FAIL(FAILURE_CAPTURE, "loops and branches can be nested only %d deep", DEEPEST_BUILDER);
  }
  opened->outer = builder;
  opened->depth = builder ? builder->depth + 1 : 1;
  opened->runs = builder ? builder->runs : 1;
  opened->members = builder ? builder->members : 1;
  opened->is_differentiated = builder && builder->is_differentiated;
  builder = opened;
  return true;
}

void builder_close(const Builder *closed) {
  for (const Builder *open = builder; open; open = open->outer) {
    if (open == closed) builder = closed->outer;
  }
}

void reports_free(Reports *reports) {
  for (int i = 0; i < reports->count; i++) {
    for (int part = 0; part < REPORT_PARTS; part++) tensor_release(reports->items[i].parts[part]);
  }
  memory_free(reports->items);
  *reports = (Reports){0};
}

void builder_free(Builder *freed) {
  builder_close(freed);
  trace_free(&freed->trace);
  index_map_free(&freed->admitted);
  reports_free(&freed->reports);
}

Tensor *variable_new(Place place, int64_t rows, int64_t members, DType label) {
  Shape shape = shape_with_members(shape_matrix(rows, 1), members);
  Tensor *variable = tensor_new(place, &shape, label, MEMORY_INBOUND);
  if (!variable) return NULL;
  variable->role = ROLE_PARAMETER;
  memset(variable->storage.host, 0, tensor_bytes(variable));
  return variable;
}
