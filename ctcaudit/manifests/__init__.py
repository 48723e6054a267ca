"""Readers and writers of dataset manifests. Every reader yields the columns of `SCHEMA`."""

from ctcaudit.manifests.formats.in_memory import open_table
from ctcaudit.manifests.formats.registry import FORMAT_NAMES
from ctcaudit.manifests.manifest import SCHEMA, Manifest, ManifestOptions, Shard
from ctcaudit.manifests.opening import open_manifests
from ctcaudit.manifests.parsing.roles import parse_roles
from ctcaudit.manifests.writing.split import check_split_targets, keep_whole_records, split_manifest

__all__ = [
    "FORMAT_NAMES",
    "SCHEMA",
    "Manifest",
    "ManifestOptions",
    "Shard",
    "check_split_targets",
    "keep_whole_records",
    "open_manifests",
    "open_table",
    "parse_roles",
    "split_manifest",
]
