"""Sphinx's settings. `make site` builds the site into build/site, with no network."""

import sys
from pathlib import Path

import nearwise

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "nearwise"
release = version = nearwise.__version__
copyright = "2026, the nearwise developers"

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
    "public_names",
    "repository_links",
]
exclude_patterns = ["_site", "examples"]
templates_path = ["_site/templates"]

# Single backticks mean code in a docstring, as they do in Markdown.
default_role = "literal"
myst_heading_anchors = 6
# It would change the quotes around a parameter's values, such as "auto".
smartquotes = False

# The docstrings give the types, in words. The annotations are private aliases.
autodoc_typehints = "none"
# The class template lists the methods.
numpydoc_show_class_members = False
# Where case is ignored, as on macOS and Windows, this page would overwrite that of `Constraints`.
autosummary_filename_map = {
    "nearwise.metric_learn.constraints": "nearwise.metric_learn.constraints-module"
}

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": ".",
    "ignore_pattern": r"demo\.py",
    "within_subsection_order": "gallery_order.place",
    "minigallery_sort_order": "gallery_order.place",
    # No test runs the examples, and an unchanged one can still break when the library changes.
    "run_stale_examples": True,
    "backreferences_dir": "gallery/uses",
    "doc_module": ("nearwise",),
    "reference_url": {"nearwise": None},
    # Otherwise a cell that ends in a plot would print the axes.
    "capture_repr": (),
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": 60,
    "show_signature": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "nearwise"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_copy_source = False
html_domain_indices = False
html_use_index = False
html_sidebars = {"index": [], "changelog": []}
html_theme_options = {
    "navbar_align": "left",
    "header_links_before_dropdown": 6,
    "collapse_navigation": True,
    "secondary_sidebar_items": {"**": ["page-toc"], "index": []},
    "footer_start": ["copyright"],
    "footer_end": [],
}
toc_object_entries_show_parents = "hide"
copybutton_exclude = ".linenos, .gp, .go"
