// A kernel takes some 30 ns to get going, which is too much for a loop on single numbers. So before
// a long loop starts, its tiny kernels are taken apart into steps of one element each, with their
// addresses worked out.
#pragma once

#include "cpu/kernels/elementwise.h"
#include "cpu/loops.h"

enum { MOST_STEPS = 384, MOST_MOVES = 128, TINY = 4 };

// An elementwise op; OP_GATHER (a, index), OP_SCATTER_INTO or OP_ADD_INTO on a table of `length`;
// or OP_LOOP, which stands for any whole `kernel`.
typedef struct {
  int op;
  bool has_integers;
  Real *at[1 + MAX_OPERANDS]; // the result and the operands
  int64_t length;
  const Kernel *kernel;
  Real temporary;
} ScalarStep;

typedef struct {
  const Loop *loop;
  const Storage *slots; // of the first turn
  ScalarStep steps[MOST_STEPS];
  struct {
    Real **address;
    int64_t step;
  } moves[MOST_MOVES]; // the addresses that move with the turns
  int step_count, move_count;
  bool has_kernels;
} Scalars;

// An element of a kernel's operand, or without one a temporary.
typedef struct {
  const Access *access;
  int64_t element;
  Real *temporary;
} Cell;

KERNEL void set_address(Scalars *scalars, Real **address, Cell cell) {
  *address = cell.temporary;
  if (!cell.access) return;
  *address = (Real *)address_of(&(Work){.slots = scalars->slots}, cell.access) + cell.element;
  int slot = cell.access->slot - FIRST_TENSOR_SLOT;
  int64_t step = slot < 0 ? 0 : (int64_t)(scalars->loop->slots[slot].stride / sizeof(Real));
  if (step == 0 || scalars->move_count++ >= MOST_MOVES) return;
  scalars->moves[scalars->move_count - 1].address = address;
  scalars->moves[scalars->move_count - 1].step = scalars->loop->is_reversed ? -step : step;
}

// Without a `result` it keeps its own. Past the limit, steps are only counted.
KERNEL ScalarStep *add_step(Scalars *scalars, Op op, const Cell *result, Cell a, Cell b, Cell c) {
  ScalarStep *step = &scalars->steps[smaller(scalars->step_count++, MOST_STEPS - 1)];
  *step = (ScalarStep){.op = (int)op};
  const Cell cells[] = {result ? *result : (Cell){.temporary = &step->temporary}, a, b, c};
  for (int i = 0; i < LENGTH_OF(cells); i++) set_address(scalars, &step->at[i], cells[i]);
  return step;
}

KERNEL void add_copy(Scalars *scalars, Cell to, Cell from) {
  add_step(scalars, OP_COPY, &to, from, (Cell){0}, (Cell){0});
}

KERNEL void add_program(Scalars *scalars, const Kernel *kernel, int64_t element) {
  const Program *program = &kernel->program;
  Cell cells[MAX_REGISTERS] = {{0}};
  for (int i = 0; i < kernel->input_count; i++) {
    cells[i].access = &kernel->inputs[i];
    for (int64_t axis = 0, rest = element; axis < program->axis_count;
         rest /= program->sizes[axis++]) {
      cells[i].element += rest % program->sizes[axis] * kernel->inputs[i].strides[axis];
    }
  }
  for (const Instruction *code = program->code; code < program->code + program->length; code++) {
    int output = code->result - kernel->input_count;
    bool is_direct = output < kernel->output_count && !((program->late_outputs >> output) & 1);
    Cell result = {is_direct ? &kernel->outputs[output] : NULL, element, NULL};
    result.temporary =
        add_step(scalars, (Op)code->op, is_direct ? &result : NULL, cells[code->operands[0]],
                 cells[code->operands[1]], cells[code->operands[2]])
            ->at[0];
    cells[code->result] = result;
  }
  for (int i = 0; i < kernel->output_count; i++) {
    if ((program->late_outputs >> i) & 1) {
      add_copy(scalars, (Cell){&kernel->outputs[i], element, NULL}, cells[kernel->input_count + i]);
    }
  }
}

KERNEL void add_indexing(Scalars *scalars, const Kernel *kernel, int64_t element) {
  ScalarStep *step = add_step(scalars, kernel->op,
                              &(Cell){kernel->outputs, kernel->op == OP_GATHER ? element : 0, NULL},
                              (Cell){kernel->inputs, kernel->op == OP_GATHER ? 0 : element, NULL},
                              (Cell){&kernel->inputs[1], element, NULL}, (Cell){0});
  step->length = kernel->op == OP_GATHER ? kernel->axis.length : kernel->axis.result_length;
  step->has_integers = kernel->inputs[1].dtype == DTYPE_I32;
}

