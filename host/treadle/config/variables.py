"""Variables in config strings. They expand once, after parsing, so a value is never read as syntax."""

from __future__ import annotations

import re
from collections.abc import Mapping

from treadle.errors import TreadleError

VARIABLE = re.compile(r"\$\$\{|\$\{(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^}]*))?\}")


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Fill in `${VAR}`, `${env:VAR}` and `${VAR:-default}`. `$${` stands for a literal `${`."""

    def value(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if name is None:
            return "${"
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise TreadleError(f"the variable {name} is not set; set it for Treadle, and restart any daemon")
        return environ[name]

    return VARIABLE.sub(value, text)
