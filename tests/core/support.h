// What the core's tests share.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"

// Counts a check, and on failure prints the message with the place in use.
#define CHECK(condition, ...) check_that(condition, __FILE__, __LINE__, __VA_ARGS__)
bool check_that(bool holds, const char *file, int line, const char *format, ...) PRINTF_LIKE(4);

// For calls that must succeed if the test is to go on.
#define MUST(result) ((result) ? (void)0 : give_up(__FILE__, __LINE__))
_Noreturn void give_up(const char *file, int line);

void seed_random(uint64_t seed);
int random_below(int limit);
double random_between(double low, double high); // exact in f32

// A tensor's value on the host.
typedef struct {
  Shape shape;
  double *data;
} Array;

Array array_random(Shape shape, double low, double high);
Array array_of(const Tensor *tensor);
Tensor *tensor_of(const Array *array);
Tensor *tensor_random(Shape shape, bool is_parameter);

// A shape from its first sizes; the list ends with -1.
#define SHAPE(...) shape_of_list((int64_t[]){__VA_ARGS__, -1})
Shape shape_of_list(const int64_t *sizes);

// The largest difference, each relative to the larger of `floor` and the expected value. Infinite
// unless NaNs and infinities agree.
double difference(const Array *got, const Array *expected, double floor);

// The rounding error of the current place.
double precision(void);

// Runs an op on up to three tensors. The result lasts until release_made().
Tensor *make(Op op, Attributes attributes, Tensor *a, Tensor *b, Tensor *c);
Tensor *keep(Tensor *tensor);
void release_made(void);

// Sets `gradients[i]`, which lasts until release_made(), for each of `tensors` that `loss` reaches.
void gradients_of(const Tensor *loss, Tensor *const *tensors, int count, Tensor **gradients,
                  bool fuses);

Recording *start_recording(void);

// Tests of no particular place, then tests that run at every place.
void test_base(void);
void test_threads(void);
void test_ops(void);
void test_attention(void);
void test_integers(void);
void test_quantized(void);
void test_random_graphs(void);
void test_recordings(void);
void test_loops(void);
