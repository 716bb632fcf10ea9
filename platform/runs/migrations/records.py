"""What formats 1 to 3 record beside a run's state: its progress, and its manifest on S3."""

from collections.abc import Mapping
from typing import Any


def migrate_progress(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a stored `Progress` under today's names."""
    return {"updates_pending" if name == "owing" else name: value for name, value in saved.items()}


def predates_digests(manifest: Mapping[str, Any]) -> bool:
    """Return whether it is of a format whose manifests had no digest to check."""
    return "digest" not in manifest and manifest.get("format") in (1, 2)
