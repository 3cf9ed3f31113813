# From an agent's data to tensors and programs, and back.

on_agent_device <- function(expr) {
  with_place(if (modes()$device == "cpu") "f32" else gpu_place(), expr)
}

# ---- Snapshots ----

# The tensors, buffers and optimizers in nested lists and layers, named by their paths.
saved_parts <- function(x, path = NULL) {
  if (is_tensor(x) || inherits(x, "ag_buffer") || is_optimizer(x)) {
    return(stats::setNames(list(x), path))
  }
  if (is_layer(x)) x <- c(named_parameters(x), buffers_of(x))
  if (!is.list(x) || length(x) == 0L) {
    return(list())
  }
  paths <- paste0(path, if (!is.null(path)) "/", parameter_labels(x))
  do.call(c, unname(Map(saved_parts, x, paths)))
}

for_all_members <- function(x, members) {
  sizes <- c(NROW(x), NCOL(x), members)
  if (identical(dim(x), as.integer(sizes))) x else array(x, sizes)
}

as_tensor_data <- function(x) if (dim(x)[3L] == 1L) matrix(x, nrow(x)) else x

# A ring of transitions is kept as far as it is filled.
snapshot_of <- function(parts, members) {
  parts <- parts[!grepl("/constants/", names(parts), fixed = TRUE)]
  filled <- as.double(parts[["learner/replay/shared/size"]] %||% 0)
  each <- function(part, path) {
    if (is_optimizer(part)) {
      state <- part$state()
      values <- c(list(array(state$t, c(1L, 1L, members))), state$slots$m, state$slots$v)
      return(stats::setNames(values, paste(path, seq_along(values))))
    }
    starts <- (seq_len(members) - 1) * ncol(part) / members
    value <- if (is_tensor(part)) {
      as.matrix(part)
    } else {
      read <- \(start) if (filled > 0) ag_buffer_read(part, start, filled)
      `dim<-`(as.double(unlist(lapply(starts, read))), c(nrow(part), filled, members))
    }
    stats::setNames(list(value), path)
  }
  lapply(do.call(c, unname(Map(each, parts, names(parts)))), for_all_members, members)
}

restore <- function(parts, snapshot) {
  for (path in names(parts)) {
    part <- parts[[path]]
    value <- snapshot[[path]]
    if (is_optimizer(part)) {
      restore_optimizer(part, snapshot[startsWith(names(snapshot), paste0(path, " "))])
    } else if (is.null(value)) {
      next
    } else if (is_tensor(part)) {
      part$data <- if (grepl("/shared/", path, fixed = TRUE)) {
        value[, , 1L]
      } else {
        as_tensor_data(value)
      }
    } else {
      for (i in seq_len(dim(value)[3L] * (ncol(value) > 0L))) {
        ag_buffer_write(
          part, matrix(value[, , i], nrow(part)), (i - 1) * ncol(part) / dim(value)[3L]
        )
      }
    }
  }
}

restore_optimizer <- function(optimizer, values) {
  if (length(values) == 0L) {
    return()
  }
  state <- optimizer$state()
  counts <- c(values[[1L]])
  state$t <- if (all(counts == counts[1L])) counts[1L] else counts
  moments <- lapply(unname(values[-1L]), as_tensor_data)
  state$slots$m[] <- moments[seq_along(state$slots$m)]
  state$slots$v[] <- moments[-seq_along(state$slots$m)]
  optimizer$load_state(state)
}

# ---- Policies ----

# What an algorithm needs to know: the settings, as numbers or as tensors, and the problem's sizes.
new_task <- function(agent, envs = agent$settings$envs) {
  env <- agent$env
  task <- list2env(agent$settings, parent = emptyenv())
  varying <- union(swept_settings(agent), intersect(scheduled_settings, names(task)))
  for (name in varying) {
    task[[name]] <- ag_tensor(
      member_array(setting_at(agent, name, agent$steps), 1, 1, agent$members)
    )
  }
  list2env(envir = task, list(
    members = agent$members, envs = envs, inputs = env$inputs, actions = env$actions,
    max_steps = env$max_steps,
    image = if (is_image(env)) dim(env$first_seen), has_legal = !is.null(env$legal),
    memory_rows = 2L * (agent$settings$memory %||% 0L), keeps_states = FALSE
  ))
  task$observations <- observation_scaler(task)
  task$rewards <- reward_scaler(task)
  task$varying <- mget(varying, task)
  task
}

# `at(seen, legal, memory)` gives the algorithm's policy for those observations.
new_policy <- function(agent, ...) {
  task <- new_task(agent, ...)
  algorithm <- algorithm_of(agent$algorithm)
  nets <- algorithm$networks(task)
  parts <- saved_parts(list(nets = nets, observations = task$observations, rewards = task$rewards))
  tensors <- unname(c(parts, task$varying))
  task$tensors <- \() tensors
  list(
    task = task, nets = nets, parts = parts,
    at = function(seen, legal, memory) {
      algorithm$policy(nets, task, task$observations$scaled(seen), legal, memory)
    }
  )
}

first_snapshot <- function(agent) {
  with_place("f32", snapshot_of(new_policy(with_members(agent, 1L))$parts, 1L))
}

# The agent's policy as it is now, for use and not for learning.
trained_policy <- function(agent, ...) {
  local_random_state()
  policy <- new_policy(agent, ...)
  restore(policy$parts, agent$state)
  for (layer in Filter(is_layer, list_leaves(policy$nets, \(x) is.list(x) && !is_layer(x)))) {
    ag_eval(layer)
  }
  policy
}

