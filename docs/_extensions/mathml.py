"""Typeset mathematics as MathML, which browsers draw with no script and no network."""

import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml


def typeset(node, as_block):
    """Browsers leave no space around the name of a function, such as log, where TeX leaves a thin one."""
    mathml = tex2mathml(node.astext().strip(), as_block=as_block)
    spaced = r'<mo lspace="0.15em" rspace="0.15em">\1</mo>'
    return re.sub(r"<mi>(\w+)</mi>\s*<mo>&ApplyFunction;</mo>", spaced, mathml)


def visit_inline(writer, node):
    writer.body.append(typeset(node, as_block=False))
    raise nodes.SkipNode


def visit_block(writer, node):
    writer.body.append(f'<div class="formula">{typeset(node, as_block=True)}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit_inline, None), (visit_block, None))
    return {"parallel_read_safe": True}
