# Translates shaders to Metal as MoltenVK does, with SPIRV-Cross, and checks that each keeps exactly
# its barriers. It takes the compiled shaders, and those that the installed package generates for
# the loops of its tests. It needs the driver of tests/driver, which writes those to files.
folder <- tempfile()
dir.create(folder)

# Metal has neither doubles nor these matrix units, so those two shaders never reach it.
compiled <- Sys.glob("src/vulkan/compiled/*.inc")
compiled <- grep("op_codes|product_f(16|64)", compiled, invert = TRUE, value = TRUE)
for (path in compiled) {
  words <- as.double(unlist(strsplit(grep("^[0-9]", readLines(path), value = TRUE), ",")))
  bytes <- outer(256^(0:3), words, \(unit, word) word %/% unit %% 256)
  writeBin(as.raw(bytes), file.path(folder, sub("inc$", "spv", basename(path))))
}

Sys.setenv(GGMLR_DRIVER_SHADERS = folder)
library(ggmlR)
testthat::test_file(
  "tests/testthat/test-gpu-groups.R", "check",
  package = "ggmlR", load_package = "installed", stop_on_failure = TRUE
)
modules <- Sys.glob(file.path(folder, "*.spv"))
modules <- modules[!duplicated(tools::md5sum(modules))]
stopifnot(length(modules) > length(compiled))

run <- function(program, ...) {
  lines <- system2(program, c(...), stdout = TRUE)
  if (!is.null(attr(lines, "status"))) stop(program, " failed on ", toString(c(...)))
  lines
}

for (module in modules) {
  # Functions that are never called are not translated.
  run("spirv-opt", "--eliminate-dead-functions", module, "-o", module)
  code <- run("spirv-dis", module)
  # Metal 3.0 is the first with buffer device addresses.
  metal <- run("spirv-cross", "--msl", "--msl-version", "30000", module)
  wanted <- grep("OpControlBarrier", code, value = TRUE)
  barriers <- grep("threadgroup_barrier", metal, value = TRUE)
  for_buffers <- bitwAnd(as.integer(sub(".*%uint_", "", wanted)), 0x40) > 0L
  is_kept <- length(barriers) == length(wanted) && all(grepl("mem_threadgroup", barriers)) &&
    sum(grepl("mem_device", barriers)) == sum(for_buffers)
  if (!is_kept) stop(basename(module), " has other barriers in Metal:\n", toString(barriers))
}
cat(length(modules), "shaders keep their barriers in Metal\n")
