"""Extract the examples from pages of the manual."""

import re
import shlex
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def extract_code_blocks(page_path, language):
    """Return the contents of each fenced block of `language` in the Markdown file `page_path`."""
    return re.findall(rf"```{language}\n(.*?)```", page_path.read_text(encoding="utf-8"), re.DOTALL)


def extract_atrisk_commands(page_path):
    """Return the argument list of each `atrisk` command in the shell examples of `page_path`."""
    lines = "".join(extract_code_blocks(page_path, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("atrisk ")]
