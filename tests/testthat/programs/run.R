# Runs seeded programs in every way that the package has, and compares them with the reference.
# Source this file with `chdir = TRUE`.

# The reference cannot see the package.
plain <- new.env(parent = baseenv())
for (file in c("bounds.R", "tape.R", "generate.R", "graphs.R")) {
  for (code in parse(file, keep.source = FALSE)) eval(compiler::compile(code, plain), plain)
}
reference <- new.env(parent = plain)
sys.source("reference.R", reference, keep.source = FALSE)

is_graph_seed <- function(seed) seed %% 10L == 0L

random_program <- function(seed) {
  set.seed(seed, "Mersenne-Twister", "Inversion", "Rejection")
  if (is_graph_seed(seed)) plain$draw_graph_program() else plain$draw_tensor_program()
}

cpu_settings <- utils::getFromNamespace("cpu_settings", "ggmlR")

# A GPU runs the `gpu_share` of the programs, and captures the `captured_share` of all: each of
# those costs several pipelines.
ways_to_run <- function(gpu_share, captured_share) {
  ways <- expand.grid(
    way = c("eager", "captured", "ggml graph"), precision = c("f64", "f32"),
    device = cpu_settings()$available, share = 1, stringsAsFactors = FALSE
  )
  ways <- ways[ways$way != "ggml graph" | ways$precision == "f32", ]
  if (gpu_share > 0) {
    share <- c(gpu_share, gpu_share, captured_share, captured_share)
    way <- c("eager", "graph mode", "captured", "ggml graph")
    ways <- rbind(ways, data.frame(way, precision = "f32", device = "gpu", share))
  }
  ways
}

# In place of ag_capture().
uncaptured <- function(fn, params) {
  function(...) lapply(do.call(fn, lapply(list(...), ag_tensor)), as.matrix)
}

# What graphs.R adds to the interface.
graph_functions <- list(
  filled_tensor = function(ctx, values) {
    tensor <- ggml_new_tensor(ctx, GGML_TYPE_F32, 3L, dim(values))
    ggml_set_f32(tensor, c(values))
    tensor
  },
  computed = function(ctx, nodes, outputs) {
    graph <- ggml_build_forward_expand(ctx, nodes[[1L]])
    for (node in nodes[-1L]) ggml_graph_expand(graph, node)
    backend <- ggml_backend_init_by_name(if (ag_default_device() == "gpu") "Vulkan0" else "CPU")
    ggml_backend_sched_graph_compute(ggml_backend_sched_new(list(backend)), graph)
    lapply(outputs, ggml_get_f32)
  }
)

use_way <- function(way) {
  if (way$device == "gpu") {
    ag_device("gpu")
  } else {
    ag_device("cpu", fast = way$precision == "f32")
    cpu_settings(instruction_set = way$device)
  }
  ag_graph_mode(way$way == "graph mode")
}

package_results <- function(program, way) {
  use_way(way)
  variables <- c(program["data"], graph_functions)
  if (way$way != "captured") variables$ag_capture <- uncaptured
  lapply(eval(program$code, variables, asNamespace("ggmlR")), as.matrix)
}

reference_results <- function(program, precision) {
  list2env(plain$precisions[[precision]], plain$precision)
  lapply(suppressWarnings(eval(program$code, program["data"], reference)), plain$value_of)
}

# NULL, or the first difference in words.
difference <- function(actual, expected) {
  for (name in names(expected)) {
    x <- expected[[name]]
    if (!identical(dim(actual[[name]]), dim(x$v))) {
      return(sprintf("%s has the sizes %s", name, toString(dim(actual[[name]]))))
    }
    at <- match(FALSE, plain$is_within(actual[[name]], x))
    if (!is.na(at)) {
      values <- c(actual[[name]][at], x$v[at], x$e[at])
      return(do.call(sprintf, c(list("%s[%d] is %.17g, not %.17g within %.2g", name, at), values)))
    }
  }
}

# Of the elements, how many there are and how many the reference fixes to three digits or more.
count_elements <- function(expected) {
  v <- unlist(lapply(expected, `[[`, "v"), use.names = FALSE)
  e <- unlist(lapply(expected, `[[`, "e"), use.names = FALSE)
  c(length(e), sum(e == 0 | e <= 1e-3 * pmax(abs(v), 0.01) & e < Inf, na.rm = TRUE))
}

failure_report <- function(seed, program, problems) {
  paste(collapse = "\n", c(
    sprintf("# Seed %d, %s", seed, problems), sprintf("data <- random_program(%d)$data", seed),
    unlist(lapply(as.list(program$code)[-1L], deparse, width.cutoff = 100L))
  ))
}

# Gives `counts`, a matrix with a row for each of the `ways`, and a report for each of `failures`.
run_programs <- function(seeds, ways) {
  jit <- compiler::enableJIT(0L) # compiling a program takes far longer than running it
  before <- list(way = "eager", precision = "f64", device = cpu_settings()$instruction_set)
  on.exit({
    compiler::enableJIT(jit)
    use_way(before)
  })
  labels <- paste(ways$device, ways$precision, ways$way)
  columns <- c("programs", "failed", "elements", "tight")
  counts <- matrix(0, nrow(ways), 4L, dimnames = list(labels, columns))
  rows <- lapply(seq_along(labels), \(i) as.list(ways[i, ]))
  failures <- character()
  for (seed in seeds) {
    program <- random_program(seed)
    expected <- sapply(c("f32", "f64"), reference_results, program = program, simplify = FALSE)
    elements <- lapply(expected, count_elements)
    problems <- NULL
    for (i in which(stats::runif(1L) < ways$share & (ways$way == "ggml graph") == is_graph_seed(seed))) {
      way <- rows[[i]]
      problem <- tryCatch(
        difference(package_results(program, way), expected[[way$precision]]),
        error = conditionMessage
      )
      counts[i, ] <- counts[i, ] + c(1, length(problem), elements[[way$precision]])
      problems <- c(problems, sprintf("%s: %s", labels[i], problem))
    }
    if (length(problems) > 0L) failures <- c(failures, failure_report(seed, program, problems))
  }
  list(counts = counts, failures = failures)
}
