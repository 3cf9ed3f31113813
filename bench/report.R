# Reads timings from standard input and prints each ratio, the peer's time over ours, beside its
# targets. `against` is the peer's workload; `peer` is a pattern, and the fastest match counts.
targets <- utils::read.csv(strip.white = TRUE, text = "
device, workload,      against,  peer,       first, goal
cpu,    op,            op,       torch|jax,  0.5,   1
cpu,    act,           act,      torch|jax,  2,     6
cpu,    ppo,           ppo,      torch|jax,  1.5,   4
cpu,    ppo-eager,     ppo,      torch,      1.5,   4
cpu,    ppo-default,   ppo,      cran,       10,    20
cpu,    dqn,           dqn,      torch|jax,  0.8,   1.2
cpu,    wide,          wide,     torch|jax,  0.7,   1
cpu,    gemm-f32,      gemm-f32, torch,      0.7,   1
cpu,    gemm-f64,      gemm-f64, torch,      0.7,   1
cpu,    lstm,          lstm,     torch,      2,     NA
cpu,    conv,          conv,     torch,      0.8,   1.3
cpu,    nature,        nature,   torch,      NA,    1.3
cpu,    transformer,   transformer, torch,   0.8,   1.4
gpu,    op,            op,       torch|jax,  0.5,   2
gpu,    act,           act,      torch|jax,  0.4,   1
gpu,    ppo,           ppo,      torch|jax,  0.7,   2.5
gpu,    ppo-eager,     ppo,      ^torch$,    NA,    NA
gpu,    dqn,           dqn,      torch|jax,  0.5,   1.3
gpu,    wide,          wide,     torch|jax,  0.25,  0.7
gpu,    wide-resident, wide,     torch|jax,  NA,    NA
gpu,    gemm-f32,      gemm-f32, torch,      0.3,   0.8
gpu,    gemm-f16,      gemm-f16, torch,      NA,    0.5
gpu,    lstm,          lstm,     torch,      NA,    1
gpu,    conv,          conv,     torch,      NA,    1
gpu,    nature,        nature,   torch,      NA,    1.5
gpu,    transformer,   transformer, torch,   NA,    1.1
")

times <- utils::read.csv(file("stdin"), FALSE, col.names = c("peer", "device", "workload", "us"))

# Every row of shapes.csv must match the best peer. What R users run today has no target.
shapes <- unique(grep(" ", times$workload, value = TRUE))
today <- times[times$peer %in% c("cran", "plain"), ]
more <- function(workloads, peer, goal) {
  if (length(workloads) == 0L) {
    return(NULL)
  }
  data.frame(device = "cpu", workload = workloads, against = workloads, peer, first = NA, goal)
}
targets <- rbind(targets, more(shapes, "torch|jax", 1), more(today$workload, today$peer, NA))

row_for <- function(device, workload, against, peer, first, goal) {
  here <- times[times$device == device, ]
  ours <- here$us[here$peer == "ggmlR" & here$workload == workload]
  theirs <- here[grepl(peer, here$peer) & here$workload == against, ]
  if (length(ours) == 0L) {
    return(NULL)
  }
  best <- theirs[which.min(theirs$us)[1L], ]
  ratio <- best$us / ours
  verdict <- function(target) paste0(target, ifelse(ratio >= target, " met", " MISSED"))
  judged <- ifelse(is.na(c(first, goal) + ratio), "", verdict(c(first, goal)))
  data.frame(
    workload, ours_us = ours, peer = best$peer, peer_us = best$us, ratio = round(ratio, 2),
    first = judged[1L], goal = judged[2L]
  )
}

options(width = 120)
print(do.call(rbind, do.call(Map, c(row_for, targets))), row.names = FALSE)
