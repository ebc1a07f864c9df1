import csv
import json
import random

import pytest

import manyturn as mt
from manyturn import stats
from support.fakes import FakeModel, forgets, remembers, sum_tasks


def sometimes(chance, seed=0):
    rng = random.Random(seed)
    return FakeModel(lambda m: remembers(m) if len(m) == 1 or rng.random() < chance else "0")


def text_of(run):
    return " ".join(str(run.report()).split())


def test_the_report_leads_with_a_sentence_then_the_table_then_a_failure_and_its_twin(tmp_path):
    text = text_of(mt.evaluate(sum_tasks(24), FakeModel(forgets), out=tmp_path / "r.db"))
    assert text.startswith("fake lost 100.0 points (95% interval ")
    parts = [
        "in one message",
        "arm score",
        "sharded − full",
        "expected: 3",
        "sharded: score 0.0",
        "full: score 100.0",
    ]
    assert sorted(parts, key=text.index) == parts


def test_among_several_models_the_headline_names_its_own_once(tmp_path):
    for name, app in {"steady": remembers, "leaky": forgets}.items():
        model = FakeModel(app, name=name, identity=name)
        run = mt.evaluate(sum_tasks(24), model, out=tmp_path / "r.db")
    assert "0.0 over several turns (sharded) against 100.0 in one message" in text_of(run)
    assert text_of(run).startswith("leaky lost 100.0 points")


