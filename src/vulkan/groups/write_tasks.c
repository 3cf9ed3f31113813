// Writes the code for one item of each kind of task.
#include "vulkan/groups/writer.h"

static Id apply(Spirv *spirv, Op op, Id a, Id b, Id c) {
  return op == OP_COPY ? a : spirv_call_for(spirv, "bits_of_", op_table[op].name, IDS(a, b, c));
}

// Every input is loaded before any output is stored, since they may be the same memory.
static void write_program(Writer *writer, const Task *task, const Id *tiles) {
  int64_t count = task->tile[0];
  Id registers[MAX_REGISTERS][TALLEST_TILE] = {{0}};
  for (int i = 0; i < task->input_count; i++) {
    write_loads(writer, cursor_of(writer, task, &task->views[i], tiles), 0, count, registers[i]);
  }
  if (task->kind == TASK_COPY) memcpy(registers[1], registers[0], sizeof registers[0]);
  for (int at = 0; task->kind == TASK_PROGRAM && at < task->kernel->program.length; at++) {
    const Instruction *step = &task->kernel->program.code[at];
    for (int i = 0; i < count; i++) {
      registers[step->result][i] =
          apply(&writer->spirv, step->op, registers[step->operands[0]][i],
                registers[step->operands[1]][i], registers[step->operands[2]][i]);
    }
  }
  for (int i = task->input_count; i < task->view_count; i++) {
    write_stores(writer, cursor_of(writer, task, &task->views[i], tiles), 0, count, registers[i]);
  }
}

static void write_touch(Writer *writer, const Task *task, const Id *tiles) {
  Id bits[TALLEST_TILE];
  write_loads(writer, cursor_of(writer, task, task->views, tiles), 0, task->tile[0], bits);
  for (int i = 1; i < task->tile[0]; i++) {
    bits[0] = spirv_either_bit(&writer->spirv, bits[0], bits[i]);
  }
  spirv_call(&writer->spirv, "pretend_to_use", bits, 1);
}

// ---- Sums and products. A tile's sums are listed column by column ----

// The reals of one factor for `steps` of the depth from `first` on, loaded in the direction of its
// memory.
static void load_steps(Writer *writer, const Task *task, Cursor cursor, int side, int first,
                       int steps, Id reals[WIDEST_TILE][MOST_CHUNK]) {
  bool runs_deep = task->tile[side] == 1 || cursor.strides[side] != 1;
  int64_t runs = runs_deep ? task->tile[side] : steps,
          length = runs_deep ? steps : task->tile[side];
  for (int run = 0; run < runs; run++) {
    Id bits[MOST_CHUNK];
    write_loads(writer, cursor_moved(cursor, runs_deep ? side : DEPTH, run),
                runs_deep ? DEPTH : side, length, bits);
    for (int i = 0; i < length; i++) {
      *(runs_deep ? &reals[run][first + i] : &reals[i][first + run]) =
          spirv_real_of_bits(&writer->spirv, bits[i]);
    }
  }
}

static void load_chunk(Writer *writer, const Task *task, Cursor cursor, int side, Id chunk,
                       Id reals[WIDEST_TILE][MOST_CHUNK]) {
  int steps = task->is_woven ? 4 : (int)task->chunk;
  int64_t spread = task->is_woven ? task->sizes[PIECES] : 1;
  cursor = cursor_advanced(writer, cursor, DEPTH, task->chunk * spread, chunk);
  for (int first = 0; first < task->chunk; first += steps) {
    load_steps(writer, task, cursor_moved(cursor, DEPTH, first * spread), side, first, steps,
               reals);
  }
}

// Moves the next chunk of the first factor to the registers that a loop holds, or from them.
static void pass_held(Writer *writer, const Task *task, Id reals[][MOST_CHUNK], bool keeps) {
  for (int row = 0; row < task->tile[ROWS]; row++, writer->held_count += (int)task->chunk) {
    Id *held = &writer->held[writer->held_count];
    memcpy(keeps ? held : reals[row], keeps ? reals[row] : held, (size_t)task->chunk * sizeof(Id));
  }
}

