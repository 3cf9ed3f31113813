# Which bad values are not so bad. Whatever these rules do not allow must be refused.

huge <- c("2^31", "1e15", "1e300")
infinite <- c("Inf", "-Inf")
not_available <- c("NA", "NA_integer", "NA_real", "NaN")
strings <- c("string", "digits")
finite <- c("negative", "zero", "fraction", huge)
anything <- c(names(bad_values), names(objects), names(spoilers))

# These are real numbers, though their good values happen to be whole.
real_numbers <- c(
  "attn_dropout", "attn_factor", "beta", "beta_fast", "beta_slow", "delta", "div_factor", "dropout",
  "eta_min", "extra_mb", "final_div_factor", "freq_base", "freq_scale", "gain", "gamma",
  "last_value", "logit_softcap", "lr_min", "mask_value", "max_bias", "max_period", "mem_size",
  "min_delta", "momentum", "penalty", "rope_base", "step", "T_mult", "tau", "val_split",
  "validation_split", "warmup_start_lr", "weight_decay"
)

kind_of <- function(good, argument) {
  if (inherits(good, "ag_tensor") || is.array(good)) {
    "data"
  } else if (!is.numeric(good)) {
    class(good)[1L]
  } else if (argument %in% real_numbers || any(good != trunc(good) | is.infinite(good))) {
    "number"
  } else {
    if (any(good == 0)) "position" else "size"
  }
}

# By the kind of the good value. A size, a name or a handle has no stand-in.
accepted_by_kind <- list(
  data = c(
    finite, infinite, not_available, "true", "empty", "ag_tensor",
    "with_NA", "with_fraction", "with_negative", "with_1e15"
  ),
  number = finite, position = "zero", logical = "true", list = c("two", "empty_list"),
  `function` = "function", environment = "environment"
)

# The patterns of these tables match "<subject> <argument>".
exceptions <- list(
  # Documented to change nothing, or to take any value
  " (keepdim|n_tasks|leafs|status|expr|drop|optional|row.names)$" = anything,
  "^ggml_backend_.* (params|parallel|graph_size)$" = anything,
  "^ag_(train|eval) |^all.equal.* current$" = anything,
  "^ag_when (yes|no)$" = c(anything, "freed"),
  # Agents
  "^agent_.* hidden$" = c("NULL", "empty", "two"),
  "^agent_.* (max_grad_norm|target_kl|lr|temperature)$" = c("NULL", "fraction", huge),
  "^agent_.* (warmup|epsilon|lr|temperature)$" = "zero",
  "^agent_.* (every|epsilon)$|agent steps$" = "fraction",
  "^agent_env " = c("with_1e15", "with_negative", "Inf", "NA"),
  "agent callbacks$" = c("empty_list", "empty", "no_strings", "function"),
  "agent (state|newdata)$" = c(finite, "true"),
  # Single cells
  "^(RunGGML|ggml_extract).* (genes|cells)$" = c("negative", "empty", "no_strings"), # as in R
  "^(RunGGML|ggml_(extract|inject)).* (reduction_name|key|layer|assay)$" = strings,
  "^ggml_(task|ops_registry) op$" = c(strings, "blank"), # refused when the task is run
  "^ggml_task params$" = c("with_NA", "with_string"),
  "^ggml_result (embedding|timings)$" = c("frame", "empty"),
  # Several GPUs
  "^ggml_vulkan_split_row_ranges nrows$" = c("zero", "2^31"),
  "^ggml_(vulkan_split|tp_).* weights$" = finite,
  "^ggml_vulkan_split_mul_mat device_ids$" = "zero",
  " mem_per_stage$" = finite,
  "^pth_.* (names|key)$" = "no_strings",
  # Tables may have NA, and numbers as text
  "(ggml_mlp|parsnip\\w*) (x|data|new_?data)$" = "with_string",
  # Free text
  " (name|path|filename|checkpoint|monitor|producer_of|consumer_of)$" = c(strings, "blank"),
  "compile.* metrics$" = c(strings, "blank", "NA_string", "list", "two"),
  "^ggml_(?!default_mlp).*activation$" = c(strings, "blank"), # refused when the model first runs
  "freeze.* (layer_names|prefix)$" = c("blank", "no_strings", "empty", "empty_list"),
  "^(\\[\\[.ag_tensor i|safetensors_load names)$" = c(strings, "blank", "NA_string", "no_strings"),
  " metadata$" = c("with_string", "frame"),
  # Lists whose first element is not read
  "^(ag_load_state_dict state|ag_member<- value|ag_sequential layer)$" = c(
    "with_NA", "with_string"
  ),
  # None of something
  "^ag_sequential layer$" = "empty_list",
  " input_shapes$" = "environment",
  " (hidden_layers|callbacks|metadata|input_shapes|metrics|activation|trainable)$" = "NULL",
  " (hidden_layers|metadata|input_shapes|metrics)$" = c("empty", "no_strings", "empty_list"),
  "^(ag_buffer_read k|[rc]bind.*|fit[.].* batch_size|ggml_set_seed seed)$|recurrent_act" = "NULL",
  "^(ag_capture_set|ag_graph_mode|ag_matmul_precision|Ops.ag_tensor|\\[.ag_tensor) " = "missing",
  "^ggml_opt_set_lr " = c(not_available, "NA_string"),
  # Sizes that may be 0, have more elements, or go beyond R's integers
  " (nb[1-4]|n_elements|ne_label|n_ctx_orig|top|n_iter|patience|verbose|loss_type|seed)$" = "zero",
  "^(ag_buffer_read k|ggml_quantize_(chunk|init) type)$|with_ctx n_threads" = "zero",
  " (kernel_size|strides?|padding|dilation|(input_)?shape|hidden_layers|fields|names|i)$" = "two",
  " (nb[1-4]|ne_label|n_past|stream|index)$|with_ctx n_threads" = "2^31",
  " (shift[0-3]|axis|seed|digits)$" = "negative",
  " (idx|index|slots)$" = c("ag_tensor", "empty"),
  "^\\[.ag_tensor " = c("negative", "zero", "fraction", "with_fraction", "true", "empty"), # as in R
  # Infinity as no limit, or as an operand
  " (lo|hi|min_val|max_val|limit|max_norm|max_abs|patience|scalar)$" = infinite,
  "^(ag_pow|ggml_fill|ggml_scale|ggml_soft_max_ext|ggml_.*_norm|ggml_norm)\\w* " = infinite,
  # Layers
  " (output_padding|dilation_rate|pool_size|size)$" = "two",
  " (padding|padding_idx)$" = "zero",
  " (flatten|channels_first)$" = c("NULL", "true"),
  "^ggml_layer_custom weights$" = c("empty_list", "function"),
  # A second type
  " verbose$" = "true",
  "compile.* (loss|metrics)$| output_shape$" = "function",
  " (last_value|turn_sign|gamma|lambda|tau|max_(grad_)?norm|clip_value|lo|hi|lr)$" = "ag_tensor",
  " (optimizer|envir)$" = "ag_optimizer_sgd",
  "^ggml_layer_.* x$" = "ggml_sequential_model",
  # Freeing twice, and asking a freed object for what it still knows
  "_free |^(ag_grad|ag_to_device|ggml_(load_weights|model_backend|training_history)) " = "freed",
  "^(\\$|compile|dim|format|is|length|print|str|summary)[.]" = "freed"
)

