# Forecasts the monthly number of sunspots a year ahead from the five years before, and compares
# that with two simpler forecasts on the last 50 years, which no model has seen.
library(ggmlR)
set.seed(1)
steps <- 60
lead <- 12

windows <- embed(as.numeric(sunspot.month) / 100, steps + lead)
future <- windows[, 1]
past <- windows[, (steps + lead):(lead + 1)]
test <- tail(seq_along(future), 600)
train <- seq_len(min(test) - lead)
as_sequences <- function(rows) array(past[rows, ], c(length(rows), steps, 1))

model <- ggml_model_sequential() |>
  ggml_layer_lstm(16, input_shape = c(steps, 1)) |>
  ggml_layer_dense(1) |>
  ggml_compile(loss = "mse", metrics = "rmse", learning_rate = 0.01) |>
  ggml_fit(
    as_sequences(train), future[train],
    epochs = 15, callbacks = list(ggml_schedule_cosine_decay())
  )

forecasts <- list(
  "the last value" = past[test, steps],
  "a linear model" = cbind(1, past[test, ]) %*% coef(lm(future[train] ~ past[train, ])),
  "the LSTM" = predict(model, as_sequences(test))
)
errors <- vapply(forecasts, \(forecast) 100 * sqrt(mean((forecast - future[test])^2)), 0)
cat(sprintf("Test RMSE of %s: %.1f sunspots\n", names(errors), errors), sep = "")
