# lintr on every R file, and codetools on the installed package.
files <- system2("git", c("ls-files", shQuote("*.R")), stdout = TRUE)
lints <- Filter(length, lapply(files, lintr::lint))
for (found in lints) print(found)

problems <- character()
codetools::checkUsageEnv(
  asNamespace("ggmlR"),
  report = function(problem) problems <<- c(problems, problem),
  suppressLocalUnused = TRUE, # closures and the engine read a frame's variables
  skipWith = TRUE
)
cat(problems, sep = "")
quit(status = as.integer(length(lints) + length(problems) > 0L))
