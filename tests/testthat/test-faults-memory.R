drop_caches <- function() .Call(ggmlR:::ffi_drop_caches)

inject_failures <- function(allowed, refused) .Call(ggmlR:::ffi_inject_failures, allowed, refused)

# What the engine holds once R has collected its garbage. A model's finalizer frees more of it.
engine_holdings <- function() {
  drop_caches()
  for (round in 1:2) gc()
  drop_caches()
  .Call(ggmlR:::ffi_holdings)
}

# Gives how many of the failures ended in an error.
fail_each_allocation <- function(name) {
  expected <- run_with_fault(fault_cases[[name]])$result
  allowed <- errors <- 0
  repeat {
    # Only that one fails, which the engine may get over; or all from there on.
    for (refused in if (is_long_run()) c(1, 1e9) else if (allowed == 1) 1 else 1e9) {
      arm <- \() list(drop_caches(), inject_failures(allowed, refused))
      outcome <- run_with_fault(fault_cases[[name]], arm, \() inject_failures(0, 0) > 0)
      expect_harmless(outcome, expected, sprintf("%s, %g failing after %d", name, refused, allowed))
      errors <- errors + !is.null(outcome$error)
    }
    if (!outcome$was_struck) {
      return(errors)
    }
    allowed <- allowed + if (is_long_run()) 1 else 1 + allowed %/% 3
  }
}

on <- if (is_long_run()) all_devices else c("fast", "graph")
test_on(on, "each allocation in turn fails, and nothing is lost or leaks", {
  skip_on_cran()
  # On the CPU, only R allocates for an optimizer's state.
  names <- setdiff(names(fault_cases), if (device %in% cpu_devices) "load_optimizer")
  for (name in names) run_with_fault(fault_cases[[name]])
  held <- engine_holdings()
  for (name in names) expect_gt(fail_each_allocation(name), 0, label = name)
  expect_identical(engine_holdings(), held)
})

test_on(real_devices, "a result that no memory can hold is refused at once", {
  column <- ag_tensor(double(2^22))
  expect_refusal(t(t(column)) + t(column), "MB", class = "ggmlR_error_memory")
  expect_refusal(ag_buffer(2^22, 2^22), "MB", class = "ggmlR_error_memory")
  if (device != "cpu") {
    outer_sum <- ag_capture(\(x) sum(ag_softmax(x + t(x))))
    expect_refusal(outer_sum(x = matrix(0, 2^22)), "MB", class = "ggmlR_error_memory")
    expect_close(outer_sum(x = matrix(1:2)), 2)
  }
})

test_on("cpu", "so are layers whose weights it cannot hold", {
  most <- .Machine$integer.max
  layers <- list(
    \() ag_linear(most, most), \() ag_linear(most, most, init = "orthogonal"),
    \() ag_embedding(most, most), \() ag_gru(most, most), \() ag_multihead_attention(most, 1),
    \() ggml_get_weights(compiled(small_mlp(2^20, inputs = 2) |> ggml_layer_dense(2^20)))
  )
  for (layer in layers) expect_refusal(layer(), "MB", class = "ggmlR_error_memory")
})
