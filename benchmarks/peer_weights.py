"""Gives tfscst's weights the names and layouts of self-critical.pytorch's."""

import numpy as np
from worker import Arrays

BOS, EOS, UNKNOWN = 1, 2, 3
_PROJECTIONS = ("to_query", "to_key", "to_value", "to_output")


def lstm_weights(ours: Arrays) -> Arrays:
    """Converts FC's or Att2in's."""
    is_fc = "image_embedding.kernel" in ours
    core = "_core" if is_fc else "core"
    shared = {
        "embed.weight": _without_special_rows(ours["embedding.table"]),
        "logit.weight": ours["to_logits.kernel"].T[EOS:],
        f"{core}.i2h.weight": ours["lstm.from_input.kernel"].T,
        f"{core}.i2h.bias": ours["lstm.from_input.bias"],
        f"{core}.h2h.weight": ours["lstm.from_hidden.kernel"].T,
    }
    if is_fc:
        return shared | {"fc_embed.weight": ours["image_embedding.kernel"].T}
    return shared | {
        "ctx2att.weight": ours["attention.to_key.kernel"].T,
        "ctx2att.bias": ours["attention.to_key.bias"],
        "core.a2c.weight": ours["attention.to_value.kernel"].T,
        "core.attention.h2att.weight": ours["attention.to_query.kernel"].T,
        "core.attention.alpha_net.weight": ours["attention.score"][None],
    }


def transformer_weights(ours: Arrays) -> Arrays:
    """Converts the Transformer's."""
    converted = {
        "model.tgt_embed.0.lut.weight": _without_special_rows(ours["embedding.embeddings"]),
        "model.generator.proj.weight": ours["to_logits.kernel"].T[EOS:],
        "model.generator.proj.bias": ours["to_logits.bias"][EOS:],
    }

    def dense(target: str, source: str) -> None:
        converted[f"{target}.weight"] = ours[f"{source}.kernel"].T
        converted[f"{target}.bias"] = ours[f"{source}.bias"]

    def norm(target: str, source: str) -> None:
        # The peer divides by the sample's standard deviation, and Keras by the population's.
        gamma = ours[f"{source}.gamma"]
        converted[f"{target}.a_2"] = gamma * (len(gamma) / (len(gamma) - 1)) ** 0.5
        converted[f"{target}.b_2"] = ours[f"{source}.beta"]

    dense("att_embed.0", "from_regions")
    attentions = {"encoder": {"self_attention": "self_attn"}}
    attentions["decoder"] = attentions["encoder"] | {"cross_attention": "src_attn"}
    for stack, names in attentions.items():
        norm(f"model.{stack}.norm", f"{stack}_norm")
        for index in {name.split(".")[1] for name in ours if name.startswith(f"{stack}.")}:
            target, source = f"model.{stack}.layers.{index}", f"{stack}.{index}"
            for at, sublayer in enumerate([*names, "feed_forward"]):
                norm(f"{target}.sublayer.{at}.norm", f"{source}.{sublayer}_norm")
            for sublayer, their_name in names.items():
                for at, projection in enumerate(_PROJECTIONS):
                    dense(
                        f"{target}.{their_name}.linears.{at}", f"{source}.{sublayer}.{projection}"
                    )
            dense(f"{target}.feed_forward.w_1", f"{source}.feed_forward.expand")
            dense(f"{target}.feed_forward.w_2", f"{source}.feed_forward.contract")
    return converted


def _without_special_rows(table: np.ndarray) -> np.ndarray:
    """The peer reads one id for BOS and padding, and never reads EOS."""
    return np.concatenate([table[BOS:EOS], table[UNKNOWN:]])
