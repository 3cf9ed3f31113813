# R's own work between two rounds can take as long as a small round, and a GPU would stand idle. So
# several rounds run in one call, and a *ledger* of tensors does R's part in the meantime: it gives
# each round its scheduled settings, keeps its sums, and stops members that diverge.

most_rounds <- 32L

loss_names <- c("policy_loss", "value_loss", "entropy", "kl")

# `state_rows` is NULL for a world that finds the faults of its environment itself.
new_ledger <- function(task, state_rows) {
  scheduled <- task$varying[intersect(scheduled_settings, names(task$varying))]
  blank <- \(rows, columns) ag_tensor(member_array(0, rows, columns, task$members))
  settings <- lapply(scheduled, \(x) blank(1, most_rounds))
  sums <- blank(length(history_rows) + 1, most_rounds) # the last row marks the rounds that are done
  fault <- if (!is.null(state_rows)) blank(1 + task$actions$rows + state_rows, 1)
  is_stopped <- blank(1, 1)
  done <- ag_tensor(0)
  counted <- Filter(Negate(is.null), list(sums, fault, done))
  is_now <- \() t(seq_len(most_rounds) - 1) == done
  open_rounds <- 0L
  list(
    tensors = c(unname(settings), counted, list(is_stopped)),
    # `values_of(name)` has a row for each member and a column for each round.
    open = function(rounds, values_of, stopped) {
      padded <- function(name) {
        rbind(t(values_of(name)), matrix(0, most_rounds - rounds, task$members))
      }
      values <- c(lapply(names(settings), padded), list(rep_len(stopped, task$members)))
      zeros <- vector("list", length(counted))
      write_together(c(settings, list(is_stopped), counted), c(values, zeros))
      open_rounds <<- rounds
    },
    begin_round = function() {
      for (name in names(settings)) {
        scheduled[[name]]$data <- ag_where(is_stopped, 0, ag_sum(settings[[name]] * is_now()))
      }
    },
    end_round = function(played, is_learning) {
      own <- round_sums(played)
      sums$data <- ag_where(is_now(), rbind(own, +is_learning, 1), sums)
      if (!is.null(fault)) {
        fault$data <- ag_where(fault[1L, ] + is_stopped > 0, fault, first_fault(played))
      }
      is_stopped$data <- is_stopped + sum(!(abs(own) < Inf)) > 0
      done$data <- done + 1
      NULL
    },
    fault = \() if (!is.null(fault)) as.matrix(fault), rounds = \() as.double(done),
    # The sums of each round that is done, with a column for each member. It gives them only once.
    close = function() {
      if (open_rounds == 0L) {
        return(list())
      }
      all <- as.matrix(sums[, 1:open_rounds])
      dim(all) <- c(nrow(sums), open_rounds, task$members)
      open_rounds <<- 0L
      rounds <- which(all[nrow(all), , 1L] > 0)
      lapply(rounds, \(i) `dim<-`(all[-nrow(all), i, ], c(nrow(all) - 1L, task$members)))
    }
  )
}

round_sums <- function(played) {
  sums <- list(sum(played$ended), sum(played$ended * played$total), sum(played$ended * played$age))
  losses <- lapply(loss_names, \(name) mean(played[[name]] %||% (0 * sums[[1L]])))
  do.call(rbind, c(sums, losses))
}

# Whether a step went wrong, and the action and state of the first that did.
first_fault <- function(played) {
  is_bad <- !(abs(played$reward + ag_sum(played$following + played$seen, dim = 2L)) < Inf)
  first <- ag_argmax(t(is_bad), as_tensor = TRUE)
  do.call(rbind, lapply(list(is_bad, played$action, played$state), ag_take_cols, first))
}

stop_at_fault <- function(env, fault) {
  if (is.null(fault) || all((fault <- matrix(fault, nrow(fault)))[1L, ] == 0)) {
    return()
  }
  fault <- fault[-1L, which.max(fault[1L, ]), drop = FALSE]
  is_action <- seq_along(fault) <= env$actions$rows
  stop_step(
    "step or observe gave NA, an infinite reward or observation, or an integer above 2^24",
    states_from(env$example, signif(fault[!is_action, , drop = FALSE], 7L))[[1L]],
    action_values(env$actions, fault[is_action, , drop = FALSE])[[1L]]
  )
}
