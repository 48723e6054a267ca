"""Measures `align` on long recordings of real speech, beside the `ctc-segmentation` package.

    python benchmarks/segments.py SOURCES FOLDER [--only words|peer] [--tuning]

SOURCES holds the clips: see real_clips.py. FOLDER keeps the recordings and the model's outputs.
The prices of skipping were chosen on the recordings of --tuning, which share no clip with the rest.
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from long_recordings import MODEL, RATE, RECORDINGS, STRIDE, make_recording

from ctcaudit.ctc.reference import to_log_probs
from ctcaudit.inference.alignment import Aligner
from ctcaudit.inference.label_quality import FrameScale
from ctcaudit.inference.segments import LEAST_CONFIDENCE, cut_segments
from ctcaudit.labels import make_labeler
from ctcaudit.options.groups import ArrayOptions
from ctcaudit.util.hub import download_settings

STEP, TRANSCRIPTS = STRIDE / RATE, 10
VOCAB = download_settings(MODEL).folder / "vocab.json"
LABELER = make_labeler(ArrayOptions(vocab=VOCAB), default_tokenizer="chars")


def aligned(scores, lines, may_skip=True):
    """Return the words and the gaps."""
    aligner, label = Aligner(LABELER), LABELER.encode([" ".join(lines)]).ids
    path = aligner.path(scores, "logits", label, "\n".join(lines), may_skip, print)
    return aligner.words(path, label)


def starts(words):
    return np.array([word.start for word in words]) * STEP


def incomplete(recording, seed):
    """Return the clips less a fifth, with a sentence that was never spoken, and those left out."""
    rng, clips = np.random.default_rng(seed), recording.clips
    left_out = rng.choice(len(clips), len(clips) // 5, replace=False)
    kept = [clip for n, clip in enumerate(clips) if n not in left_out]
    invented = replace(clips[0], text=str(rng.choice(recording.unspoken)), scores=None)
    kept.insert(rng.integers(len(kept) + 1), invented)
    return kept, [clips[n] for n in left_out]


def own_starts(clip):
    """Return where the clip's own exact alignment starts each word, or NaN if it is not spoken."""
    if clip.scores is None:
        return np.full(len(clip.text.split()), np.nan)
    return clip.start + starts(aligned(clip.scores, [clip.text], may_skip=False)[0])


def measure_words(name, recording):
    def near(words, expected):
        return (abs(starts(words) - expected) <= 0.2)[~np.isnan(expected)].tolist()

    own = {clip.start: own_starts(clip) for clip in recording.clips}
    words, false_gaps = aligned(recording.scores, [clip.text for clip in recording.clips])
    complete = near(words, np.concatenate(list(own.values())))
    skipping, forced, reported, unspoken = [], [], [], []
    for seed in range(TRANSCRIPTS):
        kept, left_out = incomplete(recording, seed)
        lines = [clip.text for clip in kept]
        expected = np.concatenate(
            [own_starts(c) if c.scores is None else own[c.start] for c in kept]
        )
        words, gaps = aligned(recording.scores, lines)
        skipping += near(words, expected)
        forced += near(aligned(recording.scores, lines, may_skip=False)[0], expected)
        unspoken += [
            words[n].confidence < LEAST_CONFIDENCE for n in np.isnan(expected).nonzero()[0]
        ]
        for clip in left_out:  # it counts if gaps cover half of its speech
            first, last = own[clip.start][[0, -1]] / STEP
            covered = sum(max(min(gap.end, last) - max(gap.start, first), 0) for gap in gaps)
            reported.append(covered > (last - first) / 2)
    cells = [name, f"{len(recording.scores) * STEP / 60:.1f}", f"{np.mean(complete):.1%}"]
    cells += [str(len(false_gaps)), f"{np.mean(skipping):.1%}", f"{np.mean(forced):.1%}"]
    cells += [f"{sum(each)} of {len(each)}" for each in (reported, unspoken)]
    print(f"| {' | '.join(cells)} |", flush=True)