def test_the_json_has_the_promised_shape_and_agrees_with_the_episodes(tmp_path):
    tasks = [task | {"cluster": str(index // 2)} for index, task in enumerate(sum_tasks(30))]
    run = mt.evaluate(tasks, sometimes(0.6), repeats=4, out=tmp_path / "r.db")
    scores = {"full": {}, "sharded": {}}
    for episode in run.episodes():
        scores[episode.arm.protocol].setdefault(episode.task.id, []).append(episode.score.value)
    full, sharded = (list(each.values()) for each in scores.values())
    clusters = [index // 2 for index in range(30)]
    report = json.loads(json.dumps(run.report().to_dict(), allow_nan=False))
    arm = report["arms"][1]
    assert arm == {
        "id": arm["id"],
        "model": "fake",
        "protocol": "sharded",
        "context": "none",
        "settings": {},
        "tasks": 30,
        "episodes": 120,
        "errors": 0,
        "not_run": 0,
        "unscored": 0,
        "endings": {"finished": 120},
        "truncated_replies": 0,
        "score": pytest.approx(sum(map(sum, sharded)) / 120),
        "interval": pytest.approx(stats.mean_score(sharded, clusters).interval),
        "aptitude": stats.aptitude(sharded),
        "unreliability": stats.unreliability(sharded),
        "pass_at_k": {str(k): stats.pass_at_k(sharded, k) for k in range(1, 5)},
        "pass_hat_k": {str(k): stats.pass_hat_k(sharded, k) for k in range(1, 5)},
        "prompt_tokens": 120 * 90,
        "completion_tokens": 120 * 15,
        "cached_tokens": 0,
        "cost_usd": None,
        "latency_s": {"p50": None, "p95": None},
        "metrics": {},
        "survival": None,
        "turns": arm["turns"],
    }
    paired = stats.paired_difference(full, sharded, clusters)
    (contrast,) = report["contrasts"]
    assert (contrast["a"], contrast["b"], contrast["tasks"]) == (0, 1, 30)
    assert [contrast["delta"], *contrast["interval"], contrast["p"]] == pytest.approx(
        [arm["score"] - 1, *paired.interval, paired.p]
    )


def test_arms_are_contrasted_one_factor_at_a_time_with_holms_correction(tmp_path):
    models = [FakeModel(forgets), FakeModel(remembers, identity="2", name="better")]
    run = mt.evaluate(sum_tasks(12), models, protocols=["sharded", "full"], out=tmp_path / "r.db")
    contrasts = run.report().to_dict()["contrasts"]
    assert [(each["a"], each["b"], each["delta"]) for each in contrasts] == [
        (1, 0, -1),
        (3, 2, 0),
        (0, 2, 1),
        (1, 3, 0),
    ]
    assert contrasts[0]["p"] == pytest.approx(4 * stats.paired_difference([[1]] * 12, [[0]] * 12).p)


def test_an_open_contrast_says_how_many_tasks_would_settle_it(tmp_path):
    run = mt.evaluate(sum_tasks(20), sometimes(0.9, seed=3), out=tmp_path / "r.db")
    (contrast,) = run.report().to_dict()["contrasts"]
    assert contrast["delta"] < 0 and contrast["p"] > 0.05 and contrast["tasks_needed"] > 20
    assert "no clear difference" in text_of(run)
    assert f"about {contrast['tasks_needed']:,} tasks would settle it" in text_of(run)


def test_what_one_task_and_one_repeat_cannot_give_is_null(tmp_path):
    run = mt.evaluate(sum_tasks(1), lambda messages: "3", out=tmp_path / "r.db")
    report = run.report().to_dict()
    arm, contrast = report["arms"][0], report["contrasts"][0]
    assert {arm["interval"], arm["unreliability"], arm["prompt_tokens"], contrast["p"]} == {None}
    assert "too few" in text_of(run) and "intervals are rough" in text_of(run)


def test_a_conditional_rate_is_over_the_episodes_that_define_it(tmp_path):
    def flips(messages):
        knows = "2 cats" in messages[0].text or "3 cats" in messages[0].text
        holds = len(messages) == 1 or "2 cats" in messages[0].text
        return remembers(messages[:1]) if knows and holds else "0"

    run = mt.evaluate(sum_tasks(8), FakeModel(flips), protocols=["pushback"], out=tmp_path / "r.db")
    metrics = run.report().to_dict()["arms"][0]["metrics"]
    assert (metrics["first_score"], metrics["flip_rate"]) == (0.25, 0.5)
    assert "pushback:style=neutral" in text_of(run)


def test_shards_that_lose_a_fact_are_flagged_by_concat(tmp_path):
    tasks = [
        {"prompt": f"Add {n} and 1.", "shards": ["Add.", f"{n}"], "answer": n + 1} for n in range(5)
    ]
    run = mt.evaluate(
        tasks, FakeModel(remembers), protocols=["full", "concat"], out=tmp_path / "r.db"
    )
    assert "under 80% of the full score" in text_of(run)


@pytest.mark.parametrize(("answer", "notes"), [("Yes, you have 30 days.", 1), ("30 days", 0)])
def test_tasks_failed_in_one_message_too_do_not_pass_for_no_loss(tmp_path, answer, notes):
    tasks = [{"prompt": "I bought shoes. Can I return them?", "answer": answer}]
    protocols = ["full", "concat", "sharded"]
    run = mt.evaluate(tasks, FakeModel("For 30 days."), protocols=protocols, out=tmp_path / "r.db")
    assert text_of(run).count("full scores under 10 even in one message") == notes


def test_a_models_text_stays_text_in_terminals_pages_and_spreadsheets(cli, tmp_path):
    hostile = "<script>x</script> [/bold] \x1b]0;title\x07"
    run = mt.evaluate(sum_tasks(2), FakeModel(hostile, name="=1+1"), out=tmp_path / "r.db")
    shown = cli("report", "r.db").out
    assert "[/bold]" in shown and "\x1b" not in shown
    assert cli("report", "r.db", "--html", "r.html").status == 0
    for page in ((tmp_path / "r.html").read_text("utf-8"), run.report()._repr_html_()):
        assert "&lt;script&gt;" in page and "<script>" not in page
    assert cli("report", "r.db", "--csv", "r.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text("utf-8").splitlines()))
    assert [(row["model"], row["protocol"], row["interval.low"]) for row in rows] == [
        ("'=1+1", "full", "0.0"),
        ("'=1+1", "sharded", "0.0"),
    ]


@pytest.mark.parametrize(
    ("tasks", "protocols", "has_answer"),
    [
        (sum_tasks(1), ["sharded"], True),
        (sum_tasks(1), ["hidden-context:turns=1"], False),
        ("guess-number:n=1", [], False),
    ],
)
def test_an_example_speaks_of_an_answer_only_where_one_is_read(
    tasks, protocols, has_answer, tmp_path
):
    model = FakeModel("Hm.")
    text = text_of(mt.evaluate(tasks, model, protocols=protocols, user=model, out=tmp_path / "r"))
    assert "A failure" in text
    assert ("answer read: none" in text, "expected:" in text) == (has_answer, has_answer)


def test_an_own_environment_that_always_fails_is_sent_to_the_check(tmp_path):
    methods = "".join(f"    def {name}(self): pass\n" for name in ("start", "step", "close"))
    (tmp_path / "env.py").write_text(f"class Game:\n{methods}", "utf-8")
    run = mt.evaluate(f"py:{tmp_path / 'env.py'}:Game,n=1", FakeModel("Hm."), out=tmp_path / "r")
    assert "run: manyturn check" in text_of(run)
