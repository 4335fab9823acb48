// The chosen object: the stored views behind its answer, and the ways to put that right.

import { lookUp } from "./changes.js";
import { ask, latest, run } from "./control.js";
import { askName, complain, confirm, toast } from "./dialogs.js";
import { $, button, capital, counted, crop, make, quoted, write } from "./dom.js";
import { linkTo } from "./gallery.js";
import { figure } from "./object.js";
import { startScan } from "./scan.js";

const panel = $("#why");
const gone = make("p.gone");
let shownKey;

export const kindOf = ({ label, pending }) =>
  pending ? "pending" : label === null ? "unknown" : "known";
export const titleOf = ({ label, pending }) => (pending ? "Looking…" : (label ?? "Unknown"));

function reason({ label, score, pending, vouched, threshold, candidates }) {
  const [own, needed] = [score, threshold].map((value) => value.toFixed(2));
  if (pending) return "The robot has not judged it yet.";
  if (vouched) return `It was taught or scanned as this. By looks alone it scores ${own}.`;
  if (label !== null && score < threshold) return `It scores ${own}, and keeps its earlier label.`;
  if (label !== null) return `It scores ${own}, where a label needs ${needed}.`;
  if (!candidates.length) return "The memory holds nothing to compare it with.";
  return `The best score is ${own}, where a label needs ${needed}.`;
}

function tell(command, why) {
  return async (name) => {
    const taught = await run(command, { track: why.track, name });
    toast(`Learned this view of ${quoted(taught.name)}`);
  };
}

function nameButtons(why) {
  const { label, provisional } = why;
  const teach = tell("teach", why);
  const name = () =>
    askName({
      title: "What is this?",
      text: provisional
        ? `${quoted(label)} takes this name.`
        : "The robot stores this view under the name. A scan then adds the other sides.",
      verb: "Save",
      own: label,
      async act(name) {
        if (!provisional || name === label || !(await lookUp(name))) return teach(name);
        const title = `Merge ${quoted(label)} into ${quoted(name)}?`;
        const text = "They cannot be parted again.";
        return confirm({ title, text, verb: "Merge", act: () => teach(name) });
      },
    });
  const correct = () =>
    askName({
      title: `Not ${quoted(label)}? What is it?`,
      text: correction(why),
      verb: "Correct",
      own: label,
      act: tell("correct", why),
    });
  return [
    (label === null || provisional) && button("Name it", name, "primary"),
    label !== null && button("Wrong label", correct),
  ];
}

const correction = ({ label }) =>
  `This view is stored under the right name. ${quoted(label)} loses what this sighting gave it.`;

function candidate(why, { label, score, compared, pictures }) {
  const choose = () =>
    why.label === null
      ? tell("teach", why)(label).catch(complain)
      : confirm({
          title: `Is it ${quoted(label)}?`,
          text: correction(why),
          verb: "Correct",
          act: () => tell("correct", why)(label),
        });
  const note = pictures.length
    ? `Most similar of ${counted(compared, why.has_pictures ? "view" : "point cloud")} compared`
    : why.has_pictures && "It was close in an earlier picture, but not in this one.";
  return make(
    "li.candidate",
    {},
    make(
      "div.row.tight",
      {},
      make("a.name", { href: linkTo(label), dir: "auto" }, label),
      make("span.quiet.grow", {}, score.toFixed(2)),
      label !== why.label && button("It is this", choose, "small"),
    ),
    make("div.nearest", {}, pictures.map((each) => figure(each, each.similarity.toFixed(2)))),
    note && make("p.quiet.fine", {}, note),
  );
}

const show = latest((why, error) => {
  if (error) shownKey = undefined; // so that the next frame tries again
  if (error) return panel.replaceChildren(make("p.error", {}, capital(error.message)));
  if (!why) {
    const words = "Choose an object to see why it has its label, and to name or correct it.";
    return panel.replaceChildren(make("p.empty", {}, words));
  }
  const title = make(`h2.${kindOf(why)}`, {}, make("bdi", {}, titleOf(why)));
  const words = make("div.grow", {}, title, make("p.quiet", {}, reason(why)));
  const scan = button("Scan it", () => startScan(why.track));
  const body = make(
    "fieldset.stack",
    {},
    make("div.row.top.seen", {}, crop(why.crop_webp, "The picture that was judged"), words),
    gone,
    make("div.row.actions", {}, nameButtons(why), scan),
    why.candidates.length > 0 && make("ol", {}, why.candidates.map((each) => candidate(why, each))),
  );
  panel.replaceChildren(body);
});

async function explained(track) {
  const why = await ask("explain", { track });
  return { ...why, provisional: why.label !== null && (await lookUp(why.label))?.provisional };
}

export function clearWhy() {
  shownKey = undefined;
  return show(Promise.resolve(null));
}

/** It is asked anew only when the answer or the memory changes, so it holds still to be read. */
export async function showWhy(object, absence, memoryVersion, isForced) {
  write(gone, object ? "" : absence);
  const key = object && JSON.stringify([object.track, object.label, object.pending, memoryVersion]);
  if (key && (isForced || key !== shownKey)) {
    shownKey = key;
    await show(explained(object.track));
  }
  $("fieldset", panel)?.toggleAttribute("disabled", Boolean(gone.textContent));
}
