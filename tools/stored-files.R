# Keeps a file of each format of tests/testthat/helper-formats.R, as the installed version writes
# it, and beside it the values that it holds. Run it for each release that changes a format. It
# replaces nothing: the files stand for those that users hold.
#
# usage: Rscript tools/stored-files.R [FORMAT...]
library(ggmlR)
source("tests/testthat/helper-formats.R")
setwd("tests/testthat/fixtures")

formats <- Filter(\(format) !is.null(format$load), stored_formats)
for (name in if (length(commandArgs(TRUE)) > 0L) commandArgs(TRUE) else names(formats)) {
  format <- formats[[name]]
  path <- sprintf("stored/%s-%s.%s", name, packageVersion("ggmlR"), format$extension)
  if (file.exists(path)) next
  set.seed(1)
  object <- format$make()
  format$save(object, path)
  dput(format$look(object), paste0(path, ".txt"))
  cat("wrote", path, "\n")
}

# A replay buffer as another program would write it, in base R from the format's description: four
# steps of two environments in a ring of five. test-ag-replay.R has the same steps.
column <- function(step, env) {
  offsets <- c(env, env + 2) / 8
  is_done <- c(env == 1 && step == 2, env == 2 && step == 3)
  c(step + offsets, c(step, -step)[env], step * (env + 1), is_done, step - offsets)
}
header <- list(
  format = "ggmlR.replay_buffer.v1", obs_dim = 2L, act_dim = 1L, capacity = 5L, n_envs = 2L,
  rows = 8L, pos = 3L, size = 5L, episode_start = c(1L, 4L, 2L, 1L, 4L), cur_start = c(4L, 2L),
  prioritized = TRUE, alpha = 0.5, eps = 0.25, priorities = c(2.25, 0.25, 1, 1, 1)
)
columns <- mapply(column, step = c(3, 4, 4, 2, 3), env = c(2, 1, 2, 2, 1))
bytes <- c(serialize(header, NULL), writeBin(c(columns), raw(), size = 4L, endian = "little"))
if (!file.exists("replay-buffer-v1.bin")) writeBin(bytes, "replay-buffer-v1.bin")
