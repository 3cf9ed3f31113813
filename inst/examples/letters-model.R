# Recognizes 26 capital letters from 16 measurements of each, straight from a data frame.
library(ggmlR)
data(LetterRecognition, package = "mlbench")
set.seed(1)
train <- LetterRecognition[1:16000, ]
test <- LetterRecognition[-(1:16000), ]
model <- ggml_default_mlp(16, 26, hidden_layers = c(256, 256), dropout = 0) |>
  ggml_compile(learning_rate = 0.003) |>
  ggml_fit(train[-1], train$lettr, epochs = 40, callbacks = list(ggml_schedule_cosine_decay()))
ggml_evaluate(model, test, test$lettr)$accuracy
