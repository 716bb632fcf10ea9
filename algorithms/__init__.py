"""The methods: one folder each, on the runner, learner and policy base in `core`."""
