"""`Matcher`. `matcher.py` is the class, and `links.py` the model of which candidates match."""
