"""The papers' experiments, as sweep specs. `blockrl list` names them."""
