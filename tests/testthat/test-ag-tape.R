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
  expect_length(backward(ag_sum(w)), 0L)
  earlier <- with_grad_tape(ag_sum(w))
  later <- with_grad_tape(ag_sum(w))
  expect_length(backward(earlier), 0L)
  optimizer_sgd(list(w))$zero_grad()
  expect_length(backward(later), 0L)
  expect_error(with_grad_tape(stop("broken")), "broken")
  expect_length(backward(ag_sum(w)), 0L)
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
