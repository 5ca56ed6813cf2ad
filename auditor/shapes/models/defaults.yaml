# What each config class of transformers 5.27 takes for a size that a config leaves out.
# Keys are spelt as in config.SPELLINGS. One that is absent here is null, false or zero.
afmoe: {hidden_size: 2048, num_hidden_layers: 32, vocab_size: 200192, num_attention_heads: 16, num_experts: 64,
  num_experts_per_tok: 6, head_dim: 128, intermediate_size: 6144, first_k_dense_replace: 1, moe_intermediate_size: 1408,
  n_shared_experts: 2}
apertus: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 131072, num_attention_heads: 32, intermediate_size: 14336}
arcee: {hidden_size: 2560, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32, intermediate_size: 18432}
aria_text: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  num_experts: 8, num_experts_per_tok: 2, intermediate_size: 4096, n_shared_experts: 2}
axk1: {hidden_size: 7168, num_hidden_layers: 61, vocab_size: 163840, num_attention_heads: 64, num_experts: 192,
  kv_lora_rank: 512, num_experts_per_tok: 8, num_key_value_heads: 64, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
  v_head_dim: 128, q_lora_rank: 1536, intermediate_size: 18432, moe_intermediate_size: 2048, n_shared_experts: 1,
  first_k_dense_replace: 1}
bamba: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 128000, num_attention_heads: 32, mamba_n_groups: 1,
  num_key_value_heads: 8, mamba_expand: 2, mamba_d_state: 256, mamba_n_heads: 128, mamba_d_head: auto,
  intermediate_size: 14336}
biogpt: {hidden_size: 1024, num_hidden_layers: 24, vocab_size: 42384, num_attention_heads: 16, intermediate_size: 4096}
bitnet: {hidden_size: 2560, num_hidden_layers: 30, vocab_size: 128256, num_attention_heads: 20, num_key_value_heads: 5,
  intermediate_size: 6912}
bloom: {hidden_size: 64, num_hidden_layers: 2, vocab_size: 250880, num_attention_heads: 8}
codegen: {hidden_size: 4096, num_hidden_layers: 28, vocab_size: 50400, num_attention_heads: 16}
cohere: {hidden_size: 8192, num_hidden_layers: 40, vocab_size: 256000, num_attention_heads: 64, intermediate_size: 22528}
cohere2: {hidden_size: 8192, num_hidden_layers: 40, vocab_size: 256000, num_attention_heads: 64, intermediate_size: 22528}
cwm: {hidden_size: 6144, num_hidden_layers: 64, vocab_size: 128256, num_attention_heads: 48, head_dim: 128,
  num_key_value_heads: 8, intermediate_size: 21504}
deepseek_v2: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 102400, num_attention_heads: 32,
  num_experts: 64, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
  q_lora_rank: 1536, intermediate_size: 11008, moe_intermediate_size: 1407, n_shared_experts: 2}
deepseek_v3: {hidden_size: 7168, num_hidden_layers: 61, vocab_size: 129280, num_attention_heads: 128,
  num_experts: 256, kv_lora_rank: 512, num_experts_per_tok: 8, num_key_value_heads: 128, qk_nope_head_dim: 128,
  qk_rope_head_dim: 64, v_head_dim: 128, q_lora_rank: 1536, intermediate_size: 18432, first_k_dense_replace: 3,
  moe_intermediate_size: 2048, n_shared_experts: 1}
deepseek_v32: {hidden_size: 7168, num_hidden_layers: 61, vocab_size: 129280, num_attention_heads: 128,
  num_experts: 256, kv_lora_rank: 512, num_experts_per_tok: 8, head_dim: 64, num_key_value_heads: 128,
  qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128, q_lora_rank: 1536, index_n_heads: 64,
  index_head_dim: 128, intermediate_size: 18432, first_k_dense_replace: 3, moe_intermediate_size: 2048,
  n_shared_experts: 1}
dots1: {hidden_size: 4608, num_hidden_layers: 62, vocab_size: 152064, num_attention_heads: 32, num_key_value_heads: 32,
  intermediate_size: 10944, moe_intermediate_size: 1408}
