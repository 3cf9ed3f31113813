# Thirty functions in everyday R, with two calls each.

# Shared helpers and constants ----

clamp <- function(x, lower = -1, upper = 1) max(lower, min(upper, x))

log_sum_exp <- function(x) {
  top <- max(x)
  top + log(sum(exp(x - top)))
}

gravity <- 9.8
cart <- list(mass = 1, pole_mass = 0.1, half_length = 0.5, force = 10)

maze <- matrix(0, 4, 5)
maze[cbind(c(2, 2, 3), c(2, 3, 3))] <- 1
maze_goal <- c(4, 5)

win_lines <- rbind(
  c(1, 2, 3), c(4, 5, 6), c(7, 8, 9), c(1, 4, 7),
  c(2, 5, 8), c(3, 6, 9), c(1, 5, 9), c(3, 5, 7)
)

looms <- datasets::warpbreaks
motors <- datasets::mtcars
waiting <- datasets::faithful$waiting[1:40]

trial <- data.frame(
  time = c(6, 13, 21, 30, 37, 49, 4, 8, 11, 17, 23, 35),
  status = c(1, 0, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1),
  arm = factor(rep(c("drug", "placebo"), each = 6))
)

survey <- data.frame(
  rating = factor(
    c("poor", "fair", "good", "fair", "great", "poor", "good", "great", "fair", "good"),
    levels = c("poor", "fair", "good", "great"), ordered = TRUE
  ),
  income = c(-1.3, -0.2, 0.6, 0.3, 1.7, -0.7, -0.1, 0.9, -0.9, 1.1)
)

# Simulators ----

cartpole_step <- function(state, action, dt = 0.02) {
  force <- if (action == 1) cart$force else -cart$force
  total <- cart$mass + cart$pole_mass
  moment <- cart$pole_mass * cart$half_length
  cos_t <- cos(state$theta)
  sin_t <- sin(state$theta)
  temp <- (force + moment * state$omega^2 * sin_t) / total
  alpha <- (gravity * sin_t - cos_t * temp) /
    (cart$half_length * (4 / 3 - cart$pole_mass * cos_t^2 / total))
  acc <- temp - moment * alpha * cos_t / total
  state$x <- state$x + dt * state$v
  state$v <- state$v + dt * acc
  state$theta <- state$theta + dt * state$omega
  state$omega <- state$omega + dt * alpha
  state$steps <- state$steps + 1L
  done <- abs(state$x) > 2.4 || abs(state$theta) > 12 * pi / 180 || state$steps >= 500L
  list(state = state, reward = if (done) 0 else 1, done = done)
}

pendulum_step <- function(state, torque, dt = 0.05, mass = 1, len = 1) {
  u <- clamp(torque, -2, 2)
  theta <- state[["theta"]]
  omega <- state[["omega"]]
  wrapped <- (theta + pi) %% (2 * pi) - pi
  cost <- wrapped^2 + 0.1 * omega^2 + 0.001 * u^2
  omega <- omega + (3 * gravity / (2 * len) * sin(theta) + 3 * u / (mass * len^2)) * dt
  omega <- clamp(omega, lower = -8, upper = 8)
  list(state = c(theta = theta + omega * dt, omega = omega), reward = -cost)
}

mountain_car_step <- function(state, action) {
  stopifnot(action %in% 1:3)
  push <- switch(action, -1, 0, 1)
  state["vel"] <- clamp(state["vel"] + 0.001 * push - 0.0025 * cos(3 * state["pos"]), -0.07, 0.07)
  state["pos"] <- state["pos"] + state["vel"]
  if (state["pos"] < -1.2 && state["vel"] < 0) {
    state[c("pos", "vel")] <- c(-1.2, 0)
  }
  list(state = state, reward = -1, done = unname(state["pos"] >= 0.5))
}

