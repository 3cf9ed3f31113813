# Builds one libFuzzer program for each C file here. tools/fuzz runs them.
SOURCE := ../../src
BUILD ?= ../../.build/fuzz
CC := clang
CFLAGS := -std=c11 -O1 -g -I$(SOURCE) -Wall -Wextra -Werror \
  -fsanitize=address,undefined -fno-sanitize-recover=all
HEADERS := $(wildcard $(SOURCE)/base/*.h $(SOURCE)/formats/*.h *.h)
OBJECTS := $(patsubst $(SOURCE)/%.c,$(BUILD)/%.o,$(wildcard $(SOURCE)/base/*.c $(SOURCE)/formats/*.c))

all: $(patsubst %.c,$(BUILD)/%,$(wildcard *.c))

# From an archive, a program takes only the files that it calls.
$(BUILD)/parsers.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/%.o: $(SOURCE)/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer-no-link -c $< -o $@

$(BUILD)/%: %.c $(BUILD)/parsers.a
	$(CC) $(CFLAGS) -fsanitize=fuzzer $^ -o $@ -lm -ldl

.PHONY: all
