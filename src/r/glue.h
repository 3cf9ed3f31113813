// What the files between R and the engine share.
//
// Anything that allocates in R or raises a condition can jump. So the glue makes an R object first
// and attaches the engine's resource after, and never calls R in the middle of an engine call.
#pragma once

#define R_NO_REMAP
#define STRICT_R_HEADERS
#include <Rinternals.h>

#include <R_ext/Rdynload.h>
#include <Rversion.h>

#include "engine.h"

#define PARAMETERS_0 void
#define PARAMETERS_1 SEXP
#define PARAMETERS_2 PARAMETERS_1, SEXP
#define PARAMETERS_3 PARAMETERS_2, SEXP
#define PARAMETERS_4 PARAMETERS_3, SEXP
#define PARAMETERS_5 PARAMETERS_4, SEXP
#define ROUTINE(name, count) SEXP name(PARAMETERS_##count);
#define SCOPE(name, count) SEXP name(PARAMETERS_4);
#include "r/routines.def"
#undef ROUTINE
#undef SCOPE

// What an environment holds under a name, as it is: a promise is not evaluated.
static inline SEXP binding_of(SEXP environment, SEXP symbol) {
  return Rf_findVarInFrame(environment, symbol);
}
static inline SEXP inherited_binding_of(SEXP environment, SEXP symbol) {
  return Rf_findVar(symbol, environment);
}

#if R_VERSION < R_Version(4, 5, 0)
#define closure_environment CLOENV
#define parent_environment ENCLOS
#else
#define closure_environment R_ClosureEnv
#define parent_environment R_ParentEnv
#endif

#ifndef IDENT_USE_CLOENV
#define IDENT_USE_CLOENV 16
#endif

// ---- conditions.c ----

void conditions_start(void);

// How a message begins: with the function that the user called, and then with its `argument`,
// unless that is NULL. R works it out from its stack, so that no call pays for it. The text lasts
// for good.
const char *opening(const char *argument);