ernie4_5: {hidden_size: 1024, num_hidden_layers: 18, vocab_size: 103424, num_attention_heads: 16,
  head_dim: 128, num_key_value_heads: 2, intermediate_size: 3072}
ernie4_5_moe: {hidden_size: 2560, num_hidden_layers: 28, vocab_size: 103424, num_attention_heads: 20,
  num_experts: 64, num_experts_per_tok: 6, num_key_value_heads: 4, intermediate_size: 12288, moe_intermediate_size: 1536,
  n_shared_experts: 2, moe_layer_end_index: -1, moe_layer_interval: 1, moe_layer_start_index: 1}
exaone: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 102400, num_attention_heads: 32, num_key_value_heads: 8,
  intermediate_size: 14336}
exaone4: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 102400, num_attention_heads: 32, num_key_value_heads: 32,
  intermediate_size: 16384}
exaone_moe: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 102400, num_attention_heads: 32,
  num_experts: 64, num_experts_per_tok: 8, num_key_value_heads: 32, intermediate_size: 16384, first_k_dense_replace: 1,
  moe_intermediate_size: 1024, n_shared_experts: 1}
falcon: {hidden_size: 4544, num_hidden_layers: 32, vocab_size: 65024, num_attention_heads: 71, multi_query: true}
falcon_h1: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 128000, num_attention_heads: 32,
  mamba_n_groups: 1, num_key_value_heads: 8, mamba_expand: 2, mamba_d_state: 256, mamba_d_ssm: 1024,
  mamba_n_heads: 128, mamba_d_head: auto, intermediate_size: 14336}
falcon_mamba: {hidden_size: 768, num_hidden_layers: 32, vocab_size: 50280, mamba_expand: 2, mamba_dt_rank: auto,
  mamba_d_state: 16}
flex_olmo: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 100352, num_attention_heads: 32,
  num_experts: 7, num_experts_per_tok: 5, intermediate_size: 11008}
gemma: {hidden_size: 3072, num_hidden_layers: 28, vocab_size: 256000, num_attention_heads: 16, head_dim: 256,
  num_key_value_heads: 16, intermediate_size: 24576}
gemma2: {hidden_size: 2304, num_hidden_layers: 26, vocab_size: 256000, num_attention_heads: 8, head_dim: 256,
  num_key_value_heads: 4, intermediate_size: 9216}
gemma3_text: {hidden_size: 2304, num_hidden_layers: 26, vocab_size: 262208, num_attention_heads: 8,
  head_dim: 256, num_key_value_heads: 4, intermediate_size: 9216}
gemma4_text: {hidden_size: 2304, num_hidden_layers: 30, vocab_size: 262144, num_attention_heads: 8,
  head_dim: 256, num_key_value_heads: 4, intermediate_size: 9216, hidden_size_per_layer_input: 256,
  global_head_dim: 512}
gemma4_unified_text: {hidden_size: 2304, num_hidden_layers: 30, vocab_size: 262144, num_attention_heads: 8,
  head_dim: 256, num_key_value_heads: 4, intermediate_size: 9216, global_head_dim: 512}
glm: {hidden_size: 4096, num_hidden_layers: 40, vocab_size: 151552, num_attention_heads: 32, head_dim: 128,
  num_key_value_heads: 2, intermediate_size: 13696}
glm4: {hidden_size: 4096, num_hidden_layers: 40, vocab_size: 151552, num_attention_heads: 32, head_dim: 128,
  num_key_value_heads: 2, intermediate_size: 13696}
glm4_moe: {hidden_size: 4096, num_hidden_layers: 46, vocab_size: 151552, num_attention_heads: 96,
  num_experts: 128, num_experts_per_tok: 8, num_key_value_heads: 8, intermediate_size: 10944, first_k_dense_replace: 1,
  moe_intermediate_size: 1408, n_shared_experts: 1}
