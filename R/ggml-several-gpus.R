#' Share work between several GPUs
#'
#' These spread one product, or one forward pass, over GPUs. Each device is given its share and
#' started before any is waited for, so the shares are computed at the same time. A device's number
#' may repeat, so all of this also runs on one GPU.
#'
#' | function | what each device gets |
#' |---|---|
#' | `ggml_vulkan_split_mul_mat()` | some rows of `W` |
#' | `ggml_tp_dp_forward()` | some rows of `W`, and its replica's rows of `X` |
#' | `ggml_pp_forward()` | a stage of a network, which is made ready while the one before computes |
#' | `ggml_pp_dp_forward()` | a stage, and its replica's rows of `x` |
#'
#' Replicas get consecutive, near-equal runs of the samples. The rows of `W` are shared as
#' `ggml_vulkan_split_row_ranges()` says, in multiples of 512; if that would leave a device idle,
#' in single rows. Arithmetic is in single precision. Weights are uploaded in every call, and
#' results pass through the host's memory.
#'
#' **No two real cards have been measured.** Placement and overlap are tested on two software
#' devices, which says nothing of speed.
#'
#' @param W,X Numeric matrices `[N, K]` and `[M, K]`.
#' @param n_devices How many GPUs to use, from the first.
#' @param device_ids Their numbers, counted from 0, in place of `n_devices`.
#' @param weights Each device's relative share of the rows; `NULL` for equal shares.
#' @param transport Accepted for compatibility: data always moves as for `"host-staging"`.
#' @param replicas A list with a vector of device numbers for each replica.
#' @param stages A list of stages. Each is a list of `device`, `in_shape` (one or two sizes) and
#'   `build`, a `function(ctx, input)`. That gives the stage's output tensor, or a list of it as
#'   `output` and of `set_weights`, a function that is called once the tensors have storage.
#' @param x The first stage's input, first axis fastest; for `ggml_pp_dp_forward()`, a matrix
#'   `[M, K]` with a row for each sample.
#' @param out_shape,out_ncol The sizes of the last stage's output, or its size for one sample.
#' @param make_stages A `function(devices, m_shard)` that gives the stages of one replica, whose
#'   input is `[K, m_shard]`.
#' @param mem_per_stage The size of each stage's context: see [ggml_init()].
#' @param nrows The number of rows to share.
#' @return The first two give `X %*% t(W)`; that of `ggml_vulkan_split_mul_mat()` has the attribute
#'   `"report"`, which says where each row went. `ggml_pp_forward()` gives a vector, and
#'   `ggml_pp_dp_forward()` a matrix `[M, out_ncol]`. `ggml_vulkan_split_row_ranges()` gives a list
#'   of `row_low` and `row_high`, which count from 0 and exclude the upper end.
#' @seealso [dp_train()], to train on several processes.
#' @examples
#' ggml_vulkan_split_row_ranges(4096, 2, weights = c(3, 1))
#' if (ggml_vulkan_device_count() > 0) {
#'   last <- ggml_vulkan_device_count() - 1
#'   print(ggml_vulkan_split_mul_mat(diag(4), matrix(1:8, 2), device_ids = c(0, last)))
#'
#'   stage <- function(device, op) list(device = device, in_shape = 3, build = op)
#'   ggml_pp_forward(list(stage(0, ggml_relu), stage(last, ggml_sqr)), c(-1, 2, 3), out_shape = 3)
#' }
#' @export
ggml_vulkan_split_mul_mat <- function(W, X, n_devices = ggml_vulkan_device_count(), weights = NULL,
                                      device_ids = NULL,
                                      transport = c("host-staging", "opaque-fd", "device-group")) {
  one_of(transport, transports)
  if (is.null(device_ids)) {
    vulkan_place(0L)
    what <- sprintf("from 1 to %d, the number of GPUs", gpu_count())
    device_ids <- seq_len(as_codes(seq_len(gpu_count()), what, n_devices)) - 1L
  }
  places <- gpu_places_of(device_ids, "device_ids")
  product <- product_over_gpus(W, X, list(places), weights)
  rows <- weight_rows(ncol(product), length(places), weights)
  lines <- sprintf("%s: %d rows of W", place_name(places), lengths(rows))
  structure(product, report = paste(lines, collapse = "\n"))
}

transports <- eval(formals(ggml_vulkan_split_mul_mat)$transport)