// An error with such an opening; one about an argument; and one whose opening is given.
_Noreturn void stop(FailureKind kind, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void stop_for(const char *argument, FailureKind kind, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void stop_after(const char *start, FailureKind kind, const char *format, ...)
    PRINTF_LIKE(3);

// The text of a string, which lasts for good.
const char *lasting_text(SEXP string);

// Its class is ggmlR_warning_<kind>. A handler may jump, as from an error.
void warn(const char *kind, const char *format, ...) PRINTF_LIKE(2);

// Raises the engine's last failure unless `succeeded`.
static inline void must(bool succeeded) {
  if (!succeeded) stop(last_failure()->kind, "%s", last_failure()->message);
}

// Calls one of the package's R functions.
SEXP call_package(const char *function, SEXP first, SEXP second);

// A raw or double vector. If it is too large, the error is ours rather than R's unclassed one.
SEXP allocate_vector(SEXPTYPE type, R_xlen_t length);

// ---- arguments.c ----

// A double, integer or logical vector or matrix without a class. A vector is one column, and an
// array of three dimensions is a matrix for each member of a population.
bool is_plain_numeric(SEXP x);
Shape shape_of_numeric(SEXP x);
static inline bool is_vector(SEXP x) { return Rf_length(Rf_getAttrib(x, R_DimSymbol)) < 2; }
void copy_numeric(void *target, DType dtype, SEXP x);

// `x` as plain numeric data, or an error that says why it cannot be.
SEXP as_plain_numeric(SEXP x, const char *argument);

double as_number(SEXP x, const char *argument);
int64_t as_count(SEXP x, const char *argument, int64_t least);
bool as_flag(SEXP x, const char *argument);

// A short description of a value, for "not ...". It lasts until the next call.
const char *describe(SEXP x);

SEXP new_matrix(const Shape *shape);

// ---- attributes.c ----

Attributes as_attributes(SEXP list);
SEXP attributes_of(const Node *node);

// ---- paths.c ----

// A file name as the system takes it, with `~` expanded. It lasts until the .Call returns.
const char *as_path(SEXP x, const char *argument);

// ---- weight_files.c ----

// `count` bytes of a raw vector or an open file, once they are known to be there.
const uint8_t *bytes_in(SEXP source, SEXP offset, int64_t count);

// ---- device.c ----

// NULL is the current place, "f32" and "f64" are the CPU, and a number is a GPU.
Place as_place(SEXP place);

// NULL is the current dtype.
DType as_label(SEXP dtype);

// Where R's own data goes when no device was asked for.
Place host_place(void);

void follow_fast_option(void);

// A visit to a place, which unlike a switch leaves the recordings and the queue alone.
typedef struct {
  Place place;
  DType label;
  bool follows_option;
} Visit;

Visit visit_begin(SEXP place);
void visit_end(void *before);

// ---- handles.c: a tensor's R object ----

void handles_start(void);
bool is_tensor(SEXP x);
bool is_buffer(SEXP x);

// The tensor of a handle, which may have just been read from a file.
Tensor *tensor_in(SEXP handle);

// The same after checking the class.
Tensor *as_tensor(SEXP x, const char *argument);

// A tensor whose values are undefined; a symbolic one if it is a result while recording.
SEXP handle_new(Place place, const Shape *shape, DType label, TensorRole role);
SEXP handle_for_result(Place place, const Shape *shape, DType label);
SEXP handle_of_numeric(SEXP x, const Shape *shape, Place place, DType label, TensorRole role);

// Takes a reference of its own.
SEXP handle_sharing(Tensor *tensor);

// For a tensor that the engine is about to make: the handle takes over its reference.
SEXP handle_to_come(void);
void handle_attach(SEXP handle, Tensor *tensor);

// Moves a tensor out of R's memory, if it is there, so that the engine can keep or move it.
Tensor *handle_to_engine(SEXP handle);
Tensor *handle_to_parameter(SEXP handle);

// Call after changing a field that a saved tensor holds.
void handle_changed(SEXP handle);

SEXP matrix_of(const Tensor *tensor);

// ---- traits.c ----

enum {
  TRAIT_ROUNDED = 1,  // whole numbers in it may have turned into their neighbours
  TRAIT_KEY = 2,      // random numbers were drawn with it
  TRAIT_ARGUMENT = 4, // it comes from a recording's argument, element by element
  TRAIT_CONSTANT = 8, // it is R data that a builder was given, and nothing writes to it
  TRAIT_CLIPPED = 16  // its gradient was clipped in backward()'s result, but not in `$grad`
};

// The current dtype, unless that would change whole numbers, which may be indices; then f32.
DType label_for_data(SEXP data, Place place);

// Those of the tensor that holds plain data.
unsigned traits_of_data(SEXP data, const Tensor *tensor);

// For a call that has been checked, before it runs.
void inherit_traits(const Call *call, Tensor *result);
void warn_of_pairing(const Call *call);

void check_exact_indices(const Tensor *indices, int64_t limit);

// For the data that a replay gives to one of its inputs.
bool is_rounded_key(SEXP data, const Tensor *input);
void warn_of_key(DType dtype);

// ---- saved.c: a tensor as bytes ----

void saved_start(DllInfo *library);
SEXP package_namespace(void);

// Bytes that hold a tensor of R's own, with its value.
SEXP saved_with_tensor(Place place, const Shape *shape, DType label, Tensor **tensor);
void saved_describe(SEXP bytes, const Tensor *tensor);

// Stands in for those bytes in the handle of an engine-owned tensor.
SEXP saved_on_demand(SEXP handle);

// Checks bytes that came from a file, and views them as a borrowed tensor.
void saved_read(SEXP bytes, Tensor *tensor);

// ---- ops.c ----

void ops_start(void);

// Sets `operand` from a tensor, a number or numeric data, and gives the handle to protect. A plain
// vector takes `vector_shape` if that is given and has as many elements.
SEXP as_operand(SEXP x, const char *argument, const Shape *vector_shape, Operand *operand);

// Runs a call and gives its result's handle.
SEXP run_call(Call *call);

// The same for an op on one tensor.
SEXP run_on(SEXP handle, Op op, Attributes attributes);

// Never in half precision, as indices and keys must not be.
SEXP reshaped_exactly(SEXP handle, Shape shape);

// Writes a tensor or data of the same shape, or of that of one member, without leaving the device.
void assign_to(Tensor *target, SEXP value);

// ---- indices.c ----

// The handle of a tensor with the elements of `x` along `axis`.
SEXP as_indices(SEXP x, const char *argument, int axis);

SEXP take_columns(Tensor *table, SEXP indices);

// ---- checks.c ----

// Looks for an index outside 0..limit - 1, where the host has the values.
bool find_bad_index(const Tensor *indices, int64_t limit, double *value);

// One is an error, unless a program meets it in an op that `clamps`.
void check_indices(Tensor *indices, const char *name, int64_t limit, bool clamps);

// A gradients' norm that is not finite is an error, or for a member of a population a warning.
void check_norm(Tensor *norm);

// In check mode, a captured function stops at the first op that gives NaN or an infinity.
void check_result(Tensor *result, const Operand *operands, int count);

// ---- tape.c ----

void tapes_start(void);

// Keep R's memory alive for as long as the tape may need it: an object, a tensor, a call's tensors.
void keep_object_for_tape(SEXP object);
void keep_for_tape(SEXP handle);
void keep_call_for_tape(const Call *call, SEXP result);

void clear_tape(void);

// Sets the tape aside for a new one, and brings it back.
void push_tape(void);
void pop_tape(void);

// The same for a tape that the engine has set aside. A branch goes on with the gradients so far.
void push_tape_objects(bool is_branch);
void pop_tape_objects(void);
SEXP tape_objects(void);

// Whether the user's tape is set aside, as it is inside a captured function. So is each `$grad`
// then, from its first use through these two.
bool tape_is_own(void);
SEXP own_gradient(SEXP handle);
void set_gradient(SEXP handle, SEXP gradient);

// ---- backward.c ----

// Takes a backward pass that has begun through its hooks.
void find_leaves(Leaves *leaves);

// Gives a leaf a tensor for its gradient, and gives the handle.
SEXP gradient_for(const Leaves *leaves, Leaf *leaf);

// Computes those gradients, and notes how for ag_backward_path().
void run_backward(const Leaves *leaves);

// Warns if a loss is not finite. Reading one on a GPU would wait for it, so backward() leaves that
// to the next step.
void warn_of_loss(const double *values, int64_t count);
void check_loss(const Tensor *loss);
void check_waiting_loss(void);

// ---- gradients.c ----

void gradients_start(DllInfo *library);

// A tensor's number for `$id`, given on first use so that eager results do not use them up.
int tensor_id(Tensor *tensor);

// A matrix that is downloaded when it is first read.
SEXP lazy_matrix(SEXP handle);

// The handle of a parameter's gradient, or NULL: from backward()'s environment, else its `$grad`.
SEXP gradient_of(SEXP parameter, SEXP grads);
SEXP gradient_key(Tensor *parameter);
SEXP as_gradient(SEXP x, const Tensor *parameter);

void clear_gradients(SEXP params);

// A number that is not negative, or a tensor with one element for each member.
Operand as_limit(SEXP x, const char *argument);

// Checks that `params` is a list of tensors, and gives its length.
int count_parameters(SEXP params);

// Their serial numbers, which R can match in linear time.
SEXP serials_of(SEXP params);

// ---- optimizer.c ----

void optimizers_start(void);
void optimizer_clear_gradients(SEXP optimizer);

// ---- wiring.c and probes.c: for the open builder ----

// Lets a recording use a tensor that is neither a parameter nor a buffer.
void admit(SEXP handle);

// Guards all that is read from now on through `value`. Outside a builder it does nothing.
void watch(SEXP value);

// A field's value, of which the program then assumes nothing.
SEXP peek_field(SEXP object, SEXP symbol);

// A field that the builder has to itself, while R's stays as it is. It starts as `first`.
SEXP own_field(SEXP object, SEXP symbol, SEXP first);

// How a program uses a field. Its numbers must be finite and not negative.
typedef enum {
  FIELD_IS_CHANGED = 1,     // by the program, for the rest of its run
  FIELD_IS_STATE = 2,       // the same, and it is written back
  FIELD_IS_TALLY = 4,       // the tensor starts at 0, and is added to the field afterwards
  FIELD_IS_WHOLE = 8,       // the tensor has integers, as a tally does
  FIELD_MAY_BE_NA = 16,     // which is -1 in the tensor
  FIELD_IS_COMPLEMENT = 32, // the tensor has 1 less the field
  FIELD_IS_POSITIVE = 64,   // the tensor
} FieldUse;

// A tensor that has the field's value in each run, or the tensor that the field holds. It is NULL
// if the recorded code has assigned a number to the field, which is then a constant.
SEXP field_variable(SEXP object, SEXP symbol, unsigned use, int64_t rows, int64_t members);

// ---- listing.c ----

SEXP describe_listing(Recording *recording, int input_count);