glm4_moe_lite: {hidden_size: 2048, num_hidden_layers: 47, vocab_size: 154880, num_attention_heads: 20,
  num_experts: 64, kv_lora_rank: 512, num_experts_per_tok: 4, num_key_value_heads: 20, qk_nope_head_dim: 192,
  qk_rope_head_dim: 64, v_head_dim: 256, q_lora_rank: 768, intermediate_size: 10240, moe_intermediate_size: 1536,
  n_shared_experts: 1, first_k_dense_replace: 1}
glm4v_moe_text: {hidden_size: 4096, num_hidden_layers: 46, vocab_size: 151424, num_attention_heads: 96,
  num_experts: 128, num_experts_per_tok: 8, num_key_value_heads: 8, intermediate_size: 10944, first_k_dense_replace: 1,
  moe_intermediate_size: 1408, n_shared_experts: 1}
glm4v_text: {hidden_size: 4096, num_hidden_layers: 40, vocab_size: 151552, num_attention_heads: 32,
  num_key_value_heads: 2, intermediate_size: 13696}
glm_moe_dsa: {hidden_size: 6144, num_hidden_layers: 78, vocab_size: 154880, num_attention_heads: 64,
  num_experts: 256, kv_lora_rank: 512, num_experts_per_tok: 8, head_dim: 64, num_key_value_heads: 64,
  qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256, q_lora_rank: 2048, index_n_heads: 32,
  index_head_dim: 128, intermediate_size: 12288, first_k_dense_replace: 3, moe_intermediate_size: 2048,
  n_shared_experts: 1}
gpt2: {hidden_size: 768, num_hidden_layers: 12, vocab_size: 50257, num_attention_heads: 12}
gpt_bigcode: {hidden_size: 768, num_hidden_layers: 12, vocab_size: 50257, num_attention_heads: 12,
  multi_query: true}
gpt_neo: {hidden_size: 2048, num_hidden_layers: 24, vocab_size: 50257, num_attention_heads: 16}
gpt_neox: {hidden_size: 6144, num_hidden_layers: 44, vocab_size: 50432, num_attention_heads: 64, intermediate_size: 24576}
gpt_oss: {hidden_size: 2880, num_hidden_layers: 36, vocab_size: 201088, num_attention_heads: 64, num_experts: 128,
  num_experts_per_tok: 4, head_dim: 64, num_key_value_heads: 8, intermediate_size: 2880}
gptj: {hidden_size: 4096, num_hidden_layers: 28, vocab_size: 50400, num_attention_heads: 16}
granite: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32, intermediate_size: 11008}
granite_swa: {hidden_size: 2560, num_hidden_layers: 24, vocab_size: 100352, num_attention_heads: 20,
  num_key_value_heads: 4, intermediate_size: 8192}
granitemoe: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  num_experts: 8, num_experts_per_tok: 2, intermediate_size: 11008}
granitemoe_swa: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  num_experts: 8, num_experts_per_tok: 2, intermediate_size: 11008}
granitemoehybrid: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  mamba_n_groups: 1, num_experts: 8, num_experts_per_tok: 2, mamba_expand: 2, mamba_d_state: 256,
  mamba_n_heads: 128, mamba_d_head: auto, intermediate_size: 11008, shared_expert_intermediate_size: 1024}
granitemoeshared: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  num_experts: 8, num_experts_per_tok: 2, intermediate_size: 11008}
helium: {hidden_size: 2560, num_hidden_layers: 24, vocab_size: 48000, num_attention_heads: 20, head_dim: 128,
  num_key_value_heads: 20, intermediate_size: 7040}
hunyuan_v1_dense: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 290943, num_attention_heads: 32,
  intermediate_size: 11008}
hy_v3: {hidden_size: 4096, num_hidden_layers: 80, vocab_size: 120832, num_attention_heads: 64, num_experts: 192,
  num_experts_per_tok: 8, head_dim: 128, num_key_value_heads: 8, intermediate_size: 13312, moe_intermediate_size: 1536,
  n_shared_experts: 1, first_k_dense_replace: 1}
hyperclovax: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  intermediate_size: 11008}
internlm3: {hidden_size: 4096, num_hidden_layers: 48, vocab_size: 128512, num_attention_heads: 32,
  head_dim: 128, num_key_value_heads: 2, intermediate_size: 10240}
