"""Checks of the arguments that users pass, and of the state that they load."""
