"""Prints the INSTALL of a comparison file, one `pip install` a line, without importing the file."""

import ast
import sys
from pathlib import Path

for statement in ast.parse(Path(sys.argv[1]).read_text("utf-8")).body:
    if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "INSTALL":
        for arguments in ast.literal_eval(statement.value):
            print(*arguments)
