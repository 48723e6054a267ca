"""Fine-tunes wav2vec2 for one epoch on a Common Voice list: python finetune.py train.tsv"""

import csv
import sys

import soundfile
import soxr
import torch
from cleaning import clean
from transformers import AutoModelForCTC, AutoProcessor

MODEL = "facebook/wav2vec2-base-960h"
processor = AutoProcessor.from_pretrained(MODEL)
# This checkpoint has no vector for masked frames, and transformers 4 leaves it uninitialised.
model = AutoModelForCTC.from_pretrained(MODEL, mask_time_prob=0)


class CommonVoice(torch.utils.data.Dataset):
    def __init__(self, path):
        with open(path, encoding="utf-8", newline="") as file:
            self.rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, text = f"clips/{self.rows[index]['path']}", self.rows[index]["sentence"]
        audio = soxr.resample(*soundfile.read(path, dtype="float32"), 16000)
        labels = torch.tensor(processor.tokenizer(clean(text)).input_ids)
        return {"path": path, "text": text, "audio": audio, "labels": labels}


def collate(items):
    audio, labels = [item["audio"] for item in items], [item["labels"] for item in items]
    batch = processor(audio=audio, sampling_rate=16000, padding=True, return_tensors="pt")
    batch["labels"] = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
    return batch


torch.manual_seed(0)
model.train()
model.freeze_feature_encoder()
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
loader = torch.utils.data.DataLoader(CommonVoice(sys.argv[1]), 6, shuffle=True, collate_fn=collate)
for batch in loader:
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.2f}")
