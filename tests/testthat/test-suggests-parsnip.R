for (name in c("parsnip", "workflows", "tune", "dials", "rsample")) skip_if_not_installed(name)
withr::local_package("parsnip") # model.matrix() looks for its contrasts on the search path

small_spec <- function(mode, ...) {
  set_engine(mlp(mode, ...), "ggml", seed = 1, batch_size = 16)
}

test_seeded("mlp()'s arguments reach the engine, and its predictions come back", {
  spec <- small_spec(
    "classification",
    hidden_units = c(6, 5), epochs = 3, dropout = 0.1, activation = "tanh", learn_rate = 0.01
  )
  direct <- ggmlr_parsnip_fit_classif(
    iris[1:4], iris$Species, c(6, 5), 3, 0.1, "tanh", 0.01,
    batch_size = 16, seed = 1
  )
  for (fitted in list(fit(spec, Species ~ ., iris), fit_xy(spec, iris[1:4], iris$Species))) {
    for (type in c("class", "prob")) {
      expect_identical(predict(fitted, iris[5:1], type), predict(direct, iris, type))
    }
    expect_identical(generics::tidy(fitted), generics::tidy(direct))
    expect_identical(generics::glance(fitted)$epochs, 3L)
    expect_identical(generics::augment(fitted, iris)$.pred_class, predict(direct, iris)$.pred_class)
  }
})

test_seeded("a formula's factors are one-hot coded, alone and in a workflow", {
  data <- data.frame(group = factor(c("a", "b", "a"), c("a", "b", "c")), count = 1:3)
  data$y <- c(1, 5, 2)
  spec <- small_spec("regression", hidden_units = 8, epochs = 150, dropout = 0, learn_rate = 0.05)
  for (fitted in list(fit(spec, y ~ ., data), fit(workflows::workflow(y ~ ., spec), data))) {
    features <- extract_fit_engine(fitted)$feature_names
    expect_setequal(features, c("groupa", "groupb", "groupc", "count"))
    expect_near(predict(fitted, data[2:1])$.pred, data$y, 0.05)
    expect_near(predict(fitted, data[2L, ])$.pred, 5, 0.05)
    gaps <- transform(data, count = c(1L, NA, 3L), group = replace(group, 3L, NA))
    expect_identical(is.finite(predict(fitted, gaps)$.pred), rep(TRUE, 3L))
    expect_near(predict(fitted, gaps)$.pred[1L], 1, 0.05)
  }
})

test_seeded("penalty and case weights reach the engine", {
  spec <- small_spec("regression", hidden_units = 4, epochs = 3, penalty = 0.1)
  data <- transform(mtcars[c("mpg", "wt", "hp")], weight = importance_weights(mtcars$carb))
  direct <- function(...) {
    fit <- ggmlr_parsnip_fit_regr(data[2:3], data$mpg, 4, 3, batch_size = 16, seed = 1, ...)
    predict(fit, data)
  }
  expected <- direct(penalty = 0.1, weights = mtcars$carb)
  expect_false(identical(expected, direct(penalty = 0.1)))
  expect_false(identical(expected, direct(weights = mtcars$carb)))
  flow <- workflows::add_case_weights(workflows::workflow(mpg ~ wt + hp, spec), weight)
  expect_identical(predict(fit(flow, data), data), expected)
  expect_identical(predict(fit(spec, mpg ~ wt + hp, data, data$weight), data), expected)
})

test_seeded("tune_grid() tunes every argument that can be", {
  marks <- \(names) sapply(names, \(name) tune::tune(), simplify = FALSE)
  main <- c("hidden_units", "penalty", "epochs", "dropout", "activation", "learn_rate")
  others <- c("batch_size", "stop_iter", "validation_split", "optimizer")
  spec <- do.call(mlp, c("classification", marks(main)))
  spec <- do.call(set_engine, c(list(spec, "ggml", seed = 1), marks(others)))
  flow <- workflows::workflow(Species ~ ., spec)
  ranges <- tune::extract_parameter_set_dials(flow)
  expect_setequal(ranges$name, c(main, others))
  expect_equal(unlist(dials::range_get(ranges$object[[which(ranges$name == "dropout")]])), c(
    lower = 0, upper = 0.5
  ))
  # parsnip takes a penalty or dropout, but not both.
  flow <- workflows::update_model(flow, set_args(spec, dropout = 0))
  ranges <- tune::extract_parameter_set_dials(flow)
  ranges <- stats::update(ranges, epochs = dials::epochs(c(10L, 30L)))
  tuned <- tune::tune_grid(flow, rsample::vfold_cv(iris, 2L), param_info = ranges, grid = 5L)
  expect_identical(nrow(tune::collect_notes(tuned)), 0L)
  scores <- tune::show_best(tuned, metric = "accuracy")
  expect_setequal(scores$optimizer, c("adam", "sgd"))
  expect_identical(scores$n, rep(2L, 5L))
  expect_gt(scores$mean[1L], 0.8)
})

test_that("the engine is there when parsnip loads first, and goes with the package", {
  there <- callr::r(function() {
    tables <- \() as.list(parsnip::get_model_env())[ls(parsnip::get_model_env(), pattern = "^mlp")]
    rows <- \() vapply(tables(), NROW, 1L)
    before <- rows()
    loadNamespace("ggmlR")
    engines <- parsnip::show_engines("mlp")
    unloadNamespace("ggmlR")
    list(modes = engines$mode[engines$engine == "ggml"], added = sum(abs(rows() - before)))
  })
  expect_identical(there, list(modes = c("classification", "regression"), added = 0L))
})

test_that("weights that outnumber the rows that parsnip kept are explained", {
  spec <- parsnip::set_engine(parsnip::mlp("regression", epochs = 1), "ggml")
  weights <- parsnip::importance_weights(airquality$Day)
  expect_error(fit(spec, Wind ~ Ozone, airquality, case_weights = weights), "use fit_xy")
})
