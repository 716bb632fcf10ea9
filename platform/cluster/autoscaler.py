"""Ray's own autoscalers do not say which nodes they may add, so we ask them for what we need."""

import json
import time
from typing import Any

from blockrl.algorithms.core.cluster.private import autoscaler_status
from blockrl.platform.cluster.allocation import Bundle

_IDLE_S = 20.0
"""An autoscaler reads the demand every 5 seconds. One that is idle this long has no such node."""


def is_present() -> bool:
    """Return whether an autoscaler manages the cluster's nodes."""
    if (status := _status_v2()) is not None:
        return any(node.instance_id for node in (*status.active_nodes, *status.idle_nodes))
    # Where there is none, a monitor reports each node as a type of its own, named by its id.
    return any(not name.startswith("node_") for name in _report_v1().get("active_nodes", ()))


def request(bundles: list[Bundle]) -> None:
    """Return once nodes for these bundles have joined, or the autoscaler starts no more."""
    import ray

    group = ray.util.placement_group(bundles)
    try:
        active_at = time.monotonic()
        while not group.wait(1) and time.monotonic() - active_at < _IDLE_S:
            if _is_starting_nodes():
                active_at = time.monotonic()
    finally:
        ray.util.remove_placement_group(group)


def _is_starting_nodes() -> bool:
    if (status := _status_v2()) is not None:
        return bool(status.pending_launches or status.pending_nodes)
    report = _report_v1()
    return bool(report.get("pending_launches") or report.get("pending_nodes"))


def _status_v2() -> Any:
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    address = ray.get_runtime_context().gcs_address
    return get_cluster_status(address) if is_autoscaler_v2(fetch_from_server=True) else None


def _report_v1() -> dict[str, Any]:
    status = json.loads(autoscaler_status() or "{}")
    return status.get("autoscaler_report") or {}
