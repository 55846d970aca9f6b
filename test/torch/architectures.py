"""Small configurations of well-known architectures. Each has one output, which holds logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import timm
import torch
import transformers as hf
from torch import nn
from torch.nn import functional
from torchvision import models

VOCABULARY = 61


@dataclass
class Architecture:
    make: Callable
    # Takes the batch size and the length of a sequence.
    sample: Callable
    ranged: bool = False


def images(size):
    return lambda batch, _: {"x": torch.randn(batch, 3, size, size)}


def tokens(batch, length):
    """The older exporter forgets which row is the padding's, so the low tokens stay unused."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(3, VOCABULARY, (batch, length)), "attention_mask": mask}


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


class TextLogits(Logits):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class TranslationLogits(Logits):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask, decoder_input_ids=input_ids.flip(1)).logits


def text(model, wrapper=TextLogits, **settings):
    def make():
        config = model.config_class(vocab_size=VOCABULARY, use_cache=False, **settings)
        return wrapper(model(config))

    return Architecture(make, tokens, ranged=True)


def vision(model, size=24, **settings):
    def make():
        return Logits(model(model.config_class(image_size=size, patch_size=8, **settings)))

    return Architecture(make, images(size))


def small_nfnet():
    config = timm.models.nfnet._dm_nfnet_cfg(depths=(1, 1), channels=(16, 32))
    config = replace(config, stem_chs=8, group_size=8, num_features=32)
    return timm.models.NormFreeNet(config, num_classes=5)


