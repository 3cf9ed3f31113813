#' Pack a model into plain data, and unpack it
#'
#' The container holds the bytes of a [ggml_save_model()] file, with a version and a checksum. It
#' suits a database, a cache or another process, and opens on a machine with or without a GPU. Like
#' that file it leaves out the history, and can hold R functions: unpack only what you trust.
#'
#' @param model A compiled sequential or functional model.
#' @param x A container.
#' @param backend `"auto"`, `"cpu"` or `"gpu"`. By default the one that the model had; if that was a
#'   GPU and there is none, the CPU, with a warning.
#' @return `ggml_marshal_model()` gives a list of class `ggmlR_marshaled`: `format`, `version`,
#'   `api` (`"sequential"` or `"functional"`), `backend` (`"cpu"` or `"gpu"`), `ggmlR_version`,
#'   `R_version`, `created`, `sha256` (of the payload; `NA` without the package digest) and
#'   `payload`. `ggml_unmarshal_model()` gives the compiled model, invisibly.
#' @examples
#' model <- ggml_compile(ggml_default_mlp(4, 3)) |> ggml_fit(iris[1:4], iris$Species, verbose = 0)
#' packed <- ggml_marshal_model(model)
#' packed
#' ggml_predict(ggml_unmarshal_model(packed), iris[1:2, ])
#' @export
ggml_marshal_model <- function(model) {
  if (!is_ggml_model(model)) {
    stop_argument(
      "unsupported model class: model must be sequential or functional, not %s", describe(model)
    )
  }
  path <- tempfile()
  on.exit(unlink(path))
  ggml_save_model(model, path)
  payload <- readBin(path, "raw", file.size(path))
  structure(class = "ggmlR_marshaled", list(
    format = marshal_format, version = 1L,
    api = if (is_sequential(model)) "sequential" else "functional",
    backend = if (ggml_model_backend(model) == "cpu") "cpu" else "gpu",
    ggmlR_version = utils::packageVersion("ggmlR"), R_version = getRversion(), created = Sys.time(),
    sha256 = payload_checksum(payload), payload = payload
  ))
}

#' @rdname ggml_marshal_model
#' @export
ggml_unmarshal_model <- function(x, backend = NULL) {
  check_container(x)
  backend <- if (is.null(backend)) surviving_backend(x[["backend"]]) else as_backend(backend)
  path <- tempfile()
  on.exit(unlink(path))
  write_bytes(list(x$payload), path)
  tryCatch(ggml_load_model(path, backend), ggmlR_error_file = function(error) {
    stop_engine("the payload of x is truncated or damaged", "file")
  })
}

marshal_format <- "ggmlR.marshal"

payload_checksum <- function(payload) {
  if (!requireNamespace("digest", quietly = TRUE)) {
    return(NA_character_)
  }
  digest::digest(payload, "sha256", serialize = FALSE)
}

check_container <- function(x) {
  if (!is.list(x) || !identical(x[["format"]], marshal_format)) {
    stop_argument("x is not a ggmlR marshaled container, but %s", describe(x))
  }
  check_not_newer(x[["version"]], 1, "container")
  if (!is_count(x[["version"]])) {
    stop_argument("unsupported container version %s in x", describe(x[["version"]]))
  }
  if (!is.raw(x[["payload"]]) || length(x$payload) == 0L) {
    stop_argument("the payload of x is empty or not raw")
  }
  # Without a checksum on either side, that of the file's compression still finds damage.
  if (isTRUE(x[["sha256"]] != payload_checksum(x$payload))) {
    stop_engine("checksum mismatch: the payload of x is truncated or damaged", "file")
  }
}

# The back end for a model that was trained on `recorded`, perhaps on another machine.
surviving_backend <- function(recorded) {
  if (identical(recorded, "gpu") && is.numeric(gpu_place())) "vulkan" else "cpu"
}

#' @export
print.ggmlR_marshaled <- function(x, ...) {
  fields <- c(
    api = x$api, backend = x$backend, format = paste0(x$format, " v", x$version),
    `ggmlR version` = format(x$ggmlR_version), `R version` = format(x$R_version),
    created = format(x$created), `payload size` = paste(length(x$payload), "bytes"),
    sha256 = x$sha256
  )
  labels <- format(paste0(names(fields), ":"))
  writeLines(c("<ggmlR marshaled model>", paste(" ", labels, fields)))
  invisible(x)
}