iquestcoder: {hidden_size: 5120, num_hidden_layers: 80, vocab_size: 76800, num_attention_heads: 40,
  head_dim: 128, num_key_value_heads: 8, intermediate_size: 27648}
jais2: {hidden_size: 3328, num_hidden_layers: 32, vocab_size: 150272, num_attention_heads: 26, intermediate_size: 26624}
jamba: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 65536, num_attention_heads: 32, num_experts: 16,
  num_experts_per_tok: 2, num_key_value_heads: 8, mamba_expand: 2, mamba_dt_rank: auto, mamba_d_state: 16,
  attn_layer_period: 8, attn_layer_offset: 4, intermediate_size: 14336, expert_layer_period: 2, expert_layer_offset: 1}
kolibri1: {hidden_size: 2560, num_hidden_layers: 50, vocab_size: 128000, num_attention_heads: 48,
  num_experts: 384, num_experts_per_tok: 6, head_dim: 128, num_key_value_heads: 4, moe_intermediate_size: 512,
  shared_expert_intermediate_size: 512}
lfm2: {hidden_size: 2560, num_hidden_layers: 32, vocab_size: 65536, num_attention_heads: 32, num_key_value_heads: 8,
  intermediate_size: 12288, block_auto_adjust_ff_dim: true, block_ffn_dim_multiplier: 1.0, block_multiple_of: 256}
lfm2_moe: {hidden_size: 2048, num_hidden_layers: 32, vocab_size: 65536, num_attention_heads: 32, num_experts: 32,
  num_experts_per_tok: 4, num_key_value_heads: 8, intermediate_size: 7168, first_k_dense_replace: 2,
  moe_intermediate_size: 1792}
llama: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32, intermediate_size: 11008}
llama4_text: {hidden_size: 5120, num_hidden_layers: 48, vocab_size: 202048, num_attention_heads: 40,
  num_experts: 16, num_experts_per_tok: 1, head_dim: 128, num_key_value_heads: 8, intermediate_size: 8192,
  interleave_moe_layer_step: 1, intermediate_size_mlp: 16384}
mamba: {hidden_size: 768, num_hidden_layers: 32, vocab_size: 50280, mamba_expand: 2, mamba_dt_rank: auto,
  mamba_d_state: 16}
mamba2: {hidden_size: 4096, num_hidden_layers: 64, vocab_size: 32768, num_attention_heads: 128, mamba_n_groups: 8,
  head_dim: 64, mamba_expand: 2, mamba_dt_rank: auto, mamba_d_state: 128}
mellum: {hidden_size: 2304, num_hidden_layers: 28, vocab_size: 98304, num_attention_heads: 32, num_experts: 64,
  num_experts_per_tok: 8, head_dim: 128, num_key_value_heads: 4, intermediate_size: 7168, moe_intermediate_size: 896}
minimax_m2: {hidden_size: 3072, num_hidden_layers: 62, vocab_size: 200064, num_attention_heads: 48,
  num_experts: 256, num_experts_per_tok: 8, head_dim: 128, num_key_value_heads: 8, intermediate_size: 1536}
ministral: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32,
  num_key_value_heads: 8, intermediate_size: 14336}
ministral3: {hidden_size: 4096, num_hidden_layers: 34, vocab_size: 131072, num_attention_heads: 32,
  head_dim: 128, num_key_value_heads: 8, intermediate_size: 14336}
mistral: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32, num_key_value_heads: 8,
  intermediate_size: 14336}
mistral4: {hidden_size: 4096, num_hidden_layers: 36, vocab_size: 131072, num_attention_heads: 32,
  num_experts: 128, kv_lora_rank: 256, num_experts_per_tok: 4, num_key_value_heads: 32, qk_nope_head_dim: 64,
  qk_rope_head_dim: 64, v_head_dim: 128, q_lora_rank: 1024, intermediate_size: 12288, moe_intermediate_size: 2048,
  n_shared_experts: 1}
mixtral: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32000, num_attention_heads: 32, num_experts: 8,
  num_experts_per_tok: 2, num_key_value_heads: 8, intermediate_size: 14336}
