# The methods of saved objects: see R/base-objects.R. An entry stays while files may name it.
object_methods <- list(
  linear = linear_methods, sequential = sequential_methods, layer = layer_methods,
  dropout = dropout_methods, embedding = embedding_methods, batch_norm = batch_norm_methods,
  column_norm = column_norm_methods, convolution = convolution_methods,
  transposed_convolution = transposed_convolution_methods, pooling = pooling_methods,
  upsampling = upsampling_methods, activation = activation_methods, flatten = flatten_methods,
  attention = attention_methods, cell = cell_methods, sequence = sequence_methods,
  model_layer = model_layer_methods, optimizer = optimizer_methods, scheduler = scheduler_methods,
  capture = capture_methods, loader = loader_methods, replay = replay_methods,
  sampler = sampler_methods,
  compiled = list(call = \(self, arguments) call_compiled(self, arguments))
)
