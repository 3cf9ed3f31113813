# Classifies land cover from Landsat images. Each sample of mlbench's Satellite data is a patch of
# 3 x 3 pixels in 4 spectral bands; the data's authors keep its last 2000 rows for testing.
library(ggmlR)
data(Satellite, package = "mlbench")
set.seed(1)

# The columns run over bands fastest, then along each row of pixels. A model takes [N, H, W, C].
values <- (as.matrix(Satellite[1:36]) - 80) / 20
images <- aperm(array(values, c(nrow(values), 4, 3, 3)), c(1, 4, 3, 2))
train <- 1:4435

model <- ggml_model_sequential() |>
  ggml_layer_conv_2d(32, 3, "relu", input_shape = c(3, 3, 4), padding = "same") |>
  ggml_layer_batch_norm() |>
  ggml_layer_conv_2d(64, 2, "relu") |>
  ggml_layer_flatten() |>
  ggml_layer_dropout(0.3) |>
  ggml_layer_dense(6, "softmax") |>
  ggml_compile(learning_rate = 0.005)
summary(model)

model <- ggml_fit(
  model, images[train, , , ], Satellite$classes[train],
  epochs = 30, batch_size = 64, callbacks = list(ggml_schedule_cosine_decay())
)
predicted <- ggml_predict_classes(model, images[-train, , , ])
cat(sprintf("Test accuracy: %.1f%%\n", 100 * mean(predicted == Satellite$classes[-train])))
