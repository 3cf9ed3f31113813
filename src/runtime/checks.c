#include "runtime/checks.h"

#include "runtime/loop.h"

const Report *report_of(CheckKind kind, int64_t members) {
  Builder *outermost = outermost_builder();
  Reports *reports = &outermost->reports;
  for (const Report *report = reports->items; report < reports->items + reports->count; report++) {
    if (report->kind == (int)kind && report->parts[0]->shape.members == members) return report;
  }
  Report report = {(int)kind, {0}};
  bool done = true;
  for (int i = 0; done && i < REPORT_PARTS; i++) {
    done = (report.parts[i] = variable_new(outermost->trace.place, 1, members,
                                           i == REPORT_TURN ? DTYPE_I32 : DTYPE_F32)) != NULL;
  }
  if (done && ARRAY_APPEND(*reports, report)) return &reports->items[reports->count - 1];
  for (int i = 0; i < REPORT_PARTS; i++) tensor_release(report.parts[i]);
  return NULL;
}

Tensor *failure_in(const Reports *reports) {
  for (int i = 0; i < reports->count; i++) {
    if (reports->items[i].kind == CHECK_STOPS) return reports->items[i].parts[REPORT_SITE];
  }
  return NULL;
}

bool check_add(CheckKind kind, int site, Tensor *is_bad, Operand found) {
  if (is_listing() || shape_count(&is_bad->shape) == 0) return true;
  int64_t members =
      kind == CHECK_NOTES_MEMBERS ? larger(is_bad->shape.members, builder->members) : 1;
  const Report *report = report_of(kind, members);
  Operand turn = {NULL, NONE};
  Batch batch;
  if (!report || !loop_innermost_turn(&turn.tensor) ||
      !batch_open(&batch, builder->trace.place, false)) {
    return false;
  }
  int arguments[CHECK_OPERAND_COUNT];
  for (int i = 0; i < REPORT_PARTS; i++) arguments[i] = batch_state(&batch, report->parts[i]);
  arguments[CHECK_IS_BAD] = batch_operand(&batch, is_bad);
  arguments[CHECK_FOUND] = batch_value(&batch, found);
  arguments[CHECK_TURN] = batch_value(&batch, turn);
  trace_call(batch.trace, OP_CHECK, arguments, CHECK_OPERAND_COUNT, (Attributes){.site = site});
  return batch_close(&batch, "check");
}

void reports_clear(const Reports *reports) {
  for (int i = 0; i < reports->count; i++) {
    const Tensor *site = reports->items[i].parts[REPORT_SITE];
    memset(site->storage.host, 0, tensor_bytes(site));
  }
}

double report_part(const Report *report, int part, int64_t member) {
  const Tensor *tensor = report->parts[part];
  return dtype_load(tensor->storage.host, tensor->dtype, member);
}
