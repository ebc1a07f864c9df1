"""Tools that fail, slow down or rise in price, by seed, to test how an agent recovers."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.hashing import derive_seed, digest
from manyturn.core.messages import Json
from manyturn.envs.tools.limits import Limits
from manyturn.envs.tools.station import Result
from manyturn.envs.tools.toolbox import Tool

Chance: TypeAlias = Annotated[float, Meta(ge=0, le=1)]

_UNAVAILABLE = "The service is unavailable for the moment. Nothing was done."


@dataclass(frozen=True, slots=True, kw_only=True)
class Faults:
    """Makes a share of calls fail, take delay_s seconds, or raise the tool's price from 1."""

    fail: Chance = 0.0
    slow: Chance = 0.0
    delay_s: Annotated[float, Meta(gt=0, le=86_400)] = 30
    costly: Chance = 0.0
    price: Annotated[int, Meta(ge=2, le=1_000_000)] = 10
    only: tuple[str, ...] = ()


class Injector:
    """The faults of one episode. Delays are told to the model, and nobody waits for them."""

    def __init__(self, faults: Faults, limits: Limits, seed: int) -> None:
        self._faults, self._limits, self._seed = faults, limits, seed
        self._calls: Counter[str] = Counter()
        self._dear: set[str] = set()
        self._struck = self._cost = 0
        self._delay_s = 0.0
        self._recovered: dict[str, bool] = {}
        """For each call that a fault made fail, whether it has since succeeded."""

    def offer(self, tool: Tool) -> Tool:
        """The tool as the model sees it."""
        if not (self._faults.costly and self._applies(tool)):
            return tool
        return replace(tool, description=f"{tool.description} A call costs 1 credit.".strip())

    async def run(
        self, tool: Tool, arguments: dict[str, Json], call: Callable[[], Awaitable[Result]]
    ) -> Result:
        """Make the call, with whatever faults the seed has in store for it."""
        if not self._applies(tool):
            return await call()
        faults, name, key = self._faults, tool.name, digest(tool.name, arguments)
        # By a tool's own count, so that arms which call in another order meet the same faults.
        self._calls[name] += 1
        fails, slow, rises = (
            derive_seed(self._seed, kind, name, self._calls[name]) / 2**63 < chance
            for kind, chance in enumerate((faults.fail, faults.slow, faults.costly))
        )
        slow, rises = slow and not fails, rises and name not in self._dear
        late = slow and faults.delay_s > self._limits.timeout_s
        self._struck += fails + slow + rises
        self._cost += faults.price if name in self._dear else 1
        self._delay_s += min(faults.delay_s, self._limits.timeout_s) * slow
        self._dear |= {name} if rises else set()
        is_retry = key in self._recovered
        if fails or late:
            self._recovered.setdefault(key, False)
        result = Result(_UNAVAILABLE, failed=True) if fails else await call()
        if late:
            result = Result(self._limits.timed_out(), failed=True)
        if is_retry and not result.failed:
            self._recovered[key] = True
        notes = [f"[This call took {faults.delay_s:g} s.]"] * (slow and not late)
        notes += [f"[From now on, a call to {name} costs {faults.price} credits.]"] * rises
        return result._replace(text="\n".join([result.text, *notes]))

    def metrics(self, score: float) -> dict[str, float | None]:
        """`None` marks a figure that is undefined for this episode."""
        recovered = self._recovered.values()
        return {
            "faults": self._struck,
            "recovery_rate": sum(recovered) / len(recovered) if recovered else None,
            "score_after_fault": score if self._struck else None,
            "tool_delay_s": self._delay_s if self._faults.slow else None,
            "tool_cost": self._cost if self._faults.costly else None,
        }

    def _applies(self, tool: Tool) -> bool:
        return not tool.for_user and (not self._faults.only or tool.name in self._faults.only)
