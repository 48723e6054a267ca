"""Small inputs that between them give every finding. The released baselines were made of these."""

import json
import shutil

import numpy as np
import soundfile

from tests.support import SAMPLE_DATA

TEXTS = {
    "rows.csv": "id,text,frames\na,hello,9\nb,Bookkeeper,12\nc,,4\nd,caf\u00e9 cafe\u0301,40\n"
    "a,see,0\ne,moon,x\nf,sun\ng,star,4,4\n",
    "broken.jsonl": '{"text": "hello", "frames": 9}\n{"text": "cut\n{"frames": 3}\n[1]\n',
    "ids.csv": "labels,frames\n3 0 4,9\n1 2,9\n2 2 2,4\n1 9,9\n1 -1,9\n1 x,9\n",
    "fast.csv": "text,frames,duration\nhello,300,1.5\nmoon,200,1.0\n",
    "timed.csv": "id,text,duration\na,all is well,2.0\nb,the little bookkeeper,0.25\n"
    "c,good morning,1.1\nd,a,30\ne,see you soon,1.25\nf,fine thanks,1.0\n",
    "clips.csv": "audio,text,duration\nlong.wav,all is well,3.0\nsilent.wav,hush,1.0\n"
    "page.wav,oh,1.0\ncut.wav,so,2.0\nabsent.wav,no,1.0\nhttp://example.invalid/a.wav,far,\n",
    "letters.json": json.dumps({c: i for i, c in enumerate(["<pad>", "|", *"abehklops"])}),
    "page.wav": "<html>Not found</html>",
    "good.txt": "1 2 3\n2 2 2 1\n4 1\n",
    "faulty.txt": "3 0 4\n1 9\n\n",
    "words.txt": "ab\naxe\nbb\n",
    "two.txt": "1 2\n3\n",
    "one.txt": "1 2\n",
    "gaps.txt": "1 2\n\n3\n4\n",
}


def write_inputs(folder):
    shutil.copytree(SAMPLE_DATA, folder, dirs_exist_ok=True)
    for name, text in TEXTS.items():
        (folder / name).write_text(text, "utf-8")
    tone = 0.1 * np.sin(0.1 * np.arange(32000))
    soundfile.write(folder / "long.wav", tone, 16000)
    soundfile.write(folder / "silent.wav", np.zeros(16000), 16000)
    (folder / "cut.wav").write_bytes((folder / "long.wav").read_bytes()[:20044])

    scores = (3 * np.sin(np.arange(12 * 3 * 6) ** 1.5)).reshape(12, 3, 6)
    probs = np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True)
    broken = scores.copy()
    broken[4, 0, 2], broken[:, 2, 4] = np.nan, -np.inf
    blank_last = scores + 9 * (np.arange(6) == 5)
    arrays = {"scores": scores, "probs": probs, "broken": broken, "blank_last": blank_last}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array.astype(np.float32))
    np.save(folder / "double.npy", scores)
    np.save(folder / "flat.npy", scores.reshape(36, 6).astype(np.float32))
    np.save(folder / "joined.npy", np.array([1, 2, 3, 2, 2, 2, 1, 4, 1]))
