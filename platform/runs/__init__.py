"""Run folders: what they hold, how it is written safely, and where they may live."""
