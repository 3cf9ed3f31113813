# Sections for other help pages. tests/testthat/test-torch-cases.R pins our values.

#' Agreement with PyTorch
#'
#' Every op, layer, loss, optimizer and schedule that PyTorch also has gives PyTorch's values and
#' gradients, also at `NaN`, infinities, ties and kinks. The exceptions are on each help page, under
#' "Differences from PyTorch". Most follow from four rules:
#' * A tie's gradient goes to the first of the equals.
#' * A search for the largest entry counts `NaN` as the smallest.
#' * A softmax takes equal infinities as equal, so it gives `NaN` only for `NaN`.
#' * R's own functions give what they give in R.
#'
#' In f32, which is all but the default CPU device, results below 1e-38 may become 0. Squares
#' overflow above 1e19 and vanish below 1e-19. A GPU need not keep the sign of a zero.
#'
#' @name pytorch_agreement
#' @seealso [ag_load_torch_state()], for PyTorch's weights.
#' @examples
#' ag_softmax(c(-Inf, -Inf)) # NaN in PyTorch
NULL

#' @name ag_add
#' @section Differences from PyTorch:
#' In PyTorch a tie shares its gradient equally, and `clamp()` passes it at the limits too. Of 0 and
#' -0, the minimum and the maximum here are `A`. See also [pytorch_agreement].
NULL

#' @name ag_relu
#' @section Differences from PyTorch:
#' `ag_abs()` has the gradient `NaN` at `NaN`, not 0. `ag_softplus()` has no threshold. The gradient
#' of `ag_silu()` is `NaN` where `x` times the result's gradient overflows.
NULL

#' @name ag_gelu
#' @section Differences from PyTorch:
#' The gradient is `NaN` where `x` times the result's gradient overflows.
NULL

#' @name ag_conv2d
#' @section Differences from PyTorch:
#' Where `"same"` needs an odd number of zeros, the extra one goes in front, not behind.
NULL

#' @name ggml_layer_conv_2d
#' @section Differences from PyTorch:
#' Where `"same"` needs an odd number of zeros, the extra one goes in front, not behind.
NULL

#' @name ag_sum
#' @section Differences from PyTorch:
#' Where a column's largest entry is `Inf` or `-Inf`, the entries equal to it share the probability;
#' PyTorch's softmax gives `NaN`. In f32, `ag_sd()` is `Inf` for deviations above 1e19 and 0 for
#' those below 1e-19, with a gradient of 0. `dim` is the axis that stays.
NULL

#' @name ag_argmax
#' @section Differences from PyTorch:
#' In PyTorch `NaN` is the largest entry.
NULL

#' @name tensor_operators
#' @section Differences from PyTorch:
#' As in R, `sign(NaN)` is `NaN` and `Inf %/% 2` is `Inf`; PyTorch gives 0 and `NaN`. `sign(-0)` is
#' -0. Where `abs()` or `acosh()` gives `NaN`, so does its gradient, as does that of a divisor of 0
#' in `%%`. Unlike in R, comparisons with `NaN` give 0, and `!=` gives 1.
#'
#' At 0 and the negative whole numbers, `gamma()` and `digamma()` are `NaN` and `trigamma()` is
#' `Inf`, as in R, and the gradients of `lgamma()` and `trigamma()` are `NaN`. PyTorch's trigamma
#' function has fewer digits, and its gradients at `Inf` and `-Inf` are not our 0 and `NaN`. In
#' `cumprod()` an element's gradient does not depend on that element, even if it is infinite or
#' `NaN`. In `cummax()` and `cummin()`, a result of `NaN` passes its gradient to others too.
NULL

#' @name ag_mse_loss
#' @section Differences from PyTorch:
#' A class whose target is 0 costs nothing even at a logit of `-Inf`, and a logit of `Inf` has
#' probability 1; PyTorch gives `NaN` for both. PyTorch also does not clamp probabilities, and gives
#' the target a gradient.
NULL

#' @name ag_huber_loss
#' @section Differences from PyTorch:
#' At `beta = 0`, an error of `NaN` has the gradient `NaN`, not 0.
NULL

