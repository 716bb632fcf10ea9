"""The lava crossing of Liu et al. (2022), seen through MiniGrid."""
