// Which page is shown, and the two polls: the status, and the picture while it can be seen.

import { ask, setToken, sleep } from "./control.js";
import { $, capital, make, number, sync, write } from "./dom.js";
import { inbox, memory } from "./gallery.js";
import { showHealth } from "./health.js";
import { showFrame, showLiveStatus } from "./live.js";
import { load as loadObject } from "./object.js";

const STATUS_EVERY_MS = 1000;
const FRAME_EVERY_MS = 125;
const LOADERS = { live: null, inbox: inbox.load, memory: memory.load, object: loadObject, health: null };
const FAILURES = { no_token: "Locked", no_answer: "Service stopped", no_console: "No connection" };
let [page, argument] = ["live", ""];
let isLocked = false;
let loaded; // which service's memory, at which version, the page shows

function showPage() {
  for (const section of document.querySelectorAll("main > section")) {
    section.hidden = section.id !== `${isLocked ? "locked" : page}-page`;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${page === "object" ? "memory" : page}` ? "page" : null;
  }
}

function route() {
  if (location.hash.startsWith("#token=")) {
    setToken(location.hash);
    history.replaceState(null, "", "#live"); // out of the address bar, and of shared screens
  }
  const [name, rest = ""] = location.hash.slice(1).split("/");
  try {
    [page, argument] = [Object.hasOwn(LOADERS, name) ? name : "live", decodeURIComponent(rest)];
  } catch {
    page = "memory";
  }
  showPage();
  LOADERS[page]?.(argument);
}

function stateOf(status, error) {
  if (error) return ["failed", FAILURES[error.code] ?? "Failed"];
  if (status.problems.length) return ["failed", "Needs attention"];
  if (!status.ready) return ["calm", "Warming up"];
  return status.paused ? ["calm", "Paused"] : ["well", "Running"];
}

async function showStatus() {
  const [status, error] = await ask("status").then(
    (result) => [result, null],
    (failure) => [null, failure],
  );
  isLocked = error?.code === "no_token";
  showPage();
  const [tone, words] = stateOf(status, error);
  $("#state").dataset.tone = tone;
  write($("#state"), words);
  document.title = tone === "well" ? "Firstsight" : `${words} · Firstsight`;
  const problems = status?.problems ?? (isLocked ? [] : [error.message]);
  sync($("#problems"), problems, String, (problem) => make("p", {}, capital(problem)));
  $("#problems").hidden = !problems.length;
  $("#inbox-count").hidden = !status?.memory?.provisional;
  write($("#inbox-count"), number(status?.memory?.provisional ?? 0));
  showLiveStatus(status);
  showHealth(status);
  const now = status?.ready ? `${status.pid} ${status.memory.version}` : null;
  if (now && now !== loaded) LOADERS[page]?.(argument);
  loaded = now;
}

async function poll(everyMs, isWanted, work) {
  for (;;) {
    const due = sleep(everyMs);
    try {
      if (!document.hidden && isWanted() && (await work()) === false) await sleep(500);
    } catch (error) {
      reportError(error); // one odd reply must not end the polling
    }
    await due;
  }
}

$("#unlock").onsubmit = async (event) => {
  event.preventDefault();
  setToken($("input", event.target).value);
  event.target.reset();
  await showStatus();
  write($("#unlock-error"), isLocked ? "That is not this console's token." : "");
};
addEventListener("hashchange", () => {
  route();
  scrollTo(0, 0);
  $("main > section:not([hidden]) h1").focus();
});
route();
poll(STATUS_EVERY_MS, () => true, showStatus);
poll(FRAME_EVERY_MS, () => page === "live" && !isLocked, showFrame);
