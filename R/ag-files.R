#' Save a model's values to a file, and load them
#'
#' The file holds what [ag_state_dict()] gives, as plain matrices, and optionally the function that
#' builds the model. It opens on any device, and [ag_load_state_dict()] also takes what [readRDS()]
#' gives for it.
#'
#' A model whose weights are not finite is refused. An [ag_population()] in which some members are
#' still finite is saved, with a warning. If a save fails, the file that was at `path` stays as it
#' was.
#'
#' `model_fn` is saved with its environment, unless that is the global one or a package's, and
#' loading calls it. So load only files that you trust.
#'
#' @param model A result of [ag_sequential()], or one layer.
#' @param path The file's name.
#' @param model_fn A function of no arguments that builds a new model of the same architecture.
#'   Loading needs one: this one, or else the one in the file.
#' @param device Where to build the model, `"cpu"` or `"gpu"`; by default on the current device,
#'   which is the same afterwards either way.
#' @param dtype The dtype of every parameter; by default the one that it was saved with.
#' @return `ag_save_model()` gives `path` invisibly. `ag_load_model()` gives the model, as after
#'   [ag_eval()]: call [ag_train()] to train it further.
#' @examples
#' build <- function() ag_sequential(ag_linear(4, 8, "relu"), ag_linear(8, 2))
#' path <- tempfile(fileext = ".rds")
#' ag_save_model(build(), path, model_fn = build)
#' ag_load_model(path)
#' readRDS(path)
#' unlink(path)
#' @export
ag_save_model <- function(model, path, model_fn = NULL) {
  check(is_model(model), model, "an ag_sequential or a layer")
  check_builder(model_fn)
  saved <- c(
    list(format = model_file_format, version = 1L),
    ag_state_dict(model)[c("parameters", "param_dtypes", "buffers")],
    list(
      model_fn = model_fn,
      ggmlR_version = utils::packageVersion("ggmlR"),
      R_version = getRversion(),
      created = Sys.time()
    )
  )
  check_savable(c(saved$parameters, saved$buffers))
  if (any(startsWith(saved$param_dtypes, "q"))) {
    stop_argument("model has quantized weights, which this file cannot hold; use saveRDS()")
  }
  save_atomically(structure(saved, class = "ggmlR_ag_state"), path)
}

#' @rdname ag_save_model
#' @export
ag_load_model <- function(path, model_fn = NULL, device = NULL, dtype = NULL) {
  check_builder(model_fn)
  if (!is.null(dtype)) dtype <- one_of(dtype, c("f32", "f16", "bf16"))
  saved <- read_model_file(path)
  model_fn <- model_fn %||% saved[["model_fn"]]
  if (!is.function(model_fn)) stop_argument("the file has no model_fn, so give one")

  place <- if (!is.null(device)) place_for(device)
  model <- if (is.null(place)) model_fn() else with_place(place, model_fn())
  check(is_model(model), model, "an ag_sequential or a layer", "the result of model_fn")
  params <- named_parameters(model)
  if (!setequal(names(params), names(saved$parameters))) {
    stop_argument(
      "parameter mismatch: only the model has {%s}, only the file has {%s}",
      toString(setdiff(names(params), names(saved$parameters))),
      toString(setdiff(names(saved$parameters), names(params)))
    )
  }
  # First, so that the values are not rounded to the dtype that the model was built with.
  saved_dtypes <- as.list(saved[["param_dtypes"]])[names(params)]
  for (i in seq_along(params)) {
    parameter <- params[[i]]
    parameter$dtype <- dtype %||% saved_dtypes[i][[1L]] %||% parameter$dtype
  }
  ag_eval(ag_load_state_dict(model, saved))
  model
}

model_file_format <- "ggmlR.ag_state"

is_model <- function(x) is_layer(x) && !is.null(parameter_lister(x))

check_builder <- function(model_fn) {
  check(is.null(model_fn) || is.function(model_fn), model_fn, "NULL or a function")
}

read_model_file <- function(path) {
  saved <- read_saved(path)
  is_ours <- is.list(saved) && identical(saved[["format"]], model_file_format)
  if (is_ours) check_not_newer(saved[["version"]], 1, "container")
  if (!is_ours || !isTRUE(saved[["version"]] == 1) || !is.list(saved[["parameters"]])) {
    stop_argument("%s is not a container from ag_save_model()", quoted(path))
  }
  saved
}

#' @export
print.ggmlR_ag_state <- function(x, ...) {
  cat(
    "<ggmlR ag_state>",
    sprintf("  parameters: %d, with %.0f values", length(x$parameters), sum(lengths(x$parameters))),
    sprintf("  buffers:    %d", length(x$buffers)),
    sprintf("  model_fn:   %s", if (is.null(x$model_fn)) "none" else "stored"),
    sprintf(
      "  saved:      %s, by ggmlR %s on R %s",
      format(x$created), format(x$ggmlR_version), format(x$R_version)
    ),
    sep = "\n"
  )
  invisible(x)
}