gridworld_step <- function(pos, action) {
  target <- pos + switch(action, c(-1L, 0L), c(1L, 0L), c(0L, -1L), c(0L, 1L))
  outside <- any(target < 1) || target[1] > nrow(maze) || target[2] > ncol(maze)
  if (outside || maze[target[1], target[2]] == 1) {
    return(list(pos = pos, reward = -1, done = FALSE))
  }
  if (all(target == maze_goal)) {
    return(list(pos = target, reward = 10, done = TRUE))
  }
  list(pos = target, reward = -0.1, done = FALSE)
}

sir_chain_binomial <- function(pars, init, days = 20) {
  out <- matrix(0, days + 1, 3, dimnames = list(NULL, c("S", "I", "R")))
  out[1, ] <- init
  n <- sum(init)
  for (t in 1:days) {
    infected <- rbinom(1, out[t, "S"], 1 - exp(-pars$beta * out[t, "I"] / n))
    recovered <- rbinom(1, out[t, "I"], 1 - exp(-pars$gamma))
    out[t + 1, ] <- out[t, ] + c(-infected, infected - recovered, recovered)
  }
  out
}

queue_waits <- function(arrival_rate, service_rate, n = 50) {
  stopifnot(arrival_rate > 0, service_rate > 0)
  gaps <- rexp(n, arrival_rate)
  service <- rexp(n, rate = service_rate)
  wait <- numeric(n)
  for (i in 2:n) {
    wait[i] <- max(0, wait[i - 1] + service[i - 1] - gaps[i])
  }
  c(mean_wait = mean(wait), longest = max(wait), delayed = mean(wait > 0))
}

greedy_bandit <- function(means, epsilon, pulls = 40) {
  k <- length(means)
  value <- rep(0, k)
  count <- integer(k)
  total <- 0
  pull <- function(arm) {
    reward <- rnorm(1, mean = means[arm])
    count[arm] <<- count[arm] + 1L
    value[arm] <<- value[arm] + (reward - value[arm]) / count[arm]
    reward
  }
  for (i in seq_len(pulls)) {
    arm <- if (runif(1) < epsilon) sample(k, 1) else which.max(value)
    total <- total + pull(arm)
  }
  list(value = value, count = count, average = total / pulls)
}

inventory_policy <- function(policy, mean_demand, weeks = 26,
                             costs = c(order = 20, hold = 0.5, short = 4)) {
  stock <- policy$up_to
  cost <- numeric(weeks)
  orders <- 0L
  for (w in seq_along(cost)) {
    demand <- rpois(1, mean_demand)
    lost <- max(demand - stock, 0)
    stock <- stock - min(demand, stock)
    cost[w] <- costs["hold"] * stock + costs["short"] * lost
    if (stock > policy$reorder) next
    stock <- policy$up_to
    cost[w] <- cost[w] + costs["order"]
    orders <- orders + 1L
  }
  list(mean_cost = mean(cost), orders = orders)
}

# Board games ----

tictactoe_winner <- function(board) {
  sums <- apply(win_lines, 1, function(cells) sum(board[cells]))
  if (any(sums == 3)) {
    1L
  } else if (any(sums == -3)) {
    -1L
  } else {
    0L
  }
}

tictactoe_step <- function(board, cell, player) {
  if (board[cell] != 0) stop("that cell is taken")
  board[cell] <- player
  winner <- tictactoe_winner(board)
  list(board = board, player = -player, winner = winner, done = winner != 0 || all(board != 0))
}

run_length <- function(board, from, by) {
  player <- board[from[1], from[2]]
  n <- 0L
  at <- from + by
  while (all(at >= 1) && all(at <= dim(board)) && board[at[1], at[2]] == player) {
    n <- n + 1L
    at <- at + by
  }
  n
}

connect_four_step <- function(board, column, player) {
  stopifnot(board[1, column] == 0)
  row <- sum(board[, column] == 0)
  board[row, column] <- player
  here <- c(row, column)
  for (d in list(c(0, 1), c(1, 0), c(1, 1), c(1, -1))) {
    if (1 + run_length(board, here, d) + run_length(board, here, -d) >= 4) {
      return(list(board = board, won = TRUE))
    }
  }
  list(board = board, won = FALSE)
}

