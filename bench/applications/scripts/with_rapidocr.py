"""Reads printed pictures with RapidOCR."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import rapidocr
from harness import serve
from PIL import Image, ImageDraw
from texts import SENTENCES

# RapidOCR's own defaults. Given their paths, it never tries to download them.
FOLDER = Path(rapidocr.__file__).parent / "models"
MODELS = {
    "Det.model_path": str(FOLDER / "PP-OCRv6_det_small.onnx"),
    "Cls.model_path": str(FOLDER / "ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
    "Rec.model_path": str(FOLDER / "PP-OCRv6_rec_small.onnx"),
}


def draw(width: int, height: int, size: int, sentences: list[str], degrees: int = 0) -> Any:
    picture = Image.new("RGB", (width, height), "ivory")
    lines = [line for text in sentences for line in textwrap.wrap(text, 9 * width // size // 5)]
    ImageDraw.Draw(picture).text((size, size), "\n".join(lines), "navy", font_size=size, spacing=14)
    return picture.rotate(degrees, Image.Resampling.BICUBIC, fillcolor="ivory")


def read(picture: Any) -> list[Any]:
    result = engine(picture)
    return [np.array(result.txts), np.array(result.scores), result.boxes]


if __name__ == "__main__":
    engine = rapidocr.RapidOCR(params={**MODELS, "Global.log_level": "error"})
    pictures = [
        draw(640, 480, 28, SENTENCES[:2]),
        draw(420, 700, 24, SENTENCES[2:5], degrees=4),
        draw(900, 1000, 36, SENTENCES[5:7], degrees=180),
    ]
    serve(read, pictures)
