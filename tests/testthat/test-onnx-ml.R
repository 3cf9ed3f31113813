load_fixture <- function(name, device = "fast") {
  onnx_load(test_path("fixtures", "onnx", name, "model.onnx"), onnx_device(device))
}

ml_node <- function(...) pb_node(..., domain = "ai.onnx.ml")

test_that("a classifier from scikit-learn gives its classes by name", {
  model <- load_fixture("sklearn_names")
  result <- predict(model, iris[1:4])
  classes <- levels(iris$Species)
  expect_identical(colnames(result$output_probability), classes)
  expect_identical(result$output_label, classes[max.col(result$output_probability, "first")])
  expect_named(onnx_run(model, list(X = c(5, NA, 1, 0)))$output_probability, classes)
  expect_silent(predict(model, c(5, NA, 1, 0)))
})

test_that("a class that rests on NA comes with a warning", {
  model <- load_bytes(pb_model(pb_node("ArgMax", "x", axis = 1), list(x = c(1, 2))))
  expect_warning(predict(model, c(1, NA)), "do not trust \"y\"", class = "ggmlR_warning_diverged")
})

test_on(recording_devices, "a pipeline takes a data frame's text and factors, in any order", {
  model <- load_fixture("sklearn_columns", device)
  people <- expand.grid(
    children = c(0L, 4L), town = c("Sion", "Gen\u00e8ve", "Bern"), sex = c("m", "f"), age = 1:3 / 4
  )
  result <- predict(model, people)
  expect_identical(result$output_label == "yes", xor(people$town == "Bern", people$sex == "f"))
  people$town <- iconv(as.character(people$town), "UTF-8", "latin1")
  expect_identical(predict(unserialize(serialize(model, NULL)), rev(people)), result)
  expect_refusal(predict(model, replace(people, "children", 2)), "a value is none of 0, 1, 4")
  expect_refusal(predict(model, replace(people, "sex", 1)), 'input "sex" must be text or a factor')
  expect_refusal(predict(model, replace(people, "sex", NA_character_)), "without NA")
})

test_that("a label's key may be NaN, and one that is unknown gets the default", {
  keys <- c(pb(1, "keys_floats"), pb(7, f32_bytes(c(1.5, NaN))))
  node <- c(ml_node("LabelEncoder", "x", values_strings = c("a", "b")), pb(5, keys))
  model <- load_bytes(pb_model(node, list(x = 3)))
  expect_identical(onnx_run(model, list(x = c(NA, 2, 1.5)))$y, c("b", "_Unused", "a"))
})

test_that("text is never lost, or taken for numbers", {
  of_text <- \(node) load_bytes(pb_model(node, list(x = 1), types = c(x = 8)))
  expect_refusal(onnx_run(of_text(pb_node("Identity", "x")), list(x = "a")), "an input's text")
  expect_refusal(of_text(pb_node("Add", c("x", "x"))), "cannot be a string")
  expect_refusal(of_text(ml_node("OneHotEncoder", "x", cats_int64s = 0:1)), "do not suit")
})