#define IS_LIGHT(light, ...) || op == (light)

// A heavy op costs as much for one element as for a vector. So does a whole kernel, whose start
// takes about a step for each operand.
KERNEL bool is_tiny_program(const Kernel *kernel) {
  enum { START = 8 }; // steps
  bool is_light =
      kernel->outputs->count <= TINY && (kernel->outputs->count - 1) * kernel->program.length <=
                                            START + kernel->input_count + kernel->output_count;
  for (int at = 0; is_light && at < kernel->program.length; at++) {
    int op = kernel->program.code[at].op;
    is_light = false LIGHT_OPS(IS_LIGHT);
  }
  return is_light || kernel->outputs->count == 1;
}

#undef IS_LIGHT

KERNEL void add_kernel(Scalars *scalars, const Kernel *kernel) {
  bool is_on_a_line = kernel->kind == KIND_AXIS && kernel->axis.inner * kernel->axis.outer == 1;
  bool has_index =
      kernel->op == OP_GATHER || kernel->op == OP_SCATTER_INTO || kernel->op == OP_ADD_INTO;
  if (kernel->kind == KIND_ELEMENTWISE && is_tiny_program(kernel)) {
    for (int64_t i = 0; i < kernel->outputs->count; i++) add_program(scalars, kernel, i);
  } else if (is_on_a_line && has_index && kernel->inputs[1].count <= TINY) {
    for (int64_t i = 0; i < kernel->inputs[1].count; i++) add_indexing(scalars, kernel, i);
  } else if (is_on_a_line && kernel->op == OP_CONCAT &&
             kernel->outputs->count <= 2 * (int64_t)TINY) {
    Cell to = {kernel->outputs, 0, NULL};
    for (const Access *part = kernel->inputs; part < kernel->inputs + kernel->input_count; part++) {
      for (int64_t i = 0; i < part->count; i++, to.element++) {
        add_copy(scalars, to, (Cell){part, i, NULL});
      }
    }
  } else {
    add_step(scalars, OP_LOOP, NULL, (Cell){0}, (Cell){0}, (Cell){0})->kernel = kernel;
    scalars->has_kernels = true;
  }
}

// Makes them in `room`; NULL if the body is too long.
KERNEL Scalars *scalars_of(const Loop *loop, const Storage *slots, void *room) {
  _Static_assert(sizeof(Scalars) <= SCALARS_BYTES, "a loop's working memory holds them");
  Scalars *scalars = room;
  scalars->loop = loop;
  scalars->slots = slots;
  scalars->step_count = scalars->move_count = 0;
  scalars->has_kernels = false;
  for (int i = 0; i < loop->body->kernel_count; i += kernels_run_by(&loop->body->kernels[i])) {
    add_kernel(scalars, &loop->body->kernels[i]);
  }
  return scalars->step_count <= MOST_STEPS && scalars->move_count <= MOST_MOVES ? scalars : NULL;
}

#define CASE(op, operand_count, expression)                                                        \
  case op: {                                                                                       \
    Vector a = splat(*at[1]), b = (operand_count) > 1 ? splat(*at[2]) : a,                         \
           c = (operand_count) > 2 ? splat(*at[3]) : a;                                            \
    (void)b, (void)c;                                                                              \
    *at[0] = (expression)[0];                                                                      \
    break;                                                                                         \
  }

// One turn. `body` is needed only if there are whole kernels.
// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
INLINED void run_scalars(const Scalars *scalars, Work *body) {
  for (const ScalarStep *step = scalars->steps, *end = step + scalars->step_count; step < end;
       step++) {
    Real *const *at = step->at;
    switch (step->op) {
      LIGHT_OPS(CASE)
    case OP_GATHER: *at[0] = at[1][clamped_index(at[2], step->has_integers, step->length)]; break;
    case OP_SCATTER_INTO:
      at[0][clamped_index(at[2], step->has_integers, step->length)] = *at[1];
      break;
    case OP_ADD_INTO:
      at[0][clamped_index(at[2], step->has_integers, step->length)] += *at[1];
      break;
    case OP_LOOP:
      body->kernel = step->kernel;
      KERNEL_SET(body);
      break;
    case OP_BINOMIAL:
      *at[0] = (Real)binomial((double)*at[1], (double)*at[2], (double)*at[3]);
      break;
    default: *at[0] = apply_to_vector((Op)step->op, splat(*at[1]), splat(*at[2]), splat(*at[3]))[0];
    }
  }
  for (int i = 0; i < scalars->move_count; i++) {
    *scalars->moves[i].address += scalars->moves[i].step;
  }
}

#undef CASE
