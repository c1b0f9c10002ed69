"""The PyTorch models that the importer is tried on, each with inputs of a usual size.

A model that the Hub serves has its real weights. The others have seeded random ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Inputs = dict[str, torch.Tensor]


@dataclass
class Case:
    """A model, its inputs by name, and the axes of theirs that the file leaves symbolic."""

    module: torch.nn.Module
    inputs: Inputs
    symbolic: dict[str, dict[int, str]] = field(default_factory=dict)


class ByName(torch.nn.Module):  # type: ignore[misc]
    """Passes its inputs as keywords, and returns the result's tensors as a tuple."""

    def __init__(self, model: Any, names: list[str], fields: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model = model
        self.names = names
        self.fields = fields
        self.fixed = fixed

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)
        return tuple(getattr(result, name) for name in self.fields)


def named(model: Any, inputs: Inputs, *fields: str, **fixed: Any) -> Case:
    module = ByName(model, list(inputs), list(fields), **fixed)
    tokens = ["input_ids", "attention_mask"]
    symbolic = {name: {0: "batch", 1: "length"} for name in inputs if name in tokens}
    if "decoder_input_ids" in inputs:
        symbolic = {}
    return Case(module, inputs, symbolic)


def text(batch: int = 4, length: int = 128) -> Inputs:
    """Token ids, with the last row a quarter padding."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -length // 4 :] = 0
    return {"input_ids": torch.randint(5, 1000, (batch, length)), "attention_mask": mask}


def pixels(batch: int = 1, size: int = 224) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, size, size)}


def pretrained(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def bert() -> Case:
    model = pretrained("BertModel", "google-bert/bert-base-uncased")
    return named(model, text(), "last_hidden_state", "pooler_output")


def t5() -> Case:
    model = pretrained("T5ForConditionalGeneration", "google-t5/t5-small")
    inputs = text(2, 128) | {"decoder_input_ids": torch.randint(5, 1000, (2, 32))}
    return named(model, inputs, "logits", use_cache=False)


def gpt2() -> Case:
    model = pretrained("GPT2LMHeadModel", "openai-community/gpt2")
    return named(model, text(2, 128), "logits", use_cache=False)


def vit() -> Case:
    model = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return named(model, pixels(), "logits")


def dinov2() -> Case:
    return named(pretrained("Dinov2Model", "facebook/dinov2-small"), pixels(), "last_hidden_state")


def detr() -> Case:
    model = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50")
    return named(model, pixels(size=480), "logits", "pred_boxes")


def whisper() -> Case:
    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny")
    inputs = {
        "input_features": torch.randn(1, 80, 3000) * 0.5,
        "decoder_input_ids": torch.randint(5, 1000, (1, 16)),
    }
    return named(model, inputs, "logits", use_cache=False)


def wav2vec2() -> Case:
    model = pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h")
    return named(model, {"input_values": torch.randn(1, 48000)}, "logits")


def with_statistics(model: Any) -> Any:
    """A model of images whose batch norms have seen data, so that its results are not tiny."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return model


def vision(name: str, batch: int = 1) -> Case:
    """One of torchvision's."""
    import torchvision

    model = with_statistics(torchvision.models.get_model(name, weights=None))
    return Case(model, {"images": torch.randn(batch, 3, 224, 224)}, {"images": {0: "batch"}})


def unet() -> Case:
    import diffusers

    model = diffusers.UNet2DModel(
        sample_size=32,
        block_out_channels=(64, 128, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
    )
    inputs = {"sample": torch.randn(2, 3, 32, 32), "timestep": torch.tensor([10, 500])}
    return named(model, inputs, "sample")


class Tagger(torch.nn.Module):  # type: ignore[misc]
    """Two bidirectional LSTM layers between an embedding and a classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(1000, 256)
        self.lstm = torch.nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(512, 20)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0])


def lstm() -> Case:
    return Case(Tagger(), {"tokens": torch.randint(0, 1000, (16, 64))})


MODELS: dict[str, Callable[[], Case]] = {
    "bert": bert,
    "t5": t5,
    "gpt2": gpt2,
    "vit": vit,
    "dinov2": dinov2,
    "detr": detr,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "mobilenet": lambda: vision("mobilenet_v3_large", 4),
    "unet": unet,
    "lstm": lstm,
    "efficientnet": lambda: vision("efficientnet_b0"),
    "convnext": lambda: vision("convnext_tiny"),
    "segformer": lambda: named(configured("SegformerForSemanticSegmentation"), pixels(), "logits"),
}


def configured(kind: str, **settings: Any) -> Any:
    """One of transformers' models with random weights, at its default size but for `settings`."""
    import transformers

    model = getattr(transformers, kind)
    return model(model.config_class(**settings))


def clip() -> Case:
    few = {"num_hidden_layers": 3}
    model = configured("CLIPModel", text_config=few, vision_config=few)
    case = named(model, text(2, 32) | pixels(2), "logits_per_image", "text_embeds")
    return Case(case.module, case.inputs)


def llama() -> Case:
    model = pretrained("LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct").float()
    return named(model, text(1, 64), "logits", use_cache=False)


def deberta() -> Case:
    relative = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
    sizes = {"vocab_size": 2000, "num_hidden_layers": 2}
    return named(configured("DebertaV2Model", **relative, **sizes), text(2), "last_hidden_state")


def bart() -> Case:
    model = configured("BartModel", vocab_size=2000, encoder_layers=2, decoder_layers=2)
    inputs = text(2) | {"decoder_input_ids": torch.randint(5, 1000, (2, 32))}
    return named(model, inputs, "last_hidden_state", use_cache=False)


def mamba() -> Case:
    model = configured("MambaModel", vocab_size=2000, num_hidden_layers=2)
    inputs = {"input_ids": text(1, 16)["input_ids"]}
    return Case(named(model, inputs, "last_hidden_state", use_cache=False).module, inputs)


def mobilevit() -> Case:
    model = with_statistics(configured("MobileViTModel"))
    return named(model, pixels(size=256), "last_hidden_state")


def deformable_detr() -> Case:
    resnet = {"model_type": "resnet", "out_features": ["stage2", "stage3", "stage4"]}
    sizes = {"encoder_layers": 2, "decoder_layers": 2}
    model = configured("DeformableDetrModel", backbone_config=resnet, **sizes)
    return named(model, pixels(size=256), "last_hidden_state")


# Nothing was tuned on these.
HELD_OUT: dict[str, Callable[[], Case]] = {
    "densenet": lambda: vision("densenet121"),
    "regnet": lambda: vision("regnet_y_800mf", 2),
    "mobilevit": mobilevit,
    "swin": lambda: named(configured("SwinModel"), pixels(), "last_hidden_state"),
    "clip": clip,
    "llama": llama,
    "deberta": deberta,
    "bart": bart,
    "mamba": mamba,
    "deformable_detr": deformable_detr,
}
