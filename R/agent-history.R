# A training's history. Each entry holds sums over a `span` of rounds, for each member. When the
# entries run out, neighbours are joined, so it never grows.

history_rows <- c(
  "episodes", "return", "length", "policy_loss", "value_loss", "entropy", "kl", "updates"
)

history_length <- 200L

empty_history <- function(members) {
  list(entries = list(), steps = double(), span = 1, rounds = 0, members = members)
}

with_round <- function(history, sums, steps) {
  if (history$rounds == history$span * history_length) {
    odd <- c(TRUE, FALSE)
    history$entries <- Map(`+`, history$entries[odd], history$entries[!odd])
    history$steps <- history$steps[!odd]
    history$span <- 2 * history$span
  }
  at <- history$rounds %/% history$span + 1
  history$entries[[at]] <- if (at > length(history$entries)) sums else history$entries[[at]] + sums
  history$steps[at] <- steps
  history$rounds <- history$rounds + 1
  history
}

# A matrix with a column for each entry.
history_sums <- function(history, name) {
  row <- match(name, history_rows)
  matrix(vapply(history$entries, \(sums) sums[row, ], double(history$members)), history$members)
}

# Over the last 100 episodes, or the last tenth of training if that has fewer, but at least 10.
recent_returns <- function(history) {
  episodes <- history_sums(history, "episodes")
  returns <- history_sums(history, "return")
  vapply(seq_len(history$members), function(member) {
    counts <- rev(episodes[member, ])
    later <- cumsum(counts) - counts
    is_recent <- later < 10 | (later < 100 & seq_along(counts) <= length(counts) / 10)
    is_recent[is.na(is_recent)] <- TRUE
    sum(rev(returns[member, ])[is_recent]) / sum(counts[is_recent])
  }, 0)
}

best_member <- function(agent) {
  c(which.max(recent_returns(agent$history)), which.min(agent$is_stopped))[1L]
}

reported_losses <- list(
  ppo = c("policy_loss", "value_loss", "entropy", "kl"), dqn = "value_loss",
  sac = c("policy_loss", "value_loss", "entropy"), td3 = c("policy_loss", "value_loss")
)

#' An agent's learning curve
#'
#' `as.data.frame()` gives the history of an agent's training, in at most 200 stretches of equal
#' length. `plot()` draws its returns. If the members of a population have different settings, each
#' setting gets a line. A band covers the middle 80% of the members that share it.
#'
#' In training an agent also tries actions at random, so these returns are often lower than those
#' from [evaluate()][evaluate.ggml_agent], which takes the best actions.
#'
#' @param x An agent.
#' @param row.names,optional Not used.
#' @param ... For [plot.default()].
#' @return A data frame with a row for each `member` and stretch: the `steps` at its end, the number
#'   of `episodes` that ended in it, their mean `return` and `length`, the means of `policy_loss`,
#'   `value_loss`, `entropy` and `kl` where the algorithm has them, and the settings in which
#'   members differ. `plot()` gives `x` invisibly.
#' @examples
#' agent <- agent_ppo(agent_env("cartpole"), members = 2, lr = c(1e-4, 1e-3))
#' agent <- fit(agent, 10000, verbose = FALSE)
#' tail(as.data.frame(agent))
#' plot(agent)
#' @export
as.data.frame.ggml_agent <- function(x, row.names = NULL, # nolint: object_name_linter.
                                     optional = FALSE, ...) {
  history <- x$history
  sums <- sapply(history_rows, \(name) c(t(history_sums(history, name))), simplify = FALSE)
  mean_of <- \(name, count) ifelse(count > 0, sums[[name]] / count, NA_real_)
  member <- rep(seq_len(x$members), each = length(history$steps))
  loss_of <- \(name) mean_of(name, sums$updates * (name %in% reported_losses[[x$algorithm]]))
  as.data.frame(c(
    list(member = member, steps = rep(history$steps, x$members), episodes = sums$episodes),
    sapply(c("return", "length"), mean_of, sums$episodes, simplify = FALSE),
    sapply(loss_names, loss_of, simplify = FALSE), lapply(sweep_of(x), `[`, member)
  ))
}

# The entropy's weight is named apart from the entropy itself.
sweep_of <- function(agent) {
  values <- sapply(swept_settings(agent), \(name) setting_at(agent, name, 0), simplify = FALSE)
  stats::setNames(values, sub("^entropy$", "entropy_weight", names(values)))
}

#' @rdname as.data.frame.ggml_agent
#' @export
plot.ggml_agent <- function(x, ...) {
  curves <- smoothed_returns(x$history)
  if (all(is.na(curves))) stop_argument("x has not finished an episode yet; train it with fit()")
  sweep <- sweep_of(x)
  labels <- do.call(paste, c(Map(paste, names(sweep), "=", lapply(sweep, signif, 3L)), sep = ", "))
  groups <- split(
    seq_len(x$members), if (length(sweep) > 0L) factor(labels, unique(labels)) else 1L
  )
  colours <- grDevices::hcl.colors(max(length(groups), 2L), "Dark 3")
  if (length(groups) == 1L) colours <- "#1F5FA8"
  steps <- x$history$steps
  limits <- range(curves, na.rm = TRUE)
  legend_rows <- if (length(sweep) > 0L) ceiling(length(groups) / 2) else 0
  limits[2L] <- limits[2L] + diff(limits) * 0.14 * min(legend_rows, 8)
  frame <- list(
    range(0, steps), limits, type = "n", xaxt = "n", bty = "l", xlab = "steps", ylab = "mean return"
  )
  do.call(graphics::plot, c(list(...), frame[!names(frame) %in% setdiff(...names(), "")]))
  graphics::axis(1L, ticks <- graphics::axTicks(1L), big_number(ticks))
  for (i in seq_along(groups)) {
    levels <- apply(
      curves[groups[[i]], , drop = FALSE], 2L, stats::quantile, c(0.1, 0.5, 0.9), na.rm = TRUE
    )
    known <- !is.na(levels[2L, ])
    band <- c(levels[1L, known], rev(levels[3L, known]))
    graphics::polygon(
      c(steps[known], rev(steps[known])), band, border = NA,
      col = grDevices::adjustcolor(colours[i], 0.2)
    )
    graphics::lines(steps[known], levels[2L, known], col = colours[i], lwd = 2)
  }
  if (length(sweep) > 0L) {
    graphics::legend(
      "topleft", names(groups), col = colours, lwd = 2, bty = "n", cex = 0.8, ncol = 2L
    )
  }
  invisible(x)
}

# Each entry with its neighbours, up to a twentieth of all.
smoothed_returns <- function(history) {
  at <- seq_along(history$steps)
  is_near <- abs(outer(at, at, "-")) <= length(at) / 40
  episodes <- history_sums(history, "episodes")
  near <- \(sums) replace(sums, is.na(sums), 0) %*% is_near
  replace(near(history_sums(history, "return")) / near(episodes), is.na(episodes), NA)
}
