# Builds the core without R, and runs its tests or examples/train.c.
#   make [test|example]   under ASan and UBSan; ONLY picks a back end for one, DEVICE for the other
#   make BUILD=... CC=... RUN=... SANITIZE=     another compiler, or under an emulator
SOURCE := ../../src
SANITIZE ?= -fsanitize=address,undefined -fno-sanitize-recover=all
BUILD ?= build/$(if $(SANITIZE),address,plain)
OPTIMIZE ?= $(if $(SANITIZE),-O1 -g1,-O2)
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Werror

ifeq ($(findstring mingw,$(shell $(CC) -dumpmachine)),)
LIBRARIES := -lm -ldl
else
EXE := .exe
WARNINGS += -Wno-float-conversion # isnan() is a macro there, which names its float form for doubles
endif

CFLAGS := -std=c11 $(OPTIMIZE) -pthread -I$(SOURCE) $(CPPFLAGS) $(WARNINGS) $(SANITIZE)

# Sanitizers make the kernels slow to compile: spare those that cannot run here.
ifeq ($(shell grep -sc avx512dq /proc/cpuinfo),0)
$(BUILD)/cpu/isa/avx512%.o: CFLAGS += -fno-sanitize=all
endif

test: $(BUILD)/tests$(EXE)
	$(RUN) $< $(ONLY)

example: $(BUILD)/train$(EXE)
	$(RUN) $< $(DEVICE)

products: $(BUILD)/products$(EXE)
	$(RUN) $<

include $(SOURCE)/make/core.mk

PROGRAMS := $(patsubst %,$(BUILD)/%$(EXE),tests train products)

$(BUILD)/tests$(EXE): $(patsubst %.c,$(BUILD)/%.o,$(wildcard *.c))
$(BUILD)/train$(EXE): ../../examples/train.c
$(BUILD)/products$(EXE): ../../bench/products.c

$(PROGRAMS): $(CORE_SOURCES:$(SOURCE)/%.c=$(BUILD)/%.o)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LIBRARIES)

$(BUILD)/%.o: $(SOURCE)/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

$(BUILD)/%.o: %.c $(HEADERS) $(wildcard *.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c $< -o $@

.PHONY: test example products