static void add_chunk(Writer *writer, const Task *task, const Cursor *factors, Id chunk, Id *sums) {
  Spirv *spirv = &writer->spirv;
  Id reals[2][WIDEST_TILE][MOST_CHUNK] = {{{0}}};
  if (task->holds) pass_held(writer, task, reals[0], false);
  for (int i = task->holds; i < task->factors; i++) {
    load_chunk(writer, task, factors[i], i == 0 ? ROWS : COLUMNS, chunk, reals[i]);
  }
  for (int k = 0; k < task->chunk; k++) {
    for (int i = 0; i < task->tile[ROWS] * task->tile[COLUMNS]; i++) {
      Id a = reals[0][i % task->tile[ROWS]][k], b = reals[1][i / task->tile[ROWS]][k];
      sums[i] = task->factors == 2 ? spirv_multiply_add_reals(spirv, a, b, sums[i])
                                   : spirv_add_reals(spirv, sums[i], a);
    }
  }
}

static void add_depth(Writer *writer, const Task *task, const Id *tiles, Id *sums, int area) {
  Spirv *spirv = &writer->spirv;
  Cursor factors[2];
  for (int i = 0; i < task->factors; i++) {
    factors[i] = cursor_of(writer, task, &task->views[i], tiles);
  }
  int64_t chunks = task->sizes[DEPTH] / task->chunk;
  if (chunks == 1 || task->holds) {
    for (int i = 0; i < chunks; i++) {
      add_chunk(writer, task, factors, spirv_constant(spirv, i), sums);
    }
    return;
  }
  SpirvLoop loop = spirv_loop(spirv, spirv_constant(spirv, 0), sums, area);
  spirv_loop_while(spirv, &loop,
                   spirv_is_below(spirv, loop.counter, spirv_constant(spirv, chunks)));
  memcpy(sums, loop.carried, (size_t)area * sizeof(Id));
  add_chunk(writer, task, factors, loop.counter, sums);
  spirv_end_loop(spirv, &loop, 1, sums);
  memcpy(sums, loop.carried, (size_t)area * sizeof(Id));
}

static void write_sum(Writer *writer, const Task *task, const Id *tiles) {
  Spirv *spirv = &writer->spirv;
  const Product *product =
      task->finishes ? &task->kernel->product : &(Product){.epilogue = OP_COPY};
  int64_t height = task->tile[ROWS], width = task->tile[COLUMNS];
  Id sums[MOST_CARRIED], biases[TALLEST_TILE] = {0}, others[WIDEST_TILE][TALLEST_TILE] = {{0}};
  Id zero = spirv_real_of_bits(spirv, spirv_constant(spirv, 0));
  for (int i = 0; i < MOST_CARRIED; i++) sums[i] = zero;
  add_depth(writer, task, tiles, sums, (int)(height * width));
  const View *view = &task->views[task->factors];
  if (product->has_bias) {
    write_loads(writer, cursor_of(writer, task, view++, tiles), ROWS, height, biases);
  }
  if (product->has_other) {
    Cursor other = cursor_of(writer, task, view++, tiles);
    for (int column = 0; column < width; column++) {
      write_loads(writer, cursor_moved(other, COLUMNS, column), ROWS, height, others[column]);
    }
  }
  Cursor result = cursor_of(writer, task, view, tiles);
  bool is_stored_as_summed = height == 4 && task->chunk < task->sizes[DEPTH] &&
                             !product->has_bias && product->epilogue == OP_COPY;
  for (int column = 0; column < width; column++) {
    Id bits[TALLEST_TILE];
    for (int row = 0; row < height; row++) {
      Id x = spirv_bits_of_real(spirv, sums[column * height + row]);
      // A driver would else keep the sums twice, and copy them in each pass of their loop.
      if (is_stored_as_summed) x = spirv_either_bit(spirv, x, writer->zero);
      if (product->has_bias) x = apply(spirv, OP_ADD, x, biases[row], x);
      bits[row] =
          apply(spirv, product->epilogue, x, product->has_other ? others[column][row] : x, x);
    }
    write_stores(writer, cursor_moved(result, COLUMNS, column), ROWS, height, bits);
  }
}

// ---- What the library does for one item ----

