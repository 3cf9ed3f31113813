# The core's sources, for the package's build and for the core's own.
# Set first: SOURCE (the folder above this one) and BUILD (where the objects go).

CORE_FOLDERS := base ir formats cpu cpu/isa vulkan vulkan/groups transform compile nn runtime
CORE_SOURCES := $(wildcard $(SOURCE)/*.c $(CORE_FOLDERS:%=$(SOURCE)/%/*.c))
HEADERS := $(wildcard $(addprefix $(SOURCE)/,*.h */*.h */*/*.h ir/table.def))

$(addprefix $(BUILD)/vulkan/,pipelines.o groups/write.o): $(wildcard $(SOURCE)/vulkan/compiled/*)
