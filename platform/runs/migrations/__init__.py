"""All that knows an older format. Files are migrated as they are read, and never rewritten."""
