#include "ir/types.h"

#include "ir/build.h"

// A letter for each operand, of which the last repeats, and one for the result.
typedef struct {
  char operands[MAX_OPERANDS + 1], result;
} Types;

// clang-format off
static const Types types[OP_COUNT] = {
    [OP_MULTIPLY]          = {"r",   'l'},
    [OP_MINIMUM]           = {"r",   'l'},
    [OP_MAXIMUM]           = {"r",   'l'},
    [OP_GREATER]           = {"r",   'b'},
    [OP_GREATER_EQUAL]     = {"r",   'b'},
    [OP_EQUAL]             = {"r",   'b'},
    [OP_TO_REAL]           = {"n",   'r'},
    [OP_TO_INTEGER]        = {"r",   'n'},
    [OP_INTEGER_ADD]       = {"n",   'n'},
    [OP_INTEGER_SUBTRACT]  = {"n",   'n'},
    [OP_INTEGER_MULTIPLY]  = {"n",   'n'},
    [OP_INTEGER_DIVIDE]    = {"n",   'n'},
    [OP_INTEGER_REMAINDER] = {"n",   'n'},
    [OP_INTEGER_GREATER]   = {"n",   'b'},
    [OP_INTEGER_EQUAL]     = {"n",   'b'},
    [OP_CHOOSE]            = {"rm",  'm'},
    [OP_COPY]              = {"m",   'm'},
    [OP_DETACH]            = {"m",   'm'},
    [OP_WITH_DERIVATIVE]   = {"m*",  'm'},
    [OP_GATE]              = {"m*",  'm'},
    [OP_TO_MEMBERS]        = {"m",   'm'},
    [OP_FROM_MEMBERS]      = {"m",   'm'},
    [OP_RESHAPE]           = {"m",   'm'},
    [OP_EXPAND]            = {"m",   'm'},
    [OP_PERMUTE]           = {"m",   'm'},
    [OP_SLICE]             = {"m",   'm'},
    [OP_CONCAT]            = {"m",   'm'},
    [OP_PAD]               = {"m",   'm'},
    [OP_GATHER]            = {"m*",  'm'},
    [OP_SCATTER_ADD]       = {"r*",  'r'},
    [OP_SCATTER_INTO]      = {"m*m", 'm'},
    [OP_ADD_INTO]          = {"r*r", 'r'},
    [OP_ARGMAX]            = {"r",   'p'},
    [OP_ARGSORT]           = {"r",   'p'},
    [OP_WINDOW_ARGMAX]     = {"r",   'n'},
    [OP_LOOP]              = {"*",   'r'},
};
// clang-format on

TypeRule operand_type(Op op, int operand) {
  const char *letters = types[op].operands;
  while (operand-- > 0 && letters[0] && letters[1]) letters++;
  return *letters ? (TypeRule)*letters : TYPE_REAL;
}

TypeRule result_type(Op op) { return types[op].result ? (TypeRule)types[op].result : TYPE_REAL; }

bool gives_integers(Op op, const Shape *first, const Attributes *attributes, bool moves_integers) {
  switch (result_type(op)) {
  case TYPE_MOVED: return moves_integers;
  case TYPE_POSITION: return first->size[attributes->axis] > LAST_EXACT_IN_F32;
  default: return result_type(op) == TYPE_INTEGER;
  }
}

static bool moves_integers(Op op, Node *const *operands, int count) {
  bool has_any = false;
  for (int i = 0; i < count; i++) {
    const Node *x = operands[i];
    if (operand_type(op, i) != TYPE_MOVED) continue;
    if (x->dtype != DTYPE_I32 && !(x->op == OP_CONSTANT && is_whole_number(x->number))) {
      return false;
    }
    has_any |= x->dtype == DTYPE_I32;
  }
  return has_any;
}

// NOLINTBEGIN(misc-no-recursion): a conversion's own operand needs none
bool convert_operands(const Module *module, Op op, Node **operands, int count,
                      const Attributes *attributes, DType *result) {
  bool keeps_integers = moves_integers(op, operands, count);
  for (int i = 0; i < count; i++) {
    TypeRule rule = operand_type(op, i);
    if (rule == TYPE_INTEGER || (rule == TYPE_MOVED && keeps_integers)) {
      operands[i] = cast(operands[i], module->integers);
    } else if (rule != TYPE_ANY && operands[i]->dtype == DTYPE_I32) {
      operands[i] = cast(operands[i], module->reals);
    }
    if (!operands[i]) return false;
  }
  *result = op == OP_CAST ? (DType)attributes->dtype
            : count > 0 && gives_integers(op, &operands[0]->shape, attributes, keeps_integers)
                ? module->integers
                : module->reals;
  return true;
}

Node *cast(Node *x, DType dtype) {
  if (!x || x->dtype == dtype) return x;
  if (dtype != DTYPE_I32) {
    return x->dtype == DTYPE_I32 ? cast(unary(OP_TO_REAL, x), dtype)
                                 : build(OP_CAST, &x, 1, (Attributes){.dtype = dtype});
  }
  if (x->op != OP_CONSTANT) return unary(OP_TO_INTEGER, x);
  if ((x = number(x, x->number))) x->dtype = dtype; // as a real it would be rounded first
  return x;
}
// NOLINTEND(misc-no-recursion)
