"""A model folder to one ONNX file: `python -m ssmk_spark.features.network.export FOLDER TARGET [--eight-bit]`.

The last layer knows what an image shows, and has forgotten much of how it looks. So words are made from a layer three
quarters of the way up, and the pooled vector joins the layers from there to the last.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from ssmk_spark.features.network.preprocessing import Preprocessing

_OPSET = 17  # the first with LayerNormalization as one operator
_WORDS_DEPTH = 0.75


class PatchesAndPooled(torch.nn.Module):
    """Gives the outputs that `graph` describes: the patches, and then each piece of the pooled vector."""

    def __init__(self, model: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing

    def forward(self, pixels: Any) -> tuple[Any, ...]:
        layers = self.model(pixel_values=pixels, output_hidden_states=True).hidden_states
        upper = layers[round(_WORDS_DEPTH * (len(layers) - 1)) :]
        if upper[0].ndim == 4:
            return upper[0], *(layer.mean((2, 3)) for layer in upper)
        if hasattr(self.model, "layernorm") and upper[0].shape == upper[-1].shape:
            upper = [self.model.layernorm(layer) for layer in upper]
        return upper[0], *(piece for layer in upper for piece in self._pieces(layer))

    def _pieces(self, tokens: Any) -> list[Any]:
        """The class token, if there is one, and the mean patch."""
        count = int(tokens.shape[1])
        leading = count - math.prod(self.preprocessing.grid_of_tokens(count))
        return [*([tokens[:, 0]] if leading else []), tokens[:, leading:].mean(1)]


def load(folder: Path) -> Any:
    model, loading = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        attn_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
    )
    # What is missing would be drawn at random. Only the pooler is never used.
    if missing := sorted(name for name in loading["missing_keys"] if "pooler" not in name):
        raise ValueError(f"its weights lack {missing[0]}, which its config.json calls for")
    return model


def export(folder: Path, target: Path, eight_bit: bool) -> None:
    preprocessing = Preprocessing.in_folder(folder)
    example = torch.zeros(1, 3, preprocessing.height, preprocessing.width)
    module = PatchesAndPooled(load(folder), preprocessing).eval()
    torch.onnx.export(module, (example,), target, input_names=["pixels"], opset_version=_OPSET, dynamo=False)
    if eight_bit:
        from onnxruntime.quantization import quantize_dynamic

        # Convolutions gain no speed. With the full range, sums would overflow on processors that lack VNNI.
        quantize_dynamic(target, target, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--eight-bit", action="store_true")
    try:
        export(**vars(parser.parse_args()))
    except Exception as error:  # the driver shows the last line
        raise SystemExit(" ".join(f"{type(error).__name__}: {error}".split())) from None


if __name__ == "__main__":
    main()
