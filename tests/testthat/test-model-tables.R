# How ggml_mlp() and the frameworks read a table's columns.
table_fit <- function(...) {
  set.seed(1)
  ggml_mlp(..., hidden_layers = 4, members = 1, epochs = 2)
}

features_of <- function(train, new = train) {
  design <- learn_design(as_table(train, "x"), seq_len(nrow(train)), "x")$design
  unname(feature_matrix(design, new_inputs(design, new, "new")))
}

orders <- function(count = 60) {
  withr::local_seed(1)
  data.frame(
    `unit price` = replace(round(rexp(count), 2), 3L, NA), count = rpois(count, 5),
    shop = replace(sample(c("north", "South", "caf\u00e9"), count, TRUE), 5L, NA),
    gift = replace(runif(count) > 0.5, 7L, NA), day = as.Date("2020-01-01") + sample(1000, count),
    paid = as.POSIXct("2021-03-01", "UTC") + sample(1e6, count), total = round(rnorm(count), 3),
    check.names = FALSE
  )
}

test_that("numbers are scaled, levels centred, and NA is the average with a flag", {
  x <- data.frame(size = c(1, NA, 3, 5), kind = c("b", "a", "b", NA))
  expect_near(features_of(x), cbind(
    c(-2, 0, 0, 2) / sqrt(8 / 3), c(-1, 2, -1, 0) / 3, c(1, -2, 1, 0) / 3,
    c(-1, 3, -1, -1) / 4, c(-1, -1, -1, 3) / 4
  ))
  expect_near(features_of(data.frame(id = 1e12 + c(-1, 0, 1))), c(-1, 0, 1) * sqrt(1.5))
  expect_identical(features_of(data.frame(same = c(2, 2)), data.frame(same = 1e9)), matrix(0))
})

test_that("a date has a trend, and a place in the week", {
  features <- features_of(data.frame(day = as.Date("2024-01-01") + 0:27))
  expect_identical(dim(features), c(28L, 3L))
  expect_near(cor(features[, 1L], 1:28), 1)
  expect_near(features[1:21, 2:3], features[8:28, 2:3])
  expect_near(rowSums(features[, 2:3]^2), rep(1, 28))
})

test_that("an unseen level is named, and counts as the average", {
  train <- data.frame(kind = factor(c("a", "b"), c("a", "b", "unused")))
  expect_warning(
    features <- features_of(train, data.frame(kind = c("b", "new", "unused"))),
    "\"kind\" of new has \"new\", \"unused\", .* 2 row\\(s\\) get the average level",
    class = "ggmlR_warning_levels"
  )
  expect_identical(features, rbind(c(-0.5, 0.5), 0, 0))
  codes <- data.frame(code = factor(c(10, 2)))
  expect_identical(features_of(codes, data.frame(code = c(10L, 2L))), features_of(codes))
})

test_that("every reader of a file leads to the same fit", {
  for (package in c("readr", "data.table")) skip_if_not_installed(package)
  data <- orders()
  expected <- predict(table_fit(total ~ ., data), data)
  for (na in c("NA", "")) {
    path <- withr::local_tempfile()
    readr::write_csv(data, path, na)
    tables <- list(
      utils::read.csv(path, encoding = "UTF-8"),
      utils::read.csv(path, encoding = "UTF-8", stringsAsFactors = TRUE),
      readr::read_csv(path, show_col_types = FALSE, progress = FALSE),
      data.table::fread(path, encoding = "UTF-8")
    )
    for (table in tables) {
      model <- table_fit(total ~ ., table)
      for (new in tables) expect_near(predict(model, new), expected, 1e-6)
    }
  }
})