merge_2048_row <- function(tiles) {
  slide <- function(x) x[order(x == 0)]
  out <- slide(tiles)
  score <- 0
  for (i in 1:(length(out) - 1)) {
    if (out[i] != 0 && out[i] == out[i + 1]) {
      out[i] <- 2 * out[i]
      out[i + 1] <- 0
      score <- score + out[i]
    }
  }
  out <- slide(out)
  list(tiles = out, score = score, moved = any(out != tiles))
}

game_of_life <- function(world, generations = 3) {
  n <- nrow(world)
  m <- ncol(world)
  for (g in seq_len(generations)) {
    band <- world + world[c(n, 1:(n - 1)), ] + world[c(2:n, 1), ]
    neighbours <- band + band[, c(m, 1:(m - 1))] + band[, c(2:m, 1)] - world
    world[neighbours < 2 | neighbours > 3] <- 0
    world[neighbours == 3] <- 1
  }
  world
}

# Likelihoods ----

negbin_nll <- function(par) {
  tension_effect <- c(0, par[3:4])
  eta <- par[1] + par[2] * (looms$wool == "B") + tension_effect[looms$tension]
  -sum(dnbinom(looms$breaks, size = exp(par[5]), mu = exp(eta), log = TRUE))
}

logistic_log_posterior <- function(beta, prior_sd = 2.5) {
  design <- cbind(1, scale(motors$wt), scale(motors$hp))
  p <- plogis(drop(design %*% beta))
  log_lik <- sum(dbinom(motors$am, 1, p, log = TRUE))
  log_lik + dnorm(beta[1], 0, 10, log = TRUE) + sum(dnorm(beta[-1], 0, prior_sd, log = TRUE))
}

mixture_log_lik <- function(par, y) {
  weight <- exp(par$logit) / sum(exp(par$logit))
  parts <- sapply(seq_along(weight), function(k) {
    log(weight[k]) + dnorm(y, par$mu[k], exp(par$log_sd[k]), log = TRUE)
  })
  sum(apply(parts, 1, log_sum_exp))
}

gp_log_marginal <- function(log_par, x, y) {
  par <- exp(log_par)
  n <- length(y)
  kernel <- function(a, b) par[["signal"]]^2 * exp(-0.5 * ((a - b) / par[["range"]])^2)
  upper <- chol(outer(x, x, kernel) + diag(par[["noise"]]^2, n))
  alpha <- backsolve(upper, forwardsolve(t(upper), y))
  as.numeric(-0.5 * crossprod(y, alpha) - sum(log(diag(upper))) - n / 2 * log(2 * pi))
}

weibull_nll <- function(par) {
  shape <- exp(par[1])
  scale <- exp(par[2] + par[3] * (trial$arm == "drug"))
  log_density <- dweibull(trial$time, shape, scale, log = TRUE)
  log_survival <- -(trial$time / scale)^shape
  -sum(ifelse(trial$status == 1, log_density, log_survival))
}

ordered_logit_nll <- function(par) {
  cuts <- cumsum(c(par[2], exp(par[-(1:2)])))
  eta <- par[1] * survey$income
  below <- cbind(0, plogis(outer(-eta, cuts, "+")), 1)
  probs <- below[, -1] - below[, -ncol(below)]
  -sum(log(probs[cbind(seq_len(nrow(survey)), as.integer(survey$rating))]))
}

zip_log_lik <- function(par, y, x) {
  p_zero <- plogis(par[["zero"]])
  lambda <- exp(par[["intercept"]] + par[["slope"]] * x)
  terms <- vapply(seq_along(y), function(i) {
    if (y[i] == 0) {
      return(log(p_zero + (1 - p_zero) * exp(-lambda[i])))
    }
    log1p(-p_zero) + dpois(y[i], lambda[i], log = TRUE)
  }, numeric(1))
  sum(terms)
}

