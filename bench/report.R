# Reads timings from standard input and prints each ratio, the peer's time over ours, beside its
# goal. `against` is the peer's workload; `peer` is a pattern, and the fastest match counts.
#
# usage: Rscript bench/report.R [CORES]     with more than one, the goals are those `on_eight`
targets <- utils::read.csv(strip.white = TRUE, text = "
device, workload,      against,     peer,      goal, on_eight
cpu,    op,            op,          torch|jax, 1,    1
cpu,    act,           act,         torch|jax, 7,    7
cpu,    ppo,           ppo,         torch|jax, 5.5,  6
cpu,    ppo-eager,     ppo,         torch,     5,    5
cpu,    ppo-default,   ppo,         cran,      20,   20
cpu,    dqn,           dqn,         torch|jax, 2,    4
cpu,    wide,          wide,        torch|jax, 1.2,  1.3
cpu,    gemm-f32,      gemm-f32,    torch,     1,    1
cpu,    gemm-f64,      gemm-f64,    torch,     NA,   NA
cpu,    lstm,          lstm,        torch,     3,    3
cpu,    conv,          conv,        torch,     1.3,  1.3
cpu,    nature,        nature,      torch,     1.3,  1.5
cpu,    transformer,   transformer, torch,     1.4,  1.3
gpu,    op,            op,          torch|jax, 1.5,  NA
gpu,    act,           act,         torch|jax, 1.3,  NA
gpu,    ppo,           ppo,         torch|jax, 4,    NA
gpu,    ppo-eager,     ppo,         ^torch$,   8,    NA
gpu,    dqn,           dqn,         torch|jax, 2.2,  NA
gpu,    wide,          wide,        torch|jax, 1,    NA
gpu,    wide-resident, wide,        torch|jax, NA,   NA
gpu,    gemm-f32,      gemm-f32,    torch,     0.9,  NA
gpu,    gemm-f16,      gemm-f16,    torch,     0.5,  NA
gpu,    lstm,          lstm,        torch,     1,    NA
gpu,    conv,          conv,        torch,     1,    NA
gpu,    nature,        nature,      torch,     1.5,  NA
gpu,    transformer,   transformer, torch,     1.1,  NA
")
if (as.integer(c(commandArgs(trailingOnly = TRUE), 1L)[1L]) > 1L) targets$goal <- targets$on_eight
targets$on_eight <- NULL

times <- utils::read.csv(file("stdin"), FALSE, col.names = c("peer", "device", "workload", "us"))

# Every row of shapes.csv must match the best peer. What R users run today has no target.
shapes <- unique(grep(" ", times$workload, value = TRUE))
today <- times[times$peer %in% c("cran", "plain"), ]
more <- function(workloads, peer, goal) {
  if (length(workloads) == 0L) {
    return(NULL)
  }
  data.frame(device = "cpu", workload = workloads, against = workloads, peer, goal)
}
targets <- rbind(targets, more(shapes, "torch|jax", 1), more(today$workload, today$peer, NA))

row_for <- function(device, workload, against, peer, goal) {
  here <- times[times$device == device, ]
  ours <- here$us[here$peer == "ggmlR" & here$workload == workload]
  theirs <- here[grepl(peer, here$peer) & here$workload == against, ]
  if (length(ours) == 0L) {
    return(NULL)
  }
  best <- theirs[which.min(theirs$us)[1L], ]
  ratio <- best$us / ours
  verdict <- if (is.na(goal + ratio)) "" else paste(goal, if (ratio >= goal) "met" else "MISSED")
  data.frame(
    workload, ours_us = ours, peer = best$peer, peer_us = best$us, ratio = round(ratio, 2),
    goal = verdict
  )
}

options(width = 120)
print(do.call(rbind, do.call(Map, c(row_for, targets))), row.names = FALSE)
