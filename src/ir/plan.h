// A plan: what the compiler hands to a back end. It is a list of kernels over numbered slots of
// memory, and owns none of that memory, so one plan serves every call with the same structure.
#pragma once

#include "base/device.h"
#include "base/memory.h"
#include "ir/op.h"

enum {
  SLOT_ARENA,   // every intermediate value
  SLOT_SCALARS, // the caller's scalars, then the plan's constants
  FIRST_TENSOR_SLOT,
};

// An operand of a kernel. Only elementwise kernels and products follow all strides. The others get
// dense operands, but for the CPU's OP_CONCAT, and attention's later axes of q, k and v.
typedef struct {
  int slot;
  DType dtype;
  size_t offset; // in bytes
  Shape shape;
  int64_t count;             // of its elements
  int64_t strides[MAX_AXES]; // in elements
  int64_t outer_step;        // of a part of OP_CONCAT or OP_PAD: see layout_outer_step()
} Access;

enum { MAX_INPUTS = 16, MAX_OUTPUTS = 8, MAX_INSTRUCTIONS = 32 };
enum { MAX_REGISTERS = MAX_INPUTS + MAX_INSTRUCTIONS };

typedef struct {
  uint8_t op, result, operands[MAX_OPERANDS];
  uint8_t carried;   // which operand is the previous instruction's result; MAX_OPERANDS if none is
  bool is_passed_on; // nothing but the next instruction's carried operand needs the result
} Instruction;

typedef enum { INPUT_DENSE, INPUT_UNIFORM, INPUT_STRIDED } InputKind;

// Fused elementwise ops. The registers are the inputs, then the outputs, then temporaries.
typedef struct {
  int axis_count; // after merging the axes that every input crosses evenly
  int64_t sizes[MAX_AXES];
  int length, register_count;
  Instruction code[MAX_INSTRUCTIONS];
  unsigned late_outputs; // bit i: output i overwrites an input that a later instruction reads
  uint8_t input_kinds[MAX_INPUTS];
} Program;

// result = epilogue(a b + bias, other). The inputs are a, b, then those of the other two in use.
// Their strides 2 and 3 are those of the batches, whichever axes held them.
typedef struct {
  int64_t rows, columns, depth;
  int64_t batches[2];
  bool has_bias, has_other;
  bool has_biases; // one for each batch
  Op epilogue;     // OP_COPY for none
} Product;

// An op along one axis. Its first input is [inner, length, outer], its output [inner,
// result_length, outer].
typedef struct {
  int64_t inner, length, result_length, outer;
  int64_t start;        // of the first input in OP_PAD's result
  int64_t index_stride; // between the indices of successive outer positions; 0 if they share them
  bool is_reversed;
} AxisWork;

// A batch of square matrices, each with so many right-hand sides.
typedef struct {
  int64_t size, sides, count;
  bool is_transposed;
} Matrices;

static inline bool is_special_function(Op op) { return op >= OP_LGAMMA && op <= OP_BINOMIAL; }

// Elimination works on a copy of each matrix.
static inline bool eliminates(Op op) { return op == OP_SOLVE || op == OP_LOG_DETERMINANT; }

typedef struct {
  int64_t depth, value_depth, heads, queries, keys, samples;
  bool is_causal, has_mask;
} Attention;

// Where in OP_ATTEND_BACKWARD's result the gradient for ATTEND_K or ATTEND_V starts.
static inline int64_t start_of_gradient(const Attention *sizes, int operand) {
  int64_t tokens = sizes->queries + (operand == ATTEND_V ? sizes->keys : 0);
  return sizes->depth * sizes->heads * tokens * sizes->samples;
}

// OP_UNIFORM's.
typedef struct {
  int64_t keys, per_key, stream, word;
  int64_t first; // the counter of a tile's first element
} Draws;

// An f32 total that takes its terms one by one loses their low digits as it grows: by 6% after ten
// million. So an OP_SCATTER_ADD of more slices than this keeps more digits, in working memory.
enum { LONGEST_PLAIN_SCATTER = 16384 };

static inline bool is_long_scatter(Op op, DType dtype, const AxisWork *axis) {
  return op == OP_SCATTER_ADD && dtype == DTYPE_F32 && axis->length > LONGEST_PLAIN_SCATTER;
}

// Where a slot of a loop's body lies in the plan around it, and how far it moves with each turn.
typedef struct {
  const Access *access;
  size_t stride; // in bytes
} LoopSlot;

