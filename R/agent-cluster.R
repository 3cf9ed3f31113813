# Training on a cluster: see local_trainer().

cluster_trainer <- function(agent, cluster) {
  shares_members <- agent$members > 1
  if (!shares_members && (agent$env$is_compiled || agent$env$is_single ||
    is.null(agent$env$example))) {
    stop_argument(
      "cluster needs several members, or an environment of plain data that is stepped in R"
    )
  }
  workers <- new_workers(cluster)
  is_started <- FALSE
  on.exit(if (!is_started) dismiss_workers(workers))
  count <- if (shares_members) agent$members else agent$settings$envs
  shares <- lapply(
    seq_along(cluster), \(i) which(ceiling(seq_len(count) * length(cluster) / count) == i)
  )
  trainer <- (if (shares_members) trainer_by_members else trainer_by_instances)(
    agent, workers, shares
  )
  is_started <- TRUE
  utils::modifyList(trainer, list(close = \() dismiss_workers(workers)))
}

new_seeds <- function(shares) sample.int(.Machine$integer.max, length(shares))

trainer_by_members <- function(agent, workers, shares) {
  start_workers(workers, "take_members",
    Map(shares, new_seeds(shares), f = function(members, seed) {
    list(if (length(members) > 0L) packed_agent(with_members(agent, members)), members, seed)
  }))
  ask <- \(...) Filter(Negate(is.null), ask_workers(workers, "ask_trainer", ...))
  list(
    round_steps = ask("round_steps")[[1L]], device = paste(ask("device")[[1L]], "of each worker"),
    run = \(...) do.call(Map, c(cbind, ask("run", ...))), done = \() list(),
    snapshot = \() joined_snapshots(ask("snapshot")), restore = \(snapshot) ask("restore", snapshot)
  )
}

take_members <- function(packed, members, seed) {
  kept <- list2env(list(members = members, seed = seed_state(seed)))
  if (!is.null(packed)) {
    kept$trainer <- with_own_seed(kept, local_trainer(unpacked_agent(packed)))
  }
  kept
}

with_own_seed <- function(kept, expr) {
  with_random_state(kept$seed, {
    force(expr)
    kept$seed <- random_state()
    expr
  })
}

ask_trainer <- function(kept, name, ...) {
  trainer <- kept$trainer
  if (is.null(trainer)) {
    return(NULL)
  }
  switch(name,
    run = with_own_seed(kept, trainer$run(..1, ..2, ..3[kept$members])),
    restore = trainer$restore(lapply(..1, \(x) x[, , kept$members, drop = FALSE])),
    snapshot = trainer$snapshot(),
    trainer[[name]]
  )
}

trainer_by_instances <- function(agent, workers, shares) {
  packed <- packed_agent(replace(agent, "state", list(NULL)))
  start_workers(workers, "take_instances", Map(list, list(packed), shares, new_seeds(shares)))
  outcomes <- function(states, actions) {
    do.call(
      Map, c(c, Filter(Negate(is.null), ask_workers(workers, "step_instances", states, actions)))
    )
  }
  local_trainer(agent, on_agent_device(new_machine(agent, outcomes)))
}

take_instances <- function(packed, instances, seed) {
  list2env(list(env = unpacked_agent(packed)$env, instances = instances, seed = seed_state(seed)))
}

step_instances <- function(kept, states, actions) {
  own <- kept$instances
  if (length(own) > 0L) with_own_seed(kept, outcomes_in_r(kept$env, states[own], actions[own]))
}
