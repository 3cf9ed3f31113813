#include "ir/body.h"

static Body *all_bodies;

#define SAME_ITEMS(a, b)                                                                           \
  ((a).count == (b).count &&                                                                       \
   ((a).count == 0 || memcmp((a).items, (b).items, (size_t)(a).count * sizeof *(a).items) == 0))

static bool is_same(const Body *a, const Body *b) {
  return SAME_ITEMS(a->entries, b->entries) && SAME_ITEMS(a->arguments, b->arguments) &&
         SAME_ITEMS(a->parameters, b->parameters) && SAME_ITEMS(a->outputs, b->outputs);
}

void body_clear(Body *draft) {
  memory_free(draft->entries.items);
  memory_free(draft->arguments.items);
  memory_free(draft->parameters.items);
  memory_free(draft->outputs.items);
  *draft = (Body){0};
}

Body *body_intern(Body *draft) {
  Body *body = all_bodies;
  while (body && !is_same(body, draft)) body = body->later;
  if (!body && (body = memory_allocate(sizeof *body))) {
    *body = *draft;
    *draft = (Body){0};
    body->later = all_bodies;
    body->link = &all_bodies;
    if (all_bodies) all_bodies->link = &body->later;
    all_bodies = body;
    for (int i = 0; i < body->entries.count; i++) {
      const Entry *entry = &body->entries.items[i];
      if (entry->op == OP_LOOP) entry->attributes.loop.body.recorded->references++;
    }
  }
  body_clear(draft);
  if (body) body->references++;
  return body;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
void body_release(Body *body) {
  if (!body || --body->references > 0) return;
  *body->link = body->later;
  if (body->later) body->later->link = body->link;
  for (int i = 0; i < body->entries.count; i++) {
    const Entry *entry = &body->entries.items[i];
    if (entry->op == OP_LOOP) body_release(entry->attributes.loop.body.recorded);
  }
  body_clear(body);
  memory_free(body);
}