def our_segments(log_probs, lines):
    """Return each segment's start and end. As for the peer, there is no limit on the length."""
    scale = FrameScale(STEP, len(log_probs) * STEP, in_pixels=False)
    segments = cut_segments(*aligned(log_probs, lines), "\n".join(lines), scale, math.inf)
    return np.array([segment[:2] for segment in segments])


def peer_segments(log_probs, lines):
    import ctc_segmentation as peer

    tokens = [LABELER.token(id) for id in range(log_probs.shape[1])]
    config = peer.CtcSegmentationParameters(char_list=tokens, index_duration=STEP)
    labels = LABELER.encode([f"{line} " for line in lines])  # it does best with a closing separator
    truth, begins = peer.prepare_token_list(config, [labels.row_ids(n) for n in range(len(lines))])
    config.max_window_size = 10**9 // len(truth)  # its table then stays under 4 GB
    timings, probs, _ = peer.ctc_segmentation(config, log_probs, truth)
    return np.array(peer.determine_utterance_segments(config, begins, probs, timings, lines))[:, :2]


def extended(recording, minutes):
    """Return a longer recording, made of the scores of the given one's clips in shuffled rounds."""
    rng, clips, parts, frames = np.random.default_rng(0), [], [], 0
    while frames * STEP < 60 * minutes:
        if len(clips) % len(recording.clips) == 0:
            order = iter(rng.permutation(len(recording.clips)))
        clip = recording.clips[next(order)]
        parts.append(recording.scores[round(clip.start / STEP) : math.ceil(clip.end / STEP)])
        clips.append(replace(clip, start=frames * STEP, end=frames * STEP + clip.end - clip.start))
        frames += len(parts[-1])
    return replace(recording, scores=np.concatenate(parts), clips=clips)


def compare(recording, minutes, is_complete):
    """Print both tools' times, and how far each clip's ends are from the nearest segment's."""
    recording = extended(recording, minutes)
    clips = recording.clips if is_complete else incomplete(recording, 0)[0]
    lines = [clip.text for clip in clips]
    truth = np.array([(clip.start, clip.end) for clip in clips if clip.scores is not None])
    log_probs = to_log_probs(recording.scores, "logits")
    times, errors = [], []
    for tool in our_segments, peer_segments:
        began = time.process_time()
        try:
            found = tool(log_probs, lines)
        except IndexError:  # the peer gave up
            found = np.full((1, 2), np.nan)
        times.append(time.process_time() - began)
        errors.append(abs(truth[:, None] - found).min(axis=1))
    cells = [f"{minutes} min", "complete" if is_complete else "incomplete"]
    cells += [f"{times[0]:.2f} / {times[1]:.2f} = {times[1] / times[0]:.1f}x"]
    cells += [" / ".join(f"{f(each):.3f}" for each in errors) for f in (np.mean, np.median)]
    cells += [" / ".join(f"{(each <= 0.5).mean():.1%}" for each in errors)]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*titles):
    print(f"\n| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["words", "peer"])
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--minutes", type=int, nargs="+", default=[10, 60])
    options = parser.parse_args()
    names = [name for name in RECORDINGS if name.startswith("tuning") == options.tuning]
    if options.only != "peer":
        complete = "Complete: words within 0.2 s", "Gaps"
        incomplete = "Incomplete: words within 0.2 s", "Without skipping", "Gaps reported"
        print_head("Recording", "Minutes", *complete, *incomplete, "Unspoken words marked")
        for name in names:
            measure_words(name, make_recording(name, options.sources, options.folder))
    if options.only != "words":
        recording = make_recording(names[0], options.sources, options.folder)
        our_segments(recording.clips[0].scores, [recording.clips[0].text])  # loads the kernel
        print("\nEach cell is ctcaudit / ctc-segmentation")
        print_head("Audio", "Transcript", "Seconds", "Mean error, s", "Median", "Within 0.5 s")
        for minutes in options.minutes:
            for is_complete in True, False:
                compare(recording, minutes, is_complete)


if __name__ == "__main__":
    main()
