# Cross a lake from the top left to the bottom right, which earns 1, and avoid the holes. On the
# ice, two moves in three slip to one side or the other.
holes <- rbind(
  c(0, 0, 0, 0),
  c(0, 1, 0, 1),
  c(0, 0, 0, 1),
  c(1, 0, 0, 0)
)

reset <- function() list(row = 1, column = 1)

step <- function(state, action) {
  way <- (match(action, actions) + sample(3, 1) - 3) %% 4 + 1
  row <- min(max(state$row + c(0, 1, 0, -1)[way], 1), 4)
  column <- min(max(state$column + c(-1, 0, 1, 0)[way], 1), 4)
  has_won <- row == 4 && column == 4
  done <- has_won || holes[row, column] == 1
  list(state = list(row = row, column = column), reward = as.numeric(has_won), done = done)
}

observe <- function(state) 1:16 == 4 * (state$row - 1) + state$column

actions <- c("left", "down", "right", "up")
max_steps <- 100
