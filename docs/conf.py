"""How Sphinx builds the site. Nothing here, and nothing in the site, needs a network."""

import re
import sys
from importlib.resources import files
from pathlib import Path

import umaxent_bench

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "umaxent-bench"
release = umaxent_bench.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
    "mathml",
]
templates_path = ["_templates"]
exclude_patterns = ["_*"]
default_role = "py:obj"

myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 3

autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"  # The docstrings give shapes, which say more.
napoleon_custom_sections = [("Attributes", "params_style")]  # Then several may share one entry.
napoleon_use_param = False
napoleon_use_rtype = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "capture_repr": (),
}

html_title = project
html_theme = "pydata_sphinx_theme"
html_theme_options = {"footer_start": [], "footer_end": []}
html_context = {"default_mode": "light"}
# MathML needs a font that is made for it, and many systems have none.
html_static_path = ["_static", str(files("ziamath") / "fonts/STIXTwoMath-Regular.ttf")]
html_css_files = ["site.css"]
html_show_sourcelink = False
html_math_renderer = "mathml"


def offer_stored_tables_as_files(app, page, source):
    """MyST would take a link to a stored Markdown table for one to a page of the site."""
    source[0] = re.sub(r"\]\((\.\./results/\S+\.md)\)", r"](path:\1)", source[0])


def hide_private_constructors(app, kind, name, thing, options, signature, returned):
    """Users never call the classes that our functions return."""
    is_returned = name.count(".") > 1 or name.endswith("Fit")
    return ("", returned) if kind == "class" and is_returned else None


def setup(app):
    app.connect("autodoc-process-signature", hide_private_constructors)
    app.connect("source-read", offer_stored_tables_as_files)
