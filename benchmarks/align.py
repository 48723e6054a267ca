"""Times the best path beside the `hirschberg-viterbi` package, and measures an hour's memory.

python benchmarks/align.py [--repeats N]
"""

import argparse
import time
import tracemalloc

import numpy as np

from ctcaudit.ctc.alignment import best_path

FRAMES_A_SECOND, TOKENS_A_SECOND, CLASSES = 50, 14, 32


def recording(seconds):
    """float32 log-probabilities that lean towards a random label, and that label."""
    rng = np.random.default_rng(0)
    frames, length = seconds * FRAMES_A_SECOND, seconds * TOKENS_A_SECOND
    label = rng.integers(1, CLASSES, length, np.int32)
    spoken = np.zeros(frames, int)
    spoken[2 * np.sort(rng.choice(frames // 2, length, replace=False))] = label
    logits = rng.standard_normal((frames, CLASSES), np.float32)
    logits[np.arange(frames), spoken] += 4
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), label


def ours(log_probs, label):
    states = best_path(log_probs, label, 0)
    return np.where(states % 2, label[(states - 1) // 2], 0)


def find_peer():
    try:
        import torch
        from hirschberg_viterbi import hirschberg_viterbi
    except ImportError:
        print("hirschberg-viterbi is not installed, so there is no peer.\n")
        return None

    def peer(log_probs, label):
        path, _ = hirschberg_viterbi(
            torch.from_numpy(log_probs)[None], torch.from_numpy(label)[None]
        )
        return path[0].numpy()

    return peer


def timed(aligner, log_probs, label):
    """Seconds, and the log-probability of the path."""
    began = time.perf_counter()
    path = aligner(log_probs, label)
    seconds = time.perf_counter() - began
    return seconds, log_probs[np.arange(len(path)), path].sum(dtype=np.float64)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    peer = find_peer()
    ours(*recording(1))
    print(
        "| Audio | ctcaudit, ms | Peer, ms | Ratio | Our path's lead, nats |\n" + "|---" * 5 + "|"
    )
    for seconds in 10, 60, 600:
        inputs = recording(seconds)
        runs = [[timed(each, *inputs) for each in (ours, peer) if each] for _ in range(repeats)]
        (our_time, our_score), *others = np.min(runs, axis=0)
        cells = [f"{1e3 * t:.4g} | {t / our_time:.1f}x | {our_score - s:.2g}" for t, s in others]
        print(f"| {seconds} s | {1e3 * our_time:.3g} | {cells[0] if cells else '| |'} |")

    log_probs, label = recording(3600)
    tracemalloc.start()
    seconds, _ = timed(ours, log_probs, label)
    _, peak = tracemalloc.get_traced_memory()
    print(
        f"\nAn hour: {seconds:.1f} s, and at most {peak / 1e6:.0f} MB "
        f"beside the {log_probs.nbytes / 1e6:.0f} MB of scores."
    )


if __name__ == "__main__":
    main()
