"""The table of manifest formats, in the order in which they are tried."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ctcaudit.manifests.formats import (
    arrow,
    common_voice,
    delimited,
    fairseq,
    handwriting,
    json_objects,
    kaldi,
    kraken_arrow,
    lhotse,
    lmdb_folders,
    named_images,
    nemo,
    ocr_json,
    ocr_lists,
    speechbrain,
    stm,
    text_files,
    webdataset,
    xml_pages,
)
from ctcaudit.manifests.manifest import Manifest
from ctcaudit.manifests.parsing.probe import Probe


class Format(NamedTuple):
    """A format's name for `--manifest-format`, with its functions to detect and open it."""

    name: str
    recognises: Callable[[Probe], object]  # returns a true value if the input has this format
    open: Callable[[Probe], Manifest]


def _has_columns(names: str) -> Callable[[Probe], object]:
    return lambda probe: delimited.has_columns(probe, *names.split())


def _has_files(suffix: str) -> Callable[[Probe], object]:
    return lambda probe: probe.files_ending(suffix)


# The first format that recognises the input reads it, so the special comes before the general.
FOLDER_FORMATS = (  # a folder, or files of it
    Format("kaldi", kaldi.is_kaldi_folder, kaldi.open_kaldi),
    Format("lhotse-shar", lhotse.is_shar, lhotse.open_shar),
    Format("saved-dataset", arrow.is_saved_dataset, arrow.open_saved_dataset),
    Format("lmdb", _has_files(lmdb_folders.FILE), lmdb_folders.open_lmdb),
    Format("librispeech", _has_files(text_files.LIBRISPEECH_SUFFIX), text_files.open_librispeech),
    Format("gt-pairs", _has_files(text_files.GT_SUFFIX), text_files.open_gt_pairs),
    Format("page", partial(xml_pages.is_xml, "page"), xml_pages.open_xml),
    Format("alto", partial(xml_pages.is_xml, "alto"), xml_pages.open_xml),
    # Nothing shows whether a name such as 0001.png is the label.
    Format("file-names", lambda _: False, named_images.open_file_names),
)
# A folder has one of these only if it holds no manifest, which may list the same media.
LOOSE_FORMATS = (
    Format("stm", stm.is_stm, stm.open_stm),
    Format("text-pairs", text_files.is_text_pairs, text_files.open_text_pairs),
)
BINARY_FORMATS = (
    Format("parquet", arrow.is_parquet, arrow.open_parquet),
    Format("kraken", kraken_arrow.is_kraken, kraken_arrow.open_kraken),
    Format("arrow", arrow.is_arrow, arrow.open_arrow),
    Format("webdataset", webdataset.is_webdataset, webdataset.open_webdataset),
)
TABLE_FORMATS = (  # the only ones that --columns applies to
    Format("tsv", delimited.is_tsv, delimited.open_delimited),
    Format("csv", lambda probe: probe.header, delimited.open_delimited),
    Format("spaced", lambda probe: probe.options.header, delimited.open_spaced),
)
TEXT_FORMATS = (
    Format("doctr", ocr_json.is_doctr, ocr_json.open_doctr),
    Format("mmocr", ocr_json.is_mmocr, ocr_json.open_mmocr),
    Format("lhotse", lhotse.is_lhotse, lhotse.open_lhotse),
    Format("nemo", nemo.is_nemo, nemo.open_nemo),
    Format("wenet", lambda probe: probe.json_keys >= {"key", "wav", "txt"}, json_objects.open_json),
    Format("speechbrain", speechbrain.is_speechbrain, speechbrain.open_speechbrain),
    Format("jsonl", lambda probe: probe.json_layout == "lines", json_objects.open_json),
    Format("json", lambda probe: probe.json_layout, json_objects.open_json),
    Format("wenet-shards", webdataset.is_shard_list, webdataset.open_shard_list),
    Format("fairseq", fairseq.is_fairseq, fairseq.open_fairseq),
    Format("fairseq-s2t", fairseq.is_fairseq_s2t, fairseq.open_fairseq_s2t),
    Format("common-voice", _has_columns("client_id path sentence"), common_voice.open_common_voice),
    Format(
        "deepspeech", _has_columns("wav_filename wav_filesize transcript"), delimited.open_delimited
    ),
    Format("easyocr", ocr_lists.is_easyocr, ocr_lists.open_easyocr),
    Format("iam", handwriting.is_iam, handwriting.open_iam),
    Format("mjsynth", named_images.is_mjsynth, named_images.open_mjsynth),
    *LOOSE_FORMATS,
    *TABLE_FORMATS,
    Format("media-list", text_files.is_media_list, text_files.open_media_list),
    Format("paddleocr", ocr_lists.is_paddleocr, ocr_lists.open_paddleocr),
    Format("icdar", ocr_lists.is_icdar, ocr_lists.open_icdar),
    Format("ljspeech", delimited.is_ljspeech, delimited.open_ljspeech),
    Format("pylaia", handwriting.is_pylaia, handwriting.open_pylaia),
    Format("path-list", ocr_lists.is_path_list, ocr_lists.open_path_list),
    Format("kaldi", kaldi.is_kaldi_text, kaldi.open_kaldi),
)
BY_NAME = {format.name: format for format in FOLDER_FORMATS + BINARY_FORMATS + TEXT_FORMATS}
FORMAT_NAMES = tuple(sorted(BY_NAME))

SET_SUFFIXES = (
    text_files.GT_SUFFIX,
    text_files.LIBRISPEECH_SUFFIX,
    text_files.LAB_SUFFIX,
    stm.SUFFIX,
    xml_pages.SUFFIX,
)
MANIFESTS_IN_A_FOLDER = (
    r"tarred_audio_manifest\.json",
    r"metadata\.(csv|jsonl|parquet)|labels\.csv|gt\.txt",
    r".*\.parquet",
    r"state\.json",
    r"(?!cache-).*\.arrow",
    r".*\.tar(\.gz)?",
    r"labels\.json",
)
