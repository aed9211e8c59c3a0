"""The forms that a known secret takes in text: encoded, escaped, or cut. `Finder` finds them in linear time."""

import base64
import html
import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import quote, quote_plus

Span = tuple[int, int]

SHORTEST = 4  # masking anything shorter would shred ordinary text
PIECE = 10  # this much of a secret is masked wherever it stands
WORDY_PIECE = 16  # and this much of one that reads as words, since `kubernetes-pass` must not hide `kubernetes`

_SAMPLE = 6
_STRIDE = PIECE - _SAMPLE + 1  # so that every piece holds a whole sample
_ENDS = 4096  # of a longer secret, only this much at each end is found in pieces
_WORDY = re.compile(r"(?:[A-Z]?[a-z]++|[\W_])*+|[A-Z\W_]*")
_WORD_START = r"(?:(?<!\w)|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_CUT = re.compile(r"\.{3,}|…")
_FOLD = r"""(?:[\s'"\\|#>]|\\n|E(?=  )){1,400}"""  # what YAML, pprint or pytest makes of a space where it wraps a line


def forms_of(secret: str) -> set[str]:
    """`secret` as it is, encoded, and escaped once or twice; and each line of it, if it has several."""
    forms = _escaped(secret)
    if len(secret) <= 200:
        forms = {again for form in forms for again in _escaped(form)}
    raw = secret.encode(errors="replace")
    encoded = {base64.b64encode(raw).decode(), raw.hex()}
    for offset in range(3):  # inside longer data, only the characters that depend on no neighbour are certain
        core = base64.b64encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]
        encoded |= {core} if len(core) > _SAMPLE else set()
    urlsafe = {form.replace("+", "-").replace("/", "_") for form in encoded}
    lines = {line.strip() for line in secret.splitlines()[:200] if len(line.strip()) >= 8}
    return forms | encoded | urlsafe | {quote(form, safe="") for form in encoded} | lines


def _escaped(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    in_url, in_json, in_xml = quote(raw, safe=""), json.dumps(text)[1:-1], html.escape(text, quote=False)
    return {
        *(text, in_url, quote(raw), quote_plus(raw), re.sub("%..", lambda code: code[0].lower(), in_url)),
        *(in_json, json.dumps(text, ensure_ascii=False)[1:-1], in_json.replace("/", "\\/")),
        re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", in_json),  # as Go writes JSON
        *(repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(raw)[2:-1], text.encode("unicode_escape").decode()),
        *(text.replace("'", mark) for mark in ("'\"'\"'", "'\\''", "''")),
        *(re.sub(signs, r"\\\g<0>", text) for signs in (r'["$`\\]', r"[^\w@%+=:./-]")),
        *(in_xml, in_xml.replace('"', "&quot;"), html.escape(text)),
        *(in_xml.replace('"', two).replace("'", one) for two, one in (("&#34;", "&#39;"), ("&quot;", "&apos;"))),
    }


class Finder:
    """Finds `forms`, whole and in pieces. It samples the text, so long secrets cost no more than short ones."""

    def __init__(self, forms: Collection[str]) -> None:
        words = {form for form in forms if len(form) < 8 and (form.isalpha() or form.isdigit())}
        self._words = [(word, re.compile(rf"{_WORD_START}{word}(?!\w)")) for word in words]
        self._wholes = [form for form in forms if form not in words and not WORDY_PIECE <= len(form) <= _ENDS]
        self._phrases = [form.split() for form in forms if " " in form.strip() and len(form) <= _ENDS]
        parts = {part for form in forms if len(form) >= PIECE for part in (form[:_ENDS], form[-_ENDS:])}
        self._samples = _windows(parts, _SAMPLE)
        self._pieces = _windows(parts, WORDY_PIECE) | {p for p in _windows(parts, PIECE) if not _WORDY.fullmatch(p)}
        sizes = range(SHORTEST, WORDY_PIECE)
        self._heads = {form[:size] for form in forms for size in sizes}
        self._tails = {form[-size:] for form in forms for size in sizes}

    def spans(self, text: str) -> Iterator[Span]:
        for word, alone in self._words:
            if word in text:
                yield from (match.span() for match in alone.finditer(text))
        for form in [form for form in self._wholes if form in text]:
            start = text.find(form)
            while start >= 0:
                yield start, start + len(form)
                start = text.find(form, start + len(form))
        for words in self._phrases if "\n" in text or "\\n" in text else ():
            if all(word in text for word in words):
                yield from (match.span() for match in re.finditer(_FOLD.join(map(re.escape, words)), text))
        if self._samples:
            yield from self._piece_spans(text)
        if "..." in text or "…" in text:
            yield from self._beside_cuts(text)

    def _piece_spans(self, text: str) -> Iterator[Span]:
        samples, pieces = self._samples, self._pieces
        first = last = 0
        for hit in [at for at in range(0, len(text), _STRIDE) if text[at : at + _SAMPLE] in samples]:
            for start in range(max(0, hit - _STRIDE + 1), hit + 1):
                if (piece := text[start : start + WORDY_PIECE]) in pieces or (piece := piece[:PIECE]) in pieces:
                    if start > last:
                        yield first, last
                        first = start
                    last = max(last, start + len(piece))
        yield first, last

    def _beside_cuts(self, text: str) -> Iterator[Span]:
        """What pytest and others leave of a value that they shorten: `abcd...wxyz`."""
        for cut in _CUT.finditer(text):
            start, end = cut.span()
            for size in range(SHORTEST, WORDY_PIECE):
                if size <= start and text[start - size : start] in self._heads:
                    yield start - size, start
                if end + size <= len(text) and text[end : end + size] in self._tails:
                    yield end, end + size


def _windows(parts: Collection[str], size: int) -> set[str]:
    return {part[start : start + size] for part in parts for start in range(len(part) - size + 1)}
