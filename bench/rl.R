# Times whole trainings of inst/examples/ppo.R and sac.R, recording included, beside rl.py's in
# PyTorch, one after the other. Both take one thread, and each training is timed in CPU seconds.
#
# usage: taskset -c 0 Rscript bench/rl.R [ppo] [sac]
#   PYTHON  a Python with PyTorch; default python3
#   SEEDS   how many trainings each side runs; default 3
library(ggmlR)
ag_device("cpu", fast = TRUE)
ggml_set_n_threads(1)
targets <- c(ppo = 10, sac = 5)
workloads <- commandArgs(trailingOnly = TRUE)
if (length(workloads) == 0L) workloads <- names(targets)
stopifnot("the workloads are ppo and sac" = workloads %in% names(targets))
seeds <- seq_len(as.integer(Sys.getenv("SEEDS", "3")))

ours <- function(workload, seed) {
  source(sprintf("inst/examples/%s.R", workload), local = TRUE)
  set.seed(seed)
  time <- system.time(curve <- get(paste0("train_", workload))())
  c(seconds = sum(time[1:2]), steps = max(curve$steps), return = utils::tail(c(curve$return), 1L))
}

theirs <- function(workload, seed) {
  line <- system2(Sys.getenv("PYTHON", "python3"), c("bench/rl.py", workload, seed), stdout = TRUE)
  if (!is.null(attr(line, "status"))) stop("rl.py failed; set PYTHON to a Python with PyTorch")
  scan(text = line, sep = ",", quiet = TRUE)
}

for (workload in workloads) {
  runs <- lapply(seeds, \(seed) rbind(ggmlR = ours(workload, seed), torch = theirs(workload, seed)))
  runs <- do.call(rbind, runs)
  stopifnot("the two sides took different numbers of steps" = diff(runs[, "steps"]) == 0)
  print(cbind(seed = rep(seeds, each = 2L), round(runs, 2L)))
  medians <- tapply(runs[, "seconds"], rownames(runs), stats::median)
  cat(sprintf(
    "%s: %.1f times as fast as PyTorch (target: at least %d)\n\n",
    workload, medians[["torch"]] / medians[["ggmlR"]], targets[[workload]]
  ))
}
