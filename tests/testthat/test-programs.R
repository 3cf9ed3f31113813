# tools/random-programs.R runs any other seeds.
programs <- new.env()
source(test_path("programs", "run.R"), programs, chdir = TRUE)

expect_programs <- function(seeds, ways) {
  withr::local_preserve_seed()
  result <- programs$run_programs(seeds, ways)
  expect(length(result$failures) == 0L, c(utils::head(result$failures, 3L), ""))
  # Loose bounds would let anything pass.
  expect_gt(min(result$counts[, "tight"] / result$counts[, "elements"]), 0.75)
}

test_that("random programs agree with plain R on each instruction set", {
  expect_programs(if (nzchar(Sys.getenv("NOT_CRAN"))) 1:200 else 1:20, programs$ways_to_run(0, 0))
})

test_that("random programs agree with plain R on a GPU", {
  skip_on_cran()
  skip_without_gpu()
  ways <- subset(programs$ways_to_run(1, 1), device == "gpu")
  expect_programs(201:240, subset(ways, way %in% c("eager", "graph mode")))
  expect_programs(249:251, subset(ways, way %in% c("captured", "ggml graph")))
})

test_that("an op that is slightly off is reported, with a program that can be run", {
  withr::local_preserve_seed()
  functions <- programs$extra_functions
  withr::defer(programs$extra_functions <- functions)
  programs$extra_functions$ag_matmul <- \(a, b) ag_matmul(a, b) * (1 + 2^-16)
  ways <- subset(programs$ways_to_run(0, 0), precision == "f32" & way == "captured")
  report <- programs$run_programs(1:9, ways[1L, ])$failures[1L]
  expect_match(report, "^# Seed [1-9], .* f32 captured: .* within ")
  results <- muffled("no_effect", eval(str2expression(report), new.env(parent = programs)))
  expect_true("buffer" %in% names(results))
})

flow <- new.env()
for (file in c("generate.R", "flow.R")) source(test_path("programs", file), flow)

test_on(real_devices, "random loops, branches and maps agree with the uncompiled code", {
  withr::defer(compiler::enableJIT(jit))
  jit <- compiler::enableJIT(0L)
  count <- c(cpu = 20L, fast = 60L, gpu = 2L)[[device]] * if (is_long_run()) 50L else 1L
  for (seed in seq_len(count)) {
    set.seed(seed)
    program <- flow$draw_flow_program()
    use_device("cpu")
    expected <- flow$uncompiled_results(program)
    use_device(device)
    results <- flow$flow_results(program, seq_len(program$members))
    expect_all_close(results, expected, 10 * device_tolerance(), paste("seed", seed))
  }
})
