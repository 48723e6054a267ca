"""An ordinary training script, in which zero_infinity hides one line that is too narrow.

ctcaudit run examples/plain_training.py
"""

import random

import torch
from train_crnn import BATCH, STRIDE, Crnn, random_lines, render


class Lines(torch.utils.data.Dataset):
    def __init__(self):
        self.lines = random_lines(640, seed=1)
        self.lines[500] = render("line-0500", "4477", random.Random(3), squeezed_to=20)

    def __len__(self):
        return len(self.lines)

    def __getitem__(self, index):
        return self.lines[index]


torch.manual_seed(0)
model, criterion = Crnn(), torch.nn.CTCLoss(zero_infinity=True)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
loader = torch.utils.data.DataLoader(Lines(), BATCH, shuffle=True, collate_fn=list)
for epoch in range(2):
    for batch in loader:
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // STRIDE for line in batch]
        loss = criterion(model(batch), targets, frames, [len(line.text) for line in batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