// The kernel's working memory starts with the body's arena.
typedef struct {
  const struct Plan *body;
  int64_t turns;
  bool is_reversed;
  int condition, failure, goes_on; // as in LoopAttributes
  size_t constants;                // where the body's lie in SLOT_SCALARS, in bytes
  LoopSlot *slots;                 // from FIRST_TENSOR_SLOT on
  int slot_count;
  Storage *storages;           // room for loop_slots()
  const struct Groups *groups; // only on the CPU; NULL unless it runs in groups
  struct Kernel *shader; // only on a GPU; NULL unless that runs all turns, in place of the body
} Loop;

// What a loop leaves in its `failure` when an interrupt has ended it early.
enum { INTERRUPTED = -1 };

// What a KIND_GROUP does, and how. Its inputs are all that it reads or writes. It has no outputs:
// `outputs` points at its last member's, which gives a profile a shape to show.
typedef struct {
  const struct Kernel **members;
  int member_count;
  int64_t workgroups;
  struct Dispatches *dispatches; // the back end's
} Grouped;

typedef struct Kernel {
  OpKind kind;
  Op op;
  int level; // kernels of one level do not depend on each other
  Access *inputs, *outputs;
  int input_count, output_count;
  size_t scratch;                // where in the arena its working memory starts
  const struct TilePlan *tiling; // only on the CPU; NULL unless it runs a tile of columns at a time
  bool is_for_tile;              // it does one of those tiles, and has no working memory
  const char *why_alone;         // only on a GPU: why it is in no KIND_GROUP, if those were sought
  union {
    Program program;
    Product product;
    AxisWork axis; // also for KIND_QUANTIZED, along axis 0
    Draws draws;
    Matrices matrices;
    Attention attention;
    struct { // a convolution may end as a product does, with one bias for each filter
      Window window;
      bool has_bias;
      Op epilogue;
    };
    Loop loop;
    Grouped grouped;
  };
} Kernel;

// Each thread has a *lane*: memory for the values of the tile that it is working on, and in its
// second half for a tile's term of a sum.
enum { LANE_BYTES = 2 << 20, IN_LANE = -1 };

typedef struct {
  Kernel full, last; // for a tile. Operand i has slot i
  int64_t
      steps[MAX_INPUTS + MAX_OUTPUTS]; // of each operand from tile to tile, in bytes; or IN_LANE
  bool sums;                           // over the tiles
} TileKernel;

// Kernels in a row that run tile by tile: see compile/tiling.h.
typedef struct TilePlan {
  const Kernel *first;
  TileKernel *kernels;
  int count;
  int64_t tiles, parts; // a thread takes a part, which is a run of tiles
  double nanoseconds;   // of all of it, roughly
} TilePlan;

typedef enum { GROUP_READS, GROUP_CARRIES, GROUP_WRITES, GROUP_NUMBER } GroupRole;

typedef struct {
  const LoopSlot *whole; // the population's; NULL for the group's number
  GroupRole role;
  bool is_shared; // it is not divided
  size_t bytes;   // that one group sees in one turn
  size_t copy;    // where in the group's own memory it has a copy, if it needs one
} GroupSlot;

// A loop as so many equal loops, each for a group of its members or of its batch's columns.
typedef struct Groups {
  int count;
  bool is_of_columns; // it then gives the same bits as the whole loop, which one thread runs sooner
  int64_t slice_turns;       // after which the groups meet
  double kernel_nanoseconds; // roughly, on average
  Kernel kernel;             // a group's loop. Each of its operands has a slot to itself
  GroupSlot *slots;
  LoopSlot *first_slots; // for the first group's loop, which alone keeps the shared outputs
  size_t bytes_each;     // of a group's own memory
} Groups;

typedef struct Plan {
  Region region;
  Place place;
  Kernel *kernels; // ordered by level
  int kernel_count;
  size_t arena_bytes;
  char *constants; // as SLOT_SCALARS holds them
  int scalar_count, constant_count;
  bool overwrites;    // one of its inputs
  int kernels_in_all; // with those of its loops' bodies
  double kernel_runs; // in one run of the plan, counting every turn
} Plan;

// Roughly how long one CPU core takes for a kernel that is not a loop.
double kernel_nanoseconds(const Kernel *kernel);

// The slots on which a loop's body runs after `done` turns, given those of the plan around it.
const Storage *loop_slots(const Kernel *kernel, const Storage *around, int64_t done);

// The same in the caller's memory. After the first call, only the slots that move need be set.
void loop_fill_slots(const Kernel *kernel, const Storage *around, int64_t done, bool is_first_call,
                     Storage *slots);
