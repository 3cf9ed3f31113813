source(test_path("programs", "ordinary.R"), local = TRUE)

test_on(real_devices, "everyday functions give what R gives", {
  for (name in sampled(names(Filter(\(case) !case$random, ordinary_functions)))) {
    case <- ordinary_functions[[name]]
    compiled <- ag_jit(case$f)
    for (call in case$calls) {
      do.call(expect_as_r, c(case$f, call, compiled = compiled, label = name))
    }
  }
})

test_on(real_devices, "everyday likelihoods have the slopes that differences give", {
  for (name in sampled(names(Filter(\(case) case$smooth, ordinary_functions)))) {
    case <- ordinary_functions[[name]]
    do.call(expect_derivative, c(case$f, case$calls[[1L]], label = name))
  }
})

test_on(real_devices, "everyday simulators have the means that R's have", {
  for (name in sampled(names(Filter(\(case) case$random, ordinary_functions)))) {
    case <- ordinary_functions[[name]]
    once <- \(i) c(unlist(do.call(case$f, case$calls[[1L]])))
    wanted <- sapply(1:300, once)
    got <- ag_vmap(once)(1:1000)
    expect_identical(rownames(got), rownames(wanted), label = name)
    spread <- sqrt(apply(wanted, 1L, var) / 300 + apply(got, 1L, var) / 1000)
    expect_true(all(abs(rowMeans(got) - rowMeans(wanted)) <= 4.5 * spread), label = name)
  }
})