hmm_forward <- function(par, y) {
  stay <- plogis(par[1:2])
  transition <- matrix(c(stay[1], 1 - stay[1], 1 - stay[2], stay[2]), 2, byrow = TRUE)
  rates <- exp(par[3:4])
  phi <- solve(t(diag(2) - transition + 1), rep(1, 2))
  log_lik <- 0
  for (count in y) {
    phi <- phi %*% transition * dpois(count, rates)
    log_lik <- log_lik + log(sum(phi))
    phi <- phi / sum(phi)
  }
  log_lik
}

# Time-series filters ----

garch_nll <- function(par, returns) {
  omega <- par[1]
  alpha <- par[2]
  beta <- par[3]
  if (omega <= 0 || min(alpha, beta) < 0 || alpha + beta >= 1) {
    return(1e10)
  }
  n <- length(returns)
  sigma2 <- numeric(n)
  sigma2[1] <- var(returns)
  for (t in 2:n) {
    sigma2[t] <- omega + alpha * returns[t - 1]^2 + beta * sigma2[t - 1]
  }
  0.5 * sum(log(2 * pi * sigma2) + returns^2 / sigma2)
}

# Local linear trend; missing observations are skipped.
kalman_filter <- function(model, y) {
  move <- matrix(c(1, 0, 1, 1), 2, 2)
  z <- matrix(c(1, 0), nrow = 1)
  a <- matrix(c(y[1], 0))
  p <- diag(10, 2)
  filtered <- matrix(NA_real_, length(y), 2)
  log_lik <- 0
  for (t in seq_along(y)) {
    a <- move %*% a
    p <- move %*% p %*% t(move) + diag(model$state_var)
    if (!is.na(y[t])) {
      v <- y[t] - z %*% a
      s <- z %*% p %*% t(z) + model$obs_var
      gain <- p %*% t(z) %*% solve(s)
      a <- a + gain %*% v
      p <- p - gain %*% z %*% p
      log_lik <- log_lik + dnorm(v[1, 1], sd = sqrt(s[1, 1]), log = TRUE)
    }
    filtered[t, ] <- a
  }
  colnames(filtered) <- c("level", "slope")
  list(filtered = filtered, log_lik = log_lik)
}

holt_winters_sse <- function(par, y, period = 4) {
  level <- mean(head(y, period))
  trend <- (mean(y[period + 1:period]) - level) / period
  season <- y[1:period] - level
  sse <- 0
  for (t in (period + 1):length(y)) {
    s <- (t - 1) %% period + 1
    sse <- sse + (y[t] - level - trend - season[s])^2
    previous <- level
    level <- par$alpha * (y[t] - season[s]) + (1 - par$alpha) * (level + trend)
    trend <- par$beta * (level - previous) + (1 - par$beta) * trend
    season[s] <- par$gamma * (y[t] - level) + (1 - par$gamma) * season[s]
  }
  sse
}

ar_residuals <- function(phi, y, demean = TRUE) {
  p <- length(phi)
  stopifnot(is.numeric(y), length(y) > p)
  if (demean) y <- y - mean(y)
  res <- sapply((p + 1):length(y), function(t) y[t] - sum(phi * y[(t - 1):(t - p)]))
  list(residuals = res, sigma = sd(res), durbin_watson = sum(diff(res)^2) / sum(res^2))
}

# Numerics ----

lotka_volterra <- function(state, pars) {
  prey <- state[["prey"]]
  predator <- state[["predator"]]
  r <- with(pars, c(growth, -death)) # nolint: object_usage_linter.
  r * state + c(-pars$attack, pars$gain) * prey * predator
}

rk4_step <- function(deriv, y, h, ...) {
  k1 <- deriv(y, ...)
  k2 <- deriv(y + h / 2 * k1, ...)
  k3 <- deriv(y + h / 2 * k2, ...)
  k4 <- deriv(y + h * k3, ...)
  y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
}

predator_prey_path <- function(pars, init, h = 0.1, steps = 20) {
  advance <- function(y, i) rk4_step(lotka_volterra, y, h, pars = pars)
  do.call(rbind, Reduce(advance, seq_len(steps), init, accumulate = TRUE))
}

