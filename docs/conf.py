"""Sphinx settings. The source directory is the repository's root, so that the manual includes the
vignettes, and the same relative links work here and on a code host."""

from importlib.metadata import version as installed_version

from docutils import nodes
from latex2mathml.converter import convert

project = "fsfir"
author = copyright = "The fsfir developers"
release = installed_version("fsfir")

root_doc = "docs/index"
include_patterns = ["docs/*.md", "vignettes/[0-9]*.md", "CHANGELOG.md"]
exclude_patterns = [".*", "build", "docs/_build"]

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
numpydoc_class_members_toctree = False
autodoc_member_order = "bysource"
default_role = "code"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"fsfir {release}"
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # 100 columns fit
html_math_renderer = "mathml"
html_show_sourcelink = False


def setup(app):
    """Turn formulas into MathML while building, so that the pages need no network."""

    def visit(translator, node):
        display = "block" if isinstance(node, nodes.math_block) else "inline"
        formula = convert(node.astext(), display=display)
        padded = f'<div style="padding: 0.6em 0">{formula}</div>'
        translator.body.append(padded if display == "block" else formula)
        raise nodes.SkipNode

    app.add_html_math_renderer("mathml", (visit, None), (visit, None))