#' @rdname ggml_vulkan_split_mul_mat
#' @export
ggml_tp_dp_forward <- function(W, X, replicas, weights = NULL,
                               transport = c("host-staging", "opaque-fd", "device-group")) {
  one_of(transport, transports)
  product_over_gpus(W, X, replica_places(replicas), weights)
}

product_over_gpus <- function(w, x, replicas, weights) {
  w <- as_plain_matrix(w, "W")
  x <- as_plain_matrix(x, "X")
  if (ncol(w) != ncol(x)) {
    text <- "W and X must have the same input dimension, their columns, but are %s and %s"
    stop_shape(text, shape_text(w), shape_text(x))
  }
  start_replica <- function(places, samples) {
    Map(places, weight_rows(nrow(w), length(places), weights), f = function(place, rows) {
      if (min(length(samples), length(rows), ncol(w)) > 0L) {
        list(samples = samples, rows = rows, value = started_on(place, ag_matmul(
          ag_tensor(x[samples, , drop = FALSE]), t(ag_tensor(w[rows, , drop = FALSE]))
        )))
      }
    })
  }
  shares <- Map(start_replica, replicas, equal_runs(nrow(x), length(replicas)))
  product <- matrix(0, nrow(x), nrow(w))
  for (share in Filter(length, do.call(c, shares))) {
    product[share$samples, share$rows] <- as.matrix(share$value)
  }
  product
}

# Gives the tensors that `expr` makes on that GPU, which has begun to compute them as one plan.
# Nothing waits for it until one is read.
started_on <- function(place, expr) {
  if (is_recording()) stop_engine("several GPUs work outside the graph being recorded", "capture")
  ag_local_mode(graph = TRUE, matmul_precision = "f32")
  value <- with_place(place, with_no_grad(expr))
  .Call(ffi_submit, place)
  value
}

# ---- Pipelines ----

#' @rdname ggml_vulkan_split_mul_mat
#' @export
ggml_pp_forward <- function(stages, x, out_shape, mem_per_stage = 16L * 1024L * 1024L) {
  check(are_counts(out_shape, 1:5), out_shape, "1 to 5 positive whole numbers")
  stages <- checked_stages(stages, "stages")
  input <- as_plain_matrix(if (is.array(x)) c(x) else x, "x")
  output <- run_pipelines(list(stages), list(input), mem_per_stage)[[1L]]
  check_output_length(output, prod(out_shape), "out_shape")
}

#' @rdname ggml_vulkan_split_mul_mat
#' @export
ggml_pp_dp_forward <- function(make_stages, x, replicas, out_ncol,
                               mem_per_stage = 16L * 1024L * 1024L) {
  check(is.function(make_stages), make_stages, "a function")
  replicas <- replica_places(replicas)
  out_ncol <- as_size(out_ncol)
  x <- as_plain_matrix(x, "x")
  runs <- Filter(length, equal_runs(nrow(x), length(replicas)))
  pipelines <- Map(replicas[seq_along(runs)], lengths(runs), f = function(places, count) {
    checked_stages(make_stages(places, count), "the result of make_stages")
  })
  inputs <- lapply(runs, \(samples) t(x[samples, , drop = FALSE]))
  outputs <- run_pipelines(pipelines, inputs, mem_per_stage)
  outputs <- Map(check_output_length, outputs, as.double(out_ncol) * lengths(runs), "out_ncol")
  matrix(as.double(unlist(outputs)), nrow(x), out_ncol, byrow = TRUE)
}

check_output_length <- function(output, count, name) {
  if (length(output) != count) {
    stop_shape("the last stage gives %.0f values, but %s needs %.0f", length(output), name, count)
  }
  output
}

checked_stages <- function(stages, name) {
  check(is_plain_list(stages) && length(stages) > 0L, stages, "a non-empty list of stages", name)
  Map(stages, seq_along(stages), f = function(stage, number) {
    part <- \(field) sprintf("%s of stage %d in %s", field, number, name)
    check(is.list(stage), stage, "a list of device, in_shape and build", part("all"))
    check(are_counts(stage$in_shape, 1:2), stage$in_shape, "1 or 2 sizes", part("in_shape"))
    check(is.function(stage$build), stage$build, "a function", part("build"))
    check(length(stage$device) == 1L, stage$device, "one number", part("device"))
    list(
      place = gpu_places_of(stage$device, part("device")), sizes = stage$in_shape,
      build = stage$build, number = number
    )
  })
}