def from_timm(name, size=32, **settings):
    return Architecture(lambda: timm.create_model(name, num_classes=5, **settings), images(size))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 6), self.block(6, 10), self.block(10, 18)])
        self.grow = nn.ConvTranspose2d(18, 10, 2, stride=2)
        self.up = nn.ModuleList([self.block(20, 10), self.block(16, 6)])
        self.head = nn.Conv2d(6, 3, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
            nn.GroupNorm(2, outputs),
            nn.SiLU(),
        )

    def forward(self, x):
        fine = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        x = self.grow(self.down[2](functional.max_pool2d(middle, 2)))
        x = self.up[0](torch.cat([x, middle], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up[1](torch.cat([x, fine], 1)))


class LstmTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 12)
        self.lstm = nn.LSTM(12, 9, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(18, 5)

    def forward(self, input_ids):
        return self.tags(self.lstm(self.embedding(input_ids))[0])


WIDTH = {"hidden_size": 24, "num_attention_heads": 4, "intermediate_size": 40}
ENCODER = WIDTH | {"num_hidden_layers": 2, "max_position_embeddings": 32}
DECODER = ENCODER | {"num_key_value_heads": 2, "pad_token_id": None}
SEGFORMER = {
    "num_encoder_blocks": 2,
    "depths": [1, 1],
    "sr_ratios": [2, 1],
    "hidden_sizes": [8, 12],
    "patch_sizes": [7, 3],
    "strides": [4, 2],
    "num_attention_heads": [1, 2],
    "mlp_ratios": [2, 2],
    "decoder_hidden_size": 8,
}
WHISPER = {
    "num_mel_bins": 9,
    "max_source_positions": 8,
    "classifier_proj_size": 8,
    "d_model": 24,
    "encoder_layers": 1,
    "encoder_ffn_dim": 20,
}
WAV2VEC2 = WIDTH | {
    "num_hidden_layers": 1,
    "conv_dim": (6, 6),
    "conv_stride": (3, 2),
    "conv_kernel": (5, 3),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": 7,
}
BART = {
    "d_model": 24,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 40,
    "decoder_ffn_dim": 40,
    "max_position_embeddings": 32,
}
MOBILE_BLOCKS = [[1, 16, 1, 1], [4, 24, 2, 2], [4, 32, 2, 2]]

ARCHITECTURES = {
    "resnet": Architecture(
        lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 5), images(40)
    ),
    "mobilenet_v2": Architecture(
        lambda: models.MobileNetV2(5, inverted_residual_setting=MOBILE_BLOCKS), images(32)
    ),
    "vit": Architecture(
        lambda: Logits(
            hf.ViTForImageClassification(hf.ViTConfig(image_size=24, patch_size=8, **ENCODER))
        ),
        images(24),
        ranged=True,
    ),
    "unet": Architecture(UNet, images(20)),
    "lstm_tagger": Architecture(
        LstmTagger, lambda *sizes: {"input_ids": tokens(*sizes)["input_ids"]}
    ),
    "bert": text(hf.BertForSequenceClassification, **ENCODER),
    "deberta": text(
        hf.DebertaV2ForSequenceClassification,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=8,
        position_biased_input=False,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        pooler_hidden_size=24,
        **ENCODER,
    ),
    "gpt2": text(
        hf.GPT2LMHeadModel,
        n_embd=24,
        n_head=4,
        n_layer=2,
        n_positions=32,
        bos_token_id=1,
        eos_token_id=1,
    ),
    "llama": text(hf.LlamaForCausalLM, **DECODER),
    "squeezenet": Architecture(lambda: models.squeezenet1_1(num_classes=5), images(48)),
    "shufflenet": Architecture(
        lambda: models.ShuffleNetV2([2, 1, 1], [8, 16, 24, 32, 40], 5), images(48)
    ),
    "densenet": Architecture(lambda: models.DenseNet(6, (2, 2), 10, 2, num_classes=5), images(32)),
    "swin": Architecture(
        lambda: models.SwinTransformer([4, 4], 12, [2, 1], [2, 4], [3, 3], num_classes=5),
        images(32),
    ),
    "torchvision_vit": Architecture(
        lambda: models.VisionTransformer(24, 8, 2, 4, 24, 40, num_classes=5), images(24)
    ),
    "convnext": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 12, 16, 20), size=64),
    "efficientnet": from_timm("test_efficientnet", pad_type="same"),
    "layer_scale": from_timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 12, 16, 20), size=64),
    "segformer": Architecture(
        lambda: Logits(hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**SEGFORMER))),
        images(32),
        ranged=True,
    ),
    "whisper": Architecture(
        lambda: Logits(hf.WhisperForAudioClassification(hf.WhisperConfig(**WHISPER))),
        lambda batch, _: {"x": torch.randn(batch, 9, 16)},
    ),
    "mixer": Architecture(
        lambda: timm.models.MlpMixer(5, 24, patch_size=8, num_blocks=2, embed_dim=20), images(24)
    ),
    "distilbert": text(
        hf.DistilBertForTokenClassification, dim=24, n_heads=4, n_layers=1, hidden_dim=40
    ),
    "roberta": text(hf.RobertaForMaskedLM, **ENCODER),
    "t5": text(
        hf.T5ForConditionalGeneration,
        TranslationLogits,
        d_model=24,
        d_kv=6,
        # The newer exporter fails on the default attention.
        attn_implementation="eager",
        d_ff=40,
        num_layers=1,
        num_heads=4,
    ),
    "qwen3": text(hf.Qwen3ForCausalLM, head_dim=8, **DECODER),
    "gpt_neox": text(hf.GPTNeoXForCausalLM, **ENCODER | {"hidden_size": 32}),
}
# Stock exports of these lose parameters, or have many copies of them.
HARDER = {
    "nfnet": Architecture(small_nfnet, images(32)),
    "dinov2": vision(hf.Dinov2ForImageClassification, **ENCODER),
    "beit": vision(hf.BeitForImageClassification, use_relative_position_bias=True, **ENCODER),
    "wav2vec2": Architecture(
        lambda: Logits(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**WAV2VEC2))),
        lambda batch, _: {"x": torch.randn(batch, 50)},
    ),
    "gemma2": text(hf.Gemma2ForCausalLM, head_dim=8, sliding_window=4, **DECODER),
    "bart": text(hf.BartForConditionalGeneration, TranslationLogits, **BART),
    "albert": text(hf.AlbertForMaskedLM, embedding_size=12, **ENCODER),
}
