#' Train an agent
#'
#' `fit()` gives a trained agent, and leaves its argument as it was. Fitting that agent again goes
#' on from there, without compiling again. Two fits give the same agent as one longer fit, even with
#' [ggml_save_model()] and [ggml_load_model()] between them. An interrupt ends a fit and keeps what
#' was learned.
#'
#' @section Callbacks:
#' A fit is divided into at most 100 parts, its *epochs*. A callback is a function of `epoch`,
#' `logs` and `state` that is called after each epoch. The callbacks of
#' [ggml_callback_early_stopping()] work too. `logs` has the `steps` so far and the recent `return`,
#' as a mean over the members. `state$model()` gives the agent so far, and `state$stop <- TRUE` ends
#' the fit. To keep the best weights, use `ggml_callback_early_stopping("return", 100, mode = "max",
#' restore_best_weights = TRUE)`.
#'
#' @param object An agent, as from [agent_ppo()].
#' @param steps How many more steps of the environment each member takes. It is rounded up to a
#'   whole update of PPO, or to about 200 steps for the others.
#' @param verbose Whether to show progress.
#' @param callbacks A callback or a list of them.
#' @param cluster Workers from [parallel::makeCluster()] or `mirai::make_cluster()`. The members of
#'   a population are divided among them. For a single agent whose environment is stepped in R, the
#'   instances are. Their random numbers differ from those of a single process.
#' @param ... Not used.
#' @return The trained agent.
#' @examples
#' stop_at_goal <- function(epoch, logs, state) state$stop <- isTRUE(logs$return >= 50)
#' agent_ppo(agent_env("cartpole")) |> fit(steps = 1e5, verbose = FALSE, callbacks = stop_at_goal)
#' @export
fit.ggml_agent <- function(object, steps, verbose = TRUE, callbacks = NULL, cluster = NULL, ...) {
  refuse_dots(...)
  check(is_positive(steps), steps, "a positive number")
  check(is_flag(verbose) || (is_number(verbose) && verbose %in% 0:2), verbose, "TRUE or FALSE")
  check(is.null(cluster) || is_cluster(cluster), cluster, "NULL or a cluster of workers")
  callbacks <- agent_callbacks(callbacks)
  if (modes()$recording) stop_engine("an agent is trained outside the graph", "capture")
  local_random_state()
  set_random_state(object$seed)
  trainer <- if (is.null(cluster)) local_trainer(object) else cluster_trainer(object, cluster)
  on.exit(trainer$close(), add = TRUE)
  train_agent(object, trainer, object$wanted_steps + steps, verbose, callbacks)
}

refuse_dots <- function(...) {
  if (...length() > 0L) stop_argument("unused argument %s", quoted(...names() %||% "..."))
}

agent_callbacks <- function(callbacks) {
  is_hooks <- \(x) is.list(x) && has_all_names(x) && any(startsWith(names(x), "on_"))
  if (is.function(callbacks) || is_hooks(callbacks)) callbacks <- list(callbacks)
  is_callback <- \(x) is_hooks(x) || (is.function(x) && can_take(x, 3L))
  check(are_all(callbacks, is_callback), callbacks, "functions of epoch, logs and state")
  lapply(callbacks, \(x) if (is.function(x)) list(on_epoch_end = x) else x)
}

# A trainer `run`s a number of rounds from some step on, and gives a list of their sums. After an
# interrupt it gives those of the rounds that were `done` by then.
local_trainer <- function(agent, machine = NULL) {
  machine <- machine %||% on_agent_device(built_for(agent, "machine", NULL, new_machine))
  on_agent_device(load_machine(machine, agent))
  ledger <- machine$ledger
  ledger$close() # what an error in another fit has left
  run <- function(starts, is_stopped) {
    withCallingHandlers(
      run_rounds_of(machine, agent, starts, is_stopped),
      ggmlR_warning_diverged = \(warning) invokeRestart("muffleWarning"), # the sums show it too
      ggmlR_error_argument = function(error) {
        if (!startsWith(conditionMessage(error), "clip_grad_norm")) {
          return()
        }
        stop_at_fault(agent$env, ledger$fault())
        stop_diverged(starts[ledger$rounds() + 1])
      }
    )
    ledger$close()
  }
  list(
    round_steps = machine$round_steps, device = on_agent_device(ag_device_name()),
    run = function(rounds, steps, is_stopped) {
      on_agent_device(run(steps + (seq_len(rounds) - 1) * machine$round_steps, is_stopped))
    },
    done = ledger$close,
    snapshot = \() on_agent_device(machine_snapshot(machine)),
    restore = \(snapshot) on_agent_device(restore(machine$parts, snapshot)),
    close = \() NULL
  )
}