static Id run_of(Writer *writer, const Task *task, int view, const Id *tiles) {
  Cursor cursor = cursor_of(writer, task, &task->views[view], tiles);
  return cursor_run(writer, &cursor);
}

static void write_lines(Writer *writer, const Task *task, const Id *tiles) {
  const Kernel *kernel = task->kernel;
  const AxisWork *axis = &task->axis;
  int64_t numbers[] = {task->sizes[ITEMS],           axis->inner, axis->length,
                       axis->result_length,          axis->start, axis->is_reversed,
                       has_integer_positions(kernel)};
  int views[] = {0, task->input_count > 1, task->input_count}, count = 0;
  Id arguments[LENGTH_OF(views) + 1 + LENGTH_OF(numbers)];
  for (int i = 0; i < LENGTH_OF(views); i++) {
    arguments[count++] = run_of(writer, task, views[i], tiles);
  }
  arguments[count++] = tiles[ITEMS];
  for (int i = 0; i < LENGTH_OF(numbers); i++) {
    arguments[count++] = spirv_constant(&writer->spirv, numbers[i]);
  }
  spirv_call_for(&writer->spirv, "line_of_", op_table[kernel->op].name, arguments, count);
}

static void write_random(Writer *writer, const Task *task, const Id *tiles) {
  Spirv *spirv = &writer->spirv;
  Id earlier = spirv_multiply(spirv, writer->part, task->divided_axis == 0 ? task->sizes[0] : 0);
  Id key = run_of(writer, task, 0, tiles), position = spirv_add(spirv, earlier, tiles[0]);
  int64_t streams[1 + MOST_TWINS], words[1 + MOST_TWINS];
  for (int i = 0; i <= task->twins; i++) {
    streams[i] = task[i].kernel->draws.stream, words[i] = task[i].kernel->draws.word;
  }
  Id stream = pick(writer, task, streams), word = pick(writer, task, words);
  Id bits = spirv_call(spirv, "draw", IDS(key, position, stream, word));
  write_stores(writer, cursor_of(writer, task, &task->views[1], tiles), 0, 1, &bits);
}

static void find_tiles(Spirv *spirv, const Task *task, Id item, Id *tiles) {
  int64_t left = task_items(task);
  for (int i = 0; i < TASK_AXES; i++) {
    int axis = task_axis_in_turn(task, i);
    int64_t count = task->sizes[axis] / task->tile[axis];
    left /= count;
    tiles[axis] = left == 1 && count > 1 ? item : spirv_remainder(spirv, item, count);
    if (left > 1) item = spirv_divide(spirv, item, count);
  }
}

void write_holding(Writer *writer, const Task *task) {
  Spirv *spirv = &writer->spirv;
  Id tiles[TASK_AXES], reals[WIDEST_TILE][MOST_CHUNK];
  find_tiles(spirv, task, spirv_remainder(spirv, writer->invocation, task_items(task)), tiles);
  Cursor weight = cursor_of(writer, task, task->views, tiles);
  for (int i = 0; i < task->sizes[DEPTH] / task->chunk; i++) {
    load_chunk(writer, task, weight, ROWS, spirv_constant(spirv, i), reals);
    pass_held(writer, task, reals, true);
  }
}

void write_item(Writer *writer, const Task *task, Id item) {
  Spirv *spirv = &writer->spirv;
  Id tiles[TASK_AXES];
  int64_t firsts[1 + MOST_TWINS] = {0};
  for (int i = 0; i < task->twins; i++) {
    firsts[i + 1] = firsts[i] + task_items(&task[i]);
    writer->is_before[i] = spirv_is_below(spirv, item, spirv_constant(spirv, firsts[i + 1]));
  }
  if (task->twins > 0) item = spirv_subtract(spirv, item, pick(writer, task, firsts));
  find_tiles(spirv, task, item, tiles);
  switch (task->kind) {
  case TASK_SUM: write_sum(writer, task, tiles); break;
  case TASK_TOUCH: write_touch(writer, task, tiles); break;
  case TASK_LINES: write_lines(writer, task, tiles); break;
  case TASK_RANDOM: write_random(writer, task, tiles); break;
  default: write_program(writer, task, tiles);
  }
}
