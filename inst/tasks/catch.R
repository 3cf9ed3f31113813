# A ball falls down a screen of 10 by 5 pixels. Move the paddle in the last row under it: a catch
# earns 1, and a miss costs 1. The agent sees only the screen.
reset <- function() list(row = 1, column = sample(5, 1), paddle = 3)

step <- function(state, move) {
  state$paddle <- min(max(state$paddle + move, 1), 5)
  state$row <- state$row + 1
  done <- state$row == 10
  reward <- if (!done) 0 else if (state$paddle == state$column) 1 else -1
  list(state = state, reward = reward, done = done)
}

observe <- function(state) {
  screen <- array(0, c(10, 5, 1))
  screen[state$row, state$column, 1] <- 1
  screen[10, state$paddle, 1] <- 1
  screen
}

actions <- c(-1, 0, 1)
