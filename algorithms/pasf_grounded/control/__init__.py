"""The controllers, with their goals and reward."""
