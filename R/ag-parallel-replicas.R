# The replicas of dp_train(). A team is those in one process, and a crew is all the teams. A crew's
# `ask(task, ...)` has each team do a task, and gives a result for each replica, in order. Its
# `first` is the model that the optimizer updates.

local_crew <- function(job) {
  numbers <- seq_len(job$replicas)
  gpus <- if (job$replicas > 1L) gpu_count() else 0L
  team <- new_team(job, numbers, if (gpus > 0L) (numbers - 1L) %% gpus else list(NULL))
  list(first = team$replicas[[1L]], ask = \(task, ...) get(task)(team, ...))
}

cluster_crew <- function(job, workers) {
  first <- new_replica(1L, NULL, job)
  ranks <- seq_along(workers$nodes)
  owners <- factor(rep_len(ranks, job$replicas), ranks)
  shares <- split(seq_len(job$replicas), owners)
  start_workers(workers, "worker_team", lapply(ranks, function(rank) {
    list(job_for(shares[[rank]], job), shares[[rank]], rank, modes())
  }))
  in_order <- order(unlist(shares))
  list(first = first, ask = \(task, ...) do.call(c, ask_workers(workers, task, ...))[in_order])
}

item_number <- function(replica, iteration, job) {
  ((iteration - 1) * job$replicas + replica - 1) %% length(job$data) + 1
}

# Without the items that these replicas will never take.
job_for <- function(numbers, job) {
  taken <- outer(numbers, seq_along(job$data), item_number, job)
  job$data[!seq_along(job$data) %in% taken] <- list(NULL)
  job
}

# `session` is the modes() of the process that called dp_train().
worker_team <- function(job, numbers, rank, session) {
  attach_package()
  gpus <- if ("gpu" %in% c(session$device, ag_default_device())) gpu_count() else 0L
  place <- if (gpus > 0L) (rank - 1L) %% gpus else cpu_place(session$fast)
  job$precision <- precisions[1L + session$precise]
  with_random_state(job$first_random_state, new_team(job, numbers, place))
}

new_team <- function(job, numbers, places) {
  list(job = job, replicas = if (length(numbers) > 0L) Map(new_replica, numbers, places, list(job)))
}

# Each is made from the same random state, so that even what is not a parameter is the same.
new_replica <- function(number, place, job) {
  set_random_state(job$first_random_state)
  model <- as_replica(place, job, job$make_model())
  params <- named_parameters(model)
  weights <- Filter(\(parameter) parameter$requires_grad, params)
  list(number = number, place = place, model = model, params = params, weights = weights)
}

# As with_place(), but in the user's dtype.
as_replica <- function(place, job, expr) {
  with_place(place, {
    ag_dtype(job$dtype)
    expr
  })
}

writable <- function(params) Filter(\(parameter) !startsWith(parameter$dtype, "q"), params)

statistics_of <- function(replica) lapply(buffers_of(replica$model), as.matrix)

set_statistics <- function(replica, values) {
  buffers <- buffers_of(replica$model)
  values <- matched_values(buffers, as.list(values), strict = FALSE)
  write_together(buffers[names(values)], values)
}

# A local crew's first replica is the source itself.
copy_weights <- function(replica, targets, sources) {
  if (!identical(targets, sources)) with_place(replica$place, ag_hard_update(targets, sources))
}

# ---- Tasks ----

load_team <- function(team, params, statistics) {
  lapply(team$replicas, function(replica) {
    copy_weights(replica, writable(replica$params), params)
    set_statistics(replica, statistics[[replica$number]])
    NULL
  })
}

team_statistics <- function(team) lapply(team$replicas, statistics_of)

# The loss of each replica's item, and the gradient of each weight or NULL. They are still on their
# devices, so every GPU has its work before any is waited for.
team_passes <- function(team, weights, iteration, seeds) {
  job <- team$job
  if (!is.null(job$precision)) ag_local_mode(matmul_precision = job$precision)
  for (replica in team$replicas) copy_weights(replica, replica$weights, weights)
  # The state brings the session's kind of generator with it.
  with_random_state(job$first_random_state, lapply(team$replicas, function(replica) {
    set.seed(seeds[replica$number])
    item <- job$data[[item_number(replica$number, iteration, job)]]
    as_replica(replica$place, job, with_own_tape({
      loss <- with_grad_tape(job$loss_of(replica$model, item))
      grads <- muffled("diverged", backward(loss)) # the session that sums them reports it
      list(loss = loss, gradients = .Call(ffi_gradient_tensors, replica$weights, grads))
    }))
  }))
}
