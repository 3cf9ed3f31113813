# Builds the core without R and runs its tests.
#   make                  under ASan and UBSan, on every back end here
#   make BUILD=... CC=... RUN=... GLSLC= SANITIZE=     another compiler, or under an emulator
SOURCE := ../../src
BUILD ?= build/native
GLSLC ?= glslc
SANITIZE ?= -fsanitize=address,undefined -fno-sanitize-recover=all
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Werror
CFLAGS := -std=c11 $(if $(SANITIZE),-O1,-O2) -g -pthread -I$(BUILD) -I$(SOURCE) $(WARNINGS) $(SANITIZE)

test: $(BUILD)/tests
	$(RUN) $(BUILD)/tests $(ONLY)

include $(SOURCE)/core.mk

CORE_OBJECTS := $(CORE_SOURCES:$(SOURCE)/%.c=$(BUILD)/%.o)
OBJECTS := $(CORE_OBJECTS) $(patsubst %.c,$(BUILD)/%.o,$(wildcard *.c))

$(BUILD)/tests: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm -ldl

products: $(BUILD)/products
	$<

$(BUILD)/products: ../../bench/products.c $(CORE_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ -lm -ldl

$(BUILD)/%.o: $(SOURCE)/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

$(BUILD)/%.o: %.c $(HEADERS) $(wildcard *.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

.PHONY: test products
