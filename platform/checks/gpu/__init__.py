"""`blockrl check --gpu`: run every method on CUDA beside the CPU. It needs no Ray."""
