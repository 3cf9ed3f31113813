# R's `.Random.seed` is the package's whole random state.

random_state <- function() {
  if (is.null(globalenv()$.Random.seed)) set.seed(NULL)
  globalenv()$.Random.seed
}

set_random_state <- function(state) {
  global <- globalenv()
  if (!is.null(state)) global[[".Random.seed"]] <- state
}

# Puts R's random state back when the caller exits.
local_random_state <- function(envir = parent.frame()) {
  restore <- as.call(list(set_random_state, random_state()))
  do.call(on.exit, list(restore, add = TRUE), envir = envir)
}

with_random_state <- function(state, expr) {
  local_random_state()
  set_random_state(state)
  expr
}

# Evaluates `expr` with the same random numbers in any session, and leaves R's own as they were.
with_fixed_seed <- function(seed, expr) {
  local_random_state()
  set.seed(seed, "Mersenne-Twister", "Inversion", "Rejection")
  expr
}
