// Checks on values that exist only while a program runs.
//
// A device cannot stop in the middle of a plan. So a check that fails fills in a report, which the
// host reads afterwards. A report keeps the first failure: the check's `site`, the bad value, its
// member, and the turn of the innermost loop. After a failure that stops, every write keeps the old
// value, so the state that caused it can be examined.
#pragma once

#include "runtime/call.h"

// Each kind has a report of its own, so that none hides another.
typedef enum {
  CHECK_STOPS,
  CHECK_NOTES,        // the program goes on
  CHECK_NOTES_MEMBERS // the same, with a report for each member
} CheckKind;

// Adds a check to the open builder. `is_bad` is 0 or 1, and `found` broadcasts to it. `site` is the
// caller's number for the check, from 1.
bool check_add(CheckKind kind, int site, Tensor *is_bad, Operand found);

// The outermost builder's report of that kind, made on first use; or NULL. `members` is 1 unless
// the kind has one for each.
const Report *report_of(CheckKind kind, int64_t members);

// The site of the report that stops, or NULL if there is none.
Tensor *failure_in(const Reports *reports);

// For the host, between runs. A member or a turn is NONE where there was none.
void reports_clear(const Reports *reports);
double report_part(const Report *report, int part, int64_t member);
