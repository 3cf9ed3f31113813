# ggml_mlp(): what it learns, predicts and stores. test-model-tables.R has how it reads columns.
small_fit <- function(..., hidden_layers = 8, members = 2, epochs = 3) {
  set.seed(1)
  ggml_mlp(..., hidden_layers = hidden_layers, members = members, epochs = epochs)
}

rmse <- \(predicted, y) sqrt(mean((predicted - y)^2))

houses <- function(count) {
  data <- data.frame(area = runif(count, 50, 250), town = sample(c("a", "b", "c"), count, TRUE))
  data$mean <- 2e5 + 10 * (data$area - 150)^2 + 5e4 * (data$town == "b")
  data$price <- data$mean + rnorm(count, sd = 5000)
  data
}

test_seeded("the defaults learn a curve in large units, stop early, and give honest intervals", {
  train <- houses(500)
  test <- houses(2000)
  model <- ggml_mlp(price ~ area + town, train)
  expect_lt(rmse(predict(model, test), test$price), 6000) # lm() has 30,000
  expect_identical(model$best_epoch, which.min(model$history$val_loss))
  expect_identical(length(model$history$epochs), model$best_epoch + model$settings$patience)
  expect_near(model$errors$price$scores[["RMSE"]] / 5000, 1, 0.2)
  limits <- predict(model, test, interval = "prediction", level = 0.8)
  expect_identical(limits[, "fit"], predict(model, test))
  expect_near(mean(test$price > limits[, "lwr"] & test$price < limits[, "upr"]), 0.8, 0.05)
  limits <- predict(model, data.frame(area = c(150, 600), town = "a"), interval = "confidence")
  widths <- limits[, "upr"] - limits[, "lwr"]
  expect_gt(widths[2L], 2 * widths[1L])
})

test_backends("classes are learned, and come back as the factor that they were", {
  model <- ggml_mlp(
    Species ~ ., iris,
    hidden_layers = 8, members = 3, epochs = 15, learning_rate = 0.05, batch_size = 75,
    backend = if (backend == "cpu") "cpu" else "gpu"
  )
  classes <- predict(model, iris)
  expect_identical(levels(classes), levels(iris$Species))
  expect_gt(mean(classes == iris$Species), 0.85)
  shares <- predict(model, iris, "prob")
  expect_identical(colnames(shares), levels(iris$Species))
  expect_near(rowSums(shares), rep(1, 150))
  members <- predict(model, iris, "members")
  expect_identical(dim(members), c(150L, 3L, 3L))
  expect_near(rowMeans(members, dims = 2L), shares)
  expect_false(identical(members[, , 1L], members[, , 2L]))
  limits <- predict(model, iris, interval = "confidence")
  expect_true(all(0 <= limits$lwr & limits$lwr <= shares & shares <= limits$upr & limits$upr <= 1))
})

test_seeded("without hidden layers it is lm() or glm(), weights included", {
  data <- data.frame(x = rnorm(200), group = gl(2, 100), weight = rexp(200))
  data$y <- data$x^2 + (data$group == 2) + rnorm(200)
  data$flag <- as.integer(data$y + 2 * data$x > 1)
  linear <- function(formula) {
    small_fit(
      formula, data, weight,
      hidden_layers = NULL, validation_split = 0, batch_size = 200, epochs = 250,
      learning_rate = 0.03
    )
  }
  expect_near(predict(linear(y ~ x + group), data), fitted(lm(y ~ x + group, data, , weight)), 0.01)
  logistic <- glm(flag ~ x + group, quasibinomial, data, weight)
  expect_near(predict(linear(flag ~ x + group), data), fitted(logistic), 0.01)
})

test_seeded("a row without weight or outcome is as if it were not there", {
  data <- transform(mtcars[1:4], weight = rep(0:1, c(4, 28)))
  expected <- predict(small_fit(mpg ~ ., mtcars[-(1:4), 1:4]), mtcars)
  expect_identical(predict(small_fit(mpg ~ ., data, weight), mtcars), expected)
  expect_identical(small_fit(mpg ~ ., mtcars[1:3], 1 / cyl)$design$names, c("cyl", "disp"))
  data$mpg[1:4] <- NA
  expect_message(model <- small_fit(mpg ~ . - weight, data), "Left out 4 row")
  expect_identical(predict(model, mtcars), expected)
})

test_seeded("held-out rows are not learned from, and each is held out once", {
  data <- training_table(iris[1:4], iris$Species, NULL, "x")
  is_held <- held_out_rows(data, 5L, 0.2)
  expect_identical(rowSums(is_held), rep(1, 150))
  expect_identical(c(rowsum(is_held + 0, iris$Species)), rep(10, 15))
  noise <- ggml_mlp(samples(60, 30), gl(2, 30), patience = 100, epochs = 60, learning_rate = 0.01)
  expect_lt(last_of(noise$history$train_loss), 0.1)
  expect_gt(noise$errors$y$scores[["log loss"]], 0.6)
})

test_seeded("several outcomes of several kinds keep their names and units", {
  data <- transform(mtcars, manual = am == 1, grams = 453600 * wt)
  model <- small_fit(cbind(mpg, grams) ~ disp + hp, data)
  both <- predict(model, data)
  expect_identical(colnames(both), c("mpg", "grams"))
  expect_near(both / fitted(lm(cbind(mpg, grams) ~ disp + hp, data)), matrix(1, 32, 2), 0.1)
  expect_identical(predict(small_fit(data[c("disp", "hp")], data[c("mpg", "grams")]), data), both)
  mixed <- small_fit(cbind(mpg, manual, gears = factor(gear)) ~ wt, data)
  expect_identical(lapply(predict(mixed, data), levels), list(
    mpg = NULL, manual = c("FALSE", "TRUE"), gears = c("3", "4", "5")
  ))
  expect_identical(dim(predict(mixed, data, "prob")$gears), c(32L, 3L))
})

