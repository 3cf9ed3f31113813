# Times the rows of shapes.csv on the fast CPU: the neighbours of the reference workloads, and the
# sizes that reinforcement-learning programs use. shapes.py defines the same networks for the peers.
#
# usage: Rscript bench/shapes.R [kind ...]
library(ggmlR)
source("bench/networks.R")

normalized <- function(widths) {
  ag_sequential(lapply(seq_along(widths[-1L]), function(i) {
    layer <- ag_linear(widths[i], widths[i + 1L])
    if (i + 1L == length(widths)) {
      return(layer)
    }
    ag_sequential(layer, ag_layer_norm(widths[i + 1L]), list(forward = ag_relu))
  }))
}

residual <- function(width) {
  inside <- mlp(rep(width, 3L), "relu")
  list(forward = \(x) ag_relu(x + inside$forward(x)), parameters = inside$parameters)
}

puzzle <- function(w) {
  ag_sequential(
    ag_linear(w[1L], w[2L], "relu"), ag_linear(w[2L], w[3L], "relu"), residual(w[3L]),
    residual(w[3L]), ag_linear(w[3L], w[4L])
  )
}

# The columns are the batch at the first step, then at the second, and so on.
recurrent <- function(w, n, steps) {
  memory <- ag_lstm(w[2L], w[3L], init = "torch")
  unrolled <- function(x) {
    by_step <- lapply(seq_len(steps) - 1L, \(i) x[, i * n + seq_len(n)])
    do.call(cbind, memory$forward(by_step)$outputs)
  }
  ag_sequential(
    ag_linear(w[1L], w[2L], "tanh"), list(forward = unrolled, parameters = memory$parameters),
    ag_linear(w[3L], w[4L])
  )
}

# The sum keeps the result, which feeds a network, from travelling to R.
gather_call <- function(w, n) {
  table <- ag_param(normal(w[1L], w[2L]))
  gather <- ag_capture(\(index) ag_sum(ag_take_cols(table, index)))
  index <- sample(w[2L], n, replace = TRUE) - 1
  function() gather(index = index)
}

ag_device("cpu", fast = TRUE)
set.seed(1)
shapes <- utils::read.csv("bench/shapes.csv")
kinds <- commandArgs(trailingOnly = TRUE)
for (row in split(shapes, seq_len(nrow(shapes)))) {
  if (length(kinds) > 0L && !row$kind %in% kinds) next
  w <- as.integer(strsplit(row$widths, "-")[[1L]])
  n <- row$batch
  report("ggmlR", "cpu", paste(row, collapse = " "), switch(row$kind,
    act = act_call(w, n),
    ppo = ppo_call(w, n),
    dqn = regression_call(w, n),
    norm = regression_call(w, n, normalized(w)),
    recurrent = regression_call(w, n * row$steps, recurrent(w, n, row$steps)),
    puzzle = regression_call(w, n, puzzle(w)),
    gather = gather_call(w, n)
  ))
}
