"""What is particular to each package of benchmarks. The rest is general."""
