# Builds the strict driver. VK_ICD_FILENAMES=$(BUILD)/strict.json selects it. Listing
# second.json as well gives a second device.
BUILD ?= ../../.build/driver

all: $(BUILD)/strict.json $(BUILD)/second.json

$(BUILD)/%.json: $(BUILD)/strict.so
	echo '{"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0", "library_path": "./strict.so"}}' > $@

$(BUILD)/strict.so: strict.c
	mkdir -p $(@D)
	$(CC) -std=c11 -O1 -Wall -Wextra -Werror -shared -fPIC $< -o $@ -ldl

.PHONY: all
