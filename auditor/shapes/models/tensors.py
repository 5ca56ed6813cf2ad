"""Sorts a checkpoint's tensors into layers, by their names. A matrix that it does not know is refused."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from auditor.shapes.models.config import Config
from auditor.shapes.models.layouts import assemble
from auditor.shapes.models.parts import Layer, Matrix, Model, NotUnderstood, Part, Unsupported

Shapes = Mapping[str, tuple[int, ...]]  # of each module's weight, unpacked, by the module's name

_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)\.(.+)")
_OTHER_MODELS = re.compile(
    r"vision|visual|audio|speech|image|mlp1|projector|(^|\.)(mtp|encoder|talker|token2wav|code2wav)"
)
_NO_GEMM = re.compile(r"norm|bias|conv1d|conv\.conv$|A_log|embed|sinks|rotary|(^|\.)(ln_\w+|D)$")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|output_projection)$|^output$")
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings|tok_embeddings|embeddings)$")
_ATTENTION = r"(self_attn|self_attention|attention|attn|attn\.attention|mixer)"
_RECURRENT = r"(linear_attn|mamba|mixer|conv)"
_MLP = r"((mlp|feed_forward|ffn|mixer|block_sparse_moe)\.)?"
_UP = r"(gate_proj|up_proj|gate_up_proj|w1|w3|fc1|c_fc|fc_in|dense_h_to_4h|input_linear)"
_DOWN = r"(down_proj|w2|fc2|c_proj|fc_out|dense_4h_to_h|output_linear)"
_SHARED = rf"{_MLP}(shared_experts?|shared_mlp)"
_FUSED_QKV = re.compile(rf"{_ATTENTION}\.(qkv_proj|query_key_value|c_attn|Wqkv|wqkv|W_pack)")
_PARTS = {
    rf"{_ATTENTION}\.(q_proj|wq)|{_FUSED_QKV.pattern}": Part.QUERY,
    rf"{_ATTENTION}\.(k_proj|wk)": Part.KEY,
    rf"{_ATTENTION}\.(v_proj|wv)": Part.VALUE,
    r"self_attn\.(gate_proj|g_proj)": Part.ATTENTION_GATE,
    rf"{_RECURRENT}\.out_proj": Part.RECURRENT_OUT,
    rf"{_ATTENTION}\.(o_proj|out_proj|dense|c_proj|wo)": Part.ATTENTION_OUT,
    rf"{_ATTENTION}\.q_a_proj": Part.QUERY_DOWN,
    rf"{_ATTENTION}\.q_b_proj": Part.QUERY_UP,
    rf"{_ATTENTION}\.kv_a_proj_with_mqa": Part.KV_DOWN,
    rf"{_ATTENTION}\.kv_b_proj": Part.KV_UP,
    r"self_attn\.indexer\.wq_b": Part.INDEX_QUERY,
    r"self_attn\.indexer\.wk": Part.INDEX_KEY,
    r"self_attn\.indexer\.weights_proj": Part.INDEX_WEIGHTS,
    rf"{_RECURRENT}\.in_proj(_qkvz|_qkv|_z)?": Part.RECURRENT_IN,
    rf"{_RECURRENT}\.in_proj_(ba|b|a)": Part.RECURRENT_GATES,
    rf"{_RECURRENT}\.x_proj": Part.STATE_SELECT,
    rf"{_RECURRENT}\.dt_proj": Part.STATE_STEP,
    rf"{_MLP}{_UP}": Part.MLP_IN,
    rf"{_MLP}{_DOWN}": Part.MLP_OUT,
    rf"{_MLP}(gate|router)(\.(gate|layer|proj|wg))?": Part.ROUTER,
    rf"{_SHARED}\.{_UP}": Part.SHARED_IN,
    rf"{_SHARED}\.{_DOWN}": Part.SHARED_OUT,
    rf"{_SHARED}_gate": Part.SHARED_GATE,
    rf"{_MLP}experts(\.\d+)?\.{_UP}": Part.EXPERTS_IN,
    rf"{_MLP}experts(\.\d+)?\.{_DOWN}": Part.EXPERTS_OUT,
    "per_layer_input_gate": Part.EMBEDDING_GATE,
    "per_layer_projection": Part.EMBEDDING_OUT,
}
_ONE_EXPERT = re.compile(r"(?<=experts\.)\d+(?=\.)")
_STACKED = {Part.MLP_IN: Part.EXPERTS_IN, Part.MLP_OUT: Part.EXPERTS_OUT}  # Granite's, which only their rank tells
_WRITE_HIDDEN = {
    *(Part.ATTENTION_OUT, Part.RECURRENT_OUT, Part.MLP_OUT),
    *(Part.SHARED_OUT, Part.EXPERTS_OUT, Part.EMBEDDING_OUT),
}
_INNER = {Part.QUERY_UP, Part.KV_UP, Part.INDEX_QUERY, Part.STATE_SELECT, Part.STATE_STEP}  # the rest read it
_MLPS = {Part.MLP_IN: Part.MLP_OUT, Part.SHARED_IN: Part.SHARED_OUT, Part.EXPERTS_IN: Part.EXPERTS_OUT}


@lru_cache(1024)
def _part(module: str) -> Part | None:
    return next((part for pattern, part in _PARTS.items() if re.fullmatch(pattern, module)), None)


def from_tensors(shapes: Shapes, config: Config) -> Model:
    by_layer: dict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
    outside = {}
    for name, shape in shapes.items():
        if len(shape) > 1 and all(shape) and not _OTHER_MODELS.search(name):
            if found := _LAYER.search(name):
                by_layer[int(found[1])][found[2]] = shape
            else:
                outside[name] = shape
    # Layers past the count predict further tokens, and only run as a draft model.
    count = config.layer_count or len(by_layer)
    layers = [_layer(by_layer[index], config) for index in sorted(by_layer) if index < count]
    if not any(layers):
        raise NotUnderstood("it has no layers of a decoder")
    _share_keys(layers)
    tables = [shape for pattern in (_HEAD, _EMBEDDING) for name, shape in outside.items() if pattern.search(name)]
    vocabulary = next((shape[0] for shape in tables if shape[1] == config.size("hidden_size")), 0)
    return assemble(config, layers, vocabulary, count)


def _layer(shapes: Shapes, config: Config) -> Layer:
    hidden, layer = config.size("hidden_size"), dict[Part, Matrix]()
    last_expert = max((int(found[0]) for name in shapes if (found := _ONE_EXPERT.search(name))), default=-1)
    # Experts that are stored one by one are alike, so one stands for all.
    for name, shape in {_ONE_EXPERT.sub("0", name): shape for name, shape in shapes.items()}.items():
        part = _part(name)
        if part and len(shape) == 3:
            part = _STACKED.get(part, part)
        is_stack = part in _STACKED.values() and not _ONE_EXPERT.search(name)
        if not part and _NO_GEMM.search(name):
            continue
        if not part or len(shape) != (3 if is_stack else 2):
            raise Unsupported(f"its layers have a {name[:80]}, whose place is not known")
        n, k = shape[-2:]
        # GPT-2's Conv1D is stored as K by N, and so are some models' stacks of experts.
        may_be_transposed = is_stack or name.rpartition(".")[2].startswith("c_")
        if may_be_transposed and (n if part in _WRITE_HIDDEN else k) != hidden:
            n, k = k, n
        if part not in _INNER and (n if part in _WRITE_HIDDEN else k) != hidden:
            raise NotUnderstood(f"{name[:80]} is {n} by {k}, which does not fit a hidden_size of {hidden}")
        experts = shape[0] if is_stack else last_expert + 1 if part in _STACKED.values() else None
        layer[part] = Matrix(n + layer[part].n if part in layer else n, k, experts)
    _check_mlps(layer)
    _split_attention(layer, config, is_fused=any(map(_FUSED_QKV.fullmatch, shapes)))
    _split_groups(layer, shapes, config)
    if Part.SHARED_IN not in layer:
        layer.pop(Part.SHARED_GATE, None)
    elif not layer.keys() & {Part.MLP_IN, Part.EXPERTS_IN}:
        layer[Part.MLP_IN], layer[Part.MLP_OUT] = layer.pop(Part.SHARED_IN), layer.pop(Part.SHARED_OUT)
    return layer


def _check_mlps(layer: Layer) -> None:
    """Catches weights that are packed in a way that was not undone, and checkpoints that are not whole."""
    for first, second in _MLPS.items():
        inputs, width = layer.get(first, Matrix(0, 0)).n, layer.get(second, Matrix(0, 0)).k
        if inputs not in (width, 2 * width):
            raise NotUnderstood(f"an MLP makes {inputs} values and then reads {width}")


def _split_attention(layer: Layer, config: Config, is_fused: bool) -> None:
    """Parts a fused Q, K and V, and counts the KV heads."""
    if Part.ATTENTION_OUT not in layer:
        if layer.keys() & {Part.QUERY, Part.KEY, Part.KV_DOWN}:
            raise NotUnderstood("a layer's attention has no output projection")
        return
    if Part.KV_DOWN in layer:
        if Part.KEY in layer:
            raise Unsupported("a layer has both latent and plain attention")
        return
    width, query = layer[Part.ATTENTION_OUT].k, layer.get(Part.QUERY)
    if not query or query.n < width or width % config.size("num_attention_heads"):
        raise NotUnderstood("a layer's attention does not fit num_attention_heads")
    if is_fused:
        layer[Part.QUERY], layer[Part.KEY] = Matrix(width, query.k), Matrix((query.n - width) // 2, query.k)
    if Part.KEY in layer:
        key, value = layer[Part.KEY], layer.get(Part.VALUE, layer[Part.KEY])
        heads, rest = divmod(value.n, width // config.size("num_attention_heads"))
        if rest or not heads or key.n % heads:
            raise NotUnderstood("a layer's keys and values do not fit num_attention_heads")
        layer[Part.KEY], layer[Part.VALUE] = key._replace(heads=heads), value._replace(heads=heads)


def _share_keys(layers: list[Layer]) -> None:
    """A layer that reuses an earlier one's cache stores no K and V, but vLLM holds and multiplies them."""
    earlier: dict[Matrix, Layer] = {}
    for layer in layers:
        if Part.KEY in layer:
            earlier[layer[Part.QUERY]] = {part: layer[part] for part in (Part.KEY, Part.VALUE)}
        elif Part.QUERY in layer and Part.KV_DOWN not in layer:
            if layer[Part.QUERY] not in earlier:
                raise NotUnderstood("a layer's attention has no keys")
            layer |= earlier[layer[Part.QUERY]]


def _split_groups(layer: Layer, shapes: Shapes, config: Config) -> None:
    """Mamba-2 convolves its input together with B and C, which are the rows that its groups share."""
    convolved = next((shape[0] for name, shape in shapes.items() if re.fullmatch(r"(mamba|mixer)\.conv1d", name)), 0)
    if layer.keys() >= {Part.RECURRENT_IN, Part.RECURRENT_OUT} and convolved > layer[Part.RECURRENT_OUT].k:
        whole, shared = layer[Part.RECURRENT_IN], convolved - layer[Part.RECURRENT_OUT].k
        layer[Part.RECURRENT_IN] = Matrix(whole.n - shared, whole.k)
        layer[Part.RECURRENT_GROUPS] = Matrix(shared, whole.k, heads=config.size("mamba_n_groups"))
