# lintr on every R file, codetools on the installed package, and the site's index.
files <- system2("git", c("ls-files", shQuote("*.R")), stdout = TRUE)
lint <- lintr::lint # loaded here, since its print method is needed here
lints <- Filter(length, parallel::mclapply(files, lint, mc.cores = parallel::detectCores()))
for (found in lints) print(found)

problems <- character()
codetools::checkUsageEnv(
  asNamespace("ggmlR"),
  report = function(problem) problems <<- c(problems, problem),
  suppressLocalUnused = TRUE, # closures and the engine read a frame's variables
  skipWith = TRUE
)

# Of two definitions of one name, the later would win in silence.
assigned <- function(code) if (identical(code[[1L]], quote(`<-`))) deparse(code[[2L]])
code <- unlist(lapply(list.files("R", full.names = TRUE), \(file) as.list(parse(file))))
names <- unlist(lapply(Filter(is.call, code), assigned))
problems <- c(problems, sprintf("%s is defined twice\n", names[duplicated(names)]))

cat(problems, sep = "")
pkgdown::check_pkgdown() # every help page is in the reference index
quit(status = as.integer(length(lints) + length(problems) > 0L))