new_world <- function(env, task, ...) {
  if (env$is_compiled) compiled_world(env, task) else r_world(env, task, ...)
}

# ---- Training ----

# Training goes in *rounds*, each one call of a program if the environment is compiled. A round has
# the learner's `turns`, each of its `steps`. While it is `warming` up, it only plays at random.
new_machine <- function(agent, ...) {
  policy <- trained_policy(agent)
  for (layer in Filter(is_layer, list_leaves(policy$nets, \(x) is.list(x) && !is_layer(x)))) {
    ag_train(layer)
  }
  task <- policy$task
  algorithm <- algorithm_of(agent$algorithm)
  learner <- algorithm$learner(policy$nets, task)
  world <- new_world(agent$env, task, ...)
  parts <- c(policy$parts, saved_parts(list(learner = learner$parts, world = world$parts)))
  ledger <- new_ledger(task, world$state_rows)
  params <- unname(Filter(Negate(is_optimizer), c(parts, task$varying, ledger$tensors)))
  explore <- algorithm$explore %||% \(policy, task) list(action = policy$sample())

  new_round <- function(choose, after_turn, after_round, is_learning) {
    begin_round <- world$inside(\(nothing) ledger$begin_round(), params)
    after_turn <- if (!is.null(after_turn)) world$inside(after_turn, params)
    close_round <- world$inside(params = params, function(played) {
      task$rewards$update(played)
      losses <- if (!is.null(after_round)) after_round(played)
      task$observations$update(played$seen)
      ledger$end_round(c(played, losses), is_learning)
    })
    world$program(params = params, function() {
      begin_round(list())
      close_round(world$each(learner$turns, function() {
        played <- world$play(choose, learner$steps)
        c(played, if (!is.null(after_turn)) after_turn(played))
      }))
    })
  }
  rounds <- list(
    warming = new_round(
      \(seen, legal, memory) list(action = random_actions(task, legal)), learner$remember,
      after_round = NULL, is_learning = FALSE
    ),
    learning = new_round(after_turn = learner$after_turn, after_round = learner$after_round,
      is_learning = TRUE, function(...) {
      now <- policy$at(...)
      c(explore(now, task), memory_after = now$memory_after)
    })
  )
  list2env(list(
    task = task, parts = parts, world = world, rounds = rounds, ledger = ledger,
    warmup = learner$warmup,
    round_steps = learner$turns * learner$steps * task$envs,
    blank = snapshot_of(
      Filter(Negate(is_optimizer), parts[!names(parts) %in% names(policy$parts)]), agent$members
    )
  ))
}

load_machine <- function(machine, agent) {
  is_fresh <- agent$steps == 0
  restore(machine$parts, c(agent$state, if (is_fresh) machine$blank))
  if (is_fresh) lapply(Filter(is_optimizer, machine$parts), reset_optimizer)
  world <- machine$world
  if (is_fresh || agent$env$is_single) {
    world$start()
  } else if (is.environment(world$parts)) {
    kept <- agent$state[startsWith(names(agent$state), "in_r/")]
    for (path in names(kept)) world$parts[[basename(path)]] <- c(kept[[path]])
    if (!is.null(kept[["in_r/memory"]])) {
      dim(world$parts$memory) <- c(nrow(kept[["in_r/memory"]]), length(world$parts$age))
    }
    world$forget_view()
  }
}

machine_snapshot <- function(machine) {
  task <- machine$task
  in_r <- if (is.environment(machine$world$parts)) {
    Filter(Negate(is.null), as.list(machine$world$parts, sorted = TRUE))
  }
  in_r <- lapply(
    in_r, \(x) array(x, c(length(x) / task$envs / task$members, task$envs, task$members))
  )
  c(
    snapshot_of(machine$parts, task$members), stats::setNames(in_r, sprintf("in_r/%s", names(in_r)))
  )
}

# `starts` are the steps at which the rounds begin. Their sums are left in the ledger.
run_rounds_of <- function(machine, agent, starts, is_stopped) {
  each <- \(steps, name) rep_len(setting_at(agent, name, steps), agent$members)
  values_of <- \(name) matrix(vapply(starts, each, double(agent$members), name), agent$members)
  machine$ledger$open(length(starts), values_of, is_stopped)
  counts <- c(warming = sum(starts < machine$warmup), learning = sum(starts >= machine$warmup))
  for (kind in names(counts)[counts > 0]) {
    machine$world$again(machine$rounds[[kind]], counts[[kind]])
  }
  stop_at_fault(agent$env, machine$ledger$fault())
}

# ---- Keeping programs from call to call ----

# Compiled programs should outlive a fit, but not be saved with the agent. So they are kept under a
# tag that all copies of the agent share, and last for as long as one of those does.
new_tag <- function() new.env(parent = emptyenv())

built <- new.env(parent = emptyenv())

forget_built <- function(tag) rm(list = format.default(tag), envir = built)

# The value of `make()`, kept while the `signature` and the agent's settings stay the same.
built_for <- function(agent, what, signature, make) {
  key <- format.default(agent$tag) # its address
  if (is.null(built[[key]])) {
    built[[key]] <- list()
    reg.finalizer(agent$tag, forget_built)
  }
  signature <- list(
    signature, ag_device_name(), agent[c("algorithm", "env", "members", "settings")]
  )
  if (!identical(built[[key]][[what]]$signature, signature)) {
    built[[key]][[what]] <- list(
      signature = signature, value = make(replace(agent, "tag", list(NULL)))
    )
  }
  built[[key]][[what]]$value
}
