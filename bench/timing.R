# Times as peers.py does: the median of 7 rounds of about 0.15 s, after a warm-up. Prints one line
# of peer,device,workload,microseconds.
report <- function(peer, device, workload, call) {
  force(call)
  seconds <- function(count) {
    start <- Sys.time()
    for (i in seq_len(count)) call()
    as.double(Sys.time() - start, units = "secs") / count
  }
  if (seconds(1L) < 0.5) seconds(4L)
  # Without CUDA, the driver lowers an idle card's clock, and takes a second to raise it.
  warm <- Sys.time() + if (device == "gpu") 1.5 else 0
  while (Sys.time() < warm) seconds(4L)
  count <- 1L # R's clock is too coarse to size a round from one short call
  while ((each <- seconds(count)) * count < 0.01) count <- count * 4L
  rounds <- replicate(7L, {
    if (nzchar(Sys.getenv("IN_TURN"))) tools::pskill(Sys.getpid(), tools::SIGSTOP) # see in-turn.py
    seconds(max(1L, as.integer(0.15 / each)))
  })
  cat(sprintf("%s,%s,%s,%.2f\n", peer, device, workload, stats::median(rounds) * 1e6))
}

normal <- function(rows, columns) matrix(stats::rnorm(rows * columns), rows, columns)

ppo_batch <- function(n = 64L, inputs = 8L, actions = 4L) {
  list(
    x = normal(inputs, n), action = t(sample(actions, n, replace = TRUE) - 1),
    old = normal(1, n) * 0.1 - 1.4, advantage = normal(1, n), return = normal(1, n)
  )
}
