"""The one judge of the product: a model that grades a conversation by a rubric.

    rubric = load_rubric("consistency")    # a built-in name, a file, or the rubric's own words
    model = load_judge("hf:NAME")          # any `Model` will do; this adds a server's probabilities
    result = await grade(model, rubric, messages, task)
    result.value, result.said, result.calls

`value` runs from 0 to 1, higher is better, and it is `None` if no verdict could be read. Where the
model gives probabilities it is the expected grade: for a checklist of one item, the chance of yes.
`Rubric(kind="checklist", items=(question,), per="turn")` makes such a rubric in code.

A rubric takes these from the task, under the same key of `meta`, or of an `answer` that is a
mapping. The last is the way for each turn of a script to have its own.

| Key | Is | Also found in | Shown if the rubric has |
|---|---|---|---|
| `reference` | a text | any other `answer` | `uses = ["reference"]`, as `quality` does |
| `passages` | texts, or mappings with `text` and `title` | | `uses = ["passages"]` |
| `checklist` | questions to which yes is good | an `answer` that is a list | no `items` |

The scorer `judge:model=[SPEC],rubric=NAME` grades the last reply, or with `per = "episode"` the
whole conversation. Its `Score.extracted` is a `bool` for each item of a checklist, and the value
is their mean; on a scale it is the rating, which the metric `rating` repeats. A run records the
calls of such a scorer wherever it is used, also inside another one.
"""

from manyturn.scorers.judging.grading import Grade, compare, grade
from manyturn.scorers.judging.rubric_files import load_rubric
from manyturn.scorers.judging.rubrics import Rubric
from manyturn.scorers.judging.scorer import Judge, judge, load_judge

__all__ = ["Grade", "Judge", "Rubric", "compare", "grade", "judge", "load_judge", "load_rubric"]
