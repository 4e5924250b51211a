"""Put a task's file and values into the command's words, as in `{stem}.out`.

Only `{name}` is replaced, so `{print $1}` and `${HOME}` stay as they are. `{{name}}` gives the
text `{name}`. A value is never searched for placeholders itself, nor split into words.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

_NAME = r"(?:[^\W\d][\w-]*)?"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|(?<!\$)\{{({_NAME})\}}")
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish"}
_SHELL_OPTIONS_WITH_VALUE = {"-o", "+o", "-O", "+O", "--rcfile", "--init-file"}


def names_in(template: str) -> list[str]:
    """In lower case. The name of `{}` is empty."""
    return [found[2].lower() for found in _PLACEHOLDER.finditer(template) if not found[1]]


def fill(template: str, words: Mapping[str, str]) -> str:
    if "{" not in template:
        return template
    return _PLACEHOLDER.sub(lambda found: found[1] or words[found[2].lower()], template)


def shell_scripts(command: Sequence[str]) -> list[str]:
    """The words that a shell in the command would read as code, as in `sh -c SCRIPT`."""
    scripts = []
    for start, program in enumerate(command):
        if PurePath(program).name not in _SHELLS:
            continue
        reads_script = False
        for before, word in zip(command[start:], command[start + 1 :], strict=False):
            if word.startswith(("-", "+")):
                reads_script |= re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word) is not None
            elif before not in _SHELL_OPTIONS_WITH_VALUE and not re.fullmatch(r"-\w+o", before):
                if reads_script:
                    scripts.append(word)
                break
    return scripts
