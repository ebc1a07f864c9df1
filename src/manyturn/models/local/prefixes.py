"""The prefix cache: which page holds the keys and values of which tokens."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

PAGE_TOKENS = 32

_IDS = attrgetter("ids")


@dataclass(eq=False, slots=True)
class Page:
    """A node in the tree of prefixes. Only full pages are shared, or have children."""

    number: int
    ids: list[int] = field(default_factory=list)
    """Empty while it is outside the tree."""
    users: int = 0
    siblings: list["Page"] = field(default_factory=list)
    children: list["Page"] = field(default_factory=list)  # Sorted by their ids.


class PrefixCache:
    """Hands out pages. Those that no reply holds keep their prefixes until they are needed."""

    def __init__(self, max_pages: int, copy: Callable[[int, int], None]) -> None:
        self._max_pages, self._copy = max_pages, copy
        self._roots: list[Page] = []
        self._made = 0
        self._free: list[int] = []
        # Least recently used first. A page is always behind its children, so the first is a leaf.
        self._idle: OrderedDict[Page, None] = OrderedDict()

    @property
    def room(self) -> int:
        """How many more pages replies may hold."""
        return self._max_pages - self._made + len(self._free) + len(self._idle)

    def match(self, ids: list[int]) -> int:
        """How many of the leading ids it has."""
        return sum(size for _, size in self._walk(ids))

    def in_use(self, ids: list[int]) -> int:
        """How many of their pages a reply holds already, so that sharing them takes no room."""
        return sum(size == PAGE_TOKENS and page.users > 0 for page, size in self._walk(ids))

    def load(self, ids: list[int], pages: list[Page]) -> int:
        """Add to `pages` those with the leading ids, and say how many ids that covers."""
        path = self._walk(ids)
        for page, size in path:
            if size == PAGE_TOKENS or (size == len(page.ids) and not page.users):
                pages.append(self._hold(page))
            else:
                self.extend(pages, len(pages) * PAGE_TOKENS + size)
                self._copy(page.number, pages[-1].number)
        return sum(size for _, size in path)

    def extend(self, pages: list[Page], tokens: int) -> None:
        """Add blank pages until there is room for so many tokens."""
        while len(pages) < pages_for(tokens):
            self._shrink(self._max_pages - 1)
            if not self._free:
                self._free.append(self._made)
                self._made += 1
            pages.append(Page(self._free.pop(), users=1))

    def store(self, ids: list[int], pages: list[Page]) -> None:
        """Note that `pages` have these ids. One that another has already is swapped for that."""
        for at, page in enumerate(pages[: pages_for(len(ids))]):
            own = ids[at * PAGE_TOKENS : (at + 1) * PAGE_TOKENS]
            if page.ids == own:
                continue
            self._unlink(page)
            siblings = pages[at - 1].children if at else self._roots
            twin, size = _nearest(siblings, own)
            if size < len(own):
                page.ids, page.siblings = own, siblings
                insort(siblings, page, key=_IDS)
            elif twin and size == PAGE_TOKENS:
                pages[at] = self._hold(twin)
                self._free.append(page.number)

    def release(self, pages: list[Page]) -> None:
        """Give the pages back."""
        for page in reversed(pages):
            page.users -= 1
            if not page.ids:
                self._free.append(page.number)
            elif not page.users:
                self._idle[page] = None
        self._shrink(self._max_pages)

    def _walk(self, ids: list[int]) -> list[tuple[Page, int]]:
        """The pages along `ids`, each with the number of ids that it matches."""
        path, siblings = [], self._roots
        for start in range(0, len(ids), PAGE_TOKENS):
            page, size = _nearest(siblings, ids[start : start + PAGE_TOKENS])
            if page and size:
                path.append((page, size))
            if not page or size < PAGE_TOKENS:
                break
            siblings = page.children
        return path

    def _hold(self, page: Page) -> Page:
        page.users += 1
        self._idle.pop(page, None)
        return page

    def _shrink(self, max_pages: int) -> None:
        while self._idle and self._made - len(self._free) > max_pages:
            leaf, _ = self._idle.popitem(last=False)
            self._unlink(leaf)
            self._free.append(leaf.number)

    def _unlink(self, page: Page) -> None:
        if page.ids:
            page.siblings.remove(page)
            page.ids = []


def _nearest(siblings: list[Page], ids: list[int]) -> tuple[Page | None, int]:
    """The page that starts most like `ids`, which in sorted order is a neighbour of theirs."""
    at = bisect_left(siblings, ids, key=_IDS)
    sizes = [(page, shared_length(page.ids, ids)) for page in siblings[max(0, at - 1) : at + 1]]
    return max(sizes, key=lambda each: each[1], default=(None, 0))


def pages_for(tokens: int) -> int:
    """The pages that so many tokens fill."""
    return -(-tokens // PAGE_TOKENS)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
