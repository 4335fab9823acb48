// What the robot sees now. A picture that is not live must never look as if it were.

import { ask } from "./control.js";
import { complain } from "./dialogs.js";
import { $, button, capital, make, sync, write } from "./dom.js";
import { drawPicture } from "./picture.js";
import { showScan } from "./scan.js";
import { clearWhy, kindOf, showWhy, titleOf } from "./why.js";

const STALE_MS = 3000;
const VEILS = {
  paused: ["calm", "Paused", "The robot is not looking."],
  not_ready: ["calm", "Warming up", "The service is loading its models."],
  no_frame: ["failed", "No picture"],
  failed: ["failed", "Recognition has failed"],
  no_answer: ["failed", "The service does not answer", "This page goes on when it is back."],
  no_console: ["failed", "No connection", "This page goes on when it is back."],
};
let snapshot, failure, status, lastHeard, chosenTrack;
let changedMs = 0; // by this browser's clock, as the robot's may be wrong

function veilWords() {
  if (failure) {
    const [tone, title, text] = VEILS[failure.code] ?? VEILS.no_frame;
    return [tone, title, text ?? capital(failure.message)];
  }
  if (!snapshot) return ["calm", "Connecting", ""];
  if (snapshot.problem) return ["failed", capital(snapshot.problem), "Objects cannot be found."];
  if (status?.camera?.state === "ended") return ["ended", "The recording has ended", ""];
  const ageMs = performance.now() - changedMs;
  if (ageMs < STALE_MS) return null;
  return ["stale", "Not live", `This picture is ${Math.round(ageMs / 1000)} s old.`];
}

function showVeil() {
  const words = veilWords();
  $("#veil").hidden = !words;
  $("#stage").dataset.tone = words?.[0] ?? "live";
  words?.slice(1).forEach((text, at) => write($("#veil").children[at], text));
}

async function choose(track) {
  chosenTrack = track;
  await showObjects(true);
  $("#why .actions")?.scrollIntoView({ block: "nearest" });
}

function caption(node, each) {
  node.dataset.kind = kindOf(each);
  node.ariaPressed = String(each.track === chosenTrack);
  write($("bdi", node), titleOf(each));
  write($("small", node), kindOf(each) === "known" ? each.score.toFixed(2) : `#${each.track}`);
}

function showObjects(isForced) {
  const objects = failure ? [] : snapshot.objects;
  const words = () => [make("bdi"), " ", make("small")];
  const chip = ({ track }) => button(words(), () => choose(track), "chip");
  const mark = ({ track }) =>
    make("div.mark", { onclick: () => choose(track) }, make("span", {}, words()));
  const place = (node, each) => {
    const { width, height } = $("#picture");
    const [left, top, right, bottom] = each.box_xyxy.map((v, at) => v / (at % 2 ? height : width));
    const sides = [top, 1 - right, 1 - bottom, left];
    node.style.inset = sides.map((share) => `${100 * share}%`).join(" ");
    node.style.zIndex = Math.round(1000 * (1 - (right - left) * (bottom - top))); // small on top
    caption(node, each);
  };
  sync($("#marks"), objects, (each) => each.track, mark, place);
  if (objects.length || failure || snapshot.problem) {
    const inOrder = [...objects].sort((a, b) => a.track - b.track);
    sync($("#in-view"), inOrder, (each) => each.track, chip, caption);
  } else {
    sync($("#in-view"), ["Nothing in view"], String, (text) => make("span.nothing", {}, text));
  }
  const chosen = objects.find((each) => each.track === chosenTrack);
  const absence = failure ? "There is no live picture." : "It is no longer in view.";
  return showWhy(chosen, absence, snapshot?.memory_version, isForced);
}

export async function showFrame() {
  try {
    const next = await ask("snapshot");
    if (next.time !== snapshot?.time) changedMs = performance.now();
    await drawPicture(next, status?.scan);
    [snapshot, failure] = [next, null];
  } catch (error) {
    failure = error;
  }
  showObjects();
  showVeil();
  return !failure;
}

/** Null while the service does not answer. */
export function showLiveStatus(next) {
  if (next && lastHeard && (next.pid !== lastHeard.pid || next.uptime_s < lastHeard.uptime_s)) {
    // A new service numbers its tracks anew, so an open question would be about another object.
    document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
    chosenTrack = null;
    clearWhy();
  }
  lastHeard = next ?? lastHeard;
  status = next;
  showScan(status?.scan);
  write($("#pause"), status?.paused ? "Resume" : "Pause");
  $("#pause").disabled = !status?.ready;
}

$("#pause").onclick = () =>
  ask(status.paused ? "resume" : "pause").then(
    ({ paused }) => showLiveStatus(status && { ...status, paused }),
    complain,
  );
clearWhy();
setInterval(showVeil, 500); // a request that hangs must not leave the picture looking live
