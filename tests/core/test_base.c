#include <sys/stat.h>

#include "base/ranges.h"
#include "base/sealed_file.h"
#include "cpu/spares.h"
#include "formats/mapping.h"
#include "support.h"

static double through(DType dtype, double value) {
  uint16_t half;
  dtype_convert(&half, dtype, &value, DTYPE_F64, 1);
  dtype_convert(&value, DTYPE_F64, &half, dtype, 1);
  return value;
}

static void test_half_precision(void) {
  for (DType dtype = DTYPE_F16; dtype <= DTYPE_BF16; dtype++) {
    int changed = 0;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
      uint16_t half = (uint16_t)bits, again;
      double value;
      dtype_convert(&value, DTYPE_F64, &half, dtype, 1);
      dtype_convert(&again, dtype, &value, DTYPE_F64, 1);
      changed += again != half && !isnan(value);
    }
    CHECK(changed == 0, "%d %s values change on a round trip", changed, dtype_name(dtype));
  }
  CHECK(through(DTYPE_F16, 2049) == 2048 && through(DTYPE_F16, 2051) == 2052,
        "f16 ties go to even");
  CHECK(through(DTYPE_F16, 65519) == 65504 && isinf(through(DTYPE_F16, 65520)), "f16 overflows");
  CHECK(through(DTYPE_F16, 4e-8) == 0x1p-24 && through(DTYPE_F16, 2e-8) == 0, "f16 underflows");
  CHECK(through(DTYPE_BF16, 257) == 256 && isnan(through(DTYPE_BF16, NAN)), "bf16 rounds");
}

static void test_ranges(void) {
  enum { SPAN = 1000, HELD = 40 };
  Ranges ranges;
  Range held[HELD] = {{0}};
  int users[SPAN] = {0}, overlaps = 0;
  seed_random(1);
  MUST(ranges_open(&ranges, SPAN));
  for (int round = 0; round < 5000 + HELD; round++) {
    Range *range = &held[round % HELD];
    if (round < 5000 && random_below(2)) continue;
    for (int64_t i = 0; i < range->length; i++) users[range->start + i]--;
    if (range->length) ranges_give_back(&ranges, *range);
    range->length = round < 5000 ? 1 + random_below(50) : 0;
    if (range->length) MUST(ranges_take(&ranges, range->length, &range->start));
    if (range->start == NONE) range->length = 0;
    for (int64_t i = 0; i < range->length; i++) overlaps += users[range->start + i]++;
  }
  CHECK(overlaps == 0, "ranges overlap");
  CHECK(ranges.gaps.count == 1 && ranges.gaps.items[0].length == SPAN, "gaps do not merge again");
  ranges_close(&ranges);
}

static void test_index_map(void) {
  IndexMap map = {0};
  int wrong = 0;
  for (int i = 0; i < 1000; i++) MUST(index_map_set(&map, (uint64_t)i << 20, i));
  for (int i = 0; i < 1000; i++) wrong += index_map_get(&map, (uint64_t)i << 20) != i;
  CHECK(wrong == 0 && index_map_get(&map, 1) == NONE, "the map loses keys as it grows");
  index_map_clear(&map);
  MUST(index_map_set(&map, 1, 1));
  CHECK(index_map_get(&map, 1 << 20) == NONE, "clearing leaves keys");
  index_map_free(&map);
}

// Every change of one byte, and every cut, must leave the file unread.
static void test_sealed_file(const char *path) {
  const char text[] = "not a multiple of eight";
  char whole[64];
  size_t bytes = 0;
  MUST(sealed_file_write(path, "old", 3) && sealed_file_write(path, text, sizeof text - 1));
  char *read = sealed_file_read(path, sizeof text, &bytes);
  CHECK(read && bytes == sizeof text - 1 && memcmp(read, text, bytes) == 0,
        "a sealed file changes");
  CHECK(!sealed_file_read(path, 4, &bytes), "a sealed file may pass its limit");
  memory_free(read);
  FILE *file = system_open_stream(path, false);
  size_t length = fread(whole, 1, sizeof whole, file);
  fclose(file);
  for (size_t at = 0; at < 2 * length; at++) {
    whole[at / 2] ^= 1;
    file = system_open_stream(path, true);
    fwrite(whole, 1, at % 2 ? at / 2 : length, file);
    fclose(file);
    CHECK(!sealed_file_read(path, sizeof whole, &bytes), "damage at byte %d goes unseen",
          (int)at / 2);
  }
}

static bool is_refused(const char *path, const char *cause) {
  Mapping mapping;
  return !mapping_open(&mapping, path) && strstr(last_failure()->message, cause);
}

