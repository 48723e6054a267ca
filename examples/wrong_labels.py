"""Writes a dataset with two wrong labels to digits/, and trains a small CRNN on it from scratch.

ctcaudit run --rank -o review.html examples/wrong_labels.py
"""

import csv
from pathlib import Path

import torch
from PIL import Image
from train_crnn import BATCH, STRIDE, Crnn, random_lines

lines = random_lines(480, seed=1)
lines[100].text = lines[101].text  # another line's label
lines[200].text = str((int(lines[200].text[0]) + 1) % 10) + lines[200].text[1:]  # one wrong digit

Path("digits").mkdir(exist_ok=True)
with open("digits/lines.csv", "w", newline="") as file:
    rows = [[line.id, f"{line.id}.png", line.text] for line in lines]
    csv.writer(file).writerows([["id", "image", "text"], *rows])
for line in lines:
    line.path = f"digits/{line.id}.png"  # the review page shows the file that an item names
    Image.fromarray((255 * line.pixels.T).byte().numpy()).save(line.path)

torch.manual_seed(0)
model, criterion = Crnn(), torch.nn.CTCLoss()
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
loader = torch.utils.data.DataLoader(lines, BATCH, shuffle=True, collate_fn=list)
for epoch in range(16):
    for batch in loader:
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // STRIDE for line in batch]
        loss = criterion(model(batch), targets, frames, [len(line.text) for line in batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