test_that("a stray cell is shown, and becomes NA", {
  clean <- orders()[c("count", "day", "total")]
  clean[4L, ] <- NA
  expected <- suppressMessages(predict(table_fit(total ~ log1p(count) + day, clean), clean))
  for (column in names(clean)) {
    data <- clean
    data[[column]] <- replace(as.character(clean[[column]]), 4L, "n/a")
    expect_warning(
      model <- suppressMessages(table_fit(total ~ log1p(count) + day, data)),
      paste0(column, ".* is text because of \"n/a\" in row 4"),
      class = "ggmlR_warning_cells"
    )
    expect_near(predict(model, clean), expected, 1e-6)
  }
  expect_warning(predict(model, transform(clean, count = c("?", count[-1L]))), "\"[?]\" in row 1")
  expect_refusal(predict(model, transform(clean, count = "many")), "must hold numbers", "\"many\"")
})

test_that("a formula's functions see text as the times that it holds", {
  data <- orders()
  as_text <- transform(data, paid = format(paid))
  fit <- \(data) table_fit(total ~ as.integer(format(paid, "%H")), data)
  expect_identical(c(predict(fit(as_text), as_text, "inputs")), as.POSIXlt(data$paid)$hour + 0)
  expect_identical(predict(fit(data), as_text), predict(fit(data), data))
})

test_that("numbers and dates in a form that would be a guess are pointed out", {
  for (form in lapply(c("%d,5", "0,1%d", "$%d", "%d%%", "%d/01/2024"), sprintf, 10:31)) {
    data <- data.frame(x = rep(form, 2L), y = 1:44)
    expect_warning(table_fit(y ~ x, data), form[1L], fixed = TRUE, class = "ggmlR_warning_cells")
    expect_warning(table_fit(x ~ y, data), form[1L], fixed = TRUE, class = "ggmlR_warning_cells")
    expect_no_warning(table_fit(y ~ factor(x), data))
  }
})

test_that("a column of names is not learned by heart", {
  data <- data.frame(name = paste("person", 1:40), x = 1:40, y = sqrt(1:40))
  expect_message(model <- table_fit(y ~ ., data), "\"name\" .* too rare")
  expect_identical(predict(model, data), predict(table_fit(y ~ x, data), data))
})

test_seeded("a sparse matrix gives the fit of a dense one", {
  skip_if_not_installed("Matrix")
  dense <- `colnames<-`(samples(40, 5) * (runif(200) < 0.3), c(letters[1:4], "y"))
  dense[2L, 1L] <- NA
  sparse <- Matrix::Matrix(dense, sparse = TRUE)
  expected <- predict(table_fit(y ~ ., dense), dense)
  expect_identical(predict(table_fit(y ~ ., sparse), sparse[, 5:1]), expected)
  model <- table_fit(methods::as(sparse[, 1:4], "TsparseMatrix"), dense[, "y"])
  expect_identical(predict(model, dense), expected)
  expect_refusal(table_fit(y ~ a, sparse), "sparse data")
})

test_that("a time is the same as text and in the fit's zone", {
  text <- c("2023-01-05 06:00:00", "2023-07-01 18:30:00", "2023-09-09 00:00:00", NA)
  as_text <- data.frame(paid = text, total = 1:4)
  zoned <- transform(as_text, paid = as.POSIXct(paid, "America/New_York"))
  for (data in list(as_text, zoned)) {
    hourly <- table_fit(total ~ paid + as.integer(format(paid, "%H")), data)
    expect_identical(predict(hourly, as_text, "inputs")[, 2L], c(6, 18, 0, NA))
    for (model in list(hourly, table_fit(data[1L], data$total))) {
      inputs <- \(paid) predict(model, data.frame(paid), "inputs")
      expect_identical(inputs(text), inputs(zoned$paid))
      expect_identical(inputs("2023-09-09"), inputs(text[3L]))
    }
  }
  expect_identical(predict(hourly, list(paid = "2023-01-05T11:00:00Z"), "inputs")[2L], 6)
})

test_that("a formula's functions see a factor with the fit's levels", {
  model <- table_fit(ncases ~ as.integer(agegp) + I(tobgp > "20-29"), esoph)
  new <- data.frame(agegp = factor("75+"), tobgp = "30+")
  expect_identical(c(predict(model, new, "inputs")), c(6, 1))
  expect_warning(predict(model, transform(new, agegp = "0-24")), class = "ggmlR_warning_levels")
})
