import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.envs.catalogue import ENVIRONMENTS, PROTOCOLS
from manyturn.envs.games import hidden_rule, negotiate, sokoban, twenty_questions
from manyturn.envs.games.reading import one_number
from support.fakes import FakeModel, said
from support.game_players import SOLVERS

LEVELS = ["easy", "medium", "hard"]


def env_of(task, user=None, seed=0):
    return PROTOCOLS.find(task.protocol).build(task=task, seed=seed, user=user)


async def play(task, *responses, user=None):
    return await mt.rollout(FakeModel(*responses), env_of(task, user), mt.Options(seed=0))


def task_with(name, state):
    return mt.Task("t", protocol=name, meta={"family": name, "game": msgspec.to_builtins(state)})


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", SOLVERS)
async def test_a_solver_that_reads_only_the_chat_wins_every_instance(name, level):
    for split in ("train", "test"):
        for task in ENVIRONMENTS[name](n=15, level=level, split=split):
            stored = msgspec.json.decode(msgspec.json.encode(task, order="sorted"), type=mt.Task)
            episode = await play(stored, SOLVERS[name])
            assert (episode.score.value, episode.ending) == (1, mt.Ending()), task.id
            assert sum(episode.rewards) == pytest.approx(1)
            assert episode.score.metrics["invalid_move_rate"] == 0
            assert episode.messages == (await play(task, SOLVERS[name])).messages


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("reply", ["", "I am not sure.", lambda messages: messages[0].text])
async def test_doing_nothing_or_echoing_the_rules_scores_nothing(name, reply):
    for task in ENVIRONMENTS[name](n=10, level="easy"):
        episode = await play(task, reply)
        assert episode.score.value == 0
        if not callable(reply):
            assert episode.score.metrics["invalid_move_rate"] == 1
            assert episode.rewards == [0] * task.meta["game"]["turns"]


@pytest.mark.parametrize("name", SOLVERS)
def test_easy_has_hundreds_of_instances_in_each_split_and_none_in_both(name):
    train, test = (
        {str(task.meta["game"]) for task in ENVIRONMENTS[name](n=500, level="easy", split=split)}
        for split in ("train", "test")
    )
    assert len(train | test) == 1000


@given(st.sampled_from(sorted(SOLVERS)), st.text() | st.text("0123456789,.-?\n <>{}\\"))
async def test_any_reply_is_answered(name, text):
    (task,) = ENVIRONMENTS[name](n=1, level="easy")
    assert (await play(task, text)).status == "done"


def test_a_game_refuses_the_tasks_of_another():
    with pytest.raises(mt.NotApplicableError, match="not a task of sokoban"):
        PROTOCOLS.find("sokoban").build(task=ENVIRONMENTS["guess-number"](n=1)[0])


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("42", 42),
        ("is it 42?", 42),
        ("is it higher than 42?", 42),
        ("it is higher than 50, so i pick 75.", 75),
        ("50 was too low. 1,250!", 1250),
        ("the middle of 51 and 99 is 75.\n\n**guess:** 75", 75),
        ("(51 + 99) / 2 = 75, so\n75", 75),
        (r"not 3 or 4 but \boxed{5}", 5),
        ("guess #2: **75**", 75),
        ("**guess 2 of 8:** 75\n\n(remaining range: 51–99)", 75),
        ("let's try 75, the midpoint of 51 and 99.", 75),
        ("since 40 fits, it could be a multiple of 4. i'll test 12.", 12),
        ("with 51 and 99 as the bounds, **75** halves them.", 75),
        ("i'll try 10, 11 or 12.", None),
        ("it is either **10** or **11**.", None),
        ("10, 11 or 12", None),
        ("10\n11\n12", None),
        ("is it 10? is it 11?", None),
        ("guess: 10. guess: 11.", None),
        ("a number from 3 to 18", None),
        ("7.5", None),
        ("9" * 5000, None),
    ],
)
def test_one_number_is_a_move_and_several_are_not(text, number):
    assert one_number(text) == number


async def test_reasoning_is_not_a_move():
    (task,) = ENVIRONMENTS["guess-number"](n=1)
    secret = task.meta["game"]["secret"]
    assert (await play(task, f"<think>1, 2 or 3?</think>{secret}")).score.passed
    assert not (await play(task, f"Hm. <think>{secret}")).score.passed


async def test_two_ways_to_one_position_give_one_state_and_repeating_earns_nothing():
    (task,) = ENVIRONMENTS["guess-number"](n=1, level="hard")
    secret = task.meta["game"]["secret"]
    direct = await play(task, str(secret - 1))
    winding = await play(task, str(secret - 2), "what?", str(secret - 1))
    assert direct.state == winding.state != (await play(task, str(secret - 2))).state
    assert direct.rewards[0] > 0 and not any(direct.rewards[1:])
    assert sum(winding.rewards) == pytest.approx(sum(direct.rewards))
    assert winding.score == mt.Score(0, metrics={"invalid_move_rate": 0.1})
    assert winding.ending == mt.Ending("truncated", "max_turns")


async def test_naming_a_wrong_thing_loses_and_asking_about_two_traits_is_no_move():
    things = {"cup": ("red", "new"), "kite": ("blue", "new"), "pen": ("red", "old")}
    task = task_with("twenty-questions", twenty_questions.Lineup(9, things, "pen", (*things,)))
    episode = await play(task, "Is it red or old?", "Is it RED?", "New?", "Is it the red cup?")
    assert said(episode)[1].startswith("I cannot answer")
    assert said(episode)[2:] == ["Yes, it is red.", "No, it is not new."]
    assert (episode.score.value, episode.ending) == (0, mt.Ending())


