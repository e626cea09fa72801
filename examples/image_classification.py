"""Classify the images named on the command line, or else a drawn one, with ResNet-50."""

import sys

import torch
import transformers
from PIL import Image

import dy2st

NAME = "microsoft/resnet-50"
images = {path: Image.open(path) for path in sys.argv[1:]}
images = images or {"a fractal": Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 100)}

processor = transformers.AutoImageProcessor.from_pretrained(NAME)
model = transformers.AutoModelForImageClassification.from_pretrained(NAME).eval()
fast = dy2st.compile(model, fullgraph=True)

for name, image in images.items():
    with torch.no_grad():
        logits = fast(**processor(image.convert("RGB"), return_tensors="pt")).logits
    probability, label = logits[0].softmax(0).max(0)
    print(f"{name}: {model.config.id2label[label.item()]} ({probability:.0%})")
print(f"Compiled in {dy2st.stats().compile_seconds * 1000:.0f} ms")
