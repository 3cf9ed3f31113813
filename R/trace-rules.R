# The table from R's functions to their rules.

words <- function(...) unlist(strsplit(c(...), " "))

# These do no more than hand values on.
transparent_names <- words(
  "{ ( ~ list quote missing invisible force identity match.arg ...length ...elt suppressWarnings",
  "ag_jit ag_derivative ag_vmap"
)

# These ask only about type and shape, which are known.
question_names <- words(
  "dim nrow ncol NROW NCOL names dimnames rownames colnames seq_along row col upper.tri lower.tri",
  "is.null is.numeric is.double is.integer is.logical is.character is.factor is.function is.list",
  "is.vector is.atomic is.matrix is.array is.data.frame class inherits typeof mode storage.mode"
)

# These only move the elements of their first argument.
moving_names <- words(
  "rep rep_len rep.int rev head tail aperm matrix array drop as.matrix as.array as.list unlist",
  "unname setNames structure split asplit embed toeplitz simplify2array names<- dim<- dimnames<-",
  "colnames<- rownames<- length<- class<- unclass"
)

# By what is wrong with them. The first two are refused only for computed values.
refused_names <- list(
  length = words(
    "which unique table rle subset na.omit setdiff union intersect duplicated Filter Find Position"
  ),
  text = words(
    "paste paste0 sprintf format formatC as.character toString factor as.factor cut nchar substr"
  ),
  size = words("numeric double integer logical character vector seq_len"),
  effect = words(
    "print cat message warning writeLines str browser plot flush.console setTxtProgressBar",
    "set.seed options Sys.sleep Sys.setenv saveRDS save write write.csv write.table system system2",
    "library"
  ),
  outside = words(
    "Sys.time Sys.Date date proc.time system.time Sys.getenv Sys.getpid tempfile file.exists",
    "list.files readRDS readLines readline readBin scan load source read.csv read.table read.delim",
    "get get0 mget dynGet exists eval evalq eval.parent environment parent.frame globalenv"
  ),
  frames = words(
    "assign delayedAssign rm new.env list2env substitute bquote match.call sys.call sys.function",
    "nargs Recall on.exit UseMethod NextMethod standardGeneric within transform"
  ),
  catching = words("try tryCatch withCallingHandlers"),
  foreign = words(".Call .External .External2 .C .Fortran .Internal")
)

refusal_problems <- c(
  effect = "has an effect that would happen only once, while compiling; do it outside the function",
  outside = "reads something whose changes would go unseen; pass that as an argument or a variable",
  frames = "works on R's own frames or classes; use plain variables, lists and functions",
  catching = "catches errors, which a program finds only after it has run; test with `if` instead",
  foreign = "calls foreign code; write that part in R, or call it outside the function"
)

# The rules that apply if an argument is traced. Otherwise R's own function does.
computing_rules <- function() {
  each <- \(names, rule_for) sapply(names, rule_for, simplify = FALSE)
  c(
    each(question_names, question_rule), each(moving_names, moving_rule),
    each(refused_names$length, \(name) \(...) stop_compile(length_problem)),
    each(refused_names$text, \(name) \(...) stop_compile(text_problem)),
    each(refused_names$size, \(name) \(...) constant(list(...), "its length")),
    each(words("+ - * / ^ %% %/%"), \(name) \(e1, e2) arithmetic(name, e1, e2)),
    each(words("== != < > <= >="), \(name) \(e1, e2) comparison(name, e1, e2)),
    each(setdiff(names(math_functions), names(running_rules)), math_rule), running_rules,
    elementwise_rules(), reduction_rules(), building_rules(), matrix_rules(),
    each(names(definitions), defined_rule)
  )
}

# The rules that always apply, since they draw numbers or call functions.
calling_rules <- function() {
  refusals <- Map(
    \(names, problem) sapply(names, \(name) refusal(problem)),
    refused_names[names(refusal_problems)], refusal_problems
  )
  c(
    syntax_rules(), applying_rules(), do.call(c, unname(refusals)),
    lapply(sapply(names(calling_definitions), defined_rule), noting_call)
  )
}

noting_call <- function(rule) {
  force(rule)
  function(...) {
    list(...)
    note_call(sys.call())
    rule(...)
  }
}

if_traced <- function(rule, original) {
  force(rule)
  force(original)
  function(...) {
    if (!has_traced(list(...))) {
      return(original(...))
    }
    note_call(sys.call())
    rule(...)
  }
}

original_function <- function(name) {
  get0(name, asNamespace("stats"), mode = "function", inherits = FALSE) %||%
    get0(name, asNamespace("utils"), mode = "function", inherits = FALSE) %||%
    get0(name, baseenv(), mode = "function") %||% get(name, topenv())
}

# The keys are the functions themselves, whatever the user has called them.
rule_table <- function() {
  if (is.null(session_tables$rules)) {
    table <- utils::hashtab()
    add <- \(name, rule) utils::sethash(table, original_function(name), rule)
    rules <- computing_rules()
    Map(
      \(name, rule) add(name, as_rule(if_traced(rule, original_function(name)))), names(rules),
      rules
    )
    rules <- calling_rules()
    Map(add, names(rules), lapply(rules, as_rule))
    for (name in transparent_names) add(name, original_function(name))
    session_tables$rules <- table
  }
  session_tables$rules
}

session_tables <- new.env(parent = emptyenv())

# ---- Rules that are written in ordinary R, and traced like the user's code ----

# The definitions see R's own functions, their helpers, and the rules that have no function in R.
definitions_home <- function() {
  if (is.null(session_tables$home)) {
    home <- session_tables$home <- new.env(parent = asNamespace("stats"))
    list2env(lapply(helper_definitions, `environment<-`, home), home)
    list2env(lapply(helper_rules(), as_rule), home)
  }
  session_tables$home
}

defined <- function(name) {
  if (is.null(tracing$definitions[[name]])) {
    f <- c(definitions, calling_definitions, helper_definitions)[[name]]
    tracing$definitions[[name]] <- rehomed(`environment<-`(f, definitions_home()))
  }
  tracing$definitions[[name]]
}

defined_rule <- function(name) {
  force(name)
  function(...) in_definition(TRUE, defined(name)(...))
}

in_definition <- function(is_inside, expr) {
  before <- tracing$in_definition
  on.exit(tracing$in_definition <- before)
  tracing$in_definition <- is_inside
  expr
}
