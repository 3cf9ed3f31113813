#' Sending tensors and models to other processes
#'
#' Tensors, buffers, layers, optimizers, schedulers, replay buffers, models, trainers, captured
#' functions, ONNX models and `ggml_*` graphs travel to the workers of `parallel`, `mirai` and
#' `future` as other R objects do, and back. What arrives is a copy. [dp_train()] trains one model
#' on a cluster.
#'
#' * **Send in one list what belongs together**, such as a model, its optimizer and its captured
#'   step. [parallel::clusterExport()] and some futures send each variable by itself, and an
#'   optimizer that travels alone takes copies of the parameters with it.
#' * A function takes its environment along, but no global variable. So make a captured function
#'   and its model inside a function, or in [local()].
#' * A worker has its own [ag_device()], at first the default CPU. A model that was compiled for a
#'   GPU uses the fast CPU where there is none, with a warning.
#' * ggmlR must be installed there. It loads itself, and is attached when a captured function that
#'   was made with it attached first runs.
#' * The tape, the result of [backward()], recordings and the open file of [gguf_load()] stay
#'   behind. `$grad` travels with its tensor, and a captured function records again.
#' * `options(future.globals.onReference = "error")` refuses every external pointer, and so tensors
#'   too. Leave it off, or send the result of [serialize()].
#'
#' @examples
#' learner <- local({
#'   net <- ag_linear(1, 1)
#'   loss <- function(x) ag_mse_loss(net$forward(x), 2 * x)
#'   list(net = net, step = ag_capture_step(loss, optimizer = optimizer_sgd(net$params(), 0.1)))
#' })
#' cluster <- parallel::makeCluster(1)
#' trained <- parallel::clusterCall(cluster, function(learner) {
#'   for (i in 1:100) learner$step(x = t(-1:1))
#'   learner
#' }, learner)[[1]]
#' parallel::stopCluster(cluster)
#' trained$net$W
#' @name clusters
NULL

# Keeping state on the workers of a `parallel` cluster, and asking them to work on it.
#
# mirai hands a node's request to whichever daemon is next. So a worker is known by the rank that it
# gives with each reply, and a request that it gets twice is answered from memory.

is_cluster <- function(x) inherits(x, "cluster") && is.list(x) && length(x) > 0L

new_workers <- function(cluster) {
  workers <- list2env(parent = emptyenv(), list(
    cluster = cluster, nodes = lapply(cluster, identity), id = basename(tempfile()), round = 0,
    names = paste("worker", seq_along(cluster)), is_lost = logical(length(cluster))
  ))
  catch_up(workers, seq_along(cluster))
  # As an expression, since a function of the package cannot arrive where that is missing.
  greeting <- quote(c(
    host = Sys.info()[["nodename"]],
    version = tryCatch(getNamespaceVersion("ggmlR")[[1L]], error = conditionMessage)
  ))
  found <- exchange(workers, seq_along(cluster), rep(list(greeting), length(cluster)), eval)
  version <- getNamespaceVersion("ggmlR")[[1L]]
  for (each in Filter(\(each) each[["version"]] != version, found)) {
    text <- "a worker on %s needs ggmlR %s, but found: %s"
    stop_engine(sprintf(text, each[["host"]], version, each[["version"]]), "worker")
  }
  workers$hosts <- vapply(found, `[[`, "", "host")
  workers
}

# Each worker keeps the value of `make`, called with its element of `arguments`.
start_workers <- function(workers, make, arguments) {
  run_round(workers, "take_post", lapply(arguments, \(each) list(make, each, workers$hosts)))
}

# Gives each worker's value of `task(what it keeps, ...)`.
ask_workers <- function(workers, task, ...) {
  run_round(workers, "work_at_post", rep(list(list(task, ...)), length(workers$nodes)))
}

# Those that still answer are left as they were found, even after an error or an interrupt.
dismiss_workers <- function(workers) {
  catch_up(workers, seq_along(workers$nodes))
  gather_replies(workers, "leave_post", rep(list(list()), length(workers$nodes)))
}

run_round <- function(workers, action, arguments) {
  replies <- gather_replies(workers, action, arguments)
  silent <- workers$names[lengths(replies) == 0L]
  if (length(silent) > 0L) {
    stop_engine(paste(toString(silent), "died or cannot be reached"), "worker")
  }
  for (reply in Filter(\(reply) !is.null(reply$error), replies)) {
    kind <- sub("ggmlR_error_", "", c(grep("^ggmlR_error_", reply$class, value = TRUE), "worker"))
    stop_engine(paste0(workers$names[reply$rank], ": ", reply$error), kind[1L])
  }
  lapply(replies, `[[`, "value")
}