# Kepler's equation for the eccentric anomaly.
newton_kepler <- function(mean_anomaly, ecc, tol = 1e-4, max_iter = 50L) {
  x <- if (ecc < 0.8) mean_anomaly else pi
  step <- Inf
  iter <- 0L
  while (abs(step) > tol && iter < max_iter) {
    step <- (x - ecc * sin(x) - mean_anomaly) / (1 - ecc * cos(x))
    x <- x - step
    iter <- iter + 1L
  }
  list(root = x, iterations = iter, converged = abs(step) <= tol)
}

value_iteration <- function(reward, transition, discount, tol = 0.01) {
  v <- rep(0, nrow(reward))
  sweeps <- 0L
  repeat {
    q <- reward + discount * sapply(seq_len(ncol(reward)), function(a) transition[, , a] %*% v)
    v_new <- apply(q, 1, max)
    change <- max(abs(v_new - v))
    v <- v_new
    sweeps <- sweeps + 1L
    if (change < tol) break
  }
  list(value = v, policy = apply(q, 1, which.max), sweeps = sweeps)
}

kmeans_step <- function(centers, x) {
  k <- nrow(centers)
  dist2 <- apply(centers, 1, function(center) rowSums(sweep(x, 2, center)^2))
  cluster <- apply(dist2, 1, which.min)
  size <- tabulate(cluster, nbins = k)
  for (j in 1:k) {
    if (size[j] == 0) next
    centers[j, ] <- colSums(x * (cluster == j)) / size[j]
  }
  list(centers = centers, cluster = cluster, size = size, within = sum(apply(dist2, 1, min)))
}

# Internal rate of return.
bisect_irr <- function(cash, lower = 0, upper = 1, tol = 1e-3) {
  npv <- function(rate) sum(cash / (1 + rate)^(seq_along(cash) - 1))
  if (npv(lower) * npv(upper) > 0) stop("the root is not bracketed")
  while (upper - lower > tol) {
    mid <- (lower + upper) / 2
    if (sign(npv(mid)) == sign(npv(lower))) lower <- mid else upper <- mid
  }
  (lower + upper) / 2
}

collatz <- function(n) {
  stopifnot(n >= 1L)
  steps <- 0L
  peak <- n
  while (n != 1L) {
    n <- if (n %% 2L == 0L) n %/% 2L else 3L * n + 1L
    if (n > peak) peak <- n
    steps <- steps + 1L
  }
  c(steps = steps, peak = peak)
}

# Arguments ----

four_board <- matrix(0L, 6, 7)
four_board[6, ] <- c(0L, 1L, 2L, 2L, 2L, 1L, 0L)
four_board[5, 3:5] <- c(1L, 1L, 2L)
four_board[4, 4:5] <- c(1L, 2L)

glider <- blinker <- matrix(0, 6, 7)
glider[cbind(c(1, 2, 3, 3, 3), c(2, 3, 1, 2, 3))] <- 1
blinker[3, 3:5] <- 1

forest_moves <- array(0, c(3, 3, 2))
forest_moves[, , 1] <- rbind(c(0.1, 0.9, 0), c(0.1, 0, 0.9), c(0.1, 0, 0.9))
forest_moves[, 1, 2] <- 1

petals <- unname(as.matrix(datasets::iris[seq(1, 150, by = 10), 3:4]))
dax_returns <- 100 * diff(log(as.numeric(datasets::EuStockMarkets[1:31, "DAX"])))
inventions <- as.numeric(datasets::discoveries)
gas <- as.numeric(datasets::UKgas) / 100
hormone <- as.numeric(datasets::lh)
nile <- as.numeric(datasets::Nile) / 100

