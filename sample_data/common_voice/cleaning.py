"""The text cleaning that finetune.py and ctcaudit share."""

import re


def clean(sentence):
    return re.sub(r'[,.?!;:"]', "", sentence.replace("’", "'")).upper()
