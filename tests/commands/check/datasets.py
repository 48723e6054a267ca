"""Small manifests for the tests."""

import csv
import json

from tests.support import run_cli


def write_csv(path, header, *rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])
    return path


def write_jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_vocab(path, *tokens):
    path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return path


def check(*args, **options):
    """The JSON report, with every sample, after checking that the exit code agrees with it."""
    result = run_cli("check", *args, "--json", "--all", **options)
    assert result.code == (0 if result.json["ok"] else 1), result.stderr
    return result.json


def refusal(*args, **options):
    result = run_cli("check", *args, "--json", **options)
    assert result.code == 2
    error = result.json["error"]
    return f"{error['message']}\n{error['hint']}"


def codes(report):
    return [(finding["index"], finding["code"]) for finding in report["findings"]]


def column(report, name):
    return [sample[name] for sample in report["samples"]]


def has_note(report, words):
    return any(words in note for note in report["notes"])