#' @name ag_entropy
#' @section Differences from PyTorch:
#' `ag_entropy()` takes infinite logits as [ag_softmax()] does, and its gradient beside a logit of
#' `-Inf` is finite; PyTorch gives `NaN`.
NULL

#' @name ag_batch_norm
#' @section Differences from PyTorch:
#' In PyTorch the running variance is the unbiased one, and a batch that is not finite spoils the
#' running statistics; here it leaves them as they were. PyTorch's RMS norm has no `beta`, and a
#' smaller default `eps`. In f32, entries above 1e19 overflow the variance, and normalize to 0.
NULL

#' @name ag_dropout
#' @section Differences from PyTorch:
#' A dropped element is 0 even if it was `NaN` or infinite. In PyTorch it is `NaN`.
NULL

#' @name optimizer_sgd
#' @section Differences from PyTorch:
#' Adam's bias correction counts the optimizer's steps. PyTorch counts for each parameter, and
#' leaves out the steps in which that had no gradient. In f32, a gradient above 1e19 makes a weight
#' `NaN` under centered RMSprop.
NULL

#' @name clip_grad_norm
#' @section Differences from PyTorch:
#' A norm that is not finite is an error, and leaves the gradients alone; PyTorch makes them `NaN`
#' or 0. In f32, a norm above 1e19 overflows, and so is such an error.
NULL

#' @name lr_scheduler_step
#' @section Differences from PyTorch:
#' `lr_scheduler_cosine()` is one call behind `CosineAnnealingLR` and `CosineAnnealingWarmRestarts`,
#' and does not rise again unless it restarts. With `n` steps of which `u` rise,
#' `lr_scheduler_onecycle()` is `OneCycleLR` with `total_steps = n + 1`,
#' `pct_start = (u + 1) / (n + 1)`, and a `final_div_factor` that is divided by `div_factor`.
NULL

#' @name ggml_callback_early_stopping
#' @section Differences from PyTorch:
#' `ReduceLROnPlateau` waits one epoch longer for the same `patience`, and `min_delta` is its
#' `threshold` in the mode `"abs"`.
NULL

#' @name ggml_compile
#' @section Differences from PyTorch:
#' Binary cross-entropy after a sigmoid is `BCEWithLogitsLoss`. Other probabilities are kept 1e-7
#' away from 0 and 1; PyTorch bounds the logarithm by -100.
#' The categorical one takes infinite logits as [ag_softmax_cross_entropy_loss()] does. In `"mae"`,
#' an error of `NaN` has the gradient `NaN`.
NULL

#' @name ggml_sqr
#' @section Differences from PyTorch:
#' At `NaN`, `ggml_sgn()` and the gradient of `ggml_abs()` are `NaN`, not 0, and -0 is its own sign.
NULL

#' @name ggml_floor
#' @section Differences from PyTorch:
#' PyTorch's `round()` is `ggml_round_even()`.
NULL

#' @name ggml_scale
#' @section Differences from PyTorch:
#' `ggml_clamp()` passes no gradient at the limits.
NULL

#' @name ggml_relu
#' @section Differences from PyTorch:
#' `ggml_hardswish()` does not overflow. The gradients of `ggml_silu()` and the GELUs are `NaN`
#' where `a` times the result's gradient overflows.
NULL

#' @name ggml_argmax
#' @section Differences from PyTorch:
#' `NaN` is never the largest element: `ggml_argmax()` and `ggml_top_k()` pass over it, and it is
#' sorted last in either order.
NULL

#' @name ggml_sum
#' @section Differences from PyTorch:
#' Infinite logits are taken as in [ag_softmax_cross_entropy_loss()].
NULL

#' @name ggml_soft_max
#' @section Differences from PyTorch:
#' Infinite logits are taken as in [ag_softmax()].
NULL

#' @name ggml_norm
#' @section Differences from PyTorch:
#' In f32, elements above 1e19 overflow the sum of squares, and give 0.
NULL

#' @name ggml_pool_1d
#' @section Differences from PyTorch:
#' Of equal maxima in a window, the gradient goes to the one in the first column, where PyTorch
#' takes the first row. In a window with `NaN` it may go to several elements.
NULL
