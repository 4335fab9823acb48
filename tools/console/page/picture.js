// The camera's picture, with each object's mask, and an arrow at the side that a scan lacks.

import { $, imageOf, make } from "./dom.js";
import { kindOf } from "./why.js";

const TINT = 32; // of 255: the object's own colours must still show
const canvas = $("#picture");
const layer = make("canvas");
const colorOf = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);

/** A mask comes in white on black. It leaves faintly tinted, with a firm outline. */
function tinted(mask, color, line) {
  const { width, height } = Object.assign(layer, { width: mask.width, height: mask.height });
  const pen = layer.getContext("2d", { willReadFrequently: true });
  pen.drawImage(mask, 0, 0);
  const pixels = pen.getImageData(0, 0, width, height);
  const { data } = pixels;
  const isIn = (x, y) => x >= 0 && y >= 0 && x < width && y < height && data[4 * (y * width + x)];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const isDeep = isIn(x - line, y) && isIn(x + line, y) && isIn(x, y - line) && isIn(x, y + line);
      data[4 * (y * width + x) + 3] = !isIn(x, y) ? 0 : isDeep ? TINT : 255;
    }
  }
  pen.putImageData(pixels, 0, 0);
  Object.assign(pen, { globalCompositeOperation: "source-in", fillStyle: color });
  pen.fillRect(0, 0, width, height);
  return layer;
}

/** It points at the object from where the camera should be, and is dashed if that is behind. */
function drawArrow(pen, [left, top, right, bottom], [x, y, z]) {
  const unit = canvas.width / 160;
  const angle = Math.atan2(y, x);
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)].map(Math.abs);
  const reach = Math.min((right - left) / cos, (bottom - top) / sin) / 2;
  pen.save();
  pen.translate((left + right) / 2, (top + bottom) / 2);
  pen.rotate(angle);
  pen.translate(reach + 2 * unit, 0);
  pen.scale(unit, unit);
  pen.lineCap = pen.lineJoin = "round";
  for (const [strokeStyle, lineWidth] of [["#0009", 2.2], [colorOf("scan"), 1.2]]) {
    Object.assign(pen, { strokeStyle, lineWidth });
    pen.setLineDash([]);
    pen.stroke(new Path2D("M4 -4L0 0L4 4"));
    pen.setLineDash(z > 0.15 ? [1.5, 2.5] : []);
    pen.stroke(new Path2D("M0 0H14"));
  }
  pen.restore();
}

export async function drawPicture({ color_jpeg, objects }, scan) {
  const [color, ...masks] = await Promise.all([
    imageOf("jpeg", color_jpeg),
    ...objects.map((each) => imageOf("png", each.mask_png)),
  ]);
  const { width, height } = color;
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  $("#stage").style.setProperty("--aspect", width / height);
  const pen = canvas.getContext("2d");
  pen.drawImage(color, 0, 0);
  objects.forEach((each, at) => {
    const mask = tinted(masks[at], colorOf(kindOf(each)), Math.ceil(width / 400));
    pen.drawImage(mask, ...each.box_xyxy.slice(0, 2));
  });
  const scanned = objects.find((each) => each.track === scan?.track);
  if (scanned && scan.look_from) drawArrow(pen, scanned.box_xyxy, scan.look_from);
}
