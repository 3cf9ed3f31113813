backends <- c("cpu", "vulkan")

# One test for each back end of a model. The code finds its name in `backend`.
test_backends <- function(description, code) {
  for (backend in backends) {
    test <- bquote(test_that(.(sprintf("%s [%s]", description, backend)), {
      if (backend == "vulkan") skip_without_gpu()
      withr::local_seed(1)
      .(substitute(code))
    }))
    eval(test, list(backend = backend), parent.frame())
  }
}

test_seeded <- function(description, code) {
  eval(bquote(test_that(.(description), {
    withr::local_seed(1)
    .(substitute(code))
  })), parent.frame())
}

samples <- function(rows, ...) array(rnorm(rows * prod(...)), c(rows, ...))

one_hot <- function(classes, count = max(classes)) diag(count)[classes, , drop = FALSE]

compiled <- function(model, loss = "mse", backend = "cpu", ...) {
  suppressMessages(ggml_compile(model, loss = loss, backend = backend, ...))
}

quiet_fit <- function(model, ...) ggml_fit(model, ..., verbose = 0)

starting_with <- function(shape) replace(ggml_model_sequential(), "input_shape", list(shape))

small_mlp <- function(outputs = 2, activation = NULL, inputs = 3) {
  starting_with(inputs) |>
    ggml_layer_dense(5, "tanh") |>
    ggml_layer_dense(outputs, activation)
}

with_random_weights <- function(model) {
  redraw <- \(layer) lapply(layer, \(w) replace(w, TRUE, runif(length(w), -0.7, 0.7)))
  ggml_set_weights(model, lapply(ggml_get_weights(model), redraw))
}

# A linear model whose weights are set, so that a test can work out its gradients by hand.
line_model <- function(outputs = 2, activation = NULL, ...) {
  model <- ggml_layer_dense(starting_with(3), outputs, activation, name = "line")
  with_random_weights(compiled(model, ...))
}

line_weight <- function(model) ggml_get_weights(model)$line$weight

flat_weights <- function(model) unlist(ggml_get_weights(model), use.names = FALSE)

expect_near <- function(object, expected, tolerance = 2e-5) {
  expect_close(object, expected, tolerance, deparse(substitute(object))[1L])
}

at_epoch_end <- function(f) list(list(on_epoch_end = f))

# What tools/fine-tuning-fixtures.py stored under `name`, in PyTorch's shapes.
from_torch <- function(name) {
  all <- safetensors_load(test_path("fixtures", "fine-tuning", "torch.safetensors"))
  own <- all[startsWith(names(all), paste0(name, "/"))]
  stats::setNames(own, substring(names(own), nchar(name) + 2L))
}

channels_last <- function(x) aperm(x, c(1, seq_along(dim(x))[-(1:2)], 2))
