# Writes C that compiles with Vulkan's official header only if src/vulkan/vulkan.h agrees with it:
# in every constant, type and function, and in the size and the members of every structure.
text <- paste(sub("//.*", "", readLines("src/vulkan/vulkan.h")), collapse = "\n")
text <- gsub("\\\n", "", text, fixed = TRUE)

# Gives the matches, one a row with a column for each group, and removes them from the text.
take <- function(pattern) {
  found <- regmatches(text, gregexec(pattern, text, perl = TRUE))[[1L]]
  text <<- gsub(pattern, "", text, perl = TRUE)
  t(found)[, -1L, drop = FALSE]
}

assert <- function(condition, what) cat(sprintf('_Static_assert(%s, "%s");\n', condition, what))

writeLines("#include <vulkan/vulkan_core.h>")
writeLines("#define SAME(a, b) __builtin_types_compatible_p(__typeof__(a), __typeof__(b))")

structures <- take("typedef struct \\{([^}]*)\\} (\\w+);")
for (row in seq_len(nrow(structures))) {
  body <- structures[row, 1L]
  name <- structures[row, 2L]
  own <- paste0("Own", name)
  writeLines(sprintf("typedef struct {%s} %s;", body, own))
  assert(sprintf("%s(%s) == %1$s(%s)", c("sizeof", "_Alignof"), own, name), name)
  members <- regmatches(body, gregexpr("\\w+(?=(\\[\\d+\\])?[,;])", body, perl = TRUE))[[1L]]
  members <- members[!startsWith(members, "unused")]
  for (form in c("offsetof(%s, %s) == offsetof(%s, %2$s)", "SAME((%s){0}.%s, (%s){0}.%2$s)")) {
    assert(sprintf(form, own, members, name), paste(name, members))
  }
}

constants <- rbind(take("(VK_\\w+) = ([^,]+),"), take("#define (VK_\\w+) (.+)"))
assert(sprintf("%s == %s", constants[, 1L], constants[, 2L]), constants[, 1L])

enums <- take("typedef enum \\{\\s*\\} (\\w+);")
assert(sprintf("sizeof(%s) == sizeof(int)", enums), enums)

# C lets a typedef be repeated only if it is the same.
writeLines(take("(typedef [^;]+;)"))

writeLines(take("(#define VULKAN_FUNCTIONS.*)"))
writeLines(c(
  "#define X(type, name, ...) _Static_assert(SAME(PFN_vk##name, type (*)(__VA_ARGS__)), #name);",
  "VULKAN_FUNCTIONS(X)"
))

rest <- trimws(gsub("#(pragma|include).*|enum \\{\\s*\\};", "", text, perl = TRUE))
if (nzchar(rest)) stop("these declarations are of no kind that is checked:\n", rest)