# Each pipeline's stage is started before any pipeline's next, so the pipelines run side by side.
run_pipelines <- function(pipelines, inputs, mem_per_stage) {
  check(is_positive(mem_per_stage), mem_per_stage, "a positive number")
  readers <- lapply(inputs, \(input) \() input)
  for (number in seq_len(max(0L, lengths(pipelines)))) {
    for (i in which(lengths(pipelines) >= number)) {
      readers[[i]] <- start_stage(pipelines[[i]][[number]], readers[[i]], mem_per_stage)
    }
  }
  lapply(readers, \(read) read())
}

# Gives a function that waits for the stage's output. `read_input` is that of the stage before.
start_stage <- function(stage, read_input, mem_size) {
  ctx <- ggml_init(mem_size, no_alloc = TRUE)
  on.exit(ggml_free(ctx))
  input <- new_leaf(ctx, GGML_TYPE_F32, as.double(stage$sizes))
  built <- stage$build(ctx, input)
  if (!is.list(built)) built <- list(output = built)
  output <- built[["output"]]
  name <- sprintf("the output that build gives in stage %d", stage$number)
  root <- check_alive(object_of_kind(output, "tensor", name))
  for (leaf in leaves_in(nodes_of(object_in(ctx, "context")))) give_storage(leaf, stage$place)
  set_weights <- built[["set_weights"]] %||% \() NULL
  check(is.function(set_weights), set_weights, "a function")
  set_weights()

  values <- read_input()
  if (length(values) != prod(stage$sizes)) {
    stop_shape(
      "in_shape of stage %d holds %.0f values, but %s has %.0f", stage$number, prod(stage$sizes),
      if (stage$number == 1L) "x" else "the output before it", length(values)
    )
  }
  write_data(node_in(input), values)
  nodes <- lapply(nodes_needed(list(root)), check_alive)
  bindings <- lapply(lapply(leaves_in(nodes), check_storage), binding_at, stage$place)
  copy_in(mirrors_in(bindings))
  run <- new_run(bindings)
  reader_of(started_on(stage$place, {
    run_nodes(nodes, run)
    list(value = reshaped(read_value(root, run), root$count), faults = run$faults)
  }))
}

reader_of <- function(started) {
  force(started)
  function() {
    check_faults(as.double(started$faults))
    as.double(started$value)
  }
}

# ---- Who gets what ----

gpu_places_of <- function(devices, name) {
  vulkan_place(0L)
  are_gpus <- are_counts(devices, 1:16, least = 0) && all(devices < gpu_count())
  check(are_gpus, devices, sprintf("1 to 16 device numbers from 0 to %d", gpu_count() - 1L), name)
  as.integer(devices)
}

replica_places <- function(replicas) {
  is_list <- is_plain_list(replicas) && length(replicas) > 0L
  check(is_list, replicas, "a non-empty list of device numbers")
  lapply(unname(replicas), gpu_places_of, "each of replicas")
}

runs_between <- function(ends) {
  Map(\(low, count) low + seq_len(count), ends[-length(ends)], diff(ends))
}

# The longer come first.
equal_runs <- function(count, parts) {
  runs_between(cumsum(c(0, count %/% parts + (seq_len(parts) <= count %% parts))))
}

# Where each share ends, after a 0. The inner ends are multiples of `unit`.
share_ends <- function(count, parts, weights, unit) {
  if (!is.null(weights)) {
    check(are_numbers(weights) && all(is.finite(weights)), weights, "finite numbers")
    if (length(weights) != parts) {
      text <- "weights length must be %d, one for each device, not %d"
      stop_argument(text, parts, length(weights))
    }
  }
  shares <- if (any(weights > 0)) pmax(as.double(weights), 0) / max(weights) else rep(1, parts)
  reached <- cumsum(shares) / sum(shares)
  inner <- floor(reached[-parts] * count / unit + 1e-9) * unit
  c(0, inner, count)
}

weight_rows <- function(count, parts, weights) {
  coarse <- share_ends(count, parts, weights, 512)
  fine <- share_ends(count, parts, weights, 1)
  runs_between(if (all((diff(coarse) > 0) == (diff(fine) > 0))) coarse else fine)
}

#' @rdname ggml_vulkan_split_mul_mat
#' @export
ggml_vulkan_split_row_ranges <- function(nrows, n_devices, weights = NULL) {
  check(is_count(n_devices), n_devices, ">= 1 and whole")
  if (n_devices > 16) stop_argument("n_devices, %.0f, exceeds the limit of 16", n_devices)
  ends <- share_ends(as_offsets(nrows), as.integer(n_devices), weights, 512)
  list(row_low = ends[-length(ends)], row_high = ends[-1L])
}
