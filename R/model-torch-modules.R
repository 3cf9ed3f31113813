# Which PyTorch module each layer with weights is. A module has the layer's `step`, a `name`,
# whether that `is_number`, any `depth` in a stack of recurrent layers, and any `order` of its flat
# input.

torch_modules <- function(model, graph) {
  owners <- weight_owners(graph)
  check(length(owners) > 0L, model, "a model with weights")
  numbers <- cumsum(c(0L, vapply(graph$steps, module_count, 0L)))
  orders <- flattened_orders(graph)
  Map(owners, block_part_names(names(owners)), f = function(owner, name) {
    step <- graph$steps[[owner]]
    is_number <- is_sequential(model) &&
      grepl(sprintf("^%s_[0-9]+$", model$layers[[step$key]]$type), step$name)
    if (is_number) name <- as.character(numbers[step$position])
    is_stacked <- step$type %in% c("lstm", "gru") && grepl("._l[0-9]+$", name)
    list(
      step = step, name = if (is_stacked) sub("_l[0-9]+$", "", name) else name,
      is_number = is_number, depth = if (is_stacked) sub(".*_l", "_l", name),
      order = orders[[step$position]]
    )
  })
}

# How many modules of an nn.Sequential a layer is.
module_count <- function(step) {
  has_activation <- step$rules$activates && step$type != "activation" &&
    (step$config$activation %||% "linear") != "linear"
  (step$type != "input") + has_activation
}

# The layers of a transformer block, and their names in a TransformerEncoderLayer.
block_parts <- c(
  norm1 = "norm1", attn = "self_attn", norm2 = "norm2", ff1 = "linear1", ff2 = "linear2"
)

block_part_names <- function(names) {
  for (block in sub("_attn$", "", names[endsWith(names, "_attn")])) {
    at <- match(paste0(block, "_", names(block_parts)), names)
    if (!anyNA(at)) names[at] <- paste0(block, ".", block_parts)
  }
  names
}

# An nn.Sequential numbers its modules without weights too, and a model may have others of those.
# So the numbered `modules` take the numbers in a state's `keys`, in order.
numbered_like <- function(modules, keys) {
  if (length(modules) == 1L && any(c("weight", "weight_ih_l0", "in_proj_weight") %in% keys)) {
    return(lapply(modules, replace, "name", "")) # the state of a bare module
  }
  names <- field_of_each(modules, "name")
  is_number <- field_of_each(modules, "is_number", NA)
  keys <- grep("^[0-9]+[.]", as.character(keys), value = TRUE)
  theirs <- setdiff(sub("[.].*", "", keys), names[!is_number])
  theirs <- theirs[order(as.double(theirs))]
  if (length(theirs) == sum(is_number)) {
    modules[is_number] <- Map(replace, modules[is_number], "name", theirs)
  } else if (any(is_number) && !all(theirs %in% names)) {
    stop_argument(
      "the state has weights in {%s}, and the model in {%s}; name each layer after its module",
      toString(theirs, width = 200L), toString(names[is_number], width = 200L)
    )
  }
  modules
}

# ---- Flattened sequences ----
#
# PyTorch's 1-d convolutions and poolings give [channels, steps], so its Flatten has the steps
# fastest. Ours has the channels fastest. Images are flattened alike in both.

sliding_types <- c("conv_1d", "max_pooling_1d", "average_pooling_1d", "upsampling_1d")

order_keeping_types <- c("activation", "dropout", "batch_norm", "add", "concatenate", "masking")

# For each step whose input is such a sequence flattened, our position of each of PyTorch's
# features.
flattened_orders <- function(graph) {
  steps <- graph$steps
  has_channels_first <- logical(length(steps))
  inputs <- outputs <- vector("list", length(steps))
  as_flat <- function(at) {
    shape <- steps[[at]]$shape
    if (has_channels_first[at]) c(t(matrix(seq_len(prod(shape)), shape[2L]))) else outputs[[at]]
  }
  for (step in Filter(\(step) step$type != "input", steps)) {
    at <- step$position
    if (step$type %in% sliding_types) check_not_reshaped(steps[[step$parents]])
    keeps <- step$type %in% order_keeping_types && any(has_channels_first[step$parents])
    has_channels_first[at] <- length(step$shape) == 2L && (step$type %in% sliding_types || keeps)
    if (length(step$shape) != 1L) next
    orders <- lapply(step$parents, as_flat)
    if (step$type == "concatenate") orders <- list(joined_orders(orders, unlist(step$inputs)))
    inputs[at] <- Filter(length, orders)[1L]
    if (step$type %in% c(order_keeping_types, passing_types, "layer_norm", "rms_norm")) {
      outputs[at] <- inputs[at]
    }
  }
  inputs
}

joined_orders <- function(orders, sizes) {
  shifted <- \(order, size, end) end - size + order %||% seq_len(size)
  unlist(Map(shifted, orders, sizes, cumsum(sizes)))
}

check_not_reshaped <- function(step) {
  if (step$type == "reshape" && length(step$input) == 1L && min(step$shape) > 1L) {
    warn_of("names", paste(
      "layer %s fills the channels first, but PyTorch's view(channels, steps) the steps; for that,",
      "reshape to c(channels, steps) and then use ggml_layer_permute()"
    ), quoted(step$name))
  }
}
