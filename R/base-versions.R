# docs/formats.md lists what the package stores. Every reader refuses a later format in these words.
check_not_newer <- function(version, newest, what) {
  if (is_number(version) && version > newest) {
    stop_argument("unsupported %s version %s: it is from a newer ggmlR", what, describe(version))
  }
}