# A copy of a tensor is another tensor, which has had no part in the loss. Free memory changes.
may_differ <- list("^(ag_gradients|clip_grad_|ggml_backend_dev_memory)" = "deserialized")

not_tried <- list(
  "^ggml_mlp formula$" = "frame", # which is then x, and data is y
  # These ask for work without end.
  "^(ag_capture_repeat n|fit.ggml_agent steps)$" = huge,
  "_gen\\w* (steps_per_epoch|validation_steps)$" = "NULL",
  # R itself deals with these, before a method is called or as for any list.
  "^\\$.* name$| deparse.level$|^\\[\\[.ggml_tensor_node i$" = c(anything, "missing", "as_matrix"),
  "<-.ag_linear " = c(anything, "missing", "as_matrix", "freed"),
  "^(\\$<-.ag_tensor value|ggml_fit model)$" = "missing",
  "^ag_(jit|derivative|vmap)\\(\\) " = c(anything, "missing", "as_matrix"),
  # the user's own argument
  "export.* inputs$" = "two", # more than the user's function takes
  "^ag_scan (init|xs)$" = c("NULL", "empty_list"), # less than it uses
  "^Ops" = c("factor", "date", "frame")
)

only_refuse <- c(
  paste0(c("[<-", "dim<-", "dimnames<-", "names<-", "aperm"), ".ag_tensor"), "$<-.ag_buffer",
  "ggml_predict.default", "evaluate.default", "fitted.ggml_mlp", "residuals.ggml_mlp"
)

# These are the default methods under other names.
same_as_default <- paste0(
  c("RunGGML", "ggml_extract", "ggml_inject"), rep(c(".Seurat", ".SingleCellExperiment"), each = 3)
)

# Their results are objects whose methods have been tried already.
give_no_new_kind <- paste0(
  "^ag_(train|eval|population|capture_(set|free))$|^ag_.*(load|update)|^agent_",
  "|^ggml_ops_registry$" # whose engines are for ggml_run() to call
)

# Messages that point to the argument without its name.
clear_without_name <- paste(collapse = "|", c(
  # by showing its shape or value
  "do not broadcast", "inner sizes differ", "non-conformable", "columns from col_offset",
  "no such file", "No such file", "was not found", "No layers? (found|name)", "cannot be set",
  "is out of range 0..0", "nothing to pick", "but the model expects", "subscript out of bounds",
  "Missing input", "is unknown or repeated", "one per slot", "but bounds is",
  # by saying what it is
  "made inside a recording", "buffer has been freed", "snapshot has been released",
  "file is already freed", "compiled", "Failed to load GGUF from memory", "^quantizing",
  "an index must be", "slots must be", "gradients' norm", "training diverged",
  "would not load", "^input \"",
  # by saying what a function of the user's made of it
  "forward must return", "model has no parameters", "requires an ag_tensor", "loss must be a scalar"
))

is_listed <- function(case, table) {
  patterns <- names(table)[vapply(table, \(labels) any(labels == case$label), NA)]
  any(vapply(patterns, grepl, NA, paste(case$subject$name, case$argument), perl = TRUE))
}

may_accept <- function(case) {
  is_optional <- identical(unname(case$subject$parameters[case$argument]), list(NULL)) &&
    case$argument %in% names(case$subject$parameters)
  by_kind <- accepted_by_kind[[kind_of(case$good, case$argument)]]
  case$label %in% c(by_kind, names(equivalents), if (is_optional) "NULL") ||
    is_listed(case, exceptions)
}
