"""The paths that frameworks hand to Headrace's adapters."""

import os
import re

from headrace._open import Url


def own_url(path: Url, *, writing: bool = False) -> str | None:
    """None for a store that is left to fsspec. It mends "s3:/bucket", which pathlib makes."""
    url = re.sub(r"^(s3|gs|hf):/(?!/)", r"\1://", os.fspath(path))
    scheme, separator, _ = url.partition("://")
    is_own = not separator or scheme in ("s3", "gs", "file") or (scheme == "hf" and not writing)
    return url if is_own else None
