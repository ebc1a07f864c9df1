"""What a run reuses, and what it must never reuse."""

import itertools

import manyturn as mt
from support.fakes import FakeModel, forgets, remembers, sum_tasks, write_tasks
from support.servers import chat_server


def arms(run):
    return run.report().to_dict()["arms"]


def test_repeats_are_distinct_then_stored_then_fresh_at_another_temperature(tmp_path):
    numbers = itertools.count()
    with chat_server(lambda body: str(next(numbers))) as server:

        def replies(temperature):
            run = mt.evaluate(
                sum_tasks(1),
                f"openai:m@{server.url}",
                protocols=["full"],
                repeats=5,
                temperature=temperature,
                out=tmp_path / "r.db",
            )
            episodes = [e for e in run.episodes() if e.arm.settings["temperature"] == temperature]
            return [episode.messages[-1].text for episode in episodes]

        first = replies(1)
        assert sorted(first) == list("01234")
        assert (replies(1.0), len(server.requests)) == (first, 5)
        assert sorted(replies(0.5)) == list("56789")
        assert len({request["seed"] for request in server.requests[:5]}) == 5


def test_the_endpoint_and_the_model_are_part_of_a_call_but_the_time_limit_is_not(tmp_path):
    with chat_server(lambda body: "3") as one, chat_server(lambda body: "3") as two:
        for spec in (f"m@{one.url}", f"m@{one.url},timeout_s=9", f"n@{one.url}", f"m@{two.url}"):
            run = mt.evaluate(
                sum_tasks(1), f"openai:{spec}", protocols=["full"], out=tmp_path / "r.db"
            )
        assert (len(one.requests), len(two.requests), len(arms(run))) == (2, 1, 3)


def test_tasks_that_open_alike_never_share_a_sample(tmp_path):
    model = FakeModel(remembers)
    mt.evaluate(sum_tasks(4), model, protocols=["sharded"], out=tmp_path / "r.db")
    assert len({options.seed for messages, options in model.requests if len(messages) == 1}) == 4


def test_arms_share_exactly_their_common_calls_and_each_is_charged_for_them(tmp_path):
    with chat_server(lambda body: "3") as server:
        run = mt.evaluate(
            sum_tasks(5),
            f"openai:m@{server.url}",
            protocols=["sharded", "recap"],
            out=tmp_path / "r.db",
        )
        assert len(server.requests) == 5 * 4
    assert [arm["completion_tokens"] for arm in arms(run)] == [5 * 3, 5 * 4]


def test_more_tasks_repeats_and_arms_extend_a_run(tmp_path):
    model, out = FakeModel(remembers), tmp_path / "r.db"
    mt.evaluate(sum_tasks(4), model, protocols=["full"], limit=2, out=out)
    mt.evaluate(sum_tasks(4), model, protocols=["full"], repeats=2, out=out)
    run = mt.evaluate(sum_tasks(4), model, protocols=["sharded"], limit=3, out=out)
    assert [(arm["protocol"], arm["episodes"]) for arm in arms(run)] == [
        ("full", 8),
        ("sharded", 3),
    ]
    assert len(model.requests) == 8 + 3 * 3


def test_a_run_that_is_reused_for_other_tasks_says_that_it_reports_both(tmp_path, caplog):
    for tasks in ("recall:n=2", "recall:n=3"):
        mt.evaluate(tasks, FakeModel("No."), out=tmp_path / "r.db")
    assert "other tasks" not in caplog.text
    mt.evaluate("shopping:n=2", FakeModel("No."), out=tmp_path / "r.db")
    assert "already holds other tasks (3)" in caplog.text


def test_a_changed_answer_is_scored_anew_without_new_calls(tmp_path):
    model, tasks = FakeModel(remembers), sum_tasks(2)
    mt.evaluate(tasks, model, protocols=["full"], out=tmp_path / "r.db")
    tasks[0]["answer"] = "99"
    (arm,) = arms(mt.evaluate(tasks, model, protocols=["full"], out=tmp_path / "r.db"))
    assert (arm["episodes"], arm["score"], len(model.requests)) == (2, 0.5, 2)


def test_an_edited_row_with_no_id_replaces_the_old_one_and_undoing_the_edit_is_free(tmp_path):
    model, path = FakeModel(remembers), tmp_path / "t.csv"
    for number, score in [(2, 1), (7, 0.5), (2, 1)]:
        path.write_text(f"question,answer\nAdd 1 and {number}.,3\nAdd 4 and 4.,8\n", "utf-8")
        (arm,) = arms(mt.evaluate(path, model, protocols=["full"], out=tmp_path / "r.db"))
        assert (arm["tasks"], arm["score"]) == (2, score)
    assert len(model.requests) == 3


def test_an_edited_app_or_scorer_is_never_served_from_old_results(tmp_path):
    tasks = write_tasks(tmp_path / "t.jsonl", 1)

    def score(reply, check):
        (tmp_path / "app.py").write_text(f"def chat(messages): return '{reply}'", "utf-8")
        (tmp_path / "check.py").write_text(f"def ok(reply): return reply == '{check}'", "utf-8")
        model, scorer = f"py:{tmp_path}/app.py:chat", f"py:{tmp_path}/check.py:ok"
        run = mt.evaluate(tasks, model, scorer=scorer, out=tmp_path / "r.db")
        return [arm["score"] for arm in arms(run)]

    assert [score("a", "a"), score("b", "a"), score("b", "b")] == [[1, 1], [0, 0], [1, 1]]


def test_arms_of_a_models_older_version_are_not_contrasted_with_the_new(tmp_path):
    mt.evaluate(sum_tasks(2), FakeModel(forgets, identity="old"), out=tmp_path / "r.db")
    newer = FakeModel(remembers, identity="new")
    run = mt.evaluate(sum_tasks(2), newer, protocols=["full"], out=tmp_path / "r.db")
    assert [arm["protocol"] for arm in arms(run)] == ["full"]


def test_a_function_in_memory_is_called_again_as_nothing_shows_whether_it_changed(tmp_path):
    for answer, score in [("3", 1), ("4", 0)]:
        run = mt.evaluate(sum_tasks(1), lambda messages, a=answer: a, out=tmp_path / "r.db")
        assert [arm["score"] for arm in arms(run)] == [score, score]
