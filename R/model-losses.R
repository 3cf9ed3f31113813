# Losses and metrics, as functions of tensors with one sample in each column.

# The gradient passes all the same, or a sample that is surely wrong would never be corrected.
clip_probability <- function(p) straight_through(ag_clamp(p, 1e-7, 1 - 1e-7), p)

# The table of losses. An entry has
#   each(p, y, ...)   values whose mean is the loss, so that weights can multiply them. `...` has
#                     the samples' `weight`, and `classes`, the length of one distribution
#   mean(p, y)        the engine's own form, for when there are no weights
#   of_logits         `each` for what goes into a sigmoid, and stays exact where that is 1
#   of_logarithms     `each` for an output with no activation, which is a logarithm
#   takes_logits      whether `p` is what goes into a softmax
#   takes_tokens      whether `y` has the numbers of classes, which become one-hot
#   label_width       a function of the output's step and the loss, if `y` is not like the output
#   kind              that of its labels, if they cannot change it: see R/model-pairing.R
#   is_joint          whether a sample's value depends on the others of its batch
categorical_loss <- list(
  takes_logits = TRUE, kind = "classes",
  each = function(logits, y, classes, ...) {
    ag_sum(surprises(y, by_columns_of(logits, classes, ag_log_softmax)), 2)
  },
  mean = \(logits, y) ag_softmax_cross_entropy_loss(logits, y)
)

losses <- list(
  categorical_crossentropy = c(
    categorical_loss, list(aliases = c("crossentropy", "cross_entropy"))
  ),
  sparse_categorical_crossentropy = c(categorical_loss, list(
    takes_tokens = TRUE, label_width = \(output, loss) prod(output$shape) / class_count(output)
  )),
  mse = list(
    aliases = "mean_squared_error",
    each = \(p, y, ...) (p - y)^2,
    mean = \(p, y) ag_mse_loss(p, y)
  ),
  mae = list(aliases = "mean_absolute_error", each = \(p, y, ...) abs(p - y)),
  huber = list(aliases = "huber_loss", each = \(p, y, ...) ag_huber_loss(p, y, 1, "none")),
  binary_crossentropy = list(
    aliases = "binary_cross_entropy",
    each = \(p, y, ...) -(y * log(clip_probability(p)) + (1 - y) * log(clip_probability(1 - p))),
    of_logits = function(logits, y, ...) {
      surprises(y, -ag_softplus(-logits)) + surprises(1 - y, -ag_softplus(logits))
    }
  ),
  poisson = list(
    kind = "numbers",
    each = \(mean, y, ...) mean - y * log(mean + 1e-7),
    of_logarithms = \(log_mean, y, ...) exp(log_mean) - y * log_mean
  ),
  quantile = list(
    aliases = "pinball", kind = "numbers",
    label_width = \(output, loss) if (length(loss$quantiles) > 1L) 1 else prod(output$shape),
    each = function(p, y, quantiles, ...) {
      below <- constant_tensor(quantiles)
      ag_maximum(below * (y - p), (below - 1) * (y - p))
    }
  ),
  cox = list(
    kind = "numbers", is_joint = TRUE, label_width = \(output, loss) 2,
    each = function(risk, y, weight, ...) {
      sliced(y, 1L, 1, 1) * (log_risk_of_survivors(risk, sliced(y, 1L, 0, 1), weight) - risk)
    }
  )
)

# For each sample, log(sum(weight * exp(risk))) over those whose time is not before its own. From
# the latest time down that is a running sum, of which tied samples all take the last (as Breslow
# does). It is kept relative to the largest risk so far, so that it cannot overflow.
log_risk_of_survivors <- function(risk, time, weight) {
  count <- ncol(time)
  order <- argsort_columns(-t(time))
  sorted <- \(x) gathered(t(x), order, 1L)
  neighbour <- \(x, by) gathered(x, integer_constant(seq_len(count) - 1L + by), 1L) # it is clamped
  risk <- sorted(risk)
  largest <- accumulated(ag_detach(risk), ag_maximum)
  terms <- exp(risk - largest) * if (is.null(weight)) 1 else sorted(weight)
  sums <- log(scanned(exp(neighbour(largest, -1L) - largest), terms, 1L) + 1e-30) + largest
  is_tied <- (sorted(time) == neighbour(sorted(time), 1L)) * constant_tensor(seq_len(count) < count)
  t(scatter_added(scanned(is_tied, (1 - is_tied) * sums, 1L, reverse = TRUE), order, 1L, count))
}

loss_named <- function(loss, quantiles = 0.5, form = NULL) {
  if (is.function(loss)) {
    return(custom_loss(loss, form))
  }
  spellings <- Map(c, names(losses), lapply(losses, `[[`, "aliases"))
  known_name(loss, unlist(spellings, use.names = FALSE), "Unsupported loss")
  name <- names(Filter(\(names) loss %in% names, spellings))
  c(list(name = name, quantiles = quantiles), losses[[name]])
}

# `emphasis` is for an output with padding: see step_emphasis().
loss_value <- function(loss, prediction, y, weight, classes, emphasis = NULL) {
  if (is.null(weight) && is.null(emphasis) && !is.null(loss$mean) && classes == nrow(y)) {
    return(loss$mean(prediction, y))
  }
  each <- if (is.null(loss$quantiles)) {
    loss$each(prediction, y, classes) # as trainers that release 0.9.0 saved take them
  } else {
    loss$each(prediction, y, classes = classes, weight = weight, quantiles = loss$quantiles)
  }
  if (!is.null(weight) && ncol(each) != ncol(y)) {
    stop_argument("with weights, the loss function must give a value for each sample")
  }
  mean_of_real(if (is.null(weight)) each else each * weight, emphasis)
}

# An output with no activation of its own, such as a custom layer's, may end in a softmax too.
logits_or_logarithms <- function(x) {
  is_distribution <- abs(ag_sum(abs(x), 2) - 1) + abs(ag_sum(x, 2) - 1) < 1e-4
  are_all <- ag_sum(!is_distribution) == 0
  ag_where(are_all, log(clip_probability(ag_where(are_all, x, 1))), x)
}

# For each output, its name, its loss, that loss's weight in the objective, and the kind and the
# form of its labels.
model_heads <- function(model) {
  outputs <- output_names(model)
  settings <- model$compilation
  spread <- function(value, name) {
    if (is.function(value)) value <- list(value)
    is_common <- length(value) == 1L && (is.null(names(value)) || is_sequential(model))
    per_output(if (is_common) rep(unname(value), length(outputs)) else value, outputs, name)
  }
  head_of <- function(name, loss, weight, kind, form) {
    check(is_number(weight) && is.finite(weight), weight, "finite numbers", "loss_weights")
    loss <- loss_named(loss, settings[["quantiles"]] %||% 0.5, form)
    list(name = name, loss = loss, weight = weight, kind = kind, form = form)
  }
  weights <- spread(settings[["loss_weights"]] %||% 1, "loss_weights")
  unname(Map(
    head_of, outputs, spread(settings[["loss"]], "loss"), weights, model$label_kinds %||% NA,
    as.list(settings[["label_forms"]])[seq_along(outputs)]
  ))
}
