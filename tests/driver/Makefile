# Builds the strict driver. VK_ICD_FILENAMES=$(BUILD)/strict.json selects it.
BUILD ?= ../../.build/driver

$(BUILD)/strict.json: $(BUILD)/strict.so
	echo '{"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0", "library_path": "./strict.so"}}' > $@

$(BUILD)/strict.so: strict.c
	mkdir -p $(@D)
	$(CC) -std=c11 -O1 -Wall -Wextra -Werror -shared -fPIC $< -o $@ -ldl
