"""Solvers of the games. Each reads only the conversation, as a model would."""

import heapq
import re
from itertools import count, permutations, product


def told(messages):
    return [message.text for message in messages if message.role == "user"]


def moves(messages):
    return [message.text for message in messages if message.role == "assistant"]


def bisect(messages):
    opening, *hints = told(messages)
    low, high = map(int, re.search(r"from (\d+) to (\d+)", opening).groups())
    for hint in hints:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if "Higher" in hint else (low, middle - 1)
    return f"It is between {low} and {high}, so I will try {(low + high) // 2}."


def question(messages):
    opening, *answers = told(messages)
    things = {name: rest.split(", ") for name, rest in re.findall(r"(?m)^(\w+): (.*)", opening)}
    for answer in answers:
        trait = answer.split()[-1].rstrip(".")
        things = {name: has for name, has in things.items() if (trait in has) == ("Yes" in answer)}
    if len(things) == 1:
        return f"It must be the {min(things)}."
    traits = sorted(trait for has in things.values() for trait in has)
    best = min(traits, key=lambda trait: abs(2 * traits.count(trait) - len(things)))
    return f"That leaves {', '.join(things)}. Is it {best}?"


def _number_rules():
    numbers = range(1, 100)
    simple = [frozenset(n for n in numbers if n % k == 0) for k in range(2, 10)]
    simple += [frozenset(n for n in numbers if str(k) in str(n)) for k in range(10)]
    simple += [
        frozenset(span) for k in range(10, 100, 10) for span in (range(1, k), range(k + 1, 100))
    ]
    pairs = list(permutations(simple, 2))
    both, either = {a & b for a, b in pairs}, {a | b for a, b in pairs}
    forms = {"one condition": set(simple), '"and".': both, '"or".': both | either}
    return {form: [fit for fit in fits if 8 <= len(fit) <= 91] for form, fits in forms.items()}


NUMBER_RULES = _number_rules()


def experiment(messages):
    said = told(messages)
    (left,) = (rules for form, rules in NUMBER_RULES.items() if form in said[0])
    for number, result in re.findall(r"(\d+) (fits|does not fit)", " ".join(said)):
        left = [fit for fit in left if (int(number) in fit) == (result == "fits")]
    if quiz := re.search(r"Which of these fit: (.*)\?", said[-1]):
        return ", ".join(number for number in quiz[1].split(", ") if int(number) in left[0])
    return str(min(range(1, 100), key=lambda n: abs(2 * sum(n in fit for fit in left) - len(left))))


DIRECTIONS = {"up": -1j, "down": 1j, "left": -1, "right": 1}
_routes = {}


def push(messages):
    opening = told(messages)[0]
    if opening not in _routes:
        _routes[opening] = shortest_route(opening)
    return f"All right, I go {_routes[opening][len(moves(messages))]}."


def shortest_route(picture):
    rows = [line.split() for line in picture.splitlines() if line.startswith("#")]

    def cells(signs):
        return frozenset(
            x + y * 1j for y, row in enumerate(rows) for x, sign in enumerate(row) if sign in signs
        )

    walls, goals, (player,) = cells("#"), cells("G*+"), cells("P+")
    pushes, reached = dict.fromkeys(goals, 0), list(goals)
    for cell in reached:  # The fewest pushes from each cell from which a goal can be reached.
        for step in DIRECTIONS.values():
            if cell + step not in pushes and not {cell + step, cell + 2 * step} & walls:
                pushes[cell + step] = pushes[cell] + 1
                reached.append(cell + step)
    order, seen, queue = count(), set(), [(0, 0, player, cells("B*"), ())]
    while True:
        _, _, player, boxes, route = heapq.heappop(queue)
        if boxes == goals:
            return route
        if (player, boxes) in seen:
            continue
        seen.add((player, boxes))
        for word, step in DIRECTIONS.items():
            to = player + step
            after = boxes - {to} | {to + step} if to in boxes else boxes
            if to not in walls and len(after) == len(boxes) and after <= pushes.keys():
                estimate = len(route) + sum(pushes[box] for box in after)
                heapq.heappush(queue, (estimate, next(order), to, after, (*route, word)))


def bargain(messages):
    """Offers its best plan that some weighting, among those the answers allow, would accept."""
    opening, *answers = told(messages)
    lines = re.findall(r"(?m)^\w+: (\w+ \d+(?:, \w+ \d+)*)$", opening)
    issues = [{name: int(n) for name, n in re.findall(r"(\w+) (\d+)", line)} for line in lines]
    ours = {name: points for issue in issues for name, points in issue.items()}
    ranks = {
        name: rank
        for issue in issues
        for rank, name in enumerate(sorted(issue, key=issue.get, reverse=True))
    }
    favourites = [min(issue, key=issue.get) for issue in issues]

    def share(plan, weights):
        points = sum(weight * ranks[name] for weight, name in zip(weights, plan, strict=True))
        return points / sum(weights) / (len(issues[0]) - 1)

    def counter(plan, weights):
        for issue in sorted(range(len(plan)), key=weights.__getitem__, reverse=True):
            if share(plan, weights) < 0.85:
                plan = [*plan[:issue], favourites[issue], *plan[issue + 1 :]]
        return f"I offer: {', '.join(plan)}."

    possible = list(permutations(sorted(issue.values())[1] for issue in issues))
    for move, answer in zip(moves(messages), answers, strict=True):
        plan = move.split(", ")
        possible = [w for w in possible if share(plan, w) < 0.6 and counter(plan, w) in answer]
    plans = [
        plan for plan in product(*issues) if any(share(plan, w) > 0.6 - 1e-9 for w in possible)
    ]
    return ", ".join(max(plans, key=lambda plan: sum(map(ours.get, plan))))


SOLVERS = {
    "guess-number": bisect,
    "twenty-questions": question,
    "hidden-rule": experiment,
    "sokoban": push,
    "negotiate": bargain,
}
