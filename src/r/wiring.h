// A program's wiring: what ties it to R's objects. The engine knows only tensors, but an R user
// keeps a learning rate in a field, draws keys from R's generator, and expects errors in R's words.
//
// A wiring is made while the outermost builder is open. Before each run it is checked and its
// inputs are filled; after the run it writes fields back and raises what the checks have found.
#pragma once

#include "r/glue.h"

// A value that the function has read from R. The program is right only while it stays the same.
typedef struct {
  SEXP from, symbol; // an environment and a variable; or, without a symbol, an expression's scope
  SEXP cell;         // (the value . the expression, or the only elements of a list that were read)
  bool inherits;
} Guard;

// A field whose numbers the program takes anew for each run.
typedef struct {
  SEXP object, symbol, handle;
  unsigned use; // see FieldUse
} Variable;

// What to say when a check fails. `argument` is the position of one that the host checks itself.
typedef struct {
  enum { SITE_INDEX, SITE_CLAMPED_INDEX, SITE_NORM, SITE_FAULT, SITE_MESSAGE, SITE_MESSAGES } kind;
  const char *opening, *message; // see opening(); a SITE_MESSAGE's own words
  int64_t limit;
  int argument;
  SEXP messages; // of which a SITE_MESSAGES has found the position. Their names are kinds of error
} Site;

// What a recording assumed, beyond its arguments and guards. It has no padding.
typedef struct {
  const Device *device;
  int16_t dtype, label, precise_products, check_mode;
} Assumptions;

// A key is a run of a recording's scalars. A loop that runs by itself has a variable instead.
typedef struct {
  int position;
  SEXP handle;
} Key;

typedef struct {
  Recording *recording; // NULL for a loop that runs by itself
  SEXP pointer;         // the external pointer that owns this, and keeps alive all that it names
  SEXP input_names, output_names;
  int input_count, output_count;
  int64_t input_elements; // of all inputs together
  int loss_output;        // if it is a training step
  Assumptions assumed;
  ARRAY(Guard) guards;
  ARRAY(Variable) variables;
  ARRAY(Key) keys;
  ARRAY(Site) sites;
  ARRAY(SEXP) followers; // calls to evaluate after each run
  bool has_warned_of_clamping;
  double calls;   // so far
  double seconds; // that a run took in the last repeat; 0 before the first
} Wiring;

// ---- wiring.c ----

// The one in the making, or NULL.
extern Wiring *wiring;

// Makes `wiring` a new one, and gives its pointer.
SEXP wiring_open(void);
void wiring_close(void);
void wiring_free(SEXP pointer);

// Keeps an object alive for as long as `wiring` is, and gives it.
SEXP kept_for_wiring(SEXP object);

static inline Assumptions assumptions(void) {
  return (Assumptions){modes.place.device, (int16_t)modes.place.dtype,
                       (int16_t)as_label(R_NilValue), modes.precise_products, modes.check_mode};
}

// False if a field no longer has a value that the program can take.
bool fill_variables(const Wiring *wired);

// Call between GetRNGstate() and PutRNGstate().
void draw_key(double key[2]);

// Writes the fields back and evaluates the followers.
void finish_run(const Wiring *wired);

// ---- capture_run.c ----

// The wiring of a recording that can be replayed as things are, with its variables filled; or NULL.
Wiring *wiring_if_usable(SEXP pointer);

// Gives the warnings that are due.
SEXP run_recording(Wiring *wired, SEXP inputs, int64_t runs);

// ---- checks.c ----

// The checks of arguments, before a run. Gives the message of a warning for afterwards, or NULL.
SEXP check_arguments(Wiring *wired, SEXP inputs);

// Raises an interrupt or an error, or else gives a list of the warnings that are due. They wait
// until the wiring is done with, since a handler may free it.
SEXP read_reports(Wiring *wired, const Reports *reports);
void raise_warnings(SEXP warnings);

// ---- probes.c and guards.c ----

// Starts a level of watching, for a recording or a body that is about to be built.
void probes_open(void);

// Watches all that a function, or code in an environment, can read or assign, until the level ends.
void probes_reach(SEXP value);

// A level ends in three steps, of which an error leaves out the second. The first gives R its
// variables back. The second gives a pairlist of what was assigned, for R's report_assignments(),
// and on the outermost level adds the guards to `wiring`.
void probes_lift(void);
SEXP probes_examine(bool is_branch);
void probes_close(void);

// A field's value, without that counting as a read. Says whether the code has assigned to it.
SEXP probes_peek(SEXP object, SEXP symbol, bool *was_assigned);

// From now on, code that reads the field gets `stand_in`; or an error, if that is NULL. Gives
// whether it has been read before.
bool probes_replace(SEXP object, SEXP symbol, SEXP stand_in);

// Notes how a function's code uses names. A list that it only takes elements from by name need not
// stay the same in others.
void guards_read_code(SEXP closure);
bool guards_know_name(SEXP symbol);
void guards_forget_code(void);
void guard_add(SEXP from, SEXP symbol, SEXP value, bool is_variable);

bool is_same_value(SEXP a, SEXP b);

// The first guard that fails, or NULL.
const Guard *broken_guard(const Wiring *wired);

// ---- profile.c ----

// A list of columns with an element for each kernel, and a matrix of their times in each run.
SEXP profile_recording(Recording *recording, int runs);
