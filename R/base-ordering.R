# Everything that the `roots` need, each item once and after its `sources(item)`. It uses no
# recursion, so a graph may be of any depth. Items with an identical `key(item)` are one, and
# `meet(first, again)` is called when it comes up again.
in_dependency_order <- function(roots, sources, key = identity, meet = \(first, again) NULL) {
  seen <- utils::hashtab()
  found <- list()
  stack <- rev(roots)
  is_open <- logical(length(stack))
  top <- length(stack)
  while (top > 0L) {
    item <- stack[[top]]
    if (is_open[top]) {
      found[[length(found) + 1L]] <- item
    } else if (is.null(first <- gethash(seen, name <- key(item)))) {
      sethash(seen, name, item)
      is_open[top] <- TRUE
      needed <- sources(item)
      for (at in length(needed) + 1L - seq_along(needed)) {
        stack[[top <- top + 1L]] <- needed[[at]]
        is_open[top] <- FALSE
      }
      next
    } else {
      meet(first, item)
    }
    top <- top - 1L
  }
  found
}

# The numbers from 1 to `count` in an order of which every run is spread over all of them, however
# they are sorted or repeat. It draws no random number.
spread_order <- function(count) order(spread_rank(seq_len(count)))

spread_rank <- function(position) (position * (sqrt(5) - 1) / 2) %% 1