ordinary_functions <- list(
  cartpole_step = list(
    f = cartpole_step,
    calls = list(
      list(list(x = 0.1, v = -0.2, theta = 0.03, omega = 0.1, steps = 0L), 1L),
      list(list(x = -1, v = 0.5, theta = 0.2, omega = 1.5, steps = 41L), 0L)
    ),
    random = FALSE, smooth = FALSE
  ),
  pendulum_step = list(
    f = pendulum_step,
    calls = list(list(c(theta = 0.5, omega = -1), 0.7), list(c(theta = -4.5, omega = 7.8), 3)),
    random = FALSE, smooth = FALSE
  ),
  mountain_car_step = list(
    f = mountain_car_step,
    calls = list(list(c(pos = 0.48, vel = 0.04), 3L), list(c(pos = -1.18, vel = -0.05), 1L)),
    random = FALSE, smooth = FALSE
  ),
  gridworld_step = list(
    f = gridworld_step,
    calls = list(list(c(1L, 2L), 2L), list(c(4L, 4L), 4L)),
    random = FALSE, smooth = FALSE
  ),
  sir_chain_binomial = list(
    f = sir_chain_binomial,
    calls = list(
      list(list(beta = 0.6, gamma = 0.2), c(190, 10, 0)),
      list(list(beta = 0.1, gamma = 0.5), c(60, 3, 37))
    ),
    random = TRUE, smooth = FALSE
  ),
  queue_waits = list(
    f = queue_waits,
    calls = list(list(0.5, 1), list(1.5, 1.2)),
    random = TRUE, smooth = FALSE
  ),
  greedy_bandit = list(
    f = greedy_bandit,
    calls = list(list(c(0.1, 0.5, 1.2), 0.1), list(c(2, -1, 0.3), 0.8)),
    random = TRUE, smooth = FALSE
  ),
  inventory_policy = list(
    f = inventory_policy,
    calls = list(list(list(reorder = 5, up_to = 20), 4), list(list(reorder = 2, up_to = 8), 9)),
    random = TRUE, smooth = FALSE
  ),
  tictactoe_step = list(
    f = tictactoe_step,
    calls = list(
      list(matrix(c(1L, 0L, 0L, 0L, -1L, 0L, 0L, 0L, 0L), 3), 9L, 1L),
      list(matrix(c(1L, 1L, -1L, 1L, -1L, 0L, 0L, 0L, 0L), 3), 7L, -1L)
    ),
    random = FALSE, smooth = FALSE
  ),
  connect_four_step = list(
    f = connect_four_step,
    calls = list(list(four_board, 1L, 1L), list(four_board, 5L, 2L)),
    random = FALSE, smooth = FALSE
  ),
  merge_2048_row = list(
    f = merge_2048_row,
    calls = list(list(c(2, 0, 2, 4)), list(c(8, 4, 2, 0))),
    random = FALSE, smooth = FALSE
  ),
  game_of_life = list(
    f = game_of_life,
    calls = list(list(glider), list(blinker)),
    random = FALSE, smooth = FALSE
  ),
  negbin_nll = list(
    f = negbin_nll,
    calls = list(list(c(3.5, -0.2, -0.3, -0.5, 2)), list(c(3, 0.1, 0.2, -0.1, 0.5))),
    random = FALSE, smooth = TRUE
  ),
  logistic_log_posterior = list(
    f = logistic_log_posterior,
    calls = list(list(c(-0.5, -2, 0.8), 2.5), list(c(0.3, 0.4, -0.6), 1)),
    random = FALSE, smooth = TRUE
  ),
  mixture_log_lik = list(
    f = mixture_log_lik,
    calls = list(
      list(list(logit = c(0, 0.5), mu = c(54, 80), log_sd = c(1.8, 1.7)), waiting),
      list(list(logit = c(1, -0.3), mu = c(75, 60), log_sd = c(2.3, 2)), waiting + sin(1:40))
    ),
    random = FALSE, smooth = TRUE
  ),
  gp_log_marginal = list(
    f = gp_log_marginal,
    calls = list(
      list(c(signal = 0.1, range = 0.3, noise = -1), (1:8) / 2, sin(1:8)),
      list(c(signal = -0.4, range = -0.5, noise = -0.6), sqrt(1:8), cos(1:8))
    ),
    random = FALSE, smooth = TRUE
  ),
  weibull_nll = list(
    f = weibull_nll,
    calls = list(list(c(0.3, 3, 0.7)), list(c(-0.2, 2.5, -0.1))),
    random = FALSE, smooth = TRUE
  ),
  ordered_logit_nll = list(
    f = ordered_logit_nll,
    calls = list(list(c(1.2, -1.5, 0.4, 0.3)), list(c(-0.4, -0.5, -0.2, 0.1))),
    random = FALSE, smooth = TRUE
  ),
  zip_log_lik = list(
    f = zip_log_lik,
    calls = list(
      list(c(zero = -0.5, intercept = 0.8, slope = 0.3), c(0L, 3L, 0L, 1L, 5L, 0L), sin(1:6)),
      list(c(zero = 0.7, intercept = 0.2, slope = -0.6), c(2L, 0L, 4L, 0L, 0L, 1L), cos(1:6))
    ),
    random = FALSE, smooth = TRUE
  ),
  hmm_forward = list(
    f = hmm_forward,
    calls = list(
      list(c(2, 1.2, 0.7, 1.7), inventions[1:30]),
      list(c(0.4, -0.3, 1.4, 0.2), inventions[31:60])
    ),
    random = FALSE, smooth = TRUE
  ),
  garch_nll = list(
    f = garch_nll,
    calls = list(list(c(0.05, 0.1, 0.8), dax_returns), list(c(0.05, 0.4, 0.8), dax_returns)),
    random = FALSE, smooth = TRUE
  ),
  kalman_filter = list(
    f = kalman_filter,
    calls = list(
      list(list(state_var = c(0.15, 0.01), obs_var = 1.5), nile[1:15]),
      list(list(state_var = c(0.5, 0.1), obs_var = 0.7), replace(nile[16:30], c(4, 5, 11), NA))
    ),
    random = FALSE, smooth = FALSE
  ),
  holt_winters_sse = list(
    f = holt_winters_sse,
    calls = list(
      list(list(alpha = 0.3, beta = 0.1, gamma = 0.4), gas[1:20]),
      list(list(alpha = 0.7, beta = 0.3, gamma = 0.2), gas[61:80])
    ),
    random = FALSE, smooth = TRUE
  ),
  ar_residuals = list(
    f = ar_residuals,
    calls = list(
      list(c(0.65, -0.06, -0.23), hormone[1:24], TRUE),
      list(c(0.9, 0.2, -0.15), hormone[25:48], FALSE)
    ),
    random = FALSE, smooth = FALSE
  ),
  predator_prey_path = list(
    f = predator_prey_path,
    calls = list(
      list(list(growth = 1.1, attack = 0.4, gain = 0.1, death = 0.4), c(prey = 10, predator = 5)),
      list(list(growth = 0.6, attack = 1.3, gain = 0.9, death = 1), c(prey = 1, predator = 0.8))
    ),
    random = FALSE, smooth = FALSE
  ),
  newton_kepler = list(
    f = newton_kepler,
    calls = list(list(1, 0.3), list(0.4, 0.9)),
    random = FALSE, smooth = FALSE
  ),
  value_iteration = list(
    f = value_iteration,
    calls = list(
      list(cbind(c(0, 0, 4), c(0, 1, 2)), forest_moves, 0.8),
      list(cbind(c(0, 0, 1), c(0.1, 3, 5)), forest_moves, 0.5)
    ),
    random = FALSE, smooth = FALSE
  ),
  kmeans_step = list(
    f = kmeans_step,
    calls = list(
      list(rbind(c(1.5, 0.3), c(4.1, 1.2), c(5.8, 2.2)), petals),
      list(rbind(c(5, 1.7), c(12, 6), c(1, 0.5)), petals)
    ),
    random = FALSE, smooth = FALSE
  ),
  bisect_irr = list(
    f = bisect_irr,
    calls = list(list(c(-100, 30, 40, 50, 20)), list(c(50, -10, -45, -60, -80))),
    random = FALSE, smooth = FALSE
  ),
  collatz = list(
    f = collatz,
    calls = list(list(27L), list(1L)),
    random = FALSE, smooth = FALSE
  )
)
