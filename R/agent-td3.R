#' @rdname agent_sac
#' @export
agent_td3 <- function(env, hidden = c(64, 64), activation = "relu", network = NULL, lr = 1e-3,
                      gamma = 0.99, envs = 1, max_grad_norm = 10, normalize = TRUE, members = 1,
                      batch = 128, every = 1, warmup = 1000, capacity = 1e5, tau = 0.02, delay = 2,
                      noise = 0.2) {
  new_agent("td3", environment())
}

# Twin delayed deterministic policy gradients (Fujimoto, van Hoof and Meger, 2018).

td3_networks <- function(task) {
  list(actor = with_target(\() agent_network(task, task$actions$rows)), critics = new_critics(task))
}

with_noise <- function(action, task, spread, limit = 2) {
  noise <- spread * ag_rand(ag_key(), "normal", c(dim(action)[1:2], task$members))
  ag_clamp(action + ag_clamp(noise, -limit, limit), -1, 1)
}

td3_policy <- function(nets, task, x, ...) {
  action <- tanh(nets$actor$online$forward(x))
  list(
    best = \() action, sample = \() with_noise(action, task, task$noise),
    value = \() lower_value(nets$critics, "online", x, action)
  )
}

td3_learner <- function(nets, task) {
  actor <- nets$actor
  critics <- nets$critics
  for_critics <- new_updater(task, critics[[1L]]$online, critics[[2L]]$online)
  for_actor <- new_updater(task, actor$online)
  waited <- ag_tensor(member_array(0, 1, 1, task$members))
  policy_loss <- ag_tensor(member_array(0, 1, 1, task$members))
  parts <- list(for_critics, for_actor, waited, policy_loss)
  off_policy_learner(task, parts, function(batch, replay) {
    wanted <- with_no_grad({
      # Noise keeps the actor from living off a narrow peak in a critic's errors.
      action <- with_noise(tanh(actor$target$forward(batch$following)), task, 0.2, limit = 0.5)
      batch$reward + batch$discount * lower_value(critics, "target", batch$following, action)
    })
    value_loss <- for_critics$minimize(critics_loss(critics, batch, wanted))
    waited$data <- (waited + 1) %% task$delay
    ag_when(waited == 0, {
      policy_loss$data <- for_actor$minimize({
        raw <- actor$online$forward(batch$seen)
        # Far out, tanh has no slope to come back by.
        mean(ag_relu(abs(raw) - 2)^2) - mean(
          critics[[1L]]$online$forward(rbind(batch$seen, tanh(raw)))
        )
      })
      lapply(c(list(actor), critics), \(pair) ag_soft_update(pair$target, pair$online, task$tau))
      NULL
    })
    list(policy_loss = ag_detach(policy_loss), value_loss = value_loss)
  })
}
