# Classifies the capital letters of Frey and Slate's data: trains on the first 16,000 rows, and must
# get at least 95% of the last 4,000 right.
#
# usage: Rscript letters.R [cpu|gpu] [seed]
library(ggmlR)

arguments <- commandArgs(trailingOnly = TRUE)
ag_device(c(arguments, "cpu")[1L], fast = TRUE)
set.seed(as.integer(c(arguments[-1L], 1L)[1L]))
cat("LetterRecognition, on the", ag_device_name(), "\n")

data(LetterRecognition, package = "mlbench")
train <- 1:16000
features <- t(LetterRecognition[-1L]) # one sample in each column
features <- (features - rowMeans(features[, train])) / apply(features[, train], 1L, sd)
classes <- as.integer(LetterRecognition$lettr) - 1L

net <- ag_sequential(ag_linear(16, 256, "relu"), ag_linear(256, 256, "relu"), ag_linear(256, 26))
optimizer <- optimizer_adam(net$parameters())
learn <- ag_capture_step(
  function(x, class) ag_softmax_cross_entropy_loss(net$forward(x), class),
  optimizer = optimizer
)
classify <- ag_capture(function(x) ag_argmax(net$forward(x), as_tensor = TRUE))

epochs <- 40L
start <- Sys.time()
for (epoch in seq_len(epochs)) {
  optimizer$lr <- 2e-3 * (1 + cos(pi * (epoch - 1) / epochs))
  batches <- matrix(sample(train), 128L)
  loss <- mean(apply(batches, 2L, \(i) learn(x = features[, i], class = t(classes[i]))))
  if (epoch %% 5L == 0L) cat(sprintf("  epoch %2d of %d, loss %.4f\n", epoch, epochs, loss))
}
accuracy <- mean(classify(x = features[, -train]) == classes[-train])
seconds <- difftime(Sys.time(), start, units = "secs")
cat(sprintf("Test accuracy %.1f%% in %.1f s.\n", 100 * accuracy, seconds))
stopifnot("the accuracy is below 95%" = accuracy >= 0.95)
