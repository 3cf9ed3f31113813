entry <- function(grads, tensor) get0(as.character(tensor$id), envir = grads)

test_on(all_devices, "backward gives this call's gradients and adds them to $grad", {
  w <- ag_param(c(1, 2))
  constant <- ag_tensor(c(3, 4))
  unused <- ag_param(0)
  expect_close(with_grad_tape(loss <- ag_sum(w * w + w * constant)), 16)
  grads <- expect_invisible(backward(loss))
  expect_identical(parent.env(grads), emptyenv())
  expect_close(entry(grads, w), matrix(c(5, 8)))
  expect_null(entry(grads, constant))
  expect_null(entry(grads, unused))
  expect_null(constant$grad)

  expect_close(entry(backward(loss), w), c(5, 8))
  expect_close(w$grad, c(10, 16))
  backward(with_grad_tape(ag_sum(w)))
  expect_close(w$grad, c(11, 17))
  expect_close(entry(grads, w), c(5, 8))
})

test_on(all_devices, "a loss that is not on the current tape gives no gradient", {
  w <- ag_param(1)
  expect_warning(expect_length(backward(ag_sum(w)), 0L), "has no gradient")
  earlier <- with_grad_tape(ag_sum(w))
  later <- with_grad_tape(ag_sum(w))
  expect_warning(expect_length(backward(earlier), 0L), "has no gradient")
  optimizer_sgd(list(w))$zero_grad()
  expect_warning(expect_length(backward(later), 0L), "has no gradient")
  expect_error(with_grad_tape(stop("broken")), "broken")
  expect_warning(expect_length(backward(ag_sum(w)), 0L), "has no gradient")
  expect_null(w$grad)
})

test_on(all_devices, "the tape keeps the values that it saw", {
  w <- ag_param(3)
  x <- ag_tensor(2)
  loss <- with_grad_tape(ag_sum(w * w * x))
  w$data <- 100
  x$data <- 100
  gc(full = FALSE)
  backward(loss)
  expect_close(w$grad, 12)
})

test_on(all_devices, "opening a tape keeps earlier results", {
  earlier <- ag_scale(ag_tensor(1:2), 3)
  expect_close(gradient_at(\(w) w * earlier, 1:2), c(3, 6))
  expect_close(earlier, c(3, 6))
})

test_on("cpu", "a long chain is differentiated", {
  expect_close(gradient_at(\(w) Reduce(\(x, i) ag_add(x, w), 1:5000, w), 1), 5001)
})

test_on(real_devices, "backward needs a scalar tensor", {
  expect_refusal(backward(1), "requires an ag_tensor")
  w <- ag_param(1:2)
  expect_refusal(backward(with_grad_tape(ag_relu(w))), "2 x 1")
  expect_null(w$grad)
})

# The slope of sum(tanh(w x)^2) in x, and a penalty on it, as in a gradient penalty.
test_op(
  "a gradient's gradient",
  \(w, x) with_grad_tape(ag_gradients(sum(ag_tanh(ag_matmul(w, x))^2), x)),
  \(w, x) t(w) %*% (2 * tanh(w %*% x) * (1 - tanh(w %*% x)^2)),
  \() draw(2, 3, -1, 1), \() draw(3, 4, -1, 1)
)

test_on(all_devices, "gradients reach through inner steps, and to the third order", {
  w <- ag_param(0.5)
  with_grad_tape({
    adapted <- w
    for (i in 1:2) adapted <- adapted - 0.1 * ag_gradients(ag_mse_loss(adapted, 3), adapted)
    outer <- adapted^2
  })
  expect_close(ag_gradients(outer, w), matrix(2 * (3 - 2.5 * 0.8^2) * 0.8^2))
  with_grad_tape(second <- ag_gradients(ag_gradients(exp(2 * w), w), w))
  expect_close(ag_gradients(second, list(w = w))$w, matrix(8 * exp(1)))
  expect_null(w$grad)
})

test_on(all_devices, "an inner tape leaves the outer one whole", {
  w <- ag_param(2)
  v <- ag_param(3)
  inner <- optimizer_sgd(list(v), lr = 1)
  with_grad_tape({
    before <- w * w * v
    inner$step(backward(with_grad_tape(2 * v)))
    inner$zero_grad()
    loss <- before + w * v
  })
  backward(loss)
  expect_identical(c(as.double(v), ag_grad(w)), c(1, 13))
})

test_on(real_devices, "with_no_grad() records nothing, also after an error", {
  w <- ag_param(3)
  with_grad_tape({
    try(with_no_grad(stop("no")), silent = TRUE)
    fixed <- with_no_grad(w * w)
    loss <- fixed * w
  })
  expect_false(fixed$requires_grad)
  expect_identical(ag_tape_memory(quiet = TRUE)$nodes, 1L)
  expect_identical(lapply(ag_gradients(loss, list(w, ag_param(1:2))), as.double), list(9, c(0, 0)))
  expect_error(ag_gradients(loss, list(fixed = fixed)), "wrt fixed needs no gradient")
})

test_that("ag_tape_memory() counts each tensor once", {
  w <- ag_param(matrix(1, 10, 10))
  with_grad_tape(ag_sum(ag_mul(ag_mul(w, w), w)))
  expect_output(report <- ag_tape_memory(), "^Gradient tape: 3 nodes")
  expect_identical(report[2:5], list(
    bytes_total = 2408, bytes_snapshots = 1608, bytes_fields = 0, bytes_inputs = 800
  ))
  expect_identical(report$by_op[1:2], data.frame(op = c("mul", "sum"), nodes = c(2L, 1L)))
})

test_on(all_devices, "a parameter that is written between its uses gets the gradient of all", {
  w <- ag_param(2)
  with_grad_tape({
    before <- w * w
    w$data <- 5
    loss <- before + w * w
    w$data <- 7
    after <- w * w
  })
  backward(loss)
  expect_all_close(list(ag_gradients(loss, w), ag_grad(w)), list(14, 14))
})
