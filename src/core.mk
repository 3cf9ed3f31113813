# The core's sources and its shaders, for the package's build and for the core's own.
# Set first: SOURCE (this folder), BUILD (where generated/ goes) and GLSLC (empty for no Vulkan).

CORE_SOURCES := $(wildcard $(addprefix $(SOURCE)/,base/*.c ir/*.c cpu/*.c cpu/isa/*.c formats/*.c))
CORE_SOURCES += $(wildcard $(addprefix $(SOURCE)/,transform/*.c compile/*.c nn/*.c runtime/*.c *.c))
HEADERS := $(wildcard $(addprefix $(SOURCE)/,*.h */*.h */*/*.h ir/table.def))
SHADERS := $(SOURCE)/vulkan/shaders

ifeq ($(GLSLC),)
CORE_SOURCES += $(SOURCE)/vulkan/absent.c
else
CORE_SOURCES += $(filter-out %/absent.c,$(wildcard $(SOURCE)/vulkan/*.c $(SOURCE)/vulkan/*/*.c))
endif

$(BUILD)/vulkan/pipelines.o: $(patsubst $(SHADERS)/%.comp,$(BUILD)/generated/%.inc,$(wildcard $(SHADERS)/*.comp))

$(BUILD)/vulkan/groups/spirv.o: $(BUILD)/generated/group.inc
$(BUILD)/generated/group.inc: $(BUILD)/generated/op_cases.glsl

# Each `case` of the elementwise switches, as REAL_OP(op, expression) or BITS_OP(op, expression).
$(BUILD)/generated/op_cases.glsl: $(SHADERS)/elementwise.glsl
	mkdir -p $(@D)
	awk '/^float apply/ { kind = "REAL_OP" } /^int apply/ { kind = "BITS_OP" } \
	  $$1 == "case" { sub(/:/, "", $$2); ops[n++] = $$2 } \
	  n && sub(/.* return /, "") { sub(/;.*/, ""); while (n) print kind "(" ops[--n] ", " $$0 ")" }' $< > $@

$(BUILD)/generated/op_codes.glsl: $(SOURCE)/ir/table.def
	mkdir -p $(@D)
	awk -F '[(,]' '/^(ELEMENTWISE|PRIMITIVE)/ { print "const uint " $$2 " = " n++ ";" }' $< > $@

# The file `compiler` changes with GLSLC, so that another one builds the shaders again.
SHADER_PARTS := $(wildcard $(SHADERS)/*.glsl) $(BUILD)/generated/op_codes.glsl $(BUILD)/generated/compiler
COMPILE_SHADER := "$(GLSLC)" --target-env=vulkan1.2 -Werror -mfmt=c -I$(BUILD)

$(BUILD)/generated/compiler: always
	@mkdir -p $(@D)
	@[ "$$(cat $@ 2>/dev/null)" = "$(GLSLC)" ] || echo "$(GLSLC)" > $@

always:

$(BUILD)/generated/%.inc: $(SHADERS)/%.comp $(SHADER_PARTS)
	$(COMPILE_SHADER) $< -o $@

# A compiler that is too old for cooperative matrices leaves that one shader empty.
MATRIX_PROBE := '\#version 460\n\#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n'
$(BUILD)/generated/product_f16.inc: $(SHADERS)/product_f16.comp $(SHADER_PARTS)
	@if printf $(MATRIX_PROBE) | $(COMPILE_SHADER) -fshader-stage=comp - -o $@ 2>/dev/null; then \
	  $(COMPILE_SHADER) $< -o $@; \
	else \
	  echo "Building without matrix units for f16: they need a newer glslc, such as conda-forge's."; \
	  echo '{0}' > $@; \
	fi
