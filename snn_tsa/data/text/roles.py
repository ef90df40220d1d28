"""Work out which column of a sheet plays which role, and so what kind of file it is."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from snn_tsa.data.options import Options, listing
from snn_tsa.data.text import headers
from snn_tsa.data.text.cells import STATES
from snn_tsa.data.text.sheets import Sheet
from snn_tsa.errors import InputError

_NEEDS = {"intervals": "time end channel", "states": "time channel state", "spikes": "time channel", "table": ""}
_MEASURED = ("sensor", "input", "activity", "device", "event", "label", "location")  # These may be named or read.


class Roles(dict[str, int]):
    """The column of each role in `sheet`, and the sheet's `kind`. An interval's start has the role "time"."""

    def __init__(self, sheet: Sheet, options: Options) -> None:
        self.sheet, self.options = sheet, options
        for role in options.columns.keys() - ({"channel"} if options.kind == "table" else set()):
            columns = sheet.chosen(role, options)
            self.sheet, self["time" if role == "start" else role] = self.sheet.joined(columns), columns[0]
        self._find_times()
        if options.kind != "table" and (sheet.names or set(sheet.kinds) != {"number"}):
            self._find_channel_and_state()
        self.kind = options.kind or self._kind()
        for role in _NEEDS[self.kind].split():
            if role in self or (role == "end" and "duration" in self):
                continue
            # Without a header, the roles that are left go to the columns that are left.
            free = self.free("number") if role in ("time", "end") else self.free("text", "number")
            if not free or (sheet.names and (self.kind, role, len(free)) != ("spikes", "channel", 1)):
                known = listing(sheet.names or range(len(sheet.columns)))
                raise self._ask(f'found no {role} column among {known}. Pass columns={{"{role}": ...}}, or kind=.')
            self[role] = free[0]

    def free(self, *kinds: str) -> list[int]:
        """The columns of these kinds that have no role."""
        return [i for i, kind in enumerate(self.sheet.kinds) if kind in kinds and i not in self.values()]

    def named(self, role: str, among: Iterable[int]) -> list[int]:
        """The columns whose names fit a role, best first."""
        ranks = {i: rank for i in among if (rank := headers.rank(self.sheet.name(i), role)) is not None}
        return sorted(ranks, key=ranks.__getitem__)

    def _take(self, role: str, columns: list[int]) -> None:
        for column in [i for i in columns if i not in self.values()][:1]:
            self.setdefault(role, column)

    def _ask(self, question: str) -> InputError:
        return self.options.error(question, self.sheet.lines[0])

    def _find_times(self) -> None:
        lengths = self.named("duration", self.free("number", "clock", "text"))
        aside = lengths + self.named("state", self.free("stamp", "clock"))  # A sensor's state may be a time.
        dated = [i for i in self.free("stamp", "clock") if i not in aside] or self.free("date")
        candidates = dated or self.free("number", "")
        self._take("time", [] if self.options.kind == "table" else self.named("start", candidates))
        self._take("time", self.named("time", candidates))
        self._take("end", self._ends_among(candidates))
        self._take("time", dated)
        if "time" in self and not self.keys() & {"end", "duration"}:
            # A second time is the end, unless it is a time under another name, as `last_updated` is.
            twins = [i for i in self.named("time", dated) if self.sheet.name(i) != self.sheet.name(self["time"])]
            if self.sheet.kinds[self["time"]] != "date":  # A day alone does not end what starts at a time of day.
                twins += self.free("date")
            self._take("end", [i for i in dated if i not in twins or self.options.kind == "intervals"])
            self._take("end", self._ends_among(self.free("", "text", "number")))
            self._take("duration", [] if "end" in self else lengths)

    def _ends_among(self, columns: list[int]) -> list[int]:
        """The columns that are named like an end. An offset is one only beside a start: NEST's is part of a step."""
        if "duration" in self or self.options.kind == "table":
            return []
        has_start = self.named("start", self.values())
        return [i for i in self.named("end", columns) if has_start or "offset" not in self.sheet.name(i).lower()]

    def _find_channel_and_state(self) -> None:
        switches = [i for i in self.free("text", "number") if _holds_states(self.sheet.columns[i])]
        if "channel" not in self:
            self._take("channel", self._channel_columns(switches))
        if "channel" in self:
            rest = self.free("text", "number", "stamp", "")
            named = self.named("state", rest)
            self._take("state", [i for i in named if i in switches] + switches + named)
            self._take("count", self.named("count", rest))
            if not self.sheet.names and self.keys() == {"time", "channel"}:
                kinds = ["number"] if "channel" in self.options.columns else ["number", "text"]
                self._take("state", [i for i in self.free(*kinds) if i == self["channel"] + 1])

    def _channel_columns(self, switches: list[int]) -> list[int]:
        """The columns that may name the channels, likeliest first. A table has none."""
        sheet, is_log = self.sheet, self.options.kind or self.keys() & {"end", "duration"} or switches
        free = [i for i in self.free("text", "number", "") if (sheet.name(i) or not sheet.names) and i not in switches]
        named, aside = self.named("channel", free), self.named("state", free) + self.named("note", free)
        texts, numbers = ([i for i in free if i not in aside and sheet.kinds[i] == kind] for kind in ("text", "number"))
        if not sheet.names:
            return texts or (numbers if "end" in self or switches else [])
        alone = len(named) == 1 and set(free) <= {*named, *self.named("note", free)}
        if alone and not is_log and sheet.kinds[named[0]] == "number" and self._holds_readings(named[0]):
            return []
        if self.named("surely channel", named):
            return named
        if texts:  # Beside a column of names, one of numbers called "id" counts the rows.
            named = [i for i in named if sheet.kinds[i] == "text" or not self.named("index", [i])]
        found = named or [i for i in texts if not switches or i < switches[0]] or texts
        found = [i for i in found if not self.named("place", [i])] or found[:1]  # Places only tell names apart.
        if len(found) > 1 or (found and not is_log and len(set(numbers) - set(found)) > 1):
            labels = " or ".join(map(sheet.label, found))
            raise self._ask(f'column {labels} may name the channels. Pass columns={{"channel": ...}}, or kind="table".')
        return found

    def _holds_readings(self, column: int) -> bool:
        """Whether the one column of numbers, with a name such as "sensor", is a channel and does not number them."""
        cells = {re.sub(r"[.,]0+$", "", cell.strip()) for cell in set(self.sheet.columns[column])}
        if "time" not in self or 2 * sum(bool(re.fullmatch(r"-?\d*[.,]\d+", cell)) for cell in cells) > len(cells):
            return True
        if headers.plain(self.sheet.name(column)) not in _MEASURED:
            return False
        label = self.sheet.label(column)
        raise self._ask(f'column {label} may hold readings or number the channels. Pass kind="table" or kind="spikes".')

    def _kind(self) -> str:
        sheet, chosen = self.sheet, self.options.columns.keys()
        if "channel" not in self:
            return "intervals" if self.keys() >= {"time", "end"} else "table"
        if "count" in chosen:
            return "spikes"
        if "duration" in self or "end" in self:
            ended = chosen & {"end", "duration"} or not sheet.names or self.named("end", self.values())
            if not ended and "state" in self and _holds_states(sheet.columns[self["state"]]):
                return "states"  # The second time is when the row was stored, or the like.
            if not ended and "end" in self and len(self.named("time", self.values())) == 1:
                label = sheet.label(self["end"])
                raise self._ask(f'column {label} may hold the ends or not. Pass kind="intervals" or kind="spikes".')
            return "intervals"
        if "time" not in self and not sheet.names and len(self.free("number")) > 1:
            raise self._ask("without a header, this may be a log of several kinds. Pass kind=.")
        switched = "state" in self and any(cell.strip() != "1" for cell in sheet.columns[self["state"]])
        return "states" if switched else "spikes"


def _holds_states(cells: np.ndarray) -> bool:
    """Whether most of a column's words, leaving numbers aside, are states."""
    counts = Counter(cells[:: len(cells) // 5000 | 1].tolist())
    words = {text: count for text, count in counts.items() if any(map(str.isalpha, text))}
    states = sum(count for text, count in words.items() if text.strip().lower() in STATES)
    return 2 * states >= max(1, sum(words.values()))
