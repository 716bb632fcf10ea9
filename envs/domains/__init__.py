"""The pictures that domains are made of, bundled or a user's."""