train_agent <- function(agent, trainer, goal, verbose, callbacks) {
  rounds <- max(ceiling((goal - agent$steps) / trainer$round_steps), 0)
  percents <- if (length(callbacks) > 0L) 1:100 else 100
  ends <- unique(ceiling(rounds * percents / 100))[rounds > 0]
  agent$device <- trainer$device
  progress <- agent_progress(verbose, agent$steps, rounds * trainer$round_steps)
  on.exit(progress$clear())
  so_far <- function(wanted = agent$steps) {
    agent[c("state", "wanted_steps")] <- list(trainer$snapshot(), wanted)
    agent
  }
  state <- list2env(list(
    stop = FALSE, nepoch = length(ends), model = \() so_far(), set_weights = trainer$restore,
    get_weights = \() (\(all) all[!grepl("^(learner|world|in_r)/", names(all))])(trainer$snapshot())
  ))
  call_back <- function(hook, ...) {
    # What a callback draws must not change the training.
    agent$seed <<- random_state()
    on.exit(set_random_state(agent$seed))
    for (callback in callbacks) if (!is.null(callback[[hook]])) callback[[hook]](..., state)
  }
  logs <- \() list(steps = agent$steps, return = mean(recent_returns(agent$history), na.rm = TRUE))

  done <- 0
  pace <- 1 # rounds in a call, which should take about a tenth of a second
  count_in <- function(reports) {
    force(reports)
    suspendInterrupts(for (sums in reports) {
      agent <<- after_round(agent, sums, trainer$round_steps)
      done <<- done + 1
    })
  }
  tryCatch(interrupt = function(condition) {
    count_in(trainer$done())
    warn_of("interrupted", "the fit was interrupted; the agent keeps what it has learned")
  }, {
    call_back("on_train_begin", list())
    for (epoch in seq_along(ends)) {
      call_back("on_epoch_begin", epoch, list())
      while (done < ends[epoch]) {
        count <- min(ends[epoch] - done, pace)
        started <- seconds_now()
        count_in(trainer$run(count, agent$steps, agent$is_stopped))
        pace <- min(ceiling(0.1 * count / max(seconds_now() - started, 1e-6)), most_rounds)
        progress$show(agent)
      }
      call_back("on_epoch_end", epoch, logs())
      if (isTRUE(state$stop)) break
    }
  })
  call_back("on_train_end", logs())
  progress$finish(agent)
  suspendInterrupts(so_far(if (done == rounds) goal else agent$steps))
}

after_round <- function(agent, sums, steps) {
  agent$steps <- agent$steps + steps
  has_diverged <- !is.finite(.colSums(sums, nrow(sums), ncol(sums))) & !agent$is_stopped
  if (any(has_diverged)) {
    agent$is_stopped <- agent$is_stopped | has_diverged
    if (all(agent$is_stopped)) stop_diverged(agent$steps)
    text <- "member %s is stopped, since it has diverged at about step %s"
    warn_of("diverged", text, toString(which(has_diverged)), big_number(agent$steps))
  }
  sums[, agent$is_stopped] <- NA
  agent$history <- with_round(agent$history, sums, agent$steps)
  agent
}

stop_diverged <- function(steps) {
  text <- sprintf("training has diverged at about step %s; try a lower lr", big_number(steps))
  stop_engine(text, "diverged")
}

agent_progress <- function(verbose, first, total) {
  force(first)
  started <- seconds_now()
  show_at <- started + 0.5
  bar <- NULL
  status <- function(agent) {
    rate <- (agent$steps - first) * agent$members / max(seconds_now() - started, 1e-3)
    sprintf(
      "return %s, %s steps/s", returns_text(recent_returns(agent$history)),
      big_number(signif(rate, 3L))
    )
  }
  clear <- function() {
    if (!is.null(bar)) cli::cli_progress_done(bar)
    bar <<- NULL
  }
  list(
    clear = clear,
    show = function(agent) {
      if (verbose && seconds_now() >= show_at) {
        bar <<- bar %||% open_bar("Training", total)
        cli::cli_progress_update(
          set = agent$steps - first, status = status(agent), id = bar, force = TRUE
        )
        show_at <<- seconds_now() + if (cli::is_dynamic_tty()) 0.2 else 5
      }
    },
    finish = function(agent) {
      clear()
      if (verbose) {
        message(
          sprintf(
            "%s steps in %.1f s: %s", big_number(agent$steps - first), seconds_now() - started,
            status(agent)
          )
        )
      }
    }
  )
}
