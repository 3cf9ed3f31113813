destination: .build/site

template:
  bootstrap: 5

# The default has a link to CRAN, whose package of this name is another.
home:
  sidebar:
    structure: [license, community, authors]

articles:
  - title: Learn
    navbar: ~
    contents: [ggmlR, compiling, autograd, reinforcement-learning, gpu, model-files, coming-from]

reference:
  - title: Set up
    contents:
      - ggmlR-package
      - ggmlR-promises
      - pytorch_agreement
      - ggml_sitrep
      - ag_device
      - ag_graph_mode
      - ggml_set_n_threads
      - ggml_set_seed
      - ggml_vulkan_available

  - title: Agents
    contents:
      - agent_env
      - agent_ppo
      - agent_dqn
      - agent_sac
      - fit.ggml_agent
      - evaluate.ggml_agent
      - as.data.frame.ggml_agent

  - title: Compile ordinary R
    contents: [ag_jit, ag_derivative, ag_vmap]

  - title: Models
    desc: Declare layers, fit and predict, as in Keras.
  - subtitle: From a table, in one call
    contents: [ggml_mlp, predict.ggml_mlp]
  - subtitle: Declare a model
    contents:
      - ggml_model_sequential
      - ggml_model
      - starts_with("ggml_layer_")
      - ggml_apply
  - subtitle: Train it
    contents:
      - ggml_compile
      - ggmlR-losses
      - ggml_fit
      - ggml_fit_generator
      - ggml_trainer
      - ggml_callback_early_stopping
      - ggml_training_history
  - subtitle: Fine-tune it
    contents: [ggml_model_part, ggml_layer_onnx, model_torch_state, ggml_freeze_weights]
  - subtitle: Use it
    contents: [ggml_predict, ggml_evaluate, evaluate, ggml_get_weights, ggml_as_layer]
  - subtitle: With mlr3 and tidymodels
    contents: [mlr_learners_ggml, mlp_ggml, tidy.ggmlr_parsnip_model]

  - title: Tensors
    desc: Write a training loop of your own.
  - subtitle: Compute
    contents: [ag_tensor, tensor_operators, ag_add, ag_relu, ag_sum, ag_reshape, ag_argmax, ag_rand]
  - subtitle: Differentiate
    contents: [with_grad_tape, ag_function, ag_checkpoint, ag_gradcheck]
  - subtitle: Build a network
    contents:
      - ag_sequential
      - ag_linear
      - ag_conv2d
      - ag_conv_transpose2d
      - ag_max_pool
      - ag_permute
      - ag_gelu
      - ag_embedding
      - ag_lstm_cell
      - ag_flash_attention
      - ag_batch_norm
      - ag_dropout
  - subtitle: Train it
    contents:
      - matches("^ag_.*_loss$")
      - starts_with("optimizer_")
      - starts_with("lr_scheduler_")
      - clip_grad_norm
      - check_grad_anomaly
      - ag_dataloader
  - subtitle: Save time and memory
    contents:
      - ag_capture
      - ag_scan
      - ag_when
      - ag_profile
      - ag_population
      - matches("^ag_.*_memory$")
      - ag_pass_scope

  - title: Reinforcement learning
    contents:
      - ag_replay_buffer
      - ag_per_sampler
      - starts_with("ag_buffer")
      - ag_gae
      - ag_entropy
      - ag_sample_categorical
      - ag_soft_update

  - title: Work on a cluster
    contents: [clusters, dp_train]

  - title: Files
  - subtitle: Save and load
    contents: [ends_with("_save_model"), ggml_marshal_model, ag_state_dict]
  - subtitle: Exchange with other programs
    contents:
      - matches("^(onnx|gguf|safetensors|pth)_")
      - ag_torch_state
      - matches("^(ag|ggml)_quantize")

  - title: Multiply large R matrices
    contents: [ggml_matmul]

  - title: Analyze single cells
    contents: [RunGGML, ggml_task]

  - title: Low-level graphs
    desc: Describe a graph by hand, and compute it on a back end.
  - subtitle: Make tensors
    contents: [ggml_init, ggml_new_tensor, ggml_set_f32, ggml_tensor_shape, ggml_type_name]
  - subtitle: Apply ops
    contents:
      - ggml_add
      - ggml_scale
      - ggml_sqr
      - ggml_floor
      - ggml_relu
      - ggml_glu
      - ggml_mul_mat
      - ggml_sum
      - ggml_argmax
      - ggml_soft_max
      - ggml_norm
      - ggml_view_1d
      - ggml_cpy
      - ggml_concat
      - ggml_conv_2d
      - ggml_pool_1d
      - ggml_upscale
      - ggml_win_part
      - ggml_flash_attn_ext
      - ggml_rope
      - ggml_timestep_embedding
      - ggml_ssm_scan
      - ggml_custom
  - subtitle: Compute and train
    contents:
      - starts_with("ggml_build_")
      - ggml_backend_cpu_init
      - ggml_backend_dev_count
      - ggml_backend_sched_new
      - ggml_vulkan_split_mul_mat
      - ggml_fit_opt
      - ggml_opt_dataset_init
      - ggml_version
