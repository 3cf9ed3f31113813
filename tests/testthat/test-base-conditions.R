test_that("an error has the package's classes and the user's call", {
  from_engine <- expect_error(ag_matmul(diag(2), diag(3)))
  expect_s3_class(from_engine, c("ggmlR_error_shape", "ggmlR_error", "error", "condition"), TRUE)
  expect_identical(conditionCall(from_engine), quote(ag_matmul(diag(2), diag(3))))
  from_r <- expect_error(ag_linear(0, 1), class = "ggmlR_error_argument")
  expect_identical(conditionCall(from_r), quote(ag_linear(0, 1)))
})

test_that("an error describes the bad value", {
  described <- list(
    "not NULL" = NULL, "not 0.5" = 0.5, "not \"a\"" = "a", "vector of length 2" = 1:2,
    "2x2 numeric matrix" = diag(2), "class factor" = factor(1), "type symbol" = quote(a)
  )
  for (text in names(described)) expect_refusal(ag_buffer(described[[text]], 1), text)
})

test_that("an error in a method shows the method's call", {
  optimizer <- optimizer_sgd(list(ag_param(1)))
  error <- expect_error(optimizer$step(3), class = "ggmlR_error_argument")
  expect_identical(conditionCall(error), quote(optimizer$step(3)))
})

test_that("an error has the user's call and name, wherever inside it is raised", {
  layer <- ag_multihead_attention(2, 1)
  model <- ggml_layer_dense(ggml_model_sequential(), 1, input_shape = 1)
  model <- suppressMessages(ggml_compile(model, loss = "mse"))
  ctx <- ggml_init()
  calls <- alist(
    "^k must be a numeric" = layer$forward(diag(2), "a"),
    "^n must be a whole" = ggml_set_omp_threads(0),
    "^Invalid tensor pointer: b is 3" = ggml_add_inplace(ctx, ggml_new_f32(ctx, 1), 3),
    "^Invalid graph pointer: graph is a context" = ggml_graph_compute(ctx, ctx),
    "of x must be numeric" = ggml_fit(model, data.frame(a = "a"), 1)
  )
  for (pattern in names(calls)) {
    error <- expect_error(eval(calls[[pattern]]), pattern, class = "ggmlR_error")
    expect_identical(conditionCall(error), calls[[pattern]])
  }
  expect_identical(conditionCall(expect_error(with_no_grad(ag_relu("a")))), quote(ag_relu("a")))
})
