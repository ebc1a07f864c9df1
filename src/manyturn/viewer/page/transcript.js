// A conversation as the user saw it, with what each reply earned beside it.

import { blamedPair, chanceMeter } from "./blame.js";
import { h } from "./dom.js";
import { number, points, seconds, signed, sum } from "./format.js";
import { messageBlock, prose } from "./message.js";
import { badge, fold, tone } from "./widgets.js";

export function transcript(episode, id) {
  const said = episode.messages.slice(0, episode.said);
  // A reply that the model was made to continue has several turns, and the last one stands.
  const turnsAt = new Map();
  episode.turns.forEach((turn, at) => {
    turnsAt.set(turn.position, [
      ...(turnsAt.get(turn.position) ?? []),
      { ...turn, number: at + 1 },
    ]);
  });
  const judged = judgedPositions(turnsAt, said);
  const tools = new Map();
  const blocks = said.map((message, at) => {
    for (const call of message.calls ?? []) tools.set(call.id, call.name);
    const own = `${id}-${at}`;
    const turns = turnsAt.get(at);
    if (!turns) {
      const tool = message.answers && tools.get(message.answers);
      return messageBlock(message, own, { tags: tool && h("code", tool) });
    }
    const { number: count, advantage } = turns.at(-1);
    const blamed = turns.some((turn) => turn.number === episode.blame?.turn);
    const reply = messageBlock(message, own, {
      name: `Reply ${count}`,
      style: blamed ? "blamed" : tone(advantage),
      tags: [blamed && badge("bad.solid", "blamed"), turnTags(turns, episode)],
      below: [
        judgeCalls(turns, episode, own),
        judged.has(at) && marks(episode, judged.get(at), own),
      ],
    });
    return blamed ? blamedPair(reply, episode, own) : reply;
  });
  return h(
    "div.messages",
    blocks,
    !said.length && h("p.absent", "This episode holds no text."),
    marks(episode, 0, id),
  );
}

// Judges count the replies to the user, without the steps that call tools.
function judgedPositions(turnsAt, said) {
  const standing = [...turnsAt.keys()].filter((at) => at < said.length);
  const final = standing.filter((at) => !said[at].calls);
  return new Map((final.length ? final : standing.slice(-1)).map((at, index) => [at, index + 1]));
}

function turnTags(turns, episode) {
  const turn = turns.at(-1);
  const reward = sum(turns.map((each) => each.reward));
  const own = turn.calls.filter((call) => call.purpose === "policy" || call.purpose === "helper");
  const time = sum(own.map((call) => call.latency_s));
  const trained = episode.preview.advantage !== null;
  return [
    turn.truncated && badge("warn", "cut off", "The token cap cut this reply short"),
    turn.void && badge("warn", "void", "It held no action and no answer"),
    reward !== 0 && badge(tone(reward), `reward ${signed(reward)}`),
    turn.advantage === null
      ? trained && badge("", "not trained")
      : badge(
          `${tone(turn.advantage)}.solid`,
          `advantage ${signed(turn.advantage)}`,
          "The mean over its tokens",
        ),
    chanceMeter(episode, turn.number) ??
      h("span.cost", [usage(own), time >= 0.005 && seconds(time)].filter(Boolean).join(" · ")),
  ];
}

function usage(calls) {
  if (!calls.length || calls.some((call) => !call.usage)) return "";
  return `${number(sum(calls.map((call) => call.usage.completion_tokens)))} tokens`;
}

function judgeCalls(turns, { messages }, id) {
  const calls = turns.flatMap((turn) => turn.calls).filter((call) => call.purpose === "judge");
  return calls.map((call, at) => {
    const words = messages[call.reply].parts.map((part) => part.text ?? "").join("\n");
    return verdict(`${id}-judge-${at}`, call.model || "judge", null, [words]);
  });
}

// Turn 0 is the whole conversation.
function marks({ verdicts }, turn, id) {
  return verdicts.map(({ name, judge, problem, marks: all }, at) => {
    const own = `${id}-verdict-${at}`;
    if (problem && !turn) return verdict(own, name, badge("warn", "no verdict"), [problem], judge);
    return all
      .filter((mark) => mark.turn === turn)
      .map(({ score, said }) => verdict(own, name, badge("", points(score)), said, judge));
  });
}

function verdict(id, name, grade, said, judge) {
  const summary = [h("b", name), grade, h("span.gist", said.join(" ").slice(0, 200))];
  const body = () => [said.map((text) => prose(text)), judge && h("small", judge)];
  return h("div.verdict", fold(id, summary, body));
}
