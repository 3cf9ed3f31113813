# Writes tests/testthat/fixtures/marshaled-<version of ggmlR>.rds: a marshaled model, with an input
# and its predictions. It runs on the CRAN package too.
#
# usage: Rscript tools/marshaled-model.R
library(ggmlR)
set.seed(1)
x <- matrix(round(rnorm(12), 2), 4L)
model <- ggml_default_mlp(3L, 2L, hidden_layers = 2L, activation = "tanh") |>
  ggml_compile(backend = "cpu") |>
  ggml_fit(x, diag(2)[c(1, 2, 1, 2), ], batch_size = 4L, verbose = 0L)
saveRDS(
  list(container = ggml_marshal_model(model), x = x, prediction = ggml_predict(model, x, 4L)),
  sprintf("tests/testthat/fixtures/marshaled-%s.rds", packageVersion("ggmlR"))
)
