"""`make study-NAME` runs the module NAME."""
