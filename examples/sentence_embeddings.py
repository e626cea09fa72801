"""Find the sentence nearest in meaning to a question, with all-MiniLM-L6-v2."""

import torch
import transformers

import dy2st

NAME = "sentence-transformers/all-MiniLM-L6-v2"
question = "When does the boat depart?"
sentences = [
    "Let the loaf cool on a rack before you slice it.",
    "The ferry leaves at dawn.",
    "Octopuses have three hearts and blue blood.",
]

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModel.from_pretrained(NAME).eval()
fast = dy2st.compile(model, fullgraph=True)

tokens = tokenizer([question, *sentences], padding=True, return_tensors="pt")
with torch.no_grad():
    states = fast(**tokens).last_hidden_state

embeddings = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))
print(question)
for similarity, sentence in zip(embeddings[1:] @ embeddings[0], sentences, strict=True):
    print(f"{similarity:6.2f}  {sentence}")
print(f"Compiled in {dy2st.stats().compile_seconds * 1000:.0f} ms")
