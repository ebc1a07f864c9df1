from support.tool_play import call, calling, results, use


class Till:
    def __init__(self):
        self.paid = 0

    async def pay(self) -> str:
        """Pay."""
        self.paid += 1
        return "Paid."

    async def look(self) -> int:
        return self.paid


def retrying(messages):
    paid = messages[-1].text.startswith("Paid.")
    return "done" if paid else calling(call("pay"))


async def failures(seed, *others):
    tools = [Till, "faults:fail=0.3+limits:calls=1000"]
    episode = await use(tools, calling(*others, *[call("pay")] * 400), seed=seed)
    failed = [text.startswith("Error") for text in results(episode)[len(others) :]]
    assert episode.state == {"paid": failed.count(False)}
    return failed


async def test_calls_fail_at_the_rate_by_seed_whatever_else_is_called():
    failed = await failures(1)
    assert 90 < sum(failed) < 150
    assert failed == await failures(1, call("look"))
    assert failed != await failures(2)


async def test_the_figures_tell_an_agent_that_retries_from_one_that_gives_up():
    tools, struck = [Till, "faults:fail=0.5"], 0
    for seed in range(8):
        quits = (await use(tools, call("pay"), "Sorry.", seed=seed)).score.metrics
        retries = (await use(tools, *[retrying] * 20, seed=seed)).score.metrics
        if quits["faults"]:
            struck += 1
            assert (quits["recovery_rate"], quits["score_after_fault"]) == (0, 0)
            assert (retries["recovery_rate"], retries["score_after_fault"]) == (1, 1)
        else:
            assert not {"recovery_rate", "score_after_fault"} & retries.keys()
    assert 0 < struck < 8


async def test_a_slow_call_says_so_and_one_past_the_limit_still_takes_effect():
    slow = await use([Till, "faults:slow=1,delay_s=40"], call("pay"))
    assert results(slow) == ["Paid.\n[This call took 40 s.]"]
    late = await use([Till, "faults:slow=1,delay_s=90"], call("pay"))
    assert results(late)[0].startswith("Error: No result came within 60 s.")
    assert (late.state, late.score.metrics["tool_delay_s"]) == ({"paid": 1}, 60)


async def test_a_price_is_stated_rises_once_and_spares_other_tools():
    episode = await use([Till, "faults:costly=1,only=pay"], *[call("pay")] * 3, call("look"))
    offered = [tool["function"] for tool in episode.turns[0].calls[0].request["tools"]]
    assert [tool["description"] for tool in offered] == ["", "Pay. A call costs 1 credit."]
    rise = "Paid.\n[From now on, a call to pay costs 10 credits.]"
    assert results(episode) == [rise, "Paid.", "Paid.", "3"]
    assert episode.score.metrics["tool_cost"] == 21
