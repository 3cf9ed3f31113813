# Calls point down, in R and in C. This stops at any that points up or sideways, so no family of R
# files and no folder of the engine can be in a circle. docs/architecture.md has the reasons.

# From the bottom. Those in one string are side by side, and do not use each other.
r_layers <- c(
  "base", "engine", "formats", "ag", "ggml onnx singlecell trace", "agent", "model",
  "export framework", "package"
)
c_layers <- c(
  "base", "ir formats", "transform cpu vulkan", "nn compile", "runtime", "engine", "r"
)

level_of <- function(parts, layers) {
  layers <- strsplit(layers, " ")
  rep(seq_along(layers), lengths(layers))[match(parts, unlist(layers))]
}

# `uses` has the file that uses a thing, the thing, and the part that each of them belongs to.
wrong_uses <- function(uses, layers) {
  points_down <- level_of(uses$from, layers) > level_of(uses$to, layers)
  wrong <- uses[uses$from != uses$to & !points_down %in% TRUE, ]
  sprintf("%s uses %s, but %s is not below %s", wrong$file, wrong$thing, wrong$to, wrong$from)
}

# A file's family is the first word of its name. The rest are the package's own, on top.
family_of <- function(files) {
  words <- sub("[-.].*", "", basename(files))
  ifelse(is.na(level_of(words, r_layers)), "package", words)
}

r_uses <- function(files = list.files("R", full.names = TRUE)) {
  code <- lapply(files, \(file) as.list(parse(file, keep.source = FALSE)))
  defined <- lapply(code, function(lines) {
    assigns <- Filter(\(line) is.call(line) && identical(line[[1L]], quote(`<-`)), lines)
    vapply(assigns, \(line) deparse(line[[2L]]), "")
  })
  homes <- stats::setNames(rep(family_of(files), lengths(defined)), unlist(defined))
  homes <- homes[names(homes) != "object_methods"] # what saved objects call: see R/stable-entry.R
  do.call(rbind, Map(files, code, f = function(file, lines) {
    used <- unlist(lapply(lines, \(line) codetools::findGlobals(as.function(list(line)))))
    thing <- intersect(used, names(homes))
    if (length(thing) > 0L) data.frame(file, thing, from = family_of(file), to = homes[thing])
  }))
}

c_uses <- function(files = list.files("src", "[.][ch]$", recursive = TRUE)) {
  do.call(rbind, lapply(files[!startsWith(files, "generated/")], function(file) {
    lines <- grep("^#include \"", readLines(file.path("src", file)), value = TRUE)
    thing <- grep("^generated/", sub(".*\"(.*)\".*", "\\1", lines), value = TRUE, invert = TRUE)
    folder_of <- \(path) sub("[/.].*", "", path)
    if (length(thing) > 0L) data.frame(file, thing, from = folder_of(file), to = folder_of(thing))
  }))
}

problems <- c(wrong_uses(r_uses(), r_layers), wrong_uses(c_uses(), c_layers))
writeLines(problems)
quit(status = as.integer(length(problems) > 0L))
