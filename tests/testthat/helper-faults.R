# The long runs of tools/test-long set this; a test then takes every case and not a sample.
is_long_run <- function() identical(Sys.getenv("GGMLR_LONG_TESTS"), "true")

# Work that a fault can strike. Each makes its objects and gives `act()`, which does the work and
# gives its result, and `state()`, which a failed `act()` must leave as it was. They need nothing
# but the package, so that a new process can run them.
fault_cases <- local(envir = new.env(parent = globalenv()), {
  x <- matrix(seq(-1, 1, length.out = 12), 3)
  network <- \() ag_sequential(ag_linear(3, 4, "tanh"), ag_linear(4, 1))
  learner <- function(act) {
    net <- network()
    optimizer <- optimizer_adam(net$parameters(), 0.1)
    loss <- \(x) mean(net$forward(x)^2)
    environment(act) <- environment()
    list(act = act, state = \() list(ag_state_dict(net), optimizer$state()))
  }
  stateless <- \(act) list(act = act, state = \() NULL)
  backend <- \() if (ag_default_device() == "gpu") "vulkan" else "cpu"
  list(
    ops = \() stateless(\() as.matrix(ag_softmax(cbind(ag_matmul(t(x), ag_tensor(x)), 1:4)))),
    backward = function() {
      w <- ag_param(x)
      list(act = \() is.null(backward(with_grad_tape(sum(tanh(w))))), state = \() w$grad + 0)
    },
    hooks = \() learner(function() {
      total <- with_grad_tape(ag_checkpoint(loss, ag_tensor(x)))
      lapply(ag_gradients(total, net$parameters()), as.matrix)
    }),
    step = \() learner(function() {
      optimizer$zero_grad()
      grads <- backward(with_grad_tape(loss(ag_tensor(x))))
      clip_grad_norm(net$parameters(), grads, 0.1)
      optimizer$step(grads)
    }),
    captured_step = \() learner(\() ag_capture_step(loss, NULL, optimizer, 0.1)(x = x)),
    repeated = function() {
      w <- ag_param(1)
      add <- ag_capture(function() {
        w$data <- w + 1
        NULL
      })
      # A failure may come between two runs, so a second try does the rest.
      stateless(function() {
        if (as.double(w) < 4) ag_capture_repeat(add, 4 - as.double(w))
        as.double(w)
      })
    },
    groups = function() {
      w <- ag_tensor(array(seq(-0.1, 0.1, length.out = 48 * 48 * 4), c(48, 48, 4)))
      step <- \(state, turn) list(carry = tanh(ag_matmul(w, state)))
      stateless(\() as.array(ag_scan(step, w, n = 12)$carry))
    },
    load = function() {
      saved <- ag_state_dict(network())
      net <- network()
      act <- function() {
        with_grad_tape(net$forward(x)) # so that each write needs a copy for the tape
        is.null(ag_load_state_dict(net, saved))
      }
      list(act = act, state = \() ag_state_dict(net))
    },
    load_optimizer = \() learner(function() {
      saved <- optimizer$state()
      saved$t <- 5L
      saved$slots$m <- lapply(saved$slots$m, `+`, 1)
      optimizer$load_state(saved)
    }),
    target = \() learner(\() is.null(ag_soft_update(net, network(), 0.5))),
    buffer = function() {
      memory <- ag_buffer(3, 8)
      act <- \() is.null(ag_set_rows(memory, 4:1, ag_tensor(x) * 2))
      list(act = act, state = \() ag_buffer_read(memory))
    },
    copy = \() learner(\() ag_state_dict(unserialize(serialize(net, NULL)))),
    model = function() {
      model <- ggml_default_mlp(4, 2, hidden_layers = 3)
      model <- suppressMessages(ggml_compile(model, backend = backend()))
      model <- ggml_fit(model, x, factor(c(1, 2, 1)), verbose = 0)
      act <- \() ggml_predict(ggml_fit(model, x, factor(c(1, 2, 1)), verbose = 0), x)
      list(act = act, state = \() ggml_get_weights(model))
    },
    graph = \() stateless(function() {
      ctx <- ggml_init()
      on.exit(ggml_free(ctx))
      a <- ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3)
      ggml_set_f32(a, 1:3)
      root <- ggml_sqr(ctx, a)
      ggml_graph_compute(ctx, ggml_build_forward_expand(ctx, root))
      ggml_get_f32(root)
    }),
    files = \() stateless(function() {
      path <- tempfile()
      on.exit(unlink(path))
      safetensors_save(list(x = x), path)
      example <- \(name) system.file("extdata", name, package = "ggmlR")
      weights <- gguf_load(example("tiny.gguf"))
      model <- onnx_load(example("linear.onnx"), backend())
      inputs <- lapply(onnx_inputs(model), \(shape) seq_len(prod(abs(shape))))
      list(
        safetensors_load(path), onnx_run(model, inputs),
        lapply(gguf_tensor_names(weights), gguf_tensor_data, x = weights)
      )
    })
  )
})

# Makes a case and runs it between `arm()` and `disarm()`. Gives the `error` or NULL; whether the
# state and the modes were `kept` through it; and the `result` and state of a run that succeeded,
# which after an error is a second one, if it `repairs`.
run_with_fault <- function(make, arm = list, disarm = list, repairs = TRUE) {
  settings <- \() ggmlR:::modes()[c("device", "fast", "recording", "taping", "ignores_gradients")]
  set.seed(1)
  case <- make()
  before <- list(case$state(), settings())
  arm()
  set.seed(2)
  result <- tryCatch(case$act(), error = identity, finally = was_struck <- disarm())
  error <- if (inherits(result, "error")) result
  kept <- is.null(error) || identical(list(case$state(), settings()), before)
  set.seed(2)
  if (!is.null(error) && repairs) result <- case$act()
  result <- if (is.null(error) || repairs) list(result, case$state())
  list(error = error, kept = kept, was_struck = was_struck, result = result)
}

expect_harmless <- function(outcome, expected, label) {
  is_clear <- is.null(outcome$error) || inherits(outcome$error, "ggmlR_error_memory")
  expect(
    is_clear && outcome$kept && identical(outcome$result, expected),
    sprintf(
      "%s: the error is %s; state kept: %s; result right: %s", label,
      toString(outcome$error), outcome$kept, identical(outcome$result, expected)
    )
  )
}
