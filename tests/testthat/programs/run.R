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

# Each has the `share` of the programs that it runs. A GPU needs several pipelines to capture one.
ways_to_run <- function(gpu_share, captured_share, cpu_share = 1) {
  # In double precision a captured function is only called afresh, so a few programs do.
  cpu <- data.frame(
    way = c("eager", "captured", "eager", "captured", "ggml graph"),
    precision = c("f64", "f64", "f32", "f32", "f32"), share = cpu_share * c(1, 0.1, 1, 1, 1)
  )
  gpu <- data.frame(
    way = c("eager", "graph mode", "captured", "ggml graph"), precision = "f32",
    share = rep(c(gpu_share, captured_share), each = 2L), device = "gpu"
  )
  ways <- rbind(merge(cpu, data.frame(device = cpu_settings()$available)), gpu)
  ways[ways$share > 0, ]
}

# In place of ag_capture().
uncaptured <- function(fn, params) {
  function(...) lapply(do.call(fn, lapply(list(...), ag_tensor)), as.matrix)
}

# Programs find these before the package's.
extra_functions <- list(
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
  variables <- c(program["data"], extra_functions)
  if (way$way != "captured") variables$ag_capture <- uncaptured
  # A random program may well diverge, or do nothing.
  suppressWarnings(classes = "ggmlR_warning", {
    lapply(eval(program$code, variables, asNamespace("ggmlR")), as.matrix)
  })
}

reference_results <- function(precision, program) {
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

# How many elements there are, and how many the reference fixes to three digits, or within 1e-5.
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

# Gives how many programs were `done` within the `seconds`, their `counts` for each of the `ways`,
# and a report for each of the `failures`.
run_programs <- function(seeds, ways, seconds = Inf) {
  deadline <- proc.time()[["elapsed"]] + seconds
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
  done <- 0L
  for (seed in seeds) {
    if (proc.time()[["elapsed"]] > deadline) break
    program <- random_program(seed)
    fits <- (ways$way == "ggml graph") == is_graph_seed(seed)
    chosen <- which(fits & stats::runif(1L) < ways$share)
    expected <- withCallingHandlers(
      Map(reference_results, unique(ways$precision[chosen]), list(program)),
      error = \(error) message(failure_report(seed, program, "the reference fails"))
    )
    elements <- lapply(expected, count_elements)
    problems <- NULL
    for (i in chosen) {
      way <- rows[[i]]
      problem <- tryCatch(
        difference(package_results(program, way), expected[[way$precision]]),
        error = conditionMessage
      )
      counts[i, ] <- counts[i, ] + c(1, length(problem), elements[[way$precision]])
      problems <- c(problems, sprintf("%s: %s", labels[i], problem))
    }
    if (length(problems) > 0L) failures <- c(failures, failure_report(seed, program, problems))
    done <- done + (length(chosen) > 0L)
  }
  list(done = done, counts = counts, failures = failures)
}