# A reply for each rank, or NULL. If one worker fails, `parallel` drops the replies of all, so those
# that are missing are then asked for one by one.
gather_replies <- function(workers, action, arguments) {
  workers$round <- workers$round + 1
  ranks <- seq_along(workers$nodes)
  requests <- lapply(ranks, function(rank) {
    c(mget(c("id", "round"), workers), rank = rank, action = action, arguments = arguments[rank])
  })
  replies <- vector("list", length(ranks))
  ask <- function(ranks) {
    for (reply in exchange(workers, ranks, requests[ranks], answer_request)) {
      replies[[reply$rank]] <<- reply
      workers$names[reply$rank] <- reply$name
    }
  }
  ask(ranks)
  for (rank in rep(ranks, each = 2L * length(ranks))) {
    if (!is.null(replies[[rank]])) next
    catch_up(workers, rank)
    ask(rank)
  }
  replies
}

# The values of `fn` for `requests` on those nodes, without those that a failure took.
exchange <- function(workers, ranks, requests, fn) {
  if (inherits(workers$cluster, "miraiCluster")) {
    return(exchange_with_daemons(attr(workers$cluster, "id"), requests, fn))
  }
  is_live <- !workers$is_lost[ranks]
  nodes <- structure(workers$nodes[ranks[is_live]], class = "cluster")
  tryCatch(parallel::clusterApply(nodes, requests[is_live], fn), error = \(error) NULL)
}

# Not through `parallel`, which would wait for ever if the last daemon died before it was reached.
exchange_with_daemons <- function(profile, requests, fn) {
  has_daemons <- function() mirai::status(profile)$connections > 0L
  tasks <- lapply(if (has_daemons()) requests, function(request) {
    mirai::mirai(fn(request), .args = list(fn = fn, request = request), .compute = profile)
  })
  pause <- 2e-5 # seconds; it grows slowly, and so adds little to a short wait or a long one
  while (any(vapply(tasks, mirai::unresolved, NA)) && has_daemons()) {
    Sys.sleep(pause <- min(pause * 1.05, 0.05))
  }
  lapply(Filter(mirai::unresolved, tasks), mirai::stop_mirai)
  Filter(Negate(mirai::is_error_value), lapply(tasks, mirai::collect_mirai))
}

# A socket may hold replies to a round that was broken off, which would be taken for those of the
# next. This reads up to an echo.
catch_up <- function(workers, ranks) {
  for (rank in ranks[!workers$is_lost[ranks]]) {
    connection <- workers$nodes[[rank]][["con"]]
    if (!inherits(connection, "connection")) next
    token <- basename(tempfile())
    workers$is_lost[rank] <- !tryCatch(error = \(error) FALSE, {
      # R gives the number of a closed connection to the next one that is opened.
      stopifnot(identical(attributes(connection), attributes(getConnection(connection))))
      echo <- exchange(workers, rank, list(token), identity)[[1L]]
      while (!identical(echo, token)) echo <- unserialize(connection)$value
      TRUE
    })
  }
}

# ---- On a worker ----

post <- new.env(parent = emptyenv())

answer_request <- function(request) {
  if (!identical(post$id, request$id)) {
    leave_post()
    post$id <- request$id
    post$name <- sprintf(
      "worker %d (process %d on %s)", request$rank, Sys.getpid(), Sys.info()[["nodename"]]
    )
    post$rank <- request$rank
    post$round <- 0
  }
  if (post$round != request$round) {
    post$outcome <- tryCatch(
      list(value = do.call(request$action, request$arguments, quote = TRUE)),
      error = \(error) list(error = conditionMessage(error), class = class(error))
    )
    post$round <- request$round
  }
  c(post$outcome, rank = post$rank, name = post$name)
}

take_post <- function(make, arguments, hosts) {
  post$threads <- ggml_get_n_threads()
  share <- parallel::detectCores() %/% max(1L, sum(hosts == Sys.info()[["nodename"]]))
  most <- if (post$threads > 1L) post$threads else thread_limits$allowed # a worker starts with 1
  ggml_set_n_threads(max(1L, min(most, share, na.rm = TRUE)))
  post$kept <- do.call(make, arguments, quote = TRUE)
  NULL
}

work_at_post <- function(task, ...) {
  if (is.null(post$kept)) stop("it has joined after the work was dealt out")
  get(task)(post$kept, ...)
}

leave_post <- function() {
  if (!is.null(post$threads)) ggml_set_n_threads(post$threads)
  post$threads <- post$kept <- NULL
}

is_attached <- function() "package:ggmlR" %in% search()

# For users' functions that have come from a session with the package attached. At the end of the
# search path, it hides no other package's names.
attach_package <- function() if (!is_attached()) attachNamespace("ggmlR", pos = length(search()))
