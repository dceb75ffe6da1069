"""A manifest as strict JSON, which any reader takes."""

import base64
import json
import zlib

import numpy as np

from uccrl_jax.sweeps.store.schema import Manifest

_MOST_LISTED = 10_000


def to_json(manifest: Manifest) -> bytes:
    """JSON has no NaN or infinity. They become null, and {"number": "Infinity"}."""
    strict = json.loads(
        json.dumps(manifest, default=_packed),
        parse_constant=lambda x: None if x == "NaN" else {"number": x},
    )
    return json.dumps(strict, ensure_ascii=False).encode()


def from_json(text: bytes) -> Manifest:
    """Read a manifest as it was stored: unchecked, and perhaps in an older format."""
    return json.loads(text, object_hook=_unpacked)


def _packed(steps: np.ndarray) -> list[int] | dict[str, str]:
    """Millions of recorded steps would take longer to write out than to run."""
    if len(steps) <= _MOST_LISTED:
        return steps.tolist()
    gaps = np.diff(steps, prepend=0).astype("<i4")
    return {"gaps": base64.b64encode(zlib.compress(gaps.tobytes(), 1)).decode()}


def _unpacked(table: dict[str, str]) -> object:
    if [*table] == ["gaps"]:
        return np.frombuffer(zlib.decompress(base64.b64decode(table["gaps"])), "<i4").cumsum()
    return float(table["number"]) if [*table] == ["number"] else table
