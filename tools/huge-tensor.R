# Checks ops on a tensor of more than 2^31 elements on the fast CPU. It needs 18 GB of memory.
library(ggmlR)
ag_device("cpu", fast = TRUE)

rows <- 2^16
columns <- 2^15 + 3
u <- seq_len(rows) %% 7
v <- seq_len(columns) %% 5 + (seq_len(columns) == columns)
x <- ag_tensor(u) + ag_tensor(t(v))
last <- u + v[columns]
total <- sum(u) * columns + sum(v) * rows

cases <- list(
  length(x) ~ rows * columns,
  x[, columns] ~ last,
  x[rows, ] ~ u[rows] + v,
  sum(x) ~ total,
  mean(x) ~ total / rows / columns,
  ag_sum(x, 1) ~ u * columns + sum(v),
  ag_sum(x, 2) ~ sum(u) + v * rows,
  ag_max(x) ~ max(u) + v,
  ag_argmax(x) ~ rep(which.max(u) - 1, columns),
  ag_gather(x, rep(rows - 1, columns)) ~ u[rows] + v,
  ag_take_cols(x, columns - 1) ~ last,
  ag_matmul(x, rep(1, columns)) ~ u * columns + sum(v),
  ag_matmul(matrix(1, 1, rows), x) ~ sum(u) + v * rows,
  ag_matmul(matrix(1, 48, rows), x)[48, ] ~ sum(u) + v * rows,
  tanh(x)[, columns] ~ tanh(last),
  t(x)[, rows] ~ u[rows] + v,
  ag_log_softmax(x)[, columns] ~ last - log(sum(exp(last))),
  ag_concat_rows(t(v), x)[, columns] ~ c(v[columns], last),
  local({
    w <- ag_param(t(rep(1, columns)))
    ag_gradients(with_grad_tape(sum(ag_matmul(x, t(w)))), w)
  }) ~ sum(u) + v * rows,
  ag_capture(\(a, b) ag_sum(a + b, 2))(a = u, b = t(v)) ~ sum(u) + v * rows
)

failed <- 0L
for (case in cases) {
  found <- tryCatch(as.double(eval(case[[2L]])), error = conditionMessage)
  verdict <- all.equal(found, eval(case[[3L]]), tolerance = 1e-5)
  failed <- failed + !isTRUE(verdict)
  if (is.character(found)) verdict <- found
  if (!isTRUE(verdict)) cat(deparse1(case[[2L]]), ":", verdict, "\n")
  gc()
}
cat(sprintf("%.0f elements: %d of %d cases failed\n", length(x), failed, length(cases)))
quit(status = as.integer(failed > 0L))