static void test_mapping(const char *path) {
  Mapping mapping;
  FILE *file = system_open_stream(path, true);
  MUST(file && mapping_open(&mapping, path));
  CHECK(mapping.size == 0, "an empty file has bytes");
  MUST(fputs("a\nb", file) >= 0 && fflush(file) == 0 && mapping_open(&mapping, path));
  CHECK(mapping.size == 3 && memcmp(mapping.bytes, "a\nb", 3) == 0 && mapping_is_intact(&mapping),
        "a mapping differs from its file");
  MUST(fputs("c", file) >= 0 && fclose(file) == 0);
  CHECK(!mapping_is_intact(&mapping), "a file's growth goes unseen");
  mapping_close(&mapping);
}

// In a new folder below the working one, whose name is in no code page but UTF-8.
static void test_files(void) {
  char folder[64], path[96], winding[160], real[2][LONGEST_PATH];
  snprintf(folder, sizeof folder, "mod\xc3\xa8le \xe6\xa8\xa1 %d", (int)system_process_id());
  snprintf(path, sizeof path, "%s/file", folder);
  snprintf(winding, sizeof winding, "%s/../%s/./file", folder, folder);
  test_sealed_file(path);
  MUST(system_real_path(path, real[0]) && system_real_path(winding, real[1]));
  CHECK(strcmp(real[0], real[1]) == 0 && strstr(real[0], path), "%s is not %s", real[0], real[1]);
  test_mapping(real[0]);
  CHECK(is_refused(folder, "not a regular file"), "a folder is mapped");
  system_remove(path);
  CHECK(is_refused(path, "no such file"), "a removed file is mapped");
  system_remove(folder);
  CHECK(!system_real_path(folder, real[0]), "a removed folder has a path");
}

#ifndef _WIN32
static void test_quotas(void) {
  static const char *const files[][2] = {{"job/step/cpu.max", "max 100000"},
                                         {"job/cpu.max", "300000 100000"},
                                         {"cpu/old/cpu.cfs_quota_us", "20000"},
                                         {"cpu/old/cpu.cfs_period_us", "100000"},
                                         {"cpu.max", "560000 100000"},
                                         {"nested", "0::/job/step"},
                                         {"first version", "4:memory:/job\n3:cpu,cpuacct:/old"},
                                         {"container", "0::/"}};
  static const char *const folders[] = {"", "job", "job/step", "cpu", "cpu/old"};
  static const struct {
    const char *groups;
    int processors, allowed;
  } cases[] = {{"nested", 16, 3},
               {"nested", 2, 2},
               {"first version", 16, 1},
               {"container", 16, 6},
               {"absent", 16, 16}};
  char root[32], path[96];
  snprintf(root, sizeof root, "cgroup %d", (int)system_process_id());
  for (int i = 0; i < LENGTH_OF(folders); i++) {
    snprintf(path, sizeof path, "%s/%s", root, folders[i]);
    MUST(mkdir(path, S_IRWXU) == 0);
  }
  for (int i = 0; i < LENGTH_OF(files); i++) {
    snprintf(path, sizeof path, "%s/%s", root, files[i][0]);
    FILE *file = fopen(path, "w");
    MUST(file && fprintf(file, "%s\n", files[i][1]) > 0 && fclose(file) == 0);
  }
  for (int i = 0; i < LENGTH_OF(cases); i++) {
    snprintf(path, sizeof path, "%s/%s", root, cases[i].groups);
    int allowed = system_processors_within_quota(cases[i].processors, root, path);
    CHECK(allowed == cases[i].allowed, "the quota of %s allows %d", cases[i].groups, allowed);
  }
  for (int i = LENGTH_OF(files) + LENGTH_OF(folders) - 1; i >= 0; i--) {
    int file = i - LENGTH_OF(folders);
    snprintf(path, sizeof path, "%s/%s", root, file >= 0 ? files[file][0] : folders[i]);
    system_remove(path);
  }
}
#endif

static void test_spares(void) {
  const size_t bytes = LARGE_TENSOR_BYTES;
  spares_drop();
  uint64_t live = memory_live_count();
  void *first = spares_take(bytes), *second = spares_take(bytes);
  MUST(first && second);
  spares_give(first, bytes);
  spares_give(second, bytes);
  CHECK(spares_take(bytes) == second, "the latest spare is not used again");
  void *other = spares_take(2 * bytes);
  CHECK(memory_live_count() == live + 2, "a new block does not displace a spare");
  spares_give(second, bytes);
  spares_give(other, 2 * bytes);
  spares_drop();
  CHECK(memory_live_count() == live, "spares are left");
}

void test_base(void) {
#ifndef _WIN32
  test_quotas();
#endif
  test_files();
  test_half_precision();
  test_ranges();
  test_spares();
  test_index_map();
  Shape huge = SHAPE(1 << 30, 1 << 30, 0);
  CHECK(!shape_check(&huge), "a shape whose strides overflow is accepted");
}
