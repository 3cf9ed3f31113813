# Running statistics that bring observations and rewards to about unit size, whatever their units.
# They change only in `update()`, which only training calls.

# The mean of each row over all columns so far. `update()` gives the weight of the new ones.
running_mean <- function(rows) {
  mean <- ag_tensor(numeric(rows))
  batches <- ag_tensor(0)
  list(mean = mean, batches = batches, update = function(x) {
    # Past this count a batch would be lost in rounding.
    batches$data <- ag_minimum(batches + 1, 1e5)
    mean$data <- mean + (ag_mean(x, dim = 1L) - mean) / batches
    1 / batches
  })
}

# ag_clamp() does more, for the sake of a gradient.
within_limit <- function(x, limit) ag_minimum(ag_maximum(x, -limit), limit)

# The pixels of an image share their statistics.
observation_scaler <- function(task) {
  if (!task$normalize) {
    return(list(scaled = identity, update = \(seen) NULL))
  }
  rows <- if (is.null(task$image)) task$inputs else 1L
  middle <- running_mean(rows)
  variance <- ag_tensor(numeric(rows))
  factor <- ag_tensor(rep(1, rows))
  list(
    middle = middle, variance = variance, factor = factor,
    scaled = \(seen) within_limit((seen - middle$mean) * factor, 10),
    update = function(seen) {
      seen <- ag_reshape(seen, rows, -1)
      before <- ag_detach(middle$mean)
      share <- middle$update(seen)
      spread <- ag_mean((seen - middle$mean)^2, dim = 1L)
      variance$data <- (1 - share) * (variance + (before - middle$mean)^2) + share * spread
      # What has not varied yet counts as large when it does.
      factor$data <- 1 / sqrt(variance + 1e-10 * middle$mean^2 + 1e-30)
    }
  )
}

# Networks learn (value - offset) / scale. The offset is the best constant guess of a value. Taking
# it from every value means taking a share of it from every reward, and changes no policy's rank.
reward_scaler <- function(task) {
  if (!task$normalize) {
    return(
      list(scaled = \(reward, terminated) reward, scale = 1, offset = 0, update = \(played) NULL)
    )
  }
  means <- running_mean(2L)
  square <- running_mean(1L)
  offset <- ag_tensor(0)
  scale <- ag_tensor(1)
  lost_share <- \(terminated) 1 - task$gamma * (1 - terminated)
  centred <- \(reward, terminated) reward - offset * lost_share(terminated)
  list(
    means = means, square = square, offset = offset, scale = scale,
    # Only a reward that the statistics have not yet seen reaches the limit.
    scaled = \(reward, terminated) within_limit(centred(reward, terminated) / scale, 1e4),
    update = function(played) {
      means$update(rbind(played$reward, lost_share(played$terminated)))
      lost <- ag_maximum(means$mean[2L, ], 1e-3)
      offset$data <- means$mean[1L, ] / lost
      square$update(centred(played$reward, played$terminated)^2)
      scale$data <- sqrt((square$mean + 1e-8 * means$mean[1L, ]^2) / lost + 1e-30)
    }
  )
}
