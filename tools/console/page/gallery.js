// The memory and the inbox. The service searches and pages, so their size costs the page nothing.

import { changeButtons } from "./changes.js";
import { ask, latest } from "./control.js";
import { $, Pager, capital, counted, crop, make, sync } from "./dom.js";

export const linkTo = (name) => `#object/${encodeURIComponent(name)}`;

export function factsOf({ views, clouds, provisional, partial, origin, update_views }) {
  const facts = [
    views > clouds && counted(views - clouds, "view"),
    clouds && counted(clouds, "cloud"),
    provisional && "unnamed",
    partial && "partly seen",
    origin === "update" && "from an update",
    update_views && `${counted(update_views, "view")} from an update`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function gallery(page, filter, emptyWords, hasButtons) {
  const pager = new Pager($(".pager", page), 24, () => {
    scrollTo(0, 0);
    load();
  });
  const card = (each) => {
    const words = make("span.words", {}, make("bdi.name", { title: each.name }, each.name));
    words.append(make("span.quiet", {}, factsOf(each)));
    const link = make("a", { href: linkTo(each.name) }, crop(each.cover_webp), words);
    return make("li.card", {}, link, hasButtons && make("div.row", {}, changeButtons(each, load)));
  };
  const show = latest((found, error) => {
    if (found && !pager.show(found.total)) return load();
    const words = error ? capital(error.message) : emptyWords();
    const note = () => make(error ? "li.empty.error" : "li.empty", {}, words);
    if (found?.total) sync($("ul", page), found.objects, (each) => JSON.stringify(each), card);
    else sync($("ul", page), [words], String, note);
  });
  const load = () =>
    show(ask("browse", { ...filter(), offset: Math.max(pager.offset, 0), limit: pager.size }));
  return { load, pager };
}

const search = $("#search");
const noneFound = () =>
  search.value.trim() ? "No name holds these words." : "The robot knows no objects yet.";

export const inbox = gallery(
  $("#inbox-page"),
  () => ({ provisional: true }),
  () => "Nothing is waiting for a name.",
  true,
);
export const memory = gallery($("#memory-page"), () => ({ search: search.value }), noneFound);

let timer;
search.oninput = () => {
  clearTimeout(timer);
  memory.pager.offset = 0;
  timer = setTimeout(memory.load, 150);
};
