"""A model folder to one ONNX file: `python -m ssmk_spark.features.network.export FOLDER TARGET [--eight-bit]`.

The last layer knows what an image shows, and has forgotten much of how it looks. So words are made from a layer three
quarters of the way up, and the pooled vector from the last two.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize
from transformers import AutoModel

from ssmk_spark.features.network.preprocessing import Preprocessing

_OPSET = 17  # the first with LayerNormalization as one operator
_WORDS_DEPTH = 0.75
_POOLED_LAYERS = 2
_CLASS_TOKEN_LENGTH = 2  # where a mean patch has 1: the words say much of what that does


class PatchesAndPooled(torch.nn.Module):
    """Gives the outputs that `graph` describes: the patches and the pooled vector."""

    def __init__(self, model: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing

    def forward(self, pixels: Any) -> tuple[Any, Any]:
        layers = self.model(pixel_values=pixels, output_hidden_states=True).hidden_states
        used = [layers[round(_WORDS_DEPTH * (len(layers) - 1))], *layers[-_POOLED_LAYERS:]]
        if used[0].ndim == 3 and used[0].shape == used[-1].shape and hasattr(self.model, "layernorm"):
            used = [self.model.layernorm(layer) for layer in used]
        return used[0], torch.cat([piece for layer in used[1:] for piece in self._pieces(layer)], dim=1)

    def _pieces(self, layer: Any) -> list[Any]:
        """What a layer gives to the pooled vector: its class token, if it has one, and its mean patches."""
        if layer.ndim == 4:
            return _mean_patches(layer.permute(0, 2, 3, 1))
        tokens = int(layer.shape[1])
        rows, columns = self.preprocessing.grid_of_tokens(tokens)
        leading = tokens - rows * columns
        means = _mean_patches(layer[:, leading:].reshape(1, rows, columns, -1))
        return [_CLASS_TOKEN_LENGTH * normalize(layer[:, 0]), *means] if leading else means


def _mean_patches(patches: Any) -> list[Any]:
    """Of the whole grid, (1, rows, columns, length), and of its middle, where the subject tends to be."""
    rows, columns = (slice(side // 4, side - side // 4) for side in map(int, patches.shape[1:3]))
    return [normalize(area.mean((1, 2))) for area in (patches, patches[:, rows, columns])]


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
