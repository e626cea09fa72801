"""Published models with their real weights, which the first run downloads."""

import transformers as hf
from PIL import Image

FULLGRAPH = True

SENTENCES = [
    "The ferry leaves at dawn.",
    "A tracing compiler records what a program does and turns it into machine code.",
    "Bake the loaf for forty minutes, then let it cool on a rack before you slice it.",
    "Is it going to rain tomorrow?",
    "The committee postponed its vote until the auditors had finished their report on the "
    "bridge, which is now two years late and far over its budget.",
    "She plays the cello.",
    "Octopuses have three hearts and blue blood.",
    "Please reset my password, because I can no longer sign in from my phone.",
]


def _minilm(sentences):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = hf.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    return hf.AutoModel.from_pretrained(name).eval(), [(tokens,)], _call_by_keyword


def _call_by_keyword(model, inputs):
    return model(**inputs)


def minilm_padded_batch():
    return _minilm(SENTENCES)


def minilm_one_sentence():
    return _minilm(SENTENCES[:1])


def resnet50_image():
    name = "microsoft/resnet-50"
    image = Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 100).convert("RGB")
    pixels = hf.AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt")
    model = hf.AutoModelForImageClassification.from_pretrained(name).eval()
    return model, [(pixels,)], _call_by_keyword
