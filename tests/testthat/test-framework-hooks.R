test_that("loading the package loads no framework, and unloading it leaves no hook", {
  there <- in_new_process(function() {
    hooks <- \() c(length(getHook(packageEvent("mlr3"))), length(getHook(packageEvent("parsnip"))))
    loaded <- list(namespaces = loadedNamespaces(), hooks = hooks())
    unloadNamespace("ggmlR")
    c(loaded, list(left = hooks()))
  })
  optional <- c("R6", "mlr3", "paradox", "parsnip", "tibble", "digest")
  expect_identical(intersect(there$namespaces, optional), character())
  expect_identical(there$hooks - there$left, c(1L, 1L))
})