test_seeded("a prediction has a row for each row, whatever the others are", {
  data <- houses(50)
  model <- small_fit(price ~ poly(area, 2) + scale(log(area)) + town, data)
  all <- predict(model, data)
  expect_near(predict(model, rev(data)[c(9, 2), ]), all[c(9, 2)], 1e-12)
  expect_near(predict(model, as.list(data[7L, ])), all[7L], 1e-12)
  expect_identical(predict(model, data[0L, ]), double())
  expect_true(is.finite(predict(model, data.frame(area = NA, town = NA))))
  expect_warning(small_fit(price ~ I(area - mean(area)), data), class = "ggmlR_warning_rows")
  expect_refusal(predict(model, data["area"]), "missing predictor column \"town\"")
  expect_refusal(predict(model, data, "prob"), "needs classes")
  single <- small_fit(mpg ~ ., mtcars, members = 1)
  expect_refusal(predict(single, mtcars, interval = "confidence"), "several members")
  expect_refusal(ggml_predict(single, mtcars), "predict()")
  expect_refusal(residuals(single), "does not keep its data")
})

test_seeded("a penalty shrinks the fit", {
  spread <- \(penalty) sd(predict(small_fit(mpg ~ wt, mtcars, penalty = penalty), mtcars))
  expect_lt(spread(2), 0.7 * spread(0))
})

test_seeded("files keep the preprocessing, and not the data", {
  data <- houses(5000)
  halved <- local(\(x) x / 2, baseenv())
  model <- small_fit(price ~ halved(area) + town, data, epochs = 1, validation_split = 0.01)
  paths <- c(withr::local_tempfile(), withr::local_tempfile())
  ggml_save_model(model, paths[1L])
  saveRDS(model, paths[2L])
  expect_setequal(ls(environment(model$recipe$terms)), "halved")
  skip_if_not_installed("callr")
  there <- callr::r(args = list(paths, data[1:5, ]), function(paths, data) {
    list(predict(readRDS(paths[2L]), data), predict(ggmlR::ggml_load_model(paths[1L]), data))
  })
  expect_identical(there, rep(list(predict(model, data[1:5, ])), 2L))
  saveRDS(replace(readRDS(paths[1L]), "version", 99L), paths[1L])
  expect_refusal(ggml_load_model(paths[1L]), "99")
})

test_seeded("a fit leaves the device alone, prints, and plots", {
  before <- ag_device_name()
  model <- small_fit(Species ~ ., iris)
  expect_identical(ag_device_name(), before)
  expect_no_draw(predict(model, iris))
  expect_prints(model, "<ggml_mlp> fitted on 150 rows")
  expect_identical(ggml_training_history(model)$epoch, 1:3)
  withr::local_pdf(NULL)
  expect_identical(plot(model), model)
})

test_seeded("what cannot be fitted is refused with its cause", {
  expect_refusal(small_fit(iris, Species ~ .), "comes before the data")
  expect_refusal(small_fit(~., iris), "needs an outcome")
  expect_refusal(small_fit(Species ~ petal, iris), "petal")
  expect_refusal(small_fit(mpg ~ wt + offset(hp), mtcars), "offset")
  expect_refusal(small_fit(mpg ~ wt + (1 | cyl), mtcars), "random effect")
  expect_refusal(small_fit(mpg ~ log(am), mtcars), "log(am)", "infinite value in row 4")
  expect_refusal(small_fit(mpg ~ ., mtcars, -wt), "weights must be finite and not negative")
  expect_refusal(small_fit(mtcars, rownames(mtcars)), "too many for classes")
  expect_refusal(small_fit(mtcars, 1:3), "same number of rows")
  expect_refusal(small_fit(mpg ~ ., mtcars, learning_rate = 1e30), "diverged")
})

test_seeded("a table of counts is learned from as its cases are", {
  data <- as.data.frame(Titanic)
  surprise <- \(p) weighted.mean(-log(ifelse(data$Survived == "Yes", p, 1 - p)), data$Freq)
  logistic <- surprise(fitted(glm(Survived ~ Class + Sex + Age, binomial, data, Freq)))
  for (weights in list(data$Freq, proportions(data$Freq))) {
    model <- ggml_mlp(data[1:3], data$Survived, weights, members = 2, epochs = 20)
    expect_lt(surprise(predict(model, data, "prob")[, "Yes"]), logistic)
  }
  fit <- fit_table(data[1:3], data$Survived, c(learner_defaults, patience = 2), data$Freq)
  expect_lt(surprise(predict_table(fit, data)[, "Yes"]), logistic)
  apart <- training_table(mtcars[-1L], mtcars$mpg, mtcars$carb, "x")
  expect_identical(with_counts_as_rows(apart), apart)
})

test_that("an ordered outcome is predicted as one, and a Matrix may be the outcome", {
  classes <- predict(small_fit(agegp ~ ncases, esoph), esoph)
  expect_identical(classes[0L], esoph$agegp[0L])
  x <- as.matrix(mtcars[-1L])
  predicted <- \(y) predict(small_fit(x, y), x)
  expect_identical(predicted(Matrix::Matrix(mtcars$mpg)), predicted(mtcars$mpg))
})
