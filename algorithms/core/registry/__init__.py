"""Methods by name, bundled or a plug-in's. Looking one up imports neither Ray nor torch."""
