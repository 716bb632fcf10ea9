"""What every environment shares: settings, errors, and calls into a user's code."""
