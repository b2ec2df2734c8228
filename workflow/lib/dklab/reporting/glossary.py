"""Finding the technical terms in the report's text, and linking them to their meanings."""

import re

from markupsafe import Markup, escape

from dklab.reporting.terms import TERMS, Term

__all__ = ["find_terms", "link_terms"]

_PATTERN = re.compile(
    rf"(?<!\w)(?:{'|'.join(f'({term.pattern})' for term in TERMS)})(?!\w)", re.IGNORECASE
)


def find_terms(text: str) -> list[Term]:
    """Return the terms in `text`, and those in their meanings."""
    terms = set(map(_get_term, _PATTERN.finditer(text)))
    while new := {_get_term(m) for each in terms for m in _PATTERN.finditer(each.meaning)} - terms:
        terms |= new
    return [term for term in TERMS if term in terms]


def link_terms(text: str) -> Markup:
    """Escape plain text, and link the first mention of each term to its meaning."""
    parts, linked_terms, end = [], set(), 0
    for match in _PATTERN.finditer(text):
        if (term := _get_term(match)) not in linked_terms:
            link = Markup('<a class="term" href="#{}" title="{}">{}</a>')
            parts += [text[end : match.start()], link.format(term.anchor, term.meaning, match[0])]
            linked_terms.add(term)
            end = match.end()
    return Markup().join(map(escape, [*parts, text[end:]]))


def _get_term(match: re.Match[str]) -> Term:
    assert match.lastindex
    return TERMS[match.lastindex - 1]
