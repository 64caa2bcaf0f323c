"""Models from transformers and torchvision, at full size and small."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
import transformers as tf
from torchvision import models
from torchvision.models import inception
from torchvision.models.googlenet import BasicConv2d, Inception, InceptionAux

VOCABULARY = 61


@dataclass
class Entry:
    full: Callable
    small: Callable
    parameters: int  # At full size.
    loss: Callable | None = None
    dynamic: dict = field(default_factory=dict)
    pixels: tuple = ()  # At full size, and small.
    casts_to_float32: bool = False

    def batch(self, size, lengths=(9, 6), full=False):
        if self.pixels:
            side = self.pixels[0 if full else 1]
            return torch.randn(size, 3, side, side), torch.randint(10, (size,))
        ids, mask = padded(size, lengths[0])
        if "labels" not in self.dynamic:
            labels = ids.masked_fill(mask == 0, -100)
        else:
            labels, counted = padded(size, lengths[1])
            labels = labels.masked_fill(counted.flip(0) == 0, -100)
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def padded(size, length):
    mask = torch.arange(length) < torch.linspace(length, 2, size).round()[:, None]
    return torch.randint(3, VOCABULARY, (size, length)) * mask + ~mask, mask.long()


def text(model, config, parameters, full, small, pair=False, **more):
    dynamic = {"input_ids": {1: "source"}} | ({"labels": {1: "target"}} if pair else {})
    small = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 2, **small}
    return Entry(
        lambda: model(config(**full)),
        lambda: model(config(**small)),
        parameters,
        dynamic=dynamic,
        **more,
    )


def with_auxiliary_heads(output, labels):
    main, *auxiliary = output if isinstance(output, tuple) else [output]
    return F.cross_entropy(main, labels) + 0.3 * sum(F.cross_entropy(x, labels) for x in auxiliary)


def without_dropout(model):
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    return model


def narrow(conv_block):
    """The Inception networks have no small configuration, but take their convolution block as an
    argument. This one has an eighth of the channels."""
    return lambda inputs, outputs, **settings: conv_block(
        inputs if inputs == 3 else inputs // 8, outputs // 8, **settings
    )


def small_inception():
    conv = narrow(inception.BasicConv2d)
    names = ["A", "B", "C", "D", "E", "Aux"]
    blocks = [partial(getattr(inception, f"Inception{name}"), conv_block=conv) for name in names]
    model = models.Inception3(10, inception_blocks=[conv, *blocks], init_weights=False)
    model.fc, model.AuxLogits.fc = torch.nn.Linear(256, 10), torch.nn.Linear(96, 10)
    return without_dropout(model)


def small_googlenet():
    conv = narrow(BasicConv2d)
    blocks = [conv, partial(Inception, conv_block=conv), partial(InceptionAux, conv_block=conv)]
    model = models.GoogLeNet(10, init_weights=False, blocks=blocks)
    model.fc = torch.nn.Linear(128, 10)
    model.aux1.fc1, model.aux2.fc1 = torch.nn.Linear(256, 1024), torch.nn.Linear(256, 1024)
    return without_dropout(model)


def small_vit():
    model = models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=10)
    torch.nn.init.normal_(model.heads.head.weight)  # It starts at 0, which no gradient passes.
    return model


SMALL_BART = {
    **{f"{side}coder_layers": 2 for side in ("en", "de")},
    **{f"{side}coder_attention_heads": 2 for side in ("en", "de")},
    **{f"{side}coder_ffn_dim": 24 for side in ("en", "de")},
    "d_model": 16,
    "dropout": 0.0,
    "init_std": 0.2,
    "max_position_embeddings": 64,
}
LARGE_PEGASUS = {"encoder_layers": 16, "decoder_layers": 16, "vocab_size": 96103}
SMALL_ENCODER = {
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "intermediate_size": 24,
    "initializer_range": 0.2,
    "max_position_embeddings": 64,
}

ZOO = {
    "gpt2": text(
        tf.GPT2LMHeadModel,
        tf.GPT2Config,
        124_439_808,
        {},
        {"n_layer": 2, "n_embd": 16, "n_head": 2, "n_positions": 64, "initializer_range": 0.2}
        | {f"{place}_pdrop": 0.0 for place in ("resid", "embd", "attn")},
        casts_to_float32=True,
    ),
    "pegasus": text(
        tf.PegasusForConditionalGeneration,
        tf.PegasusConfig,
        570_797_056,
        LARGE_PEGASUS,
        SMALL_BART | {"scale_embedding": True},
        pair=True,
    ),
    "bart": text(
        tf.BartForConditionalGeneration, tf.BartConfig, 406_291_456, {}, SMALL_BART, pair=True
    ),
    "t5": text(
        tf.T5ForConditionalGeneration,
        partial(tf.T5Config, decoder_start_token_id=0),
        60_506_624,
        {},
        {
            "num_layers": 2,
            "d_model": 16,
            "d_kv": 4,
            "d_ff": 24,
            "num_heads": 2,
            "dropout_rate": 0.0,
        },
        pair=True,
        casts_to_float32=True,
    ),
    "llama": text(
        tf.LlamaForCausalLM,
        tf.LlamaConfig,
        6_738_415_616,
        {},
        SMALL_ENCODER | {"num_key_value_heads": 2},
        casts_to_float32=True,
    ),
    "bert": text(
        tf.BertForMaskedLM,
        tf.BertConfig,
        109_514_298,
        {},
        SMALL_ENCODER | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    ),
    "resnet50": Entry(
        models.resnet50,
        partial(models.resnet50, num_classes=10, width_per_group=8),
        25_557_032,
        F.cross_entropy,
        pixels=(224, 40),
    ),
    "inception_v3": Entry(
        partial(models.inception_v3, init_weights=False),
        small_inception,
        27_161_264,
        with_auxiliary_heads,
        pixels=(299, 299),
    ),
    "googlenet": Entry(
        partial(models.googlenet, init_weights=False),
        small_googlenet,
        13_004_888,
        with_auxiliary_heads,
        pixels=(224, 76),
    ),
    "mobilenet_v2": Entry(
        models.mobilenet_v2,
        partial(models.mobilenet_v2, num_classes=10, width_mult=0.25, dropout=0.0),
        3_504_872,
        F.cross_entropy,
        pixels=(224, 40),
    ),
    "vit": Entry(models.vit_b_16, small_vit, 86_567_656, F.cross_entropy, pixels=(224, 32)),
}
