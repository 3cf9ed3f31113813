# Agents in files and in other processes.

# A function takes its environment along, but no global variable.
packed_agent <- function(agent) {
  agent$tag <- NULL
  list(agent = unclass(agent), globals = globals_used(list(agent$env, agent$settings)))
}

# `packed` must be a copy, since its functions' environments are changed.
unpacked_agent <- function(packed) {
  agent <- packed$agent
  agent[c("env", "settings")] <- with_globals(agent[c("env", "settings")], packed$globals)
  structure(c(agent, tag = new_tag()), class = "ggml_agent")
}

agent_file_version <- 1L

agent_record <- function(agent) {
  c(list(model_class = "ggml_agent", version = agent_file_version), packed_agent(agent))
}

read_agent <- function(saved) {
  check_not_newer(saved[["version"]], agent_file_version, "agent file")
  if (!is.list(saved[["agent"]]) || !inherits(saved$agent[["env"]], "agent_env")) {
    stop_argument("the file does not hold a whole agent")
  }
  unpacked_agent(saved)
}

# ---- Exports ----

# The best member's policy as a function of tensors, and examples of its inputs.
exported_policy <- function(agent) {
  policy <- trained_policy(with_members(agent, best_member(agent)))
  task <- policy$task
  space <- task$actions
  inputs <- list(observation = numeric(task$inputs))
  if (task$has_legal) inputs$legal <- numeric(score_count(space))
  if (task$memory_rows > 0L) inputs$memory <- numeric(task$memory_rows)
  list(inputs = inputs, run = function(observation, legal = NULL, memory = NULL) {
    .Call(ffi_admit, task$tensors())
    now <- policy$at(observation, legal, memory)
    action <- if (space$is_real) {
      ag_clamp(now$best(), -1, 1) * space$reach + unname(space$middle)
    } else {
      do.call(rbind, Map(unname(space$choices), 1:space$rows, f = function(values, row) {
        if (is.character(values)) values <- seq_along(values)
        ag_sum((now$best()[row, ] == seq_along(values) - 1) * as.double(values), dim = 2L)
      }))
    }
    c(action = action, memory_after = now$memory_after)
  })
}
