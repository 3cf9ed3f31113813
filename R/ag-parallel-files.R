# The checkpoint of dp_train(). docs/formats.md has its fields.

run_format <- "ggmlR.dp_checkpoint"

save_run <- function(path, job, crew, optimizer, history) {
  saved <- list(
    format = run_format,
    version = 1L,
    iteration = length(history),
    replicas = as.integer(job$replicas),
    items = length(job$data),
    loss_history = history,
    parameters = lapply(writable(crew$first$params), as.matrix),
    statistics = unname(crew$ask("team_statistics")),
    optimizer = optimizer$state(),
    first_random_state = job$first_random_state,
    random_state = random_state()
  )
  check_savable(c(saved$parameters, unlist(saved$optimizer$slots, recursive = FALSE)))
  save_atomically(saved, path)
}

# NULL unless it is to `resume`.
run_to_resume <- function(checkpoint, resume, replicas, items, iterations) {
  check(is_flag(resume), resume, "TRUE or FALSE")
  is_named <- is_one_string(checkpoint) && nzchar(checkpoint)
  check(is_named || (is.null(checkpoint) && !resume), checkpoint, "a single file name")
  if (!resume) {
    if (is_named && file.exists(checkpoint)) {
      stop_argument("checkpoint %s exists: remove it, or set resume = TRUE", quoted(checkpoint))
    }
    return(NULL)
  }
  saved <- read_run(checkpoint)
  as_saved <- \(count) sprintf("%d, as in the checkpoint", count)
  replicas <- replicas %||% saved$replicas
  check(replicas == saved$replicas, replicas, as_saved(saved$replicas), "n_gpu")
  check(items == saved$items, items, as_saved(saved$items), "the length of data")
  is_ahead <- iterations >= saved$iteration
  check(is_ahead, iterations, paste("at least", as_saved(saved$iteration)), "n_iter")
  saved
}

read_run <- function(path) {
  saved <- read_saved(path)
  refuse <- \(why) stop_engine(sprintf("cannot resume from %s: %s", quoted(path), why), "file")
  if (!is.list(saved) || !identical(saved[["format"]], run_format)) {
    refuse("it is not a checkpoint of dp_train()")
  }
  check_not_newer(saved[["version"]], 1, "checkpoint")
  is_state <- \(x) is.integer(x) && length(x) > 1L
  tests <- list(
    version = is_count, iteration = is_count, replicas = is_count, items = is_count,
    loss_history = \(x) is.double(x) && length(x) == saved$iteration,
    statistics = \(x) is.list(x) && length(x) == saved$replicas,
    parameters = is.list, optimizer = is.list,
    first_random_state = is_state, random_state = is_state
  )
  for (name in names(tests)) {
    if (!tests[[name]](saved[[name]])) refuse(sprintf("its %s is damaged", name))
  }
  saved
}

restore_run <- function(saved, first, optimizer) {
  with_place(first$place, {
    ag_load_state_dict(list(parameters = \() writable(first$params)), saved["parameters"])
    optimizer$load_state(saved$optimizer)
  })
  set_random_state(saved$random_state)
}
