// One stored object: its shapes and its pictures.

import { changeButtons } from "./changes.js";
import { ask, latest } from "./control.js";
import { $, Pager, capital, counted, crop, make, sync, write } from "./dom.js";
import { factsOf, linkTo } from "./gallery.js";
import { Turntable } from "./turntable.js";

const turntable = new Turntable($("#turntable"));
const picturePager = new Pager($("#picture-pager"), 24, () => load(name));
const shapePager = new Pager($("#shape-pager"), 1, () => load(name));
let name, shapeKey;

export const figure = ({ crop_webp, origin }, caption = origin) =>
  make("figure", { title: origin }, crop(crop_webp, `A view: ${origin}`), make("figcaption", {}, caption));

const showShape = latest(async (shape, error) => {
  try {
    if (error) throw error;
    await turntable.show(shape);
    const size = shape.size_m.map((side) => (100 * side).toFixed(1)).join(" × ");
    const parts = shape.triangles
      ? counted(shape.stored_triangles, "triangle")
      : counted(turntable.count, "point");
    const gaps = shape.scanned ? " Orange is a gap in the scan." : "";
    write($("#shape-facts"), `${size} cm · ${parts}. Drag to turn it.${gaps}`);
  } catch (failure) {
    shapeKey = null;
    turntable.clear();
    write($("#shape-facts"), capital(failure.message));
  }
});

function changed(newName) {
  if (newName === name) load(name);
  else location.replace(newName === null ? "#memory" : linkTo(newName));
}

const show = latest((object, error) => {
  $("#object-body").hidden = $("#object-actions").hidden = !object;
  $("#object-facts").className = error ? "error" : "quiet";
  write($("#object-facts"), error ? capital(error.message) : factsOf(object));
  if (error) return;
  const crops = Object.values(object.origins).reduce((sum, count) => sum + count, 0);
  if (!(picturePager.show(crops) && shapePager.show(object.shapes))) return load(name);
  const buttons = () => make("div.row", {}, changeButtons(object, changed));
  sync($("#object-actions"), [object], (each) => `${each.name}\n${factsOf(each)}`, buttons);
  sync($("#pictures"), object.pictures, (each) => each.crop_webp, figure);
  $("#views").hidden = !crops;
  $("#shape").hidden = !object.shapes;
  const key = [factsOf(object), object.shapes, shapePager.offset].join();
  if (object.shapes && key !== shapeKey) showShape(ask("shape", { name, index: shapePager.offset }));
  shapeKey = key; // a change to another object need not fetch this mesh again
});

export function load(wanted) {
  if (wanted !== name) {
    [name, shapeKey] = [wanted, null];
    picturePager.offset = shapePager.offset = 0;
    $("#object-body").hidden = $("#object-actions").hidden = true;
    write($("#object-page h1 bdi"), name);
    write($("#object-facts"), "Loading…");
    write($("#shape-facts"), "Loading…");
    turntable.clear();
  }
  const offset = Math.max(picturePager.offset, 0);
  return show(ask("show", { name, offset, limit: picturePager.size }));
}
