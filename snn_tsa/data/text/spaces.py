"""Split lines whose cells are set apart by any mix of tabs and spaces.

A date and its time of day are one cell. Words one space apart are one name, unless more cells are due.
"""

import re
from functools import cache

from snn_tsa.data.dates import CLOCK, STAMP, ZEROED
from snn_tsa.data.options import Options
from snn_tsa.data.text.cells import STATES, TIMES, VALUES, kind_of

SPACES = "\x1f"  # Stands for tabs and spaces as a separator. `split` puts it between the cells.
_TITLE = (
    r"(?:(?:start|end) )?date\s+(?:(?:start|end)(?: time)?|time)|(?:start|end|stop|spike) (?:time|date)"
    r"|(?:sensor|neuron|channel|unit|entity) (?:id|name)|time"
)
_TOKEN = re.compile(rf'(?:{STAMP}|{CLOCK}|(?:{_TITLE})(?: [(\[]\w+[)\]])?|"[^"]*")(?!\S)|\S+', re.IGNORECASE)


def split(lines: list[str], width: int | None, *, body: bool = False) -> list[str]:
    """The lines with `SPACES` between their cells.

    `width` is the number of cells to expect, if known. `body` says that the lines lie below the header.
    """
    cuts = cache(lambda shape: _cuts(shape.replace("\xa0", " "), width, body))
    shapes = "\n".join(lines).translate(ZEROED).split("\n")
    pairs = zip(lines, shapes, strict=True)
    return [SPACES.join([line[cut] for cut in cuts(shape)]) for line, shape in pairs]


def width_of(lines: list[str], options: Options) -> int | None:
    """The number of cells to expect in lines without a header. If `columns=` picks among words, each is a cell."""
    rows = [[match[0] for match in _TOKEN.finditer(line)] for line in lines]
    states = set(filter(None, map(_state_position, rows)))
    if "channel" in options.columns and len(states) < 2 and not any("\t" in line.strip() for line in lines):
        return max(map(len, rows))
    return 2 if options.kind == "spikes" else 3 if any(word.lower() in STATES for r in rows for word in r[2:]) else None


def _cuts(line: str, width: int | None, whole_comments: bool) -> list[slice]:
    indent = len(line) - len(line.lstrip("# "))
    words = [slice(*match.span()) for match in _TOKEN.finditer(line, indent)]
    # A header may start with "#". Any other such line is a comment, and stays whole.
    if "#" in line[:indent] and (whole_comments or any(kind_of(line[word]) in VALUES for word in words)):
        return [slice(None)]
    phrases: list[slice] = []
    for word in words:
        if phrases and _continues(line, phrases[-1], word):
            phrases[-1] = slice(phrases[-1].start, word.stop)
        else:
            phrases.append(word)
    cuts = _choose(line, words, phrases, width)
    return [slice(c.start + 1, c.stop - 1) if line[c.start] == '"' == line[c.stop - 1] else c for c in cuts]


def _choose(line: str, words: list[slice], phrases: list[slice], width: int | None) -> list[slice]:
    """Cut between phrases, between words, or around a state, whichever gives the cells that are due."""
    state = _state_position([line[word] for word in words])
    annotated = state and width == len(phrases) == 3 and kind_of(line[phrases[2]]) == "text"
    if (len(phrases) == width and not annotated) or any(line[cut].lower() in STATES for cut in phrases[2:]):
        return phrases
    if len(words) == width:
        return words
    if state:
        return [words[0], slice(words[1].start, words[state - 1].stop), *words[state:]]
    has_values = "\t" in line.strip() or any(kind_of(line[cut]) in VALUES for cut in phrases)
    return phrases if (width is None and has_values) or len(phrases) >= (width or 3) else words


def _continues(line: str, phrase: slice, word: slice) -> bool:
    is_name = kind_of(line[phrase]) == "text" and kind_of(line[word]) not in TIMES
    return is_name and line[phrase.stop : word.start] == " " and '"' not in (line[phrase.start], line[word.start])


def _state_position(words: list[str]) -> int | None:
    """Where the state or reading is, in a line of the form: time, name, state, anything."""
    if len(words) < 3 or kind_of(words[0]) not in VALUES or kind_of(words[1]) != "text":
        return None
    state = next((i for i in range(2, len(words)) if words[i].lower() in STATES), None)
    return 2 if kind_of(words[2]) == "number" and state != 3 else state
