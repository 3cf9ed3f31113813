# ONNX's losses. The classes are the second axis of the scores.

negative_log_likelihood <- function(log_p, target, weight = NULL, ignore_index = NULL,
                                    reduction = "mean") {
  check_rank(log_p, 2:16)
  check_shape_is(target, log_p$shape[-2L], "the target")
  weights <- value_expanded(as_value(1), target$shape)
  if (!is.null(ignore_index)) {
    is_ignored <- elementwise_operators$Equal(target, as_value(ignore_index, target$type))
    target <- value_chosen(is_ignored, as_value(0, target$type), target)
    weights <- value_chosen(is_ignored, as_value(0), weights)
  }
  if (!is.null(weight)) weights <- value_affine(weights, indexing_operators$Gather(weight, target))
  index <- value_reshaped(target, replace(log_p$shape, 2L, 1))
  picked <- value_reshaped(indexing_operators$GatherElements(log_p, index, 1), target$shape)
  losses <- value_mapped(\(x, weight) either(weight == 0, 0, -x * weight), c(picked, weights))
  total <- \(x) reduction_operators$ReduceSum(x, keepdims = 0)
  switch(one_of(reduction, c("mean", "sum", "none")),
    mean = elementwise_operators$Div(total(losses), total(weights)),
    sum = total(losses),
    none = losses
  )
}

loss_operators <- list(
  NegativeLogLikelihoodLoss = negative_log_likelihood,
  SoftmaxCrossEntropyLoss = function(scores, target, weight = NULL, ignore_index = NULL,
                                     reduction = "mean") {
    log_p <- over_rows(scores, 1, 13, ag_log_softmax)
    list(negative_log_likelihood(log_p, target, weight, ignore_index, reduction), log_p)
  }
)
