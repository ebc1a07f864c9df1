// What the model really saw: each request as it was sent, after any rewriting of the history.

import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { code, messageBlock } from "./message.js";
import { badge, fold } from "./widgets.js";

const PURPOSES = {
  policy: "The model",
  helper: "The strategy's own call",
  user: "The simulated user",
  judge: "A judge",
};
const UNFOLDED = 8;

export function seen(episode, id) {
  const { turns, opening } = episode;
  if (!opening.length && turns.every((turn) => !turn.calls.length)) {
    return h(
      "div.messages",
      h("p.absent", "This episode records no requests, only its transcript."),
    );
  }
  const requests = (calls, own, position) => () =>
    calls.length
      ? calls.map((call, at) => request(call, episode, `${own}-${at}`, position))
      : h("p.absent", "No request is recorded.");
  const folds = turns.map((turn, at) => {
    const own = `${id}-seen-${at}`;
    const summary = [h("b", `Reply ${at + 1}`), likeness(turn, episode)];
    return fold(own, summary, requests(turn.calls, own, turn.position), at === turns.length - 1);
  });
  const first =
    opening.length > 0 &&
    fold(`${id}-opening`, h("b", "Before the first reply"), requests(opening, `${id}-opening`, 0));
  return h("div.requests", first, folds);
}

// The messages of the transcript that a request lacks. An app's own tool trace comes after it.
function lacking({ prefix, rest }, { messages, said }, position) {
  const later = messages.slice(prefix, Math.min(position, said));
  const trace = !rest.length && later.every((message) => message.role === "tool" || message.calls);
  return trace ? 0 : Math.max(0, later.length - rest.filter((at) => at < said).length);
}

function likeness({ calls, position }, episode) {
  const call = calls.findLast(({ purpose }) => purpose === "policy");
  if (!call) return null;
  const same = !call.rest.length && !lacking(call, episode, position);
  const size = [
    counted(call.prefix + call.rest.length, "message"),
    call.usage && counted(call.usage.prompt_tokens, "token"),
  ];
  return [
    same ? badge("", "as in the transcript") : badge("accent", "rewritten"),
    calls.length > 1 && badge("", counted(calls.length, "call")),
    h("span.cost", size.filter(Boolean).join(" · ")),
  ];
}

function request(call, episode, id, position) {
  const { messages, said, tools } = episode;
  const own = call.purpose === "policy";
  const block = (index, at) => {
    const added = own && index >= said;
    const look = added ? { style: "added", tags: badge("accent", "not in the transcript") } : {};
    return messageBlock(messages[index], `${id}-${at}`, look);
  };
  const shared = () => Array.from({ length: call.prefix }, (_, at) => block(at, at));
  const missing = own ? lacking(call, episode, position) : 0;
  const settings = Object.entries(call.settings).map(([name, value]) => `${name} ${value}`);
  return h(
    "section.messages.request",
    h(
      "h3",
      PURPOSES[call.purpose],
      h("small", [call.model, ...settings].filter(Boolean).join(" · ")),
    ),
    call.tools &&
      fold(`${id}-tools`, `${counted(call.tools.count, "tool")} on offer`, () =>
        code(tools[call.tools.at]),
      ),
    call.prefix > UNFOLDED
      ? fold(`${id}-shared`, `The first ${count(call.prefix)} messages of the transcript`, () =>
          h("div.messages", shared()),
        )
      : shared(),
    missing > 0 &&
      h("p.gap", `${counted(missing, "message")} of the transcript left out or rewritten`),
    call.rest.map((index, at) => block(index, call.prefix + at)),
    messageBlock(messages[call.reply], `${id}-reply`, {
      name: "It answered",
      tags: call.finish === "length" && badge("warn", "cut off"),
    }),
  );
}