nanochat: {hidden_size: 768, num_hidden_layers: 12, vocab_size: 50304, num_attention_heads: 6, intermediate_size: 8192}
nemotron: {hidden_size: 6144, num_hidden_layers: 32, vocab_size: 256000, num_attention_heads: 48,
  intermediate_size: 24576}
nemotron_h: {hidden_size: 4096, vocab_size: 131072, num_attention_heads: 32, mamba_n_groups: 8, num_experts: 8,
  num_experts_per_tok: 2, head_dim: 128, num_key_value_heads: 8, mamba_expand: 2, mamba_d_state: 128,
  mamba_n_heads: 128, mamba_d_head: 64, intermediate_size: 21504, moe_intermediate_size: 7688, shared_expert_intermediate_size: 7688,
  n_shared_experts: 1}
olmo: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 50304, num_attention_heads: 32, intermediate_size: 11008}
olmo2: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 50304, num_attention_heads: 32, intermediate_size: 11008}
olmo3: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 50304, num_attention_heads: 32, intermediate_size: 11008}
olmoe: {hidden_size: 2048, num_hidden_layers: 16, vocab_size: 50304, num_attention_heads: 16, num_experts: 64,
  num_experts_per_tok: 8, intermediate_size: 2048}
opt: {hidden_size: 768, num_hidden_layers: 12, vocab_size: 50272, num_attention_heads: 12, intermediate_size: 3072}
param2moe: {hidden_size: 2048, num_hidden_layers: 21, vocab_size: 128000, num_attention_heads: 32,
  num_experts: 64, num_experts_per_tok: 6, head_dim: 64, num_key_value_heads: 8, intermediate_size: 9216,
  first_k_dense_replace: 1, moe_intermediate_size: 2048, n_shared_experts: 2}
persimmon: {hidden_size: 4096, num_hidden_layers: 36, vocab_size: 262144, num_attention_heads: 64,
  intermediate_size: 16384}
phi: {hidden_size: 2048, num_hidden_layers: 24, vocab_size: 51200, num_attention_heads: 32, intermediate_size: 8192}
phi3: {hidden_size: 3072, num_hidden_layers: 32, vocab_size: 32064, num_attention_heads: 32, intermediate_size: 8192}
phi4_multimodal: {hidden_size: 3072, num_hidden_layers: 32, vocab_size: 200064, num_attention_heads: 32,
  num_key_value_heads: 8, intermediate_size: 8192}
phimoe: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 32064, num_attention_heads: 32, num_experts: 16,
  num_experts_per_tok: 2, num_key_value_heads: 8, intermediate_size: 6400}
qwen2: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 151936, num_attention_heads: 32, num_key_value_heads: 32,
  intermediate_size: 22016}
qwen2_5_vl_text: {hidden_size: 8192, num_hidden_layers: 80, vocab_size: 152064, num_attention_heads: 64,
  num_key_value_heads: 8, intermediate_size: 29568}
qwen2_moe: {hidden_size: 2048, num_hidden_layers: 24, vocab_size: 151936, num_attention_heads: 16,
  num_experts: 60, num_experts_per_tok: 4, num_key_value_heads: 16, intermediate_size: 5632, decoder_sparse_step: 1,
  moe_intermediate_size: 1408, shared_expert_intermediate_size: 5632}
qwen2_vl_text: {hidden_size: 8192, num_hidden_layers: 80, vocab_size: 152064, num_attention_heads: 64,
  num_key_value_heads: 8, intermediate_size: 29568}
qwen3: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 151936, num_attention_heads: 32, head_dim: 128,
  num_key_value_heads: 32, intermediate_size: 22016}
qwen3_5_moe_text: {hidden_size: 2048, num_hidden_layers: 40, vocab_size: 248320, num_attention_heads: 16,
  num_experts: 256, linear_num_value_heads: 32, num_experts_per_tok: 8, head_dim: 256, num_key_value_heads: 2,
  linear_num_key_heads: 16, linear_key_head_dim: 128, linear_value_head_dim: 128, moe_intermediate_size: 512,
  shared_expert_intermediate_size: 512}
