# The core's sources and its shaders, for the package's build and for the core's own.
# Set first: SOURCE (this folder), BUILD (where generated/ goes) and GLSLC (empty for no Vulkan).

CORE_SOURCES := $(wildcard $(addprefix $(SOURCE)/,base/*.c ops/*.c cpu/*.c cpu/isa/*.c graph/*.c))
CORE_SOURCES += $(wildcard $(SOURCE)/formats/*.c)
HEADERS := $(wildcard $(addprefix $(SOURCE)/,*.h */*.h */*/*.h ops/table.def))
SHADERS := $(SOURCE)/vulkan/shaders

ifeq ($(GLSLC),)
CORE_SOURCES += $(SOURCE)/vulkan/absent.c
else
CORE_SOURCES += $(filter-out %/absent.c,$(wildcard $(SOURCE)/vulkan/*.c))
endif

$(BUILD)/vulkan/pipelines.o: $(patsubst $(SHADERS)/%.comp,$(BUILD)/generated/%.inc,$(wildcard $(SHADERS)/*.comp))

$(BUILD)/generated/op_codes.glsl: $(SOURCE)/ops/table.def
	mkdir -p $(@D)
	awk -F '[(,]' '/^(ELEMENTWISE|PRIMITIVE)/ { print "const uint " $$2 " = " n++ ";" }' $< > $@

$(BUILD)/generated/%.inc: $(SHADERS)/%.comp $(wildcard $(SHADERS)/*.glsl) $(BUILD)/generated/op_codes.glsl
	"$(GLSLC)" --target-env=vulkan1.2 -Werror -mfmt=c -I$(BUILD) $< -o $@

# A compiler that is too old for cooperative matrices leaves that one shader empty.
$(BUILD)/generated/product_f16.inc: $(SHADERS)/product_f16.comp $(wildcard $(SHADERS)/*.glsl) $(BUILD)/generated/op_codes.glsl
	@if printf '#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n' | \
	  "$(GLSLC)" --target-env=vulkan1.2 -fshader-stage=comp - -o /dev/null 2>/dev/null; \
	then "$(GLSLC)" --target-env=vulkan1.2 -Werror -mfmt=c -I$(BUILD) $< -o $@; else echo '{0}' > $@; fi
