"""What RLlib's classes need of the platform, which they may not import. `blockrl` sets each."""

from collections.abc import Callable, Mapping
from typing import Any

trial_folder: Callable[[Any], Any]
"""Is given an algorithm in a trial of a plain `Tuner`, and returns what writes its run folder."""
migrate_settings: Callable[[type[Any], Mapping[str, Any]], dict[str, Any]]
"""Is given a method's settings class and stored values. Returns those under today's names."""
migrate_state: Callable[[dict[str, Any], Any, Mapping[str, Any]], dict[str, Any]]
"""Is given a stored state, a new trainer and the state's manifest. Returns what that can load."""
migrate_progress: Callable[[Mapping[str, Any]], dict[str, Any]]
"""Is given a stored `Progress`, and returns its fields under today's names."""
migrate_policy: Callable[[str, dict[str, Any], dict[str, Any]], tuple[str, Any, Any]]
"""Is given a stored policy's method, description and weights. Returns the three as today's."""
migrate_package: Callable[[str], None]
"""Lets stored pickles find their classes in a method's package, as that is imported."""