qwen3_5_text: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 248320, num_attention_heads: 16,
  linear_num_value_heads: 32, head_dim: 256, num_key_value_heads: 4, linear_num_key_heads: 16, linear_key_head_dim: 128,
  linear_value_head_dim: 128, intermediate_size: 12288}
qwen3_moe: {hidden_size: 2048, num_hidden_layers: 24, vocab_size: 151936, num_attention_heads: 32,
  num_experts: 128, num_experts_per_tok: 8, num_key_value_heads: 4, intermediate_size: 6144, decoder_sparse_step: 1,
  moe_intermediate_size: 768}
qwen3_next: {hidden_size: 2048, num_hidden_layers: 48, vocab_size: 151936, num_attention_heads: 16,
  num_experts: 512, linear_num_value_heads: 32, num_experts_per_tok: 10, head_dim: 256, num_key_value_heads: 2,
  linear_num_key_heads: 16, linear_key_head_dim: 128, linear_value_head_dim: 128, intermediate_size: 5632,
  decoder_sparse_step: 1, moe_intermediate_size: 512, shared_expert_intermediate_size: 512}
qwen3_vl_moe_text: {hidden_size: 2048, num_hidden_layers: 24, vocab_size: 151936, num_attention_heads: 16,
  num_experts: 60, num_experts_per_tok: 4, num_key_value_heads: 16, intermediate_size: 5632, decoder_sparse_step: 1,
  moe_intermediate_size: 1408}
qwen3_vl_text: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 151936, num_attention_heads: 32,
  head_dim: 128, num_key_value_heads: 32, intermediate_size: 22016}
sarvam_mla: {hidden_size: 4096, num_hidden_layers: 32, vocab_size: 262144, num_attention_heads: 64,
  num_experts: 128, kv_lora_rank: 512, num_experts_per_tok: 8, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
  v_head_dim: 128, intermediate_size: 16384, first_k_dense_replace: 1, moe_intermediate_size: 2048,
  n_shared_experts: 1}
sarvam_moe: {hidden_size: 4096, num_hidden_layers: 19, vocab_size: 262144, num_attention_heads: 64,
  num_experts: 128, num_experts_per_tok: 6, head_dim: 64, num_key_value_heads: 4, intermediate_size: 8192,
  first_k_dense_replace: 1, moe_intermediate_size: 1024, n_shared_experts: 1}
seed_oss: {hidden_size: 4096, num_hidden_layers: 64, vocab_size: 155136, num_attention_heads: 80,
  head_dim: 128, num_key_value_heads: 8, intermediate_size: 27648}
smollm3: {hidden_size: 2048, num_hidden_layers: 36, vocab_size: 128256, num_attention_heads: 16, num_key_value_heads: 4,
  intermediate_size: 11008}
solar_open: {hidden_size: 4096, num_hidden_layers: 48, vocab_size: 196608, num_attention_heads: 64,
  num_experts: 128, num_experts_per_tok: 8, head_dim: 128, num_key_value_heads: 8, moe_intermediate_size: 1280,
  n_shared_experts: 1}
stablelm: {hidden_size: 2560, num_hidden_layers: 32, vocab_size: 50304, num_attention_heads: 32, num_key_value_heads: 32,
  intermediate_size: 6912}
starcoder2: {hidden_size: 3072, num_hidden_layers: 30, vocab_size: 49152, num_attention_heads: 24,
  num_key_value_heads: 2, intermediate_size: 12288}
vaultgemma: {hidden_size: 2304, num_hidden_layers: 26, vocab_size: 256000, num_attention_heads: 8,
  head_dim: 256, num_key_value_heads: 4, intermediate_size: 9216}
xglm: {hidden_size: 1024, num_hidden_layers: 24, vocab_size: 256008, num_attention_heads: 16, intermediate_size: 4096}
youtu: {hidden_size: 2048, num_hidden_layers: 32, vocab_size: 128256, num_attention_heads: 16, kv_lora_rank: 512,
  num_key_value_heads: 16, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128, q_lora_rank: 1536,
  intermediate_size: 6144}
