"""What all methods for discrete targets share: settings, acting, rollouts and scoring."""