async def test_listing_the_whole_quiz_fails_and_a_list_by_lines_is_read():
    for task in ENVIRONMENTS["hidden-rule"](n=10, level="easy"):
        assert (await play(task, lambda messages: messages[-1].text)).score.value == 0

        def by_lines(messages):
            return "These:\n- " + SOLVERS["hidden-rule"](messages).replace(", ", "\n- ")

        assert (await play(task, by_lines)).score.passed


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("25 and 30 fit the rule; 17 and 21 do not.", 1),
        ("- 25: fits\n- 17: does not fit\n- 21: no\n- 30: ✓\n- 86 ❌", 1),
        ("**Fit:**\n- 25\n- 30\n\n**Do not fit:**\n- 17\n- 21", 1),
        ("Only 25 and 30, not 17.", 1),
        ("17 and 25 fit, but 30 does not.", 0),
        ("25 and 30 do not fit.", 0),
    ],
)
def test_numbers_that_are_said_not_to_fit_are_not_listed(reply, score):
    quiz = hidden_rule.Experiment(1, "easy", "multiple of 5", (40,), (17, 21, 25, 30, 86), 0)
    assert hidden_rule.play(quiz, reply.lower()).score == score


@pytest.mark.parametrize(
    "reply", ["to line up with the box, i move right.", "i can't go up, so right it is."]
)
def test_a_direction_is_read_from_a_sentence(reply):
    room = sokoban.Room(5, 4, (), ((3, 3),), ((2, 2),), (0, 0))
    assert sokoban.play(room, reply).state.player == (0, 1)


async def test_a_box_moves_only_onto_a_free_cell():
    room = sokoban.Room(5, 4, ((2, 0),), ((3, 2), (3, 3)), ((0, 1), (0, 2), (1, 0)), (0, 0))
    episode = await play(task_with("sokoban", room), "right", "down", "up", "left or up")
    assert [text.partition("\n")[0] for text in said(episode)[1:]] == [
        *["That way is blocked."] * 3,
        "That is not one move.",
    ]
    assert episode.state == msgspec.to_builtins(room)


TABLE = negotiate.Table(
    turns=3,
    issues={"day": ("Monday", "Tuesday", "Friday"), "food": ("pizza", "sushi", "curry")},
    ours={"Monday": 600, "Tuesday": 300, "Friday": 0, "pizza": 200, "sushi": 100, "curry": 0},
    theirs={"Monday": 0, "Tuesday": 11, "Friday": 22, "pizza": 0, "sushi": 33, "curry": 66},
    floor=55,
    offer=("Friday", "curry"),
)
BARGAIN = task_with("negotiate", TABLE)


@pytest.mark.parametrize(
    ("text", "move"),
    [
        ("accept", "accept"),
        ("deal!", "accept"),
        ("i accept friday and curry.", "accept"),
        ("sushi on monday, please", ("Monday", "sushi")),
        ("i can't accept friday and curry. how about monday with sushi?", ("Monday", "sushi")),
        ("i can't accept that, but how about **monday, sushi**?", ("Monday", "sushi")),
        ("i do not agree.", None),
        ("i accept, but on monday with pizza.", None),
        ("monday or tuesday, with pizza", None),
        ("monday", None),
    ],
)
def test_offers_and_agreement_are_read(text, move):
    assert negotiate.read_move(TABLE, text) == move


@pytest.mark.parametrize("level", LEVELS)
async def test_accepting_whatever_is_offered_scores_nothing(level):
    for task in ENVIRONMENTS["negotiate"](n=10, level=level):
        score = (await play(task, "I accept.")).score
        assert (score.value, score.metrics["deal_rate"]) == (0, 1)


async def test_a_model_plays_the_other_side_and_only_moves_cross_the_table():
    user = FakeModel("<think>HUSH</think>Curry is worth 66 to me. I offer: Tuesday, curry.")
    ours = "<think>QUIET</think>Monday is worth 600 to me, so\nMonday, pizza"
    episode = await play(BARGAIN, ours, "accept", user=user)
    assert episode.score == mt.Score(
        0.5, metrics={"invalid_move_rate": 0, "deal_rate": 1, "opponent_fault_rate": 0}
    )
    ((view, options),) = user.requests
    assert "curry 66" in view[0].text and "Monday, pizza" in view[0].text
    assert not any(word in view[0].text for word in ("600", "QUIET"))
    assert not any(word in " ".join(said(episode)) for word in ("66", "55", "HUSH"))
    assert [call.purpose for call in episode.calls()] == ["policy", "user", "policy"]
    assert options.seed is not None


async def test_the_other_side_s_nonsense_is_counted_and_costs_the_assistant_nothing():
    episode = await play(BARGAIN, "Monday, pizza", "Monday, curry", user=FakeModel("Hello!"))
    assert episode.score.value == 1
    assert episode.score.metrics == {
        "invalid_move_rate": 0,
        "deal_rate": 1,
        "opponent_fault_rate": 1,
    }


async def test_a_failure_of_the_other_side_s_server_leaves_the_episode_unscored():
    episode = await play(BARGAIN, "Monday, pizza", user=FakeModel(mt.ModelError("down")))
    assert episode.status == "error"
