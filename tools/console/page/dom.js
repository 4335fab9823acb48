// Building the page. Strings only ever become text nodes, so a name cannot be markup.

export const $ = (selector, within = document) => within.querySelector(selector);

/** `tag` may carry classes, as in "p.quiet". Children that are false or null are left out. */
export function make(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const button = (text, onclick, kind = "plain") =>
  make(`button.${kind}`, { type: "button", onclick }, text);

/** Unchanged text is left alone, or screen readers would read it out again. */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** One child for each item. Those whose key stays are kept, and with them the focus. */
export function sync(parent, items, keyOf, create, update = () => {}) {
  const keys = items.map(keyOf);
  for (const child of [...parent.children]) if (!keys.includes(child.key)) child.remove();
  items.forEach((item, at) => {
    const kept = [...parent.children].slice(at).find((child) => child.key === keys[at]);
    const node = kept ?? Object.assign(create(item), { key: keys[at] });
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
    update(node, item);
  });
  while (parent.children.length > items.length) parent.lastElementChild.remove();
}

export function crop(webp, alt = "") {
  if (!webp) return make("span.crop.missing", {}, "No picture");
  return make("img.crop", { src: `data:image/webp;base64,${webp}`, alt, width: 224, height: 224 });
}

export const bytesOf = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));

export async function imageOf(kind, base64) {
  const image = make("img", { src: `data:image/${kind};base64,${base64}` });
  await image.decode();
  return image;
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const quoted = (name) => `“\u2068${name}\u2069”`; // isolated, as it may run right to left

export class Pager {
  offset = 0;

  constructor(node, size, load) {
    const turn = (step) => () => {
      this.offset += step;
      load();
    };
    Object.assign(this, { node, size, place: make("span.quiet") });
    [this.back, this.next] = [button("Previous", turn(-size)), button("Next", turn(size))];
    node.append(this.back, this.place, this.next);
    node.hidden = true;
  }

  /** False if the page lay beyond the end, and has to be loaded again from its new place. */
  show(total) {
    const last = Math.max(Math.ceil(total / this.size) - 1, 0) * this.size;
    const wanted = this.offset;
    this.offset = Math.min(Math.max(wanted, 0), last);
    const [from, to] = [this.offset + 1, Math.min(this.offset + this.size, total)];
    const range = from === to ? number(to) : `${number(from)}–${number(to)}`;
    write(this.place, `${range} of ${number(total)}`);
    this.back.disabled = this.offset === 0;
    this.next.disabled = this.offset === last;
    this.node.hidden = last === 0;
    return this.offset === wanted;
  }
}
