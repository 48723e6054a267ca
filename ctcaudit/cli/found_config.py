"""Limits on a config that was found by searching, and so may have come with a download."""

import os
import re
from pathlib import Path

from ctcaudit.errors import InputError
from ctcaudit.options.declaring import Declared
from ctcaudit.util.user_code import names_function
from ctcaudit.util.wording import quote_word


def refuse_unsafe(config: Path, each: Declared, value: str, is_report: bool) -> None:
    """Raise InputError if a value from `config` would run code, connect, or replace user data.

    `is_report` says that the option names a report, which can replace only an earlier report.
    """
    option, folder = each.option, os.path.realpath(config.parent)
    is_written = option.path in ("written", "written folder")
    if option.effect == "imports" and any(map(names_function, re.split(r"[\s,]+", value))):
        action = f"import and run {value}"
    elif option.effect == "connects" and value != "local":
        action = f"connect to {value}"
    elif is_written and not Path(os.path.realpath(value)).is_relative_to(folder):  # follows links
        action = f"write {value}, which is outside its folder"
    elif option.path == "written" and not is_report:
        action = f"write {value}"
    else:
        return
    raise InputError(
        f"{config} sets {each.key} to {action}, which only a config named with --config may do",
        f"If you trust the file, give --config {quote_word(str(config))}. To run without it, "
        f"give --config {os.devnull}.",
    )
